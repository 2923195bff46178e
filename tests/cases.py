"""The envs that contract tests run over, and helpers that several tests use."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np

import neuroenvs
from neuroenvs.data import examples
from neuroenvs.physics.pendulum import Pendulum

ROOT = Path(__file__).parents[1]
RECORDINGS = ROOT.parent / "shared" / "data"  # Tests that read them skip if they are absent.
FORMATS = ROOT / "tests" / "formats"
LOGS = [Path(examples.__file__).with_name(f"run{run}.csv") for run in (1, 2, 3)]
LOG_TWIN, CLONE = (str(FORMATS / "1" / f"{name}.safetensors") for name in ("log", "clone"))
PAPER_TARGET = np.array([-np.pi / 2, -np.pi / 4, -np.pi / 4, 0, 0, 0])
PRESETS = ("uniform", "nonuniform")


class Case(NamedTuple):
    id: str
    keywords: dict

    def make(self, **extra):
        return gym.make(self.id, **(self.keywords | extra))

    def make_vec(self, size, mode=None, **extra):
        return gym.make_vec(self.id, size, mode, **(self.keywords | extra))


CASES = {
    f"{kind}{system}": Case(f"{kind}{system}-v0", {})
    for system in ("Pendulum", "BouncingBall", "Cradle", "Arm", "Block")
    for kind in ("True", "Neuro")
} | {
    "neural": Case("NeuroPendulum-v0", {"twin": "neural"}),
    "log": Case("NeuroTwin-v0", {"twin": LOG_TWIN}),
    "clone": Case("NeuroTwin-v0", {"twin": CLONE}),
}


def dynamics(env_id, **keywords):
    return gym.make(env_id, **keywords).unwrapped.dynamics


def random_chain(seed, links=3):
    """Point masses or rods, driven and damped against the world or at the joints."""
    rng = np.random.default_rng(seed)
    mass, length, damping = rng.uniform([[0.5], [0.5], [0.1]], 2.0, (3, links))
    preset, coupling = (str(rng.choice(each)) for each in (PRESETS, ("link", "joint")))
    return Pendulum.build(preset, mass=mass, length=length, damping=damping, coupling=coupling)


def actions_for(space, count, seed=0):
    space.seed(seed)
    return [space.sample() for _ in range(count)]


def fit(data, *arguments, **keywords):
    return neuroenvs.fit(data, *arguments, progress=False, **keywords)


def python(code, *arguments, **keywords):
    """What a new interpreter prints for the code, which must succeed."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        **({"timeout": 400} | keywords),
    )
    assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-3000:]
    return done.stdout


def noisy(data, deviation, seed=0):
    rng = np.random.default_rng(seed)
    return replace(data, states=[x + rng.normal(0, deviation, x.shape) for x in data.states])
