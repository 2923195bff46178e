"""Bounds on a twin's one-step error.

The logarithm of the error is predicted linearly from a few descriptors of the step. What that
misses on held-out data is stored as quantiles, which is what calibrates a bound at any level.
Outside the training range nothing was measured, so there the bound simply grows with distance.
"""

from typing import TYPE_CHECKING

import numpy as np

from neuroenvs.arrays import Array, spread
from neuroenvs.mechanics.network import features

if TYPE_CHECKING:
    from neuroenvs.twins.twin import Twin

LEVELS = np.linspace(0, 1, 201)
TINY = 1e-300
_GROWTH = (
    5.0  # Of the bound's square root, for each range of the data by which a row is outside it.
)


def _ranges(twin: "Twin") -> Array:
    return np.hstack([twin.card.state_range, twin.card.action_range])


def descriptors(twin: "Twin", states: Array, actions: Array) -> Array:
    """For each row: its place in the training data, how far the twin moves it, its contacts."""
    spec, (low, high) = twin.spec, _ranges(twin)
    inputs, circular = np.hstack([states[:, : spec.bare], actions]), list(twin.repeating)
    place = np.clip((2 * inputs - low - high) / (high - low + 1e-12), -1, 1)
    place[:, circular] = inputs[:, circular]
    place = features(place, circular)
    outputs = np.nan_to_num(
        twin.outputs(states, actions[:, None])[:, 0], nan=1e10, posinf=1e10, neginf=1e10
    )
    space = spec.space
    change = space.difference(outputs[:, space.bare], states[:, space.bare])
    halves = np.split(change, 2, axis=1) if spec.coordinates else [change]
    sizes = np.log(
        np.column_stack([np.linalg.norm(part, axis=1) for part in (change, *halves)]) + 1e-9
    )
    touches = outputs[:, spec.states :][:, : spec.pairs]
    columns = [np.ones(len(states)), sizes, touches, place, np.sqrt(np.abs(place))]
    if (landmarks := twin.card.landmarks) is not None:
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
    card, spec = twin.card, twin.spec
    if card.error_quantiles is None:
        raise ValueError("this twin's card records no errors, so it has no uncertainty")
    logarithm = np.full(len(states), np.interp(level, LEVELS, card.error_quantiles))
    if card.error_weights is not None:
        logarithm += twin.descriptors(states, actions) @ card.error_weights
    (low, high), inputs = _ranges(twin), np.hstack([states[:, : spec.bare], actions])
    excess = (inputs - np.clip(inputs, low, high)) / (high - low + 1e-6)
    excess[:, np.flatnonzero(np.isinf(twin.domain[0, : spec.bare]))] = 0.0
    return np.exp(np.minimum(logarithm, 100)) * (1 + _GROWTH * np.linalg.norm(excess, axis=1)) ** 2
