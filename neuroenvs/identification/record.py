"""Filling in a new twin's card."""

from dataclasses import replace
from typing import Any

import numpy as np

from neuroenvs.arrays import Array, spread, thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.errors import step_errors
from neuroenvs.twins.card import Card
from neuroenvs.twins.twin import AnyTwin, Twin
from neuroenvs.twins.uncertainty import LEVELS, TINY, descriptors, nearest

_STORED_STARTS = 48
_LANDMARKS = 256
_ROWS_PER_WEIGHT = 10  # With fewer, the error model is the errors' plain quantiles.
_GRID_ROWS, _FEWEST_GAPS = 50_000, 12
_ROUNDING = 1e-6  # Of a range. Readings that are nearer are the same.
_NEIGHBOURS, _OFF_GRID = (
    4.5,
    0.1,
)  # In steps: the gaps that show a grid, and how far off they may be.
_PROBES = 32
_CLUSTER = 4  # Rows.


def unchecked_card(twin: Twin, data: Trajectories, model: str, seed: int) -> Card:
    """What can be said without running the twin: the ranges of the data, and some of its starts."""
    states, actions = np.concatenate(data.states), np.concatenate(data.actions)
    return Card(
        model,
        seed,
        data.steps,
        source=data.with_origin(report=[]).source,  # The report names the user's files.
        state_range=np.stack([states.min(axis=0), states.max(axis=0)]),
        action_range=np.stack([actions.min(axis=0), actions.max(axis=0)]),
        starts=thinned(np.array([x[0] for x in data.states]), _STORED_STARTS),
        noise=twin.card.noise,
        draws=twin.card.draws,
        probes=None if twin.policy else thinned(np.hstack(data.transitions()[:2]), _PROBES),
    )


def resolution(data: Trajectories) -> Array | None:
    """For each entry, the step of a grid that all its readings lie on or 0, and one of them."""
    rows = thinned(np.concatenate(data.states), _GRID_ROWS)
    steps = np.array([_grid_step(np.unique(values)) for values in rows.T])
    steps[len(steps) // 2 :] *= not data.origin.derived_velocities
    return (
        np.stack([steps, rows[0] % np.where(steps > 0, steps, 1) * (steps > 0)])
        if steps.any()
        else None
    )


def _grid_step(values: Array) -> float:
    gaps = np.diff(values)
    if len(gaps := gaps[gaps > _ROUNDING * np.ptp(values)]) < _FEWEST_GAPS:
        return 0.0
    near = gaps[gaps < _NEIGHBOURS * gaps.min()]
    counts = np.round(near / gaps.min())
    step = near.sum() / counts.sum()
    fits = np.abs(near / step - counts).max() < _OFF_GRID
    return float(step) if fits and len(near) >= _FEWEST_GAPS else 0.0


def with_error_model(
    twin: AnyTwin,
    checked: Trajectories,
    training: Trajectories | None = None,
) -> AnyTwin:
    """The twin, with a model of its errors on the `checked` steps in its card.

    That model also knows how far a row is from any `training` data.
    """
    if training:
        twin = replace(twin, card=replace(twin.card, landmarks=_landmarks(training)))
    return replace(twin, card=replace(twin.card, **_error_model(twin, checked)))


def widened(card: Card, older: Twin, steps: int) -> Card:
    """The card of a refined twin, with the older one's limits, and ranges that hold its ranges."""
    ranges: dict[str, Any] = {"stops": older.stops, "action_limits": older.action_limits}
    for name in ("state_range", "action_range"):
        both = np.vstack([getattr(card, name), getattr(older.card, name)])
        ranges[name] = np.stack([both.min(axis=0), both.max(axis=0)])
    return replace(card, steps=steps, **ranges)


def _landmarks(data: Trajectories) -> Array:
    """The centres of clusters of rows, which are as dense as the data without being its rows."""
    rows = thinned(np.hstack(data.transitions()[:2]), _CLUSTER * _LANDMARKS)
    scaled = rows / spread(rows)
    found = nearest(scaled, thinned(scaled, _LANDMARKS), [*range(1, _CLUSTER + 1)])[1]
    return rows[found.clip(max=len(rows) - 1)].mean(axis=1)


def _error_model(twin: Twin, data: Trajectories) -> dict[str, Any]:
    errors = step_errors(twin, steps := Windows.settled(data, twin.spec))
    logs = np.log(np.maximum(errors, max(1e-3 * np.quantile(errors, 0.9), TINY)))
    rows = descriptors(twin, steps.starts(twin.spec), steps.actions[:, 0])
    if len(rows) < _ROWS_PER_WEIGHT * rows.shape[1]:
        return {"error_quantiles": np.quantile(logs, LEVELS)}
    misses = []
    for fold in np.array_split(np.arange(len(rows)), 5):
        others = np.delete(np.arange(len(rows)), fold)
        misses.append(logs[fold] - rows[fold] @ _upper_fit(rows[others], logs[others]))
    quantiles = np.quantile(np.concatenate(misses), LEVELS)
    return {"error_weights": _upper_fit(rows, logs), "error_quantiles": quantiles}


def _upper_fit(rows: Array, values: Array, level: float = 0.9) -> Array:
    """Linear quantile regression with a little ridge, by reweighted least squares."""
    weights, ridge = np.ones(len(rows)), np.diag(np.arange(rows.shape[1]) > 0)
    for _ in range(30):
        solution: Any = np.linalg.solve(
            rows.T @ (weights[:, None] * rows) + ridge, rows.T @ (weights * values)
        )
        misses = values - rows @ solution
        weights = np.where(misses > 0, level, 1 - level) / np.maximum(np.abs(misses), 0.02)
    return solution
