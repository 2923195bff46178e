"""The experiments of Hochlehnert et al., "Learning Contact Dynamics using Physically Structured
Neural Networks", on data from the exact simulators, and a driven ball that the paper lacks."""

import argparse
from typing import Any, NamedTuple

import numpy as np
import torch
from common import run_parts, saved, spread, table, timed
from matplotlib.figure import Figure
from scipy.ndimage import binary_dilation

import neuroenvs
from neuroenvs import Dynamics, Trajectories
from neuroenvs.arrays import Array
from neuroenvs.data.sampling import record
from neuroenvs.physics.ball import BouncingBall
from neuroenvs.physics.cradle import Cradle
from neuroenvs.physics.pendulum import Pendulum
from neuroenvs.render.plots import TRUTH, TWIN
from tests.cases import noisy
from tests.episodes import driven, height_error

SEEDS = range(5)
CONTACT_MODELS = ("auto", "cd-lagrange", "cd-lagrange-no-touch", "resnet-contact", "resnet")


class Experiment(NamedTuple):
    truth: Dynamics
    starts: list[list[float]]  # The first is trained on.
    steps: int
    noise: float
    models: tuple[str, ...] = CONTACT_MODELS

    def runs(self) -> Trajectories:
        idle = np.zeros((len(self.starts), self.steps, 1))
        data = record(self.truth, np.array(self.starts, float), idle)
        return Trajectories.from_arrays(data.states, None, data.dt, data.angles, data.contacts)


EXPERIMENTS = {
    "pendulum": Experiment(
        Pendulum.build(mass=[1], damping=0, gravity=9.81, dt=0.02),
        [[1, 0], [0.5, 0]],
        199,
        0.2,
        ("auto", "vin", "resnet"),
    ),
    "ball": Experiment(BouncingBall.build(1.0), [[10, 0], [7, 0], [4, 0]], 500, 0.2),
    "lossy ball": Experiment(BouncingBall.build(0.7), [[10, 0], [7, 0], [4, 0]], 500, 0.0),
    "cradle": Experiment(Cradle.build(dt=0.01), [[0, 0, v, 0] for v in (2, 1.5, 1)], 540, 0.02),
}


def rollouts(case: Experiment, model: str, seed: int) -> dict[str, Any]:
    data = noisy(case.runs().stretches([(0, 0, case.steps)]), case.noise, seed)
    told = {"restitution": case.truth.restitution} if model.startswith("cd") else {}
    # The paper trains on the whole trajectory.
    told |= {} if model == "auto" else {"validation": 0.01}
    twin, seconds = timed(neuroenvs.fit, data, model, seed, progress=False, **told)
    return {"states": twin.rollout(case.starts, np.zeros((case.steps, 0))), "seconds": seconds}


def bounces(states: Array, dt: float) -> Array:
    """The steps in which the gap turns from closing to opening, but not in the last 0.2 s."""
    n = states.shape[1] // 2
    rate = states[:, 1] if n == 1 else states[:, 3] - states[:, 2]
    found = np.flatnonzero(
        (rate[:-1] < -0.2) & (np.maximum(rate[1:], np.append(rate[2:], 0)) > 0.2)
    )
    found = found[np.diff(found, prepend=-9) > 2]
    return found[found < len(states) - 0.2 / dt]


def measures(case: Experiment, true: Array, touching: Array, predicted: Array) -> list[float]:
    """The RMSE, masked RMSE, position RMSE, miscount of bounces, and worst bounce's steps off."""
    n, squares = true.shape[1] // 2, np.minimum(np.square(predicted - true), 1e12)
    impacts = touching & (np.abs(np.diff(true[:, n:], axis=0)).max(axis=1) > 1e-9)
    near = binary_dilation(np.append(impacts, False), [False, True, True])  # Both ends of the step.
    positions, velocities = squares[:, :n].sum(axis=1), squares[:, n:].sum(axis=1)
    errors = np.sqrt([np.mean(positions + velocities * kept) for kept in (1, ~near, 0)]).tolist()
    if not touching.any():
        return [*errors, 0, 0]
    ours, real = (bounces(states, case.truth.dt) for states in (predicted, true))
    late = max(np.abs(ours - step).min(initial=case.steps) for step in real)
    return [*errors, abs(len(ours) - len(real)), late]


def paper(parsed: argparse.Namespace) -> None:
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    for (name, case), panels in zip(
        EXPERIMENTS.items(), figure.subplots(4, 5, sharey="row"), strict=True
    ):
        true, rows, time = case.runs(), [], case.truth.dt * np.arange(case.steps + 1)
        touching = (
            [flags.any(axis=1) for flags in true.contacts]
            if true.contacts
            else [np.zeros(case.steps, bool)] * 2
        )
        for model, panel in zip(case.models, panels, strict=False):
            runs = [
                saved(parsed, f"contact-{name}-{model}-{seed}", rollouts, case, model, seed)
                for seed in SEEDS
            ]
            states = np.array([run["states"] for run in runs])
            for k, start in enumerate(case.starts):
                found = [measures(case, true.states[k], touching[k], run) for run in states[:, k]]
                rows.append(
                    [
                        model,
                        max(start),
                        *map(spread, zip(*found, strict=True)),
                        np.abs(states[:, k, -1]).max(),
                        np.median([run["seconds"] for run in runs]),
                    ]
                )
            shown = true.states[1][:, 0]
            panel.plot(time, shown, color=TRUTH, linewidth=4)
            panel.plot(time, states[:, 1, :, 0].T, color=TWIN, linewidth=0.8)
            panel.set(
                title=f"{name}: {model}",
                ylim=shown.mean() + 1.1 * np.ptp(shown) * np.array([-1, 1]),
            )
        for panel in panels[len(case.models) :]:
            panel.set_visible(False)
        header = [
            name,
            "start",
            "RMSE",
            "masked",
            "positions",
            "bounces miscounted",
            "steps off",
            "largest final entry",
            "fit, s",
        ]
        table(header, rows, parsed.output / f"contacts-{name}.md")
    figure.supxlabel("time (s)")
    figure.supylabel("first position, from an unseen start: the truth in grey, five seeds in blue")
    figure.savefig(parsed.output / "contacts.png", dpi=80)


def driven_error(seed: int) -> list[float]:
    rng = np.random.default_rng(seed)
    ball = BouncingBall.build(rng.uniform(0.3, 1), gravity=rng.uniform(2, 20))
    twin, seconds = timed(neuroenvs.fit, noisy(driven(ball, 20, 200, seed), 0.005), progress=False)
    return [
        ball.gravity,
        ball.restitution,
        height_error(twin, driven(ball, 50, 150, 100 + seed)),
        seconds,
    ]


def driven_ball(parsed: argparse.Namespace) -> None:
    rows = (saved(parsed, f"driven-{seed}", driven_error, seed) for seed in SEEDS)
    table(
        ["gravity", "restitution", "height RMSE over 3 s", "fit, s"],
        rows,
        parsed.output / "contacts-driven.md",
    )


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # Saturated gates would slow training down.
    run_parts(__doc__, paper, driven_ball)
