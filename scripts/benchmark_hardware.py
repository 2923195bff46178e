"""Fit twins to recordings of real hardware with the default settings, and score unseen parts.

--data is a folder with double-pendulum-rig/, unbalanced-disk/, multi-arm/ and lab-logs/, whose
sources docs/results.md gives.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import recordings
import scipy.io
import yaml
from common import (
    Simulator,
    free_run,
    free_run_rmse,
    peak_megabytes,
    run_parts,
    saved,
    simulator,
    table,
    timed,
)
from recordings import RIG_COLUMNS
from scipy.signal import find_peaks, savgol_filter

import neuroenvs
from neuroenvs import Trajectories
from neuroenvs.arrays import Array
from tests.plants import runge_kutta_step

MODELS = ("auto", "mlp")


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


def rig_fold(folder: Path, left_out: Path, model: str, seed: int) -> float:
    twin = neuroenvs.fit(recordings.rig(folder, left_out.stem)[0], model, seed, progress=False)
    return rig_error(left_out, twin.rollout)


def rig(parsed: argparse.Namespace) -> None:
    folder = parsed.data / "double-pendulum-rig"
    paths = sorted(folder.glob("*.csv"))
    parameters = yaml.safe_load((folder / "model_3.0.yml").read_text())
    baseline = partial(runge_kutta, partial(lab_model, parameters), dt=0.01, substeps=20)

    def error(path: Path, model: str, seed: int) -> float:
        name = f"rig-{path.stem}-{model}-{seed}"
        return saved(parsed, name, rig_fold, parsed.data, path, model, seed)

    rows = []
    for path in paths:
        lab = rig_error(path, baseline)
        ratios = [error(path, "auto", seed) / lab for seed in range(3)]
        rows.append([path.stem, lab, *ratios, error(path, "mlp", 0) / lab])
    means = np.exp(np.log([row[1:] for row in rows]).mean(axis=0)).tolist()
    header = ["run left out", "lab's model", "twin over it, seed 0", "1", "2", "MLP over it"]
    table(header, [*rows, ["geometric mean", *means]])


def free_run_task(halves: recordings.Halves, model: str) -> tuple[Simulator, Trajectories]:
    """A twin of the first half, and the test record after the rows that lead up to it."""
    twin = neuroenvs.fit(halves[0], model, progress=False)
    return simulator(twin), recordings.with_history(*halves)


def disk_error(folder: Path, model: str) -> float:
    return free_run_rmse(*free_run_task(recordings.disk(folder), model))


def disk(parsed: argparse.Namespace) -> None:
    errors = (saved(parsed, f"disk-{m}", disk_error, parsed.data, m) for m in MODELS)
    table(["disk, free-run RMSE", *MODELS], [["last 5,000 rows", *errors]])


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


def arm_errors(folder: Path, model: str) -> Array:
    data, test = recordings.multi_arm(folder)
    if model == "authors":
        stored = scipy.io.loadmat(folder / "multi-arm" / "EstimatedParameters_DoublePendulum.mat")
        parameters = next(v.ravel() for v in stored.values() if np.size(v) == 10)
        rollout: Any = partial(runge_kutta, partial(arm_model, parameters), dt=0.001, substeps=1)
    else:
        rollout = neuroenvs.fit(data, model, progress=False).rollout
    errors = np.concatenate(
        [rollout(x[:1], np.zeros((1, len(x) - 1, 0)))[0, :, :2] - x[:, :2] for x in test.states]
    )
    return np.sqrt(np.square(errors).mean(axis=0))


def arm(parsed: argparse.Namespace) -> None:
    rows = [
        [m, *saved(parsed, f"arm-{m}", arm_errors, parsed.data, m)] for m in ("authors", *MODELS)
    ]
    table(["multi-arm RMSE", "angle 1", "angle 2"], rows)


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


def lab_errors(folder: Path, name: str, model: str) -> Array:
    halves = recordings.RECORDINGS[name](folder)
    runs = free_run(*free_run_task(halves, model))
    ours, true = (swing(np.nan_to_num(angles), halves[0].dt) for angles in runs)
    return 100 * (np.divide(ours, true) - 1)


def lab(parsed: argparse.Namespace) -> None:
    rows = (
        [name, m, *saved(parsed, f"{name}-{m}", lab_errors, parsed.data, name, m)]
        for name in ("video_in_degrees", "short_video")
        for m in MODELS
    )
    table(["lab log", "model", "period error, %", "amplitude error, %"], rows)


def scaling(parsed: argparse.Namespace) -> None:
    """The rig's runs once, and each ten times over."""
    paths, rows = sorted((parsed.data / "double-pendulum-rig").glob("*.csv")), []
    for copies in (1, 10):
        data, reading = timed(neuroenvs.read_log, paths * copies, **RIG_COLUMNS, dt=0.01)
        fitting = timed(neuroenvs.fit, data, progress=False)[1]
        rows.append(
            [
                data.steps,
                reading,
                fitting,
                peak_megabytes(),
            ]
        )
    table(["steps", "reading, s", "fitting, s", "peak MB"], rows)


if __name__ == "__main__":
    run_parts(__doc__, rig, disk, arm, lab, scaling, data={"type": Path, "required": True})
