"""Bounds on a twin's one-step error.

The logarithm of the error is predicted linearly from a few descriptors of the step. What that
misses on held-out data is stored as quantiles, which is what calibrates a bound at any level.
Outside the training range nothing was measured, so there the bound simply grows with distance.
To that comes what the posterior leaves open beyond its spread within the data, which matters where
the data did not excite a force.
"""

from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from neuroenvs.arrays import Array, spread
from neuroenvs.models.perceptron import features
from neuroenvs.spaces import DISAGREEMENT, SPREAD

if TYPE_CHECKING:
    from neuroenvs.twins.twin import Twin

LEVELS = np.linspace(0, 1, 201)
TINY = 1e-300
_DRAWS, _NUDGE = 8, 1e-3  # From the posterior, and the share of each by which differences move.
_MEASURED = 2.0  # The measured errors include this many times the posterior's spread in the data.
_GROWTH = 5.0  # Of the bound's square root, for each range of the data that a row is outside it.


def _ranges(twin: "Twin") -> Array:
    return np.hstack([twin.card.state_range, twin.card.action_range])


def descriptors(twin: "Twin", states: Array, actions: Array) -> Array:
    """For each row: its place in the training data, how far the twin moves it, its contacts."""
    if twin.policy:  # A clone's members say how far they trust it.
        own = np.nan_to_num(
            twin.outputs(states, actions[:, None])[:, 0, [SPREAD, DISAGREEMENT]], nan=1e10
        )
        return np.column_stack([np.ones(len(own)), np.log(own.clip(1e-10))])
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
    scale = spread(landmarks)
    distances = nearest(landmarks / scale, inputs / scale, [1, min(4, len(landmarks))])[0]
    return np.log(np.clip(distances, 0, 1e10) + 1e-3)


def nearest(rows: Array, queries: Array, ranks: list[int]) -> tuple[Any, Any]:
    """For each query, the distances and the indices of the rows that are so many nearest."""
    from scipy.spatial import KDTree  # Slow to import, and stepping does not need it.

    # Splitting at a median of 0 crashes in a process that flushes denormal numbers, as torch may.
    return KDTree(rows, balanced_tree=False).query(queries, ranks)


def bound(twin: "Twin", states: Array, actions: Array, level: float) -> Array:
    """The `level` quantile of the error's norm, for full states (B, n) and actions (B, m)."""
    card, spec = twin.card, twin.spec
    if card.error_quantiles is None:
        raise ValueError(
            "this twin's card records no errors, so it has no uncertainty: `fit` gives one"
        )
    logarithm = np.full(len(states), np.interp(level, LEVELS, card.error_quantiles))
    if card.error_weights is not None:
        logarithm += descriptors(twin, states, actions) @ card.error_weights
    (low, high), inputs = _ranges(twin), np.hstack([states[:, : spec.bare], actions])
    excess = (inputs - np.clip(inputs, low, high)) / (high - low + 1e-6)
    excess[:, np.flatnonzero(np.isinf(twin.domain[0, : spec.bare]))] = 0.0
    measured = np.exp(np.minimum(logarithm, 100))
    measured *= (1 + _GROWTH * np.linalg.norm(excess, axis=1)) ** 2
    normal = NormalDist().inv_cdf((1 + level) / 2)
    probes = np.zeros((0, inputs.shape[1])) if card.probes is None else card.probes
    x, u = np.split(probes, [spec.bare], axis=1)
    rows = np.vstack([states, spec.complete(x, u)]), np.vstack([actions, u])
    own, usual = np.split(_posterior_spread(twin, *rows), [len(states)])
    return np.hypot(measured, normal * np.maximum(own - _MEASURED * usual.max(initial=0), 0))


def _posterior_spread(twin: "Twin", states: Array, actions: Array) -> Array:
    """The RMS norm by which a step differs among the twins that the data allows, to first order."""
    if not (posterior := twin.card.posterior):
        return np.zeros(len(states))
    places = [parameter.place for parameter in twin.declared]
    root = posterior.root_of([parameter.name for parameter in twin.declared])
    shifts = np.random.default_rng(0).normal(size=(_DRAWS, root.shape[1])) @ root.T
    own, *others = (
        twin.running_on(places, twin.vector[places] + _NUDGE * shift).outputs(
            states, actions[:, None]
        )
        for shift in (0 * shifts[0], *shifts)
    )
    changes = np.nan_to_num((np.array(others) - own)[:, :, 0, : twin.spec.bare], posinf=0, neginf=0)
    return np.sqrt(np.square(changes / _NUDGE).sum(axis=2).mean(axis=0))
