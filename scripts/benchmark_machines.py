"""Twins of a real propeller arm and heater beside textbook models, and of servos and vehicles.

--data is a folder with the recordings, whose sources docs/results.md gives.
"""

import argparse
from collections.abc import Callable
from itertools import product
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


def propeller_system(factor: float) -> neuroenvs.System:
    """The textbook's equations, with values that are too large and too small in turn."""

    def rate(x: Any, u: Any, p: Any) -> dict[str, Any]:
        thrust = p.bias + x.rotor * (p.linear + p.square * x.rotor)
        return {
            "q": x.v,
            "v": thrust - p.weight * np.sin(x.q) - p.drag * x.v,
            "rotor": (np.maximum(u.throttle, 0) / 40 - x.rotor) / p.lag,
        }

    values = off({"square": 7, "weight": 9, "drag": 1, "lag": 0.08, "linear": 0, "bias": 0}, factor)
    return neuroenvs.System(rate, ["q", "v", "rotor"], ["throttle"], dt=0.01, parameters=values)


def heater_system(factor: float) -> neuroenvs.System:
    """As `propeller_system`."""

    def rate(x: Any, u: Any, p: Any) -> dict[str, Any]:
        return {
            "sensor": (x.heater - x.sensor) / p.fast,
            "heater": (p.room + p.gain * u.power - x.heater) / p.slow,
        }

    values: Any = off({"gain": 0.7, "slow": 150, "fast": 20, "room": 22}, factor)
    values["room"] = neuroenvs.Parameter(values["room"], per_run=True)
    return neuroenvs.System(rate, ["sensor", "heater"], ["power"], dt=1, parameters=values)


def off(values: dict[str, float], factor: float) -> dict[str, float]:
    return {name: value * factor ** (-1) ** k for k, (name, value) in enumerate(values.items())}


def propeller_row(folder: Path, left_out: str, model: Any) -> list[Any]:
    data, test = recordings.propeller(folder, left_out)
    seen, unseen = (Windows.of(d, PAST + AHEAD, k, True) for d, k in ((data, 40), (test, AHEAD)))
    textbook = least_squares(
        lambda values: swing_errors(values, seen, data.dt)[:, 24::25].ravel(),
        [0, 7, 9, 1, 2, 0],
        loss="soft_l1",
        f_scale=0.05,
    ).x
    twin, seconds = timed(neuroenvs.fit, data, model, progress=False)
    pasts = zip(unseen.states[:, : PAST + 1, :1], unseen.actions[:, :PAST], strict=True)
    ends = twin.rollout([twin.estimate(*past) for past in pasts], unseen.actions[:, PAST:])[:, -1]
    errors = ends[:, 0] - unseen.states[:, -1, 0], swing_errors(textbook, unseen, data.dt)[:, -1]
    return [left_out, *np.degrees([*map(rms, errors)]), twin.verdict, seconds]


def propeller(parsed: argparse.Namespace) -> None:
    cases = product(models(propeller_system).items(), (1, 2, 3))
    rows = ([name, *propeller_row(parsed.data, f"sinal{k}", model)] for (name, model), k in cases)
    table(["model", "run left out", "twin, °", "textbook, °", "verdict", "fit, s"], rows)


def heating_errors(values: Array, data: Trajectories) -> list[Array]:
    """Those of two lags above a room that is at each run's first reading."""
    gain, slow, fast = values[0], *np.exp(-1 / values[1:])
    runs = zip(data.states, data.actions, strict=True)
    return [y[0] + gain * lagged(lagged(u[:, 0], slow), fast) - y[1:, 0] for y, u in runs]


def heater_row(folder: Path, left_out: int, model: Any) -> list[Any]:
    data, test = recordings.heater(folder, left_out)
    textbook = least_squares(lambda v: np.concatenate(heating_errors(v, data)), [0.7, 150, 20]).x
    twin, seconds = timed(neuroenvs.fit, data, model, progress=False)
    runs = zip(test.states, test.actions, strict=True)
    errors = (
        [twin.rollout(y[0], u)[1:, 0] - y[1:, 0] for y, u in runs],
        heating_errors(textbook, test),
    )
    idle = np.array([twin.rollout(y[0], np.zeros((3600, 1)))[:, 0] - y[0] for y in test.states])
    means = [np.mean([*map(rms, each)]) for each in errors]
    return [left_out, *means, np.abs(idle).max(), twin.verdict, seconds]


def heater(parsed: argparse.Namespace) -> None:
    header = [
        "model",
        "runs left out",
        "twin, K",
        "textbook, K",
        "drift when off, K",
        "verdict",
        "fit, s",
    ]
    cases = product(models(heater_system).items(), (1, 2))
    table(header, ([name, *heater_row(parsed.data, k, model)] for (name, model), k in cases))


def forecast(twin: neuroenvs.Twin, test: Trajectories, seen: int, *steps: int) -> Array:
    """Predicted and recorded entries (2, W, ahead, seen), for a history, a horizon and a stride."""
    past, ahead, stride = steps
    windows = Windows.of(test, past + ahead, stride, True)
    pasts = zip(windows.states[:, : past + 1, :seen], windows.actions[:, :past], strict=True)
    runs = twin.rollout([twin.estimate(*each) for each in pasts], windows.actions[:, past:])
    return np.array([runs[:, 1:, :seen], windows.states[:, past + 1 :, :seen]])


def servos(parsed: argparse.Namespace) -> None:
    cases = {f"servo, gain {k}": (recordings.servo(parsed.data, k), 1) for k in (200, 800)}
    rows = []
    for (name, ((data, test), n)), seed in product(
        (cases | {"leg": (recordings.leg(parsed.data), 3)}).items(), range(parsed.seeds)
    ):
        twin, seconds = timed(neuroenvs.fit, data, seed=seed, progress=False)
        ours, recorded = forecast(twin, test, n, 20, 50 if n > 1 else test.steps - 20, 5)
        rows.append([name, seed, rms(ours - recorded), twin.verdict, seconds])
    table(["recording", "seed", "RMSE, rad", "verdict", "fit, s"], rows)


def vehicles(parsed: argparse.Namespace) -> None:
    data, rows = recordings.drone(parsed.data, "random2")[0], []
    twin, seconds = timed(neuroenvs.fit, data, progress=False)
    for flight in ("random2", "multisine"):
        runs = forecast(twin, recordings.drone(parsed.data, flight)[1], 13, 20, 50, 10)
        miss = np.linalg.norm(np.subtract(*runs)[:, -1, :3], axis=1).mean()
        rows.append([f"drone, {flight}", miss, twin.verdict, seconds])
    logged: dict[str, Any] = {"velocities": {"outputs": ["vx", "vy", "omega"]}}
    logged["poses"] = {"positions": ["x", "y", "phi"], "planar_base": True}
    for name, measured in logged.items():
        data, test = recordings.car(parsed.data, **measured)
        twin, seconds = timed(neuroenvs.fit, data, progress=False)
        runs = forecast(twin, test, 3, 50, 50, 10)
        places = runs[..., 0] + 1j * runs[..., 1]
        if name == "velocities":
            headings = data.dt * runs[..., 2].cumsum(axis=2)
            places = data.dt * (places * np.exp(1j * headings)).cumsum(axis=2)
        rows.append(
            [f"car, {name}", rms(np.abs(np.subtract(*places)[:, -1])), twin.verdict, seconds]
        )
    table(["recording", "miss, m", "verdict", "fit, s"], rows)


def models(system: Callable[[float], neuroenvs.System]) -> dict[str, Any]:
    return {"default": "auto", "System, ×3": system(3), "System, ÷3": system(1 / 3)}


def rms(errors: Array) -> float:
    return float(np.sqrt(np.square(errors).mean()))


if __name__ == "__main__":
    folder, seeds = {"type": Path, "required": True}, {"type": int, "default": 1}
    run_parts(__doc__, propeller, heater, servos, vehicles, data=folder, seeds=seeds)
