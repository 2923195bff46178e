"""Cheap predictors that a twin has to match. Each gives the measured entries (W, H, ·)."""

import numpy as np

from neuroenvs.arrays import Array, spread
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.trial import TRIAL, Trial
from neuroenvs.trust.limits import LIMITS

_ROWS = 20_000


def no_change(trial: Trial) -> Array:
    """Everything stays where it was."""
    return trial.future.states[:, :1, trial.measured].repeat(trial.horizon, axis=1)


def constant_velocity(trial: Trial) -> Array:
    """Everything goes on at its rate over the last few steps, or at its recorded velocity."""
    past, space = trial.past.states[:, -1 - TRIAL.least_history :], trial.model.spec.space
    rates = (past[:, -1] - past[:, 0]) / max(1, past.shape[1] - 1)
    if trial.measured == space.bare and not space.free_base:
        rates[:, space.positions] = trial.data.dt * past[:, -1, space.velocities]
    steps = np.arange(1, trial.horizon + 1)[:, None]
    return no_change(trial) + steps * rates[:, None, trial.measured]


def linear_arx(trial: Trial, fitted: Trajectories | None) -> Array:
    """A linear ARX model of the `fitted` data, or else of the other half of the windows."""
    order = min(LIMITS.arx_order, trial.past.length + 1)
    recent = slice(trial.past.length + 1 - order, trial.past.length)
    y = np.concatenate([trial.past.states[:, recent], trial.future.states], axis=1)
    y = y[..., trial.measured]
    u = np.concatenate([trial.past.actions[:, recent], trial.future.actions], axis=1)
    if fitted and max(map(len, fitted.actions)) >= order:
        rows = Windows.of(fitted, order, stride=1, whole=True).at_most(_ROWS * order)
        return _run(_solve(rows.states[..., trial.measured], rows.actions, order), y, u, order)
    halves = np.array_split(np.arange(len(y)), min(2, len(y)))
    runs = [
        _run(_solve(y[b], u[b], order), y[a], u[a], order)
        for a, b in zip(halves, halves[::-1], strict=True)
    ]
    return np.concatenate(runs)


def _regressors(y: Array, u: Array, t: int, order: int) -> Array:
    parts = (series[:, t : t + order].reshape(len(y), -1) for series in (y, u))
    return np.column_stack([*parts, np.ones(len(y))])


def _solve(y: Array, u: Array, order: int) -> Array:
    times = range(y.shape[1] - order)
    rows = np.concatenate([_regressors(y, u, t, order) for t in times])
    scale, after = spread(rows), np.concatenate([y[:, t + order] for t in times])
    return np.linalg.lstsq(rows / scale, after, rcond=1e-10)[0] / scale[:, None]


def _run(weights: Array, y: Array, u: Array, order: int) -> Array:
    y = y.copy()
    for t in range(y.shape[1] - order):
        y[:, t + order] = _regressors(y, u, t, order) @ weights
    return y[:, order:]
