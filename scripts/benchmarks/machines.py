"""Real actuators and vehicles, beside textbook models."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import lfilter

import neuroenvs
from benchmarks import recordings
from benchmarks.measures import fitted, rms
from harness.records import Row
from harness.trial import Trial
from neuroenvs import Trajectories
from neuroenvs.arrays import Array
from neuroenvs.data.windows import Windows

PAST, AHEAD = 50, 100  # Steps of the propeller's windows.
TEXTBOOK = {
    "servo at gain 200": 0.112,
    "servo at gain 800": 0.120,
    "leg": 0.022,
    "velocities": 0.84,
    "poses": 1.07,
}
"""The errors of least-squares fits to the same rows, which are quoted and not repeated here."""
FACTORS = {"System, ×3": 3, "System, ÷3": 1 / 3}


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


def propeller(trial: Trial, model: str, run: int) -> Row:
    data, test = recordings.propeller(trial, f"sinal{run}")
    seen, unseen = (Windows.of(d, PAST + AHEAD, k, True) for d, k in ((data, 40), (test, AHEAD)))
    textbook = least_squares(
        lambda values: swing_errors(values, seen, data.dt)[:, 24::25].ravel(),
        [0, 7, 9, 1, 2, 0],
        loss="soft_l1",
        f_scale=0.05,
    ).x
    twin, costs = fitted(
        trial, data, propeller_system(FACTORS[model]) if model in FACTORS else model
    )
    ours = np.subtract(*forecast(twin, test, 1, PAST, AHEAD, AHEAD))[:, -1]
    over = rms(ours) / rms(swing_errors(textbook, unseen, data.dt)[:, -1])
    return {"RMSE, °": np.degrees(rms(ours)), "over the textbook's": over} | costs


def heating_errors(values: Array, data: Trajectories) -> list[Array]:
    """Those of two lags above a room that is at each run's first reading."""
    gain, slow, fast = values[0], *np.exp(-1 / values[1:])
    runs = zip(data.states, data.actions, strict=True)
    return [y[0] + gain * lagged(lagged(u[:, 0], slow), fast) - y[1:, 0] for y, u in runs]


def heater(trial: Trial, model: str, run: int) -> Row:
    data, test = recordings.heater(trial, run)
    textbook = least_squares(lambda v: np.concatenate(heating_errors(v, data)), [0.7, 150, 20]).x
    twin, costs = fitted(trial, data, heater_system(FACTORS[model]) if model in FACTORS else model)
    runs = zip(test.states, test.actions, strict=True)
    ours = np.mean([rms(twin.rollout(y[0], u)[1:, 0] - y[1:, 0]) for y, u in runs])
    theirs = np.mean([*map(rms, heating_errors(textbook, test))])
    idle = np.array([twin.rollout(y[0], np.zeros((3600, 1)))[:, 0] - y[0] for y in test.states])
    return {
        "RMSE, K": ours,
        "over the textbook's": ours / theirs,
        "drift when off, K": np.abs(idle).max(),
    } | costs


def forecast(twin: neuroenvs.Twin, test: Trajectories, seen: int, *steps: int) -> Array:
    """Predicted and recorded entries (2, W, ahead, seen), for a history, a horizon and a stride."""
    past, ahead, stride = steps
    windows = Windows.of(test, past + ahead, stride, True)
    pasts = zip(windows.states[:, : past + 1, :seen], windows.actions[:, :past], strict=True)
    runs = twin.rollout([twin.estimate(*each) for each in pasts], windows.actions[:, past:])
    return np.array([runs[:, 1:, :seen], windows.states[:, past + 1 :, :seen]])


def servos(trial: Trial, machine: str) -> Row:
    leg = machine == "leg"
    data, test = recordings.leg(trial) if leg else recordings.servo(trial, int(machine.split()[-1]))
    twin, costs = fitted(trial, data, seed=trial.seed)
    runs = forecast(twin, test, twin.spec.actions, 20, 50 if leg else test.steps - 20, 5)
    error = rms(np.subtract(*runs))
    return {"RMSE, mrad": 1e3 * error, "over the textbook's": error / TEXTBOOK[machine]} | costs


def drone(trial: Trial) -> Iterator[Row]:
    twin, costs = fitted(trial, recordings.drone(trial, "random2")[0])
    for flight in ("random2", "multisine"):
        runs = forecast(
            twin, recordings.drone(trial, flight)[1], 13, *trial.size((20, 50, 10), (0, 1, 1000))
        )
        miss = np.linalg.norm(np.subtract(*runs)[:, -1, :3], axis=1).mean()
        yield {"flight": flight, "mean miss, m": miss} | costs


def car(trial: Trial, logged: str) -> Row:
    poses: Any = {"positions": ["x", "y", "phi"], "planar_base": True}
    measured = poses if logged == "poses" else {"outputs": ["vx", "vy", "omega"]}
    data, test = recordings.car(trial, **measured)
    twin, costs = fitted(trial, data)
    runs = forecast(twin, test, 3, 50, 50, trial.size(10, 1000))
    places = runs[..., 0] + 1j * runs[..., 1]
    if logged == "velocities":
        headings = data.dt * runs[..., 2].cumsum(axis=2)
        places = data.dt * (places * np.exp(1j * headings)).cumsum(axis=2)
    miss = rms(np.abs(np.subtract(*places)[:, -1]))
    return {"RMS miss, m": miss, "over the textbook's": miss / TEXTBOOK[logged]} | costs
