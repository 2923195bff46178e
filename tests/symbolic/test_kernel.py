"""Generated code against CasADi's own evaluation, and the cache on disk."""

import ctypes
import os
import shutil
import subprocess
import sys

import casadi
import jax
import numpy as np
import pytest
import torch

from neuroenvs.symbolic import compiler
from neuroenvs.symbolic.c import C
from neuroenvs.symbolic.graph import OPERATIONS, Graph, column, where
from neuroenvs.symbolic.jax import JAX
from neuroenvs.symbolic.kernel import kernel
from neuroenvs.symbolic.llvm import LLVM
from neuroenvs.symbolic.tensors import Tensors
from tests.cases import python

STEP = """
import gymnasium as gym
env = gym.make("neuroenvs:TrueBouncingBall-v0")
env.reset(seed=0)
model = env.unwrapped.dynamics
others = model.step([1, 0], [1]), model.step([[1, 0]] * 2, [1]), *model.linearize([1, 0], [1])
print([each.tolist() for each in (env.step([1])[0], *others)])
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


def every_operation(a, b):
    unary = "sqrt sign fabs floor ceil erf exp expm1 log log1p sin cos tan asin acos atan sinh cosh"
    binary = "power copysign fmod remainder fmin fmax hypot atan2 logic_and logic_or"
    parts = [getattr(casadi, name)(a) for name in [*unary.split(), "tanh", "asinh", "atanh"]]
    pairs = (a, b), (a, 0.3), (0.3, b)
    parts += [getattr(casadi, name)(*pair) for name in binary.split() for pair in pairs]
    parts += [
        (a > 0.5) - (b <= 0.5),
        (a == b) + (a != b),
        casadi.logic_not(a),
        where(a < b, 0.1, 0),
    ]
    return column(*parts, casadi.acosh(1 + a), a**2, 1 / a, -a * b / (a - b), 2 * a, a**1.5)


def test_every_generator_has_every_operation(tmp_path):
    x, inputs = casadi.SX.sym("x", 2), np.random.default_rng(0).uniform(0.05, 0.95, (50, 2))
    function = casadi.Function("f", [x], [every_operation(x[0], x[1])])
    expected = function(inputs.T).full().T
    used = set()
    Graph(function(x)).evaluate([0, 0], lambda name, *_: used.add(name))
    assert OPERATIONS - used <= {"twice", "constpow", "pow"}  # CasADi chooses among like ones.

    def write(code):
        given, out = code.argument("B", 2), code.argument("B", expected.shape[1])
        code.map(lambda x: [every_operation(x[0], x[1])], [given], [out])

    kernel(write, width=8)(inputs, found := np.empty(expected.shape))
    np.testing.assert_allclose(found, expected, atol=1e-12)
    kernel(write, width=16, dtype="float32")(inputs.astype("f"), single := found.astype("f"))
    np.testing.assert_allclose(single, expected, rtol=1e-4, atol=1e-5)
    with jax.enable_x64():
        write(code := JAX([(1, 2), (1, found.shape[1])], "float64"))
        np.testing.assert_allclose(code(inputs[:1], 0 * found[:1])[1], expected[:1], atol=1e-12)
    np.testing.assert_allclose(
        Tensors().call(function, torch.tensor(inputs.T)).T, expected, atol=1e-12
    )
    if shutil.which("cc"):
        code = C()
        code.pointer("out", expected.shape[1]).value = function(code.pointer("x", 2).value)
        source = f"#include <math.h>\nvoid f(double *x, double *out) {{\n{code.body()}\n}}"
        command = ["cc", "-Werror", "-shared", "-fPIC", "-xc", "-", "-lm", "-o", tmp_path / "f.so"]
        subprocess.run(command, input=source, text=True, check=True)
        ctypes.CDLL(tmp_path / "f.so").f(inputs[0].ctypes, found[1].ctypes)
        np.testing.assert_allclose(found[1], expected[0], atol=1e-12)


@pytest.mark.parametrize(
    ("name", "formula"),
    [("erfinv", casadi.erfinv), ("call", casadi.interpolant("t", "linear", [[0, 1]], [0, 2]))],
)
def test_an_operation_that_no_generator_has_is_named(name, formula):
    def write(code):
        code.argument().value = formula(code.argument().value)

    with pytest.raises(NotImplementedError, match=name):
        kernel(write)


def test_a_read_only_array_is_read_but_never_written():
    inputs, out = np.ones((3, 2)), np.empty((3, 11))
    inputs.flags.writeable = False
    kernel(evaluate)(inputs, out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        kernel(evaluate)(inputs, out)


def test_another_process_compiles_the_same_code(monkeypatch):
    evaluate(code := LLVM())
    here = compiler.compiled(code.source())
    monkeypatch.setattr(compiler, "_LONG", 0)
    monkeypatch.setattr(compiler, "_optimised", None)
    assert compiler.compiled(code.source()) == here


def test_a_user_with_no_home_compiles_without_a_cache(tmp_path):
    variables = {k: v for k, v in os.environ.items() if "HOME" not in k and "CACHE" not in k}
    nobody = "import pwd; pwd.getpwuid = {}.__getitem__\n"
    assert python(nobody + STEP, env=variables, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="uses prctl")
def test_memory_that_cannot_be_executable_is_an_error():
    code = f"""
import ctypes, gymnasium, neuroenvs
if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE, which old kernels lack.
    raise SystemExit(print("skip"))
try:
    exec({STEP!r})
except OSError as error:
    print(error)
"""
    if "skip" in (said := python(code)):
        pytest.skip("this kernel cannot deny executable memory")
    assert "executable memory" in said


def test_a_kernel_is_collected_in_a_cycle_without_reading_freed_memory():
    code = """
import gc
from neuroenvs.symbolic.kernel import kernel
def write(code):
    code.argument().value = 1
gc.disable()
ring = [kernel.__wrapped__(write)]
ring.append(ring)
del ring
print(gc.collect() > 0)
"""
    poison = {"PYTHONMALLOC": "malloc", "MALLOC_PERTURB_": "2"}
    poison["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
    assert python(code, env=os.environ | poison).strip() == "True"
