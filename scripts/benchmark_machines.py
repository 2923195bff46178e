"""Default twins of a real propeller arm and a real heater, beside textbook models of each.

--data is a folder with propeller-arm/ and tclab/, whose sources docs/results.md gives.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import recordings
from common import run_parts, table, timed
from scipy.optimize import least_squares
from scipy.signal import lfilter

import neuroenvs
from neuroenvs import Trajectories
from neuroenvs.arrays import Array
from neuroenvs.data.windows import Windows

PAST, AHEAD = 50, 100  # Steps of the propeller's windows.


def lagged(signal: Array, pole: float) -> Array:
    """Through a first-order lag along the last axis, from rest at zero."""
    return lfilter([1 - pole], [1, -pole], signal)


def swing_errors(values: Array, windows: Windows, dt: float) -> Array:
    """Those (W, AHEAD) of a pendulum under a thrust that is quadratic in a lagging throttle."""
    (linear, square, weight, drag, lag, bias), angles = values, windows.states[..., 0]
    throttle = windows.actions[..., 0].clip(0) / 40
    rotor = throttle[:, :1] + lagged(throttle - throttle[:, :1], 1 / (1 + np.exp(-lag)))
    path, speed = [angles[:, PAST]], (angles[:, PAST] - angles[:, PAST - 2]) / (2 * dt)
    for thrust in (bias + rotor * (linear + square * rotor)).T[PAST:]:
        speed = speed + dt * (thrust - weight * np.sin(path[-1]) - drag * speed)
        path.append(path[-1] + dt * speed)
    return np.transpose(path[1:]) - angles[:, PAST + 1 :]


def propeller_row(folder: Path, left_out: str) -> list[Any]:
    data, test = recordings.propeller(folder, left_out)
    seen, unseen = (Windows.of(d, PAST + AHEAD, k, True) for d, k in ((data, 40), (test, AHEAD)))
    textbook = least_squares(
        lambda values: swing_errors(values, seen, data.dt)[:, 24::25].ravel(),
        [0, 7, 9, 1, 2, 0],
        loss="soft_l1",
        f_scale=0.05,
    ).x
    twin, seconds = timed(neuroenvs.fit, data, progress=False)
    pasts = zip(unseen.states[:, : PAST + 1, :1], unseen.actions[:, :PAST], strict=True)
    ends = twin.rollout([twin.estimate(*past) for past in pasts], unseen.actions[:, PAST:])[:, -1]
    errors = ends[:, 0] - unseen.states[:, -1, 0], swing_errors(textbook, unseen, data.dt)[:, -1]
    return [left_out, *np.degrees([*map(rms, errors)]), twin.verdict, seconds]


def propeller(parsed: argparse.Namespace) -> None:
    rows = (propeller_row(parsed.data, f"sinal{k}") for k in (1, 2, 3))
    table(["run left out", "twin, °", "textbook, °", "verdict", "fit, s"], rows)


def heating_errors(values: Array, data: Trajectories) -> list[Array]:
    """Those of two lags above a room that is at each run's first reading."""
    gain, slow, fast = values[0], *np.exp(-1 / values[1:])
    runs = zip(data.states, data.actions, strict=True)
    return [y[0] + gain * lagged(lagged(u[:, 0], slow), fast) - y[1:, 0] for y, u in runs]


def heater_row(folder: Path, left_out: int) -> list[Any]:
    data, test = recordings.heater(folder, left_out)
    textbook = least_squares(lambda v: np.concatenate(heating_errors(v, data)), [0.7, 150, 20]).x
    twin, seconds = timed(neuroenvs.fit, data, progress=False)
    runs = zip(test.states, test.actions, strict=True)
    errors = (
        [twin.rollout(y[0], u)[1:, 0] - y[1:, 0] for y, u in runs],
        heating_errors(textbook, test),
    )
    idle = np.array([twin.rollout(y[0], np.zeros((3600, 1)))[:, 0] - y[0] for y in test.states])
    means = [np.mean([*map(rms, each)]) for each in errors]
    return [left_out, *means, np.abs(idle).max(), twin.verdict, seconds]


def heater(parsed: argparse.Namespace) -> None:
    header = ["runs left out", "twin, K", "textbook, K", "drift when off, K", "verdict", "fit, s"]
    table(header, (heater_row(parsed.data, k) for k in (1, 2)))


def rms(errors: Array) -> float:
    return float(np.sqrt(np.square(errors).mean()))


if __name__ == "__main__":
    run_parts(__doc__, propeller, heater, data={"type": Path, "required": True})
