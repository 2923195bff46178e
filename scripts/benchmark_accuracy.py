"""Default fits to 5,000 samples, scored on unseen ones, and the calibration of their bounds."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

from common import coverage, run_parts, saved, table, timed
from retrain import TWINS

import neuroenvs
from neuroenvs import Trajectories
from neuroenvs.envs.assembly import of_truth
from neuroenvs.envs.survey import survey
from neuroenvs.physics.pendulum import Pendulum
from tests.cases import PRESETS, dynamics, random_chain
from tests.reference import MujocoChain

AIR = {"stiffness": 3.0, "density": 1.2, "viscosity": 0.05, "wind": 5.0}


def scores(draw: Callable[..., Trajectories], model: str) -> list[float]:
    twin, seconds = timed(neuroenvs.fit, draw(5000, seed=1), model, progress=False)
    test = draw(5000, seed=2)
    return [100 * neuroenvs.strict_error(twin, test), coverage(twin, test), seconds]


def in_air(**changes: float) -> Callable[..., Trajectories]:
    """MuJoCo sizes a body for drag by its inertia, so point masses would have none."""
    return MujocoChain(Pendulum.build("nonuniform"), **(AIR | changes)).sample


def fitted(parsed: argparse.Namespace) -> None:
    uniform, rods = (partial(neuroenvs.sample, Pendulum.build(preset)) for preset in PRESETS)
    cases = [
        ("uniform", uniform, "auto"),
        ("uniform", uniform, "mlp"),
        ("nonuniform", rods, "auto"),
        ("nonuniform with springs, drag and wind", in_air(), "auto"),
    ]
    compare(parsed, cases)


def neural(parsed: argparse.Namespace) -> None:
    """Random chains. `benchmark_planning.py neural` fits the presets."""
    chains = {f"random chain {seed}": random_chain(seed) for seed in range(200, 202)}
    compare(parsed, [(k, partial(neuroenvs.sample, c), "neural") for k, c in chains.items()])


def dense(parsed: argparse.Namespace) -> None:
    name = "nonuniform with springs, drag and wind, at density 30"
    compare(parsed, [(name, in_air(density=30.0), model) for model in ("auto", "neural")])


def compare(parsed: argparse.Namespace, cases: list[tuple[str, Any, str]]) -> None:
    rows = (
        [name, model, *saved(parsed, f"accuracy-{name}-{model}", scores, draw, model)]
        for name, draw, model in cases
    )
    table(["chain", "model", "strict error, %", "90% bound covers, %", "fit, s"], rows)


def shipped(_: argparse.Namespace) -> None:
    def row(name: str, system: str, keywords: dict[str, Any]) -> list[Any]:
        twin, keywords = dynamics(f"Neuro{system}-v0", **keywords), of_truth(keywords)
        truth = dynamics(f"True{system}-v0", **keywords)
        episodes = survey(system, keywords, 20_000, seed=2)
        test = neuroenvs.sample(truth, seed=2) if system == "Pendulum" else episodes
        return [name, 100 * neuroenvs.strict_error(twin, test), coverage(twin, episodes)]

    table(
        ["shipped twin", "strict error, %", "90% bound covers, %"],
        (row(name, *env) for name, env in TWINS.items()),
    )


def truth(_: argparse.Namespace) -> None:
    pendulums = {preset: Pendulum.build(preset) for preset in PRESETS}
    rows = [
        (name, neuroenvs.strict_error(p, MujocoChain(p, 100).sample(2000, seed=2)))
        for name, p in pendulums.items()
    ]
    table(["true pendulum", "strict error against MuJoCo"], rows)


if __name__ == "__main__":
    run_parts(__doc__, truth, shipped, fitted, neural, dense)
