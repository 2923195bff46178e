"""Whether an env's observation is the positions and the velocities of a mechanism."""

from typing import NamedTuple

import numpy as np

from neuroenvs.arrays import Array, unbounded
from neuroenvs.data.trajectories import Trajectories

_MISMATCH = 0.5  # Of a position's change, which the mean of its velocity may miss.
_FEWEST = 3  # Positions: a height, a pitch and a joint.
_PLATEAU = 3  # Rows at an entry's very highest value, which chance would not give.


class Pairs(NamedTuple):
    """The entries that are positions, the velocity of each, and the entries that are left."""

    positions: list[int]
    velocities: list[int]
    others: list[int]


def paired(data: Trajectories) -> Pairs | None:
    """The pairs, if all that is left is at most the velocity of a place that is not observed."""
    before, _, after = data.transitions()
    bounds, n = clipping(data, range(before.shape[1])), before.shape[1]
    inside = (bounds[0] < before) & (before < bounds[1]) & (bounds[0] < after) & (after < bounds[1])
    moved, misses = after - before, np.full((n, n), np.inf)
    for j in np.flatnonzero(inside.any(axis=0)):
        rows = inside[:, j]
        errors = moved[rows] - data.dt * (before[rows, j] + after[rows, j])[:, None] / 2
        misses[:, j] = np.abs(errors).mean(axis=0) / (np.abs(moved[rows]).mean(axis=0) + 1e-300)
    misses[np.ptp(moved, axis=0) == 0] = np.inf
    found = dict[int, int]()
    for i, j in zip(*np.unravel_index(np.argsort(misses, axis=None), misses.shape), strict=True):
        if misses[i, j] < _MISMATCH and i != j and not {i, j} & {*found, *found.values()}:
            found[int(i)] = int(j)
    others = [i for i in range(n) if i not in {*found, *found.values()}]
    if len(found) < _FEWEST or len(others) > 1:
        return None
    return Pairs(sorted(found), [found[i] for i in sorted(found)], others)


def clipping(data: Trajectories, entries: range | list[int]) -> Array:
    """The lows and highs (2, n) to which these entries are clipped, or else infinite ones.

    A size at which one is clipped is taken to hold for all that have never passed it.
    """
    x, bounds = np.concatenate([x[1:] for x in data.states]), unbounded(data.states[0].shape[1])
    sizes = np.abs(x[:, entries]).max(axis=0)
    plateaus = ((np.abs(x[:, entries]) == sizes).sum(axis=0) >= _PLATEAU) & (sizes > 0)
    for i, size in zip(entries, sizes, strict=True):
        bounds[:, i] = np.array([-1, 1]) * sizes[plateaus & (sizes >= size)].min(initial=np.inf)
    return bounds
