"""Generated code against CasADi's own evaluation, and the cache on disk."""

import os
import subprocess
import sys

import casadi
import numpy as np
import pytest

from neuroenvs.symbolic.graph import column, where
from neuroenvs.symbolic.kernel import kernel
from tests.cases import python

STEP = """
import gymnasium as gym
env = gym.make("neuroenvs:TrueBouncingBall-v0")
env.reset(seed=0)
print(env.step([1])[0].tolist())
"""


def formulas(a, b):
    unary = [getattr(casadi, name)(a) for name in ("sin", "cos", "tanh", "atan", "fabs", "sign")]
    waves = casadi.sin(a - 2 * b), casadi.cos(-a - b), casadi.floor(a) * casadi.exp(-(b**2))
    logic = where(casadi.logic_or(a < b, b == 0), 1 / a, casadi.fmax(a, b)), casadi.fabs(a) ** 0.3
    return column(*unary, *waves, *logic)


def evaluate(code):
    size = formulas(*casadi.SX.sym("x", 2).nonzeros()).numel()
    inputs, out = code.argument("B", 2), code.argument("B", size)
    code.map(lambda x: [formulas(x[0], x[1])], [inputs], [out])


def test_operations_agree_with_casadi_and_to_the_bit_between_widths():
    rng, x = np.random.default_rng(0), casadi.SX.sym("x", 2)
    inputs = rng.normal(size=(1001, 2)) * 10 ** rng.uniform(-3, 2, (1001, 1))
    expected = casadi.Function("f", [x], [formulas(x[0], x[1])])(inputs.T).full().T
    narrow, wide = np.empty_like(expected, order="C"), np.empty_like(expected, order="C")
    kernel(evaluate)(inputs, narrow)
    kernel(evaluate, width=8)(inputs, wide)
    np.testing.assert_allclose(wide, expected, rtol=1e-12, atol=1e-12)
    np.testing.assert_array_equal(narrow, wide)


@pytest.mark.parametrize(
    "inputs",
    [np.zeros((4, 2)), np.zeros((3, 3)), np.zeros(6), np.zeros((3, 2), "f"), np.zeros((2, 3)).T],
)
def test_unfit_array_is_refused_and_never_read(inputs):
    with pytest.raises(ValueError, match="wrong shape, type or order"):
        kernel(evaluate)(inputs, np.empty((3, 11)))


def test_cache_is_shared_by_racing_workers_reused_and_rebuilt_when_damaged(tmp_path):
    variables = os.environ | {"NEUROENVS_CACHE": str(tmp_path)}
    command = [sys.executable, "-c", STEP]
    workers = [
        subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True)
        for _ in range(4)
    ]
    (answer,) = {worker.communicate()[0] for worker in workers}
    whole = {path: (path.read_bytes(), path.stat().st_ino) for path in tmp_path.iterdir()}
    assert len(whole) == 4
    assert python(STEP, env=variables) == answer != ""
    assert all(path.stat().st_ino == inode for path, (_, inode) in whole.items())

    (a, b, c, d), other = whole, whole[next(iter(whole))][0]
    a.write_bytes(b"")
    b.write_bytes(other)
    c.write_bytes(whole[c][0][:-9])
    d.write_bytes(whole[d][0][:200] + bytes(100) + whole[d][0][300:])
    assert python(STEP, env=variables) == answer
    assert all(path.read_bytes() == content for path, (content, _) in whole.items())


def test_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert python(STEP, env=os.environ | {"NEUROENVS_CACHE": str(tmp_path / "file" / "cache")})
