"""Bounds on a twin's one-step error.

The logarithm of the error is predicted linearly from a few descriptors of the step. What that
misses on held-out data is stored as quantiles, which is what calibrates a bound at any level.
Outside the training range nothing was measured, so there the bound simply grows with distance.
"""

from typing import TYPE_CHECKING

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.twins.network import features, spread

if TYPE_CHECKING:
    from neuroenvs.twins.twin import Twin

LEVELS = np.linspace(0, 1, 201)
TINY = 1e-300


def _ranges(twin: "Twin") -> Array:
    return np.hstack([twin.card.tables["state_range"], twin.card.tables["action_range"]])


def descriptors(twin: "Twin", states: Array, actions: Array) -> Array:
    """For each row: its place in the training data, how far the twin moves it, its contacts."""
    spec, (low, high) = twin.spec, _ranges(twin)
    inputs, circular = np.hstack([states[:, : spec.bare], actions]), list(twin.periodic)
    place = np.clip((2 * inputs - low - high) / (high - low + 1e-12), -1, 1)
    place[:, circular] = inputs[:, circular]
    place = features(place, circular)
    outputs = np.nan_to_num(
        twin.outputs(states, actions[:, None])[:, 0], nan=1e10, posinf=1e10, neginf=1e10
    )
    change = np.abs(outputs - np.pad(states, ((0, 0), (0, spec.signals))))[:, : spec.bare]
    halves = np.array_split(change, 2 if spec.coordinates else 1, axis=1)
    sizes = np.log(
        np.column_stack([np.linalg.norm(part, axis=1) for part in (change, *halves)]) + 1e-9
    )
    touches = outputs[:, spec.states :] if spec.coordinates else outputs[:, :0]
    columns = [np.ones(len(states)), sizes, touches, place, np.sqrt(np.abs(place))]
    if (landmarks := twin.card.tables.get("landmarks")) is not None:
        columns.append(_sparseness(features(inputs, circular), features(landmarks, circular)))
    return np.column_stack(columns)


def _sparseness(inputs: Array, landmarks: Array) -> Array:
    """The logarithms of the distances to the nearest and the fourth nearest training row."""
    from scipy.spatial import KDTree  # Slow to import, and stepping does not need it.

    scale = spread(landmarks)
    distances = KDTree(landmarks / scale).query(inputs / scale, [1, min(4, len(landmarks))])[0]
    return np.log(np.clip(distances, 0, 1e10) + 1e-3)


def bound(twin: "Twin", states: Array, actions: Array, level: float) -> Array:
    """The `level` quantile of the error's norm, for full states (B, n) and actions (B, m)."""
    tables, spec = twin.card.tables, twin.spec
    if "error_quantiles" not in tables:
        raise ValueError("this twin's card records no errors, so it has no uncertainty")
    logarithm = np.full(len(states), np.interp(level, LEVELS, tables["error_quantiles"]))
    if "error_weights" in tables:
        logarithm += descriptors(twin, states, actions) @ tables["error_weights"]
    (low, high), inputs = _ranges(twin), np.hstack([states[:, : spec.bare], actions])
    excess = (inputs - np.clip(inputs, low, high)) / (high - low + 1e-6)
    excess[:, list(twin.periodic)] = 0.0
    return np.exp(np.minimum(logarithm, 100)) * (1 + 5 * np.linalg.norm(excess, axis=1)) ** 2
