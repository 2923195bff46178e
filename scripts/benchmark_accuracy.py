"""Default fits to 5,000 samples, scored on unseen ones, and the calibration of their bounds."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

from common import coverage, run_parts, saved, table, timed
from retrain import TWINS

import neuroenvs
from neuroenvs import Trajectories
from neuroenvs.envs.survey import survey
from neuroenvs.physics.pendulum import Pendulum
from tests.cases import PRESETS, dynamics
from tests.reference import MujocoChain

AIR = {"stiffness": 3.0, "density": 1.2, "viscosity": 0.05, "wind": 5.0}


def scores(draw: Callable[..., Trajectories], model: str) -> list[float]:
    twin, seconds = timed(neuroenvs.fit, draw(5000, seed=1), model, progress=False)
    test = draw(5000, seed=2)
    return [100 * neuroenvs.strict_error(twin, test), coverage(twin, test), seconds]


def fitted(parsed: argparse.Namespace) -> None:
    uniform, rods = (partial(neuroenvs.sample, Pendulum.build(preset)) for preset in PRESETS)
    # MuJoCo sizes a body for drag by its inertia, so point masses would have none.
    in_air = MujocoChain(Pendulum.build("nonuniform"), **AIR).sample
    cases = [
        ("uniform", uniform, "auto"),
        ("uniform", uniform, "mlp"),
        ("nonuniform", rods, "auto"),
        ("nonuniform with springs, drag and wind", in_air, "auto"),
    ]
    rows = (
        [name, model, *saved(parsed, f"accuracy-{name}-{model}", scores, draw, model)]
        for name, draw, model in cases
    )
    table(["chain", "model", "strict error, %", "90% bound covers, %", "fit, s"], rows)


def shipped(_: argparse.Namespace) -> None:
    def row(name: str, system: str, keywords: dict[str, Any]) -> list[Any]:
        twin, truth = (dynamics(f"{kind}{system}-v0", **keywords) for kind in ("Neuro", "True"))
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
    run_parts(__doc__, truth, shipped, fitted)
