"""Real pendulums, beside the models that their owners identified."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
from scipy.signal import find_peaks, savgol_filter

import neuroenvs
from benchmarks import recordings
from benchmarks.measures import fitted, free_run, rms, simulator
from benchmarks.recordings import RIG_COLUMNS
from harness.records import Row
from harness.trial import Trial
from neuroenvs import Trajectories
from neuroenvs.arrays import Array
from tests.plants import runge_kutta_step


def runge_kutta(
    rate: Callable[[Array, Array], Array], x: Array, actions: Array, dt: float, substeps: int
) -> Array:
    states = [x]
    for u in actions.swapaxes(0, 1):
        states.append(runge_kutta_step(rate, states[-1], u, dt, substeps))
    return np.stack(states, axis=1)


def solved(v: Array, m11: Any, m12: Any, m22: Any, f1: Array, f2: Array) -> Array:
    determinant = m11 * m22 - m12**2
    return np.column_stack(
        [v, (m22 * f1 - m12 * f2) / determinant, (m11 * f2 - m12 * f1) / determinant]
    )


def lab_model(p: dict[str, float], x: Array, u: Array) -> Array:
    """The rig's identified model."""
    (q1, q2, v1, v2), h = x.T, p["m2"] * p["l1"] * p["r2"]
    outer = p["g"] * p["m2"] * p["r2"] * np.sin(q1 + q2)
    inner = p["g"] * (p["m1"] * p["r1"] + p["m2"] * p["l1"]) * np.sin(q1)
    drive = u - x[:, 2:] * [p["b1"], p["b2"]] - np.arctan(100 * x[:, 2:]) * [p["cf1"], p["cf2"]]
    return solved(
        x[:, 2:],
        p["I1"]
        + p["I2"]
        + p["m2"] * p["l1"] ** 2
        + 2 * h * np.cos(q2)
        + (p["gr"] ** 2 + 1) * p["Ir"],
        p["I2"] + h * np.cos(q2) - p["gr"] * p["Ir"],
        p["I2"] + p["gr"] ** 2 * p["Ir"],
        drive[:, 0] + h * np.sin(q2) * (2 * v1 + v2) * v2 - inner - outer,
        drive[:, 1] - h * np.sin(q2) * v1**2 - outer,
    )


def rig_error(path: Path, rollout: Callable[[Array, Array], Array]) -> float:
    """The RMSE of both angles after 0.5 s, from filtered states every 0.1 s."""
    log = pd.read_csv(path)
    grid = np.arange(0, log.time.iloc[-1], 0.002)
    q, u = (
        np.column_stack([np.interp(grid, log.time, log[c]) for c in RIG_COLUMNS[role]])
        for role in ("positions", "actions")
    )
    x = np.hstack([q, savgol_filter(q, 15, 3, deriv=1, delta=0.002, axis=0)])[::5]
    u = u[: 5 * (len(x) - 1)].reshape(-1, 5, 2).mean(axis=1)
    starts = np.arange(0, len(u) - 50, 10)
    ends = rollout(x[starts], u[starts[:, None] + np.arange(50)])[:, -1]
    return float(np.sqrt(np.mean(np.square(ends[:, :2] - x[starts + 50, :2]))))


def double_pendulum(trial: Trial) -> Iterator[Row]:
    import yaml

    folder, overs = trial.recording("double-pendulum-rig"), []
    parameters = yaml.safe_load((folder / "model_3.0.yml").read_text())
    lab = partial(runge_kutta, partial(lab_model, parameters), dt=0.01, substeps=20)
    for path in sorted(folder.glob("*.csv"))[: trial.size(None, 1)]:
        twin, costs = fitted(trial, recordings.rig(trial, path.stem)[0], seed=trial.seed)
        theirs = rig_error(path, lab)
        overs.append(rig_error(path, twin.rollout) / theirs)
        yield {
            "run left out": path.stem,
            "the lab's, rad": theirs,
            "ours over it": overs[-1],
        } | costs
    yield {"run left out": "geometric mean", "ours over it": np.exp(np.log(overs).mean())}


def arm_model(p: Array, x: Array, _: Array) -> Array:
    """The multi-arm authors' model, with zero up."""
    (m1, m2, a1, a2, l1, i1, i2, k1, k2, g), (q1, q2, v1, v2) = p, x.T
    h, shear = m2 * l1 * a2, k2 * (v2 - v1)
    return solved(
        x[:, 2:],
        i1 + m1 * a1**2 + m2 * l1**2,
        h * np.cos(q1 - q2),
        i2 + m2 * a2**2,
        g * (m1 * a1 + m2 * l1) * np.sin(q1) - h * np.sin(q1 - q2) * v2**2 - k1 * v1 + shear,
        g * m2 * a2 * np.sin(q2) + h * np.sin(q1 - q2) * v1**2 - shear,
    )


def free_swing(trial: Trial) -> Iterator[Row]:
    (data, test), folder = recordings.multi_arm(trial), trial.recording("multi-arm")
    stored = scipy.io.loadmat(folder / "EstimatedParameters_DoublePendulum.mat")
    parameters = next(v.ravel() for v in stored.values() if np.size(v) == 10)
    authors = partial(runge_kutta, partial(arm_model, parameters), dt=0.001, substeps=1)
    twin, costs = fitted(trial, data)

    def errors(rollout: Any) -> Array:
        runs = (
            (rollout(x[:1], np.zeros((1, len(x) - 1, 0)))[0], x)
            for x in test.states[: trial.size(None, 1)]
        )
        return np.concatenate([predicted[:, :2] - x[:, :2] for predicted, x in runs]).T

    for angle, ours, theirs in zip((1, 2), errors(twin.rollout), errors(authors), strict=True):
        yield {
            "angle": angle,
            "RMSE, rad": rms(ours),
            "over the authors'": rms(ours) / rms(theirs),
        } | costs


def swing(angles: Array, dt: float) -> tuple[float, float]:
    """The mean period over the first 20 swings, or as many as there are, and the amplitude then."""
    angles = angles - np.median(angles)
    tops, bottoms = (
        find_peaks(s * angles, prominence=0.2 * np.ptp(angles[len(angles) // 2 :]))[0][:21]
        for s in (1, -1)
    )
    if min(len(tops), len(bottoms)) < 2:
        return np.nan, np.nan

    def vertex(i: int) -> tuple[float, float]:
        a, b, c = np.polyfit(
            np.arange(-2, 3), angles[np.clip(np.arange(i - 2, i + 3), 0, len(angles) - 1)], 2
        )
        return i - b / (2 * a), c - b * b / (4 * a)

    periods = [(vertex(p[-1])[0] - vertex(p[0])[0]) / (len(p) - 1) for p in (tops, bottoms)]
    return dt * float(np.mean(periods)), (vertex(tops[-1])[1] - vertex(bottoms[-1])[1]) / 2


def videos(trial: Trial, track: str) -> Row:
    halves = {"long": recordings.video_in_degrees, "short": recordings.short_video}[track](trial)
    twin, costs = fitted(trial, halves[0])
    runs = free_run(simulator(twin), recordings.with_history(*halves))
    ours, true = (swing(np.nan_to_num(angles), twin.dt) for angles in runs)
    period, amplitude = 100 * (np.divide(ours, true) - 1)
    return {"period error, %": period, "amplitude error, %": amplitude} | costs


def replay(trial: Trial, half: int) -> Iterator[Row]:
    paths = sorted(trial.recording("double-pendulum-rig").glob("*.csv"))
    read = partial(neuroenvs.read_log, **RIG_COLUMNS, dt=0.01)
    twin = trial.fit(read(paths[half::2]))
    for path in paths[1 - half :: 2][: trial.size(None, 1)]:
        fixed, adapting = (_forecast_error(twin.tracker(on), read(path)) for on in (False, True))
        yield {"run": path.stem, "fixed, rad": fixed, "adapting, rad": adapting}


def _forecast_error(tracker: Any, data: Trajectories) -> float:
    misses = []
    for rows, actions in zip(data.states, data.actions, strict=True):
        tracker.reset()
        for t in range(len(actions) - 50):
            x = tracker.update(rows[t], actions[max(0, t - 1)])
            if t >= 50 and t % 10 == 0:
                end = tracker.model.rollout(x, actions[t : t + 50] + tracker.disturbance)[-1]
                misses.append(end[:2] - rows[t + 50, :2])
    return rms(np.array(misses))
