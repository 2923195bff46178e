"""What states show at a glance: circles, extent, and walls past which episodes end."""

from itertools import combinations

import numpy as np

from neuroenvs.arrays import Array, Flags, spread
from neuroenvs.cloning.settings import SETTINGS

_FAR = 1e6  # Spreads, for a wall that is not there.
_ROUNDING = 1e-5


def circles(states: Array) -> tuple[tuple[int, int], ...]:
    """Pairs of entries that take many values, and whose squares always add up to 1."""
    varied = (np.abs(states).max(axis=0) <= 1 + 1e-5) & (states.std(axis=0) > 1e-3)
    varied &= (states != states.round()).any(axis=0)
    return tuple(
        (i, j)
        for i, j in combinations(np.flatnonzero(varied).tolist(), 2)
        if np.abs(np.hypot(states[:, i], states[:, j]) - 1).max() < 1e-5
    )


def extent(states: Array, margin: float | Array) -> dict[str, Array]:
    """The "middle" of the states, and the "reach" from there past which one has left them.

    The margin is a share of their range, which may differ (2, n) below and above.
    """
    sides = np.array([states.min(axis=0), states.max(axis=0)])
    low, high = sides + margin * np.outer([-1, 1], sides[1] - sides[0])
    reach = (high - low) / 2 + _ROUNDING * (1 + np.abs(sides[1]))
    return {"middle": (low + high) / 2, "reach": reach}


def walls(states: Array, ended: Flags) -> tuple[Array, Flags]:
    """The lows and then the highs of the states that go on, and which rows lie past them.

    A network would need many endings to find such a box. Sides are taken greedily, by the endings
    that lie past every survivor, and each wall stands halfway between the two.
    """
    sides, scales = np.hstack([-states, states]), np.tile(spread(states), 2)
    found, left = sides.max(axis=0) + _FAR * scales, ended.copy()
    if ended.all():
        return found * np.repeat([-1, 1], states.shape[1]), ~ended
    edges, chosen = sides[~ended].max(axis=0), {}
    while (past := sides[left] > edges).any():
        leads = (sides[left] - edges).max(axis=0) / scales
        side = int(np.lexsort([leads, past.sum(axis=0)])[-1])
        chosen[side], left = past[:, side].sum(), left & (sides[:, side] <= edges[side])
    for side, count in chosen.items():
        if not left.any() or count >= SETTINGS.wall_share * ended.sum():
            found[side] = (edges[side] + sides[sides[:, side] > edges[side], side].min()) / 2
    return found * np.repeat([-1, 1], states.shape[1]), (sides > found).any(axis=1)
