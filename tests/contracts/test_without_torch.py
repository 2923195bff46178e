"""Torch is an extra. All but its networks work without it, and those say how to install it."""

from tests.cases import python

START = """
import sys, warnings

class Absent:
    def find_spec(self, name, *_):
        if name.partition(".")[0] == "torch":
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Absent())
import gymnasium as gym, numpy as np
from neuroenvs import *
from neuroenvs.cli.main import main

CURE = "pip install '.[torch]'"
"""


def test_a_mechanism_is_fitted_judged_planned_through_and_exported(tmp_path):
    code = """
import os

os.chdir(sys.argv[1])
warnings.filterwarnings("error", ".*torch")
env = gym.make("TruePendulum-v0", mass=[1.0])
twin = fit(collect(env, 400, seed=0), progress=False)
assert twin.card.model == "lagrangian" and "torch" not in str(twin.reasons)
assert evaluate(twin, collect(env, 400, seed=1)).verdict != "unusable"
assert twin.equations() and as_casadi(twin)
twin.save("twin.safetensors")
main(["export", "twin.safetensors"])
main(["plan", "twin.safetensors", "--target", "0.2,0", "-o", "plan.csv"])
"""
    python(START + code, tmp_path)
    assert (tmp_path / "twin.c").exists()
    assert (tmp_path / "plan.csv").exists()


def test_networks_are_passed_over_or_refused_with_the_cure():
    code = """
import contextlib, io

rng = np.random.default_rng(0)
x, u = rng.normal(size=(200, 1, 1)), rng.normal(size=(200, 1, 1))
data = Trajectories([*np.hstack([x, np.sin(3 * x) + u])], [*u], 0.1)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    twin = fit(data, progress=False)
assert twin.card.model == "linear" and CURE in " ".join(twin.reasons)
assert sum(CURE in str(each.message) for each in caught) == 1

for request in (
    lambda: fit(data, "mlp"),
    lambda: fit(data, "neural"),
    lambda: fit(data, optimizer="adam"),
    lambda: fit(data, device="cuda"),
    lambda: clone("Pendulum-v1"),
    lambda: as_torch(twin),
    lambda: DifferentiableEnv(gym.make("TruePendulum-v0")),
):
    try:
        sys.exit(f"no error, but {request()}")
    except ImportError as error:
        assert CURE in str(error), error

with contextlib.redirect_stderr(io.StringIO()) as text, contextlib.suppress(SystemExit):
    main(["clone", "Pendulum-v1"])
assert text.getvalue().startswith("error: ") and CURE in text.getvalue()
"""
    python(START + code)
