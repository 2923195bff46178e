"""The tables and figures of Hoshyari and Liu, "Regression Based Reduced Physics with Control"."""

import argparse
import contextlib
import time
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from common import run_parts, saved, saved_twin, spread, table
from matplotlib.figure import Figure

import neuroenvs
from neuroenvs import Trajectories, Twin
from neuroenvs.agents import plan
from neuroenvs.arrays import Array
from neuroenvs.identification.networks.optimisers import OPTIMISERS
from neuroenvs.physics.pendulum import Pendulum
from neuroenvs.render.plots import TRUTH
from tests.cases import PAPER_TARGET, PRESETS

MODELS = {"shallow": "#d55e00", "deep": "#cc79a7", "mlp": "#009e73", "auto": "#0b6fb8"}
SEEDS = range(3)


def samples(preset: str, torque: float, seed: int) -> Trajectories:
    """The paper's ranges. Without torque, the data has no actions at all."""
    data = neuroenvs.sample(Pendulum.build(preset), max_action=torque, seed=seed)
    return data if torque else Trajectories.from_arrays(data.states, None, data.dt, data.angles)


def twin_of(
    parsed: argparse.Namespace, model: str, torque: float, seed: int = 0, preset: str = "uniform"
) -> Twin:
    train = partial(neuroenvs.fit, samples(preset, torque, seed), model, seed, progress=False)
    return saved_twin(parsed, f"pendulum-{preset}-{model}-{torque}-{seed}", train)


def errors(parsed: argparse.Namespace) -> None:
    def readings(twin: Twin, data: Trajectories) -> list[float]:
        x, u, after = data.transitions()
        miss = 100 * np.linalg.norm(twin.step(x, u) - after)
        return [miss / np.linalg.norm(after - x), miss / np.linalg.norm(after)]

    def row(torque: float, model: str) -> list[str]:
        twins = [twin_of(parsed, model, torque, seed) for seed in SEEDS]
        found = [
            readings(twin, samples("uniform", torque, seed))
            + readings(twin, samples("uniform", torque, 99))
            for seed, twin in enumerate(twins)
        ]
        return ["with" if torque else "without", model, *map(spread, zip(*found, strict=True))]

    header = [
        "control",
        "model",
        "training, strict %",
        "training, loose %",
        "test, strict %",
        "test, loose %",
    ]
    table(
        header,
        (row(*case) for case in product((0, 2), MODELS)),
        parsed.output / "pendulum-errors.md",
    )


def motion(parsed: argparse.Namespace) -> None:
    truth, t = Pendulum.build(), 0.05 * np.arange(1200)
    cases = {
        "free": (0, [2, 0, 0, 0, 0, 0], np.zeros((len(t), 3))),
        "forced": (2, np.zeros(6), np.column_stack([5 * np.cos(t), 0 * t, np.sin(t)])[:400]),
    }
    figure, rows = Figure(figsize=(10, 6), layout="constrained"), []
    for panels, (name, (torque, start, actions)) in zip(
        figure.subplots(3, 2, sharex="col").T, cases.items(), strict=True
    ):
        true = truth.rollout(start, actions)
        runs = {
            model: twin_of(parsed, model, torque).rollout(start, actions[:, : 3 * bool(torque)])
            for model in MODELS
        }
        for i, panel in enumerate(panels):
            panel.plot(t[:400], true[:400, i], color=TRUTH, linewidth=4, label="truth")
            for model, run in runs.items():
                panel.plot(t[:400], run[:400, i], color=MODELS[model], linewidth=1, label=model)
            panel.set(
                ylabel=f"θ{i + 1} (rad)", ylim=np.abs(true[:, i]).max() * np.array([-1.8, 1.8])
            )
        panels[0].set_title(f"{name} motion")
        panels[-1].set_xlabel("time (s)")
        for model, run in ({"truth": true} | runs).items():
            error = np.sqrt(np.square(run - true)[:400, :3].mean())
            rows.append([name, model, error, "" if torque else np.linalg.norm(run[-1])])
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False
    )
    figure.savefig(parsed.output / "pendulum-motion.png", dpi=90)
    table(
        ["motion", "model", "angle RMSE over 20 s", "distance from rest at 60 s"],
        rows,
        parsed.output / "pendulum-motion.md",
    )


def strip(panel: Any, truth: Pendulum, states: Array, colour: str) -> None:
    """Seven snapshots of the chain, each over the target."""
    for k, pose in enumerate(states[::25]):
        for angles, style in (
            (PAPER_TARGET, {"color": TRUTH, "alpha": 0.5}),
            (pose, {"color": colour}),
        ):
            links = (
                np.array([np.sin(angles[:3]), -np.cos(angles[:3])])
                * truth.length
                / sum(truth.length)
            )
            x, y = np.cumsum(np.pad(links, ((0, 0), (1, 0))), axis=1)
            panel.plot(x + 1.8 * k, y, "o-", markersize=3, **style)
    panel.set(aspect="equal", xlim=(-1.1, 11.9), ylim=(-1.1, 0.6), xticks=[], yticks=[])


def control(parsed: argparse.Namespace) -> None:
    figure, rows = Figure(figsize=(10, 3.9), layout="constrained"), []
    panels = figure.subplots(len(MODELS), 2)
    for panel, (preset, model) in zip(panels.T.flat, product(PRESETS, MODELS), strict=True):
        truth = Pendulum.build(preset)
        result = plan(
            twin_of(parsed, model, 10, preset=preset),
            np.zeros(6),
            PAPER_TARGET,
            150,
            10,
            restarts=3,
        )
        real = truth.rollout(np.zeros(6), result.actions)
        rows.append(
            [
                preset,
                model,
                *(np.linalg.norm(run[-1] - PAPER_TARGET) for run in (result.states, real)),
            ]
        )
        strip(panel, truth, real, MODELS[model])
        panel.set_title(f"{preset}, {model}", fontsize=9)
    figure.savefig(parsed.output / "pendulum-control.png", dpi=100)
    table(
        ["pendulum", "model", "predicted miss", "real miss"],
        rows,
        parsed.output / "pendulum-control.md",
    )


def history(optimizer: str) -> list[tuple[float, float]]:
    """Seconds and errors, for 400 epochs or 30 s."""
    data, points = samples("uniform", 2, 0), []

    def note(error: float) -> None:
        points.append((time.process_time(), error))
        if points[-1][0] > points[0][0] + 30:
            raise TimeoutError

    with contextlib.suppress(TimeoutError):
        neuroenvs.fit(
            data, "shallow", optimizer=optimizer, epochs=400, progress=False, callback=note
        )
    return points


def optimisers(parsed: argparse.Namespace) -> None:
    figure, rows = Figure(figsize=(7, 3.4), layout="constrained"), []
    panel = figure.subplots()
    neuroenvs.fit(samples("uniform", 2, 0), "mlp", epochs=1, progress=False)  # Loads torch's parts.
    for name in OPTIMISERS:
        seconds, loss = np.array(saved(parsed, f"optimiser-{name}", history, name)).T
        seconds -= seconds[0]
        panel.plot(seconds, np.minimum.accumulate(loss), label=name)
        rows.append([name, loss[seconds <= 2].min(), loss.min(), seconds[-1]])
    panel.set(xlabel="processor time (s)", ylabel="best validation RMS error, scaled")
    panel.legend(frameon=False)
    figure.savefig(parsed.output / "pendulum-optimisers.png", dpi=100)
    table(
        ["optimiser", "error after 2 s", "at the end", "after, s"],
        rows,
        parsed.output / "pendulum-optimisers.md",
    )


if __name__ == "__main__":
    run_parts(__doc__, errors, motion, control, optimisers)
