import numpy as np
import pytest
import scipy.optimize

from neuroenvs.compiled.linalg import box_minimum
from neuroenvs.symbolic.kernel import kernel


def minimise(code, m):
    hessian, slope, box = code.argument(m, m), code.argument(m), code.argument(2, m)
    code.argument(m).value = box_minimum(code, hessian, slope, box).point.value


@pytest.mark.parametrize("m", [1, 3, 7, 20])
def test_box_minimum_is_that_of_bounded_least_squares(m):
    for rng in map(np.random.default_rng, range(100)):
        a, b, point = rng.normal(size=(m + 2, m)), 3 * rng.normal(size=m + 2), np.empty(m)
        box = rng.choice([0, 0.3, 2, np.inf], (2, m)) * [[-1], [1]] + [[0], [1e-12]]
        kernel(minimise, m)(a.T @ a, -a.T @ b, box, point)
        expected = scipy.optimize.lsq_linear(a, b, box, "bvls", tol=1e-14).x
        np.testing.assert_allclose(point, expected, atol=1e-8)
