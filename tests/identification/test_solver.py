"""Steps of Levenberg-Marquardt between bounds."""

import numpy as np
import pytest
from scipy.optimize import lsq_linear

from neuroenvs.identification.solver import Quadratic, marquardt


@pytest.mark.parametrize("seed", range(10))
def test_an_unknown_with_no_effect_stays_while_the_others_take_their_best_step(seed):
    rng = np.random.default_rng(seed)
    jacobian, residuals = rng.normal(size=(7, 30)), rng.normal(size=30)
    jacobian[3], lowest = 0.0, np.where(np.arange(7) % 2, -np.inf, 0.0)
    change = marquardt(Quadratic.of(jacobian, residuals), 0.0, lowest)
    best = lsq_linear(jacobian.T, -residuals, (lowest, np.inf), "bvls").x
    assert change[3] == 0
    np.testing.assert_allclose(np.delete(change, 3), np.delete(best, 3), atol=1e-6)
