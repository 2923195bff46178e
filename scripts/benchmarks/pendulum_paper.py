"""The experiments of Hoshyari and Liu, "Regression Based Reduced Physics with Control"."""

import contextlib
import time
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import neuroenvs
from benchmarks.measures import rms
from harness.records import Row
from harness.trial import Trial
from neuroenvs import Trajectories, Twin
from neuroenvs.agents import plan
from neuroenvs.arrays import Array
from neuroenvs.identification.models import OPTIMISERS
from neuroenvs.physics.pendulum import Pendulum
from neuroenvs.render.plots import TRUTH
from tests.cases import PAPER_TARGET, PRESETS

MODELS = {"shallow": "#d55e00", "deep": "#cc79a7", "mlp": "#009e73", "auto": "#0b6fb8"}


def samples(trial: Trial, preset: str, torque: float, seed: int) -> Trajectories:
    """The paper's ranges. Without torque, the data has no actions at all."""
    data = neuroenvs.sample(
        Pendulum.build(preset), trial.size(5000, 300), max_action=torque, seed=seed
    )
    return data if torque else Trajectories.from_arrays(data.states, None, data.dt, data.angles)


def twin_of(trial: Trial, model: str, torque: float, preset: str = "uniform") -> Twin:
    train = partial(trial.fit, samples(trial, preset, torque, trial.seed), model, seed=trial.seed)
    return trial.shared_twin(f"pendulum-{preset}-{model}-{torque}-{trial.seed}", train)


def models(trial: Trial) -> list[str]:
    return trial.size([*MODELS], ["auto"])


def paper_errors(trial: Trial, torque: float, model: str) -> Row:
    twin, row = twin_of(trial, model, torque), {}
    for name, seed in {"training": trial.seed, "test": 99}.items():
        x, u, after = samples(trial, "uniform", torque, seed).transitions()
        miss = 100 * np.linalg.norm(twin.step(x, u) - after)
        row[f"{name}, strict %"] = miss / np.linalg.norm(after - x)
        row[f"{name}, loose %"] = miss / np.linalg.norm(after)
    return row


def paper_motion(trial: Trial) -> Iterator[Row]:
    truth, t = Pendulum.build(), 0.05 * np.arange(1200)
    cases = {
        "free": (0, [2, 0, 0, 0, 0, 0], np.zeros((len(t), 3))),
        "forced": (2, np.zeros(6), np.column_stack([5 * np.cos(t), 0 * t, np.sin(t)])[:400]),
    }
    figure = Figure(figsize=(10, 6), layout="constrained")
    for panels, (name, (torque, start, actions)) in zip(
        figure.subplots(3, 2, sharex="col").T, cases.items(), strict=True
    ):
        true = truth.rollout(start, actions)
        runs = {
            model: twin_of(trial, model, torque).rollout(start, actions[:, : 3 * bool(torque)])
            for model in models(trial)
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
            yield {
                "motion": name,
                "model": model,
                "angle RMSE over 20 s": rms((run - true)[:400, :3]),
                "distance from rest at 60 s": None if torque else np.linalg.norm(run[-1]),
            }
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False
    )
    figure.savefig(trial.images / "pendulum-motion.png", dpi=90)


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


def paper_control(trial: Trial) -> Iterator[Row]:
    figure = Figure(figsize=(10, 3.9), layout="constrained")
    panels, cases = figure.subplots(len(MODELS), 2), product(PRESETS, models(trial))
    for panel, (preset, model) in zip(panels.T.flat, cases, strict=False):
        truth, twin = Pendulum.build(preset), twin_of(trial, model, 10, preset)
        result = plan(twin, np.zeros(6), PAPER_TARGET, 150, 10, restarts=trial.size(3, 0))
        real = truth.rollout(np.zeros(6), result.actions)
        predicted, miss = (np.linalg.norm(run[-1] - PAPER_TARGET) for run in (result.states, real))
        yield {"pendulum": preset, "model": model, "predicted miss": predicted, "real miss": miss}
        strip(panel, truth, real, MODELS[model])
        panel.set_title(f"{preset}, {model}", fontsize=9)
    figure.savefig(trial.images / "pendulum-control.png", dpi=100)


def paper_optimisers(trial: Trial) -> Iterator[Row]:
    data = samples(trial, "uniform", 2, trial.seed)
    # Torch imports much at its first optimiser, which would count against the first in the race.
    neuroenvs.fit(data, "shallow", optimizer="adam", epochs=1, progress=False)
    for name in [*OPTIMISERS][: trial.size(None, 1)]:
        points = list[tuple[float, float]]()

        def note(error: float, points: list[tuple[float, float]] = points) -> None:
            points.append((time.process_time(), error))
            if points[-1][0] >= points[0][0] + trial.size(30, 0):
                raise TimeoutError

        with contextlib.suppress(TimeoutError):
            neuroenvs.fit(
                data, "shallow", optimizer=name, epochs=400, progress=False, callback=note
            )
        seconds, errors = np.transpose(points)
        early = errors[seconds <= seconds[0] + 2].min()
        yield {
            "optimiser": name,
            "error after 2 s": early,
            "after 30 s or 400 epochs": errors.min(),
        }
