"""Finding impacts in data that has no contact flags.

A wall shows as a level that some coordinate never passes, and at which it turns far more sharply
than just before and after. Every step near such a level is flagged, resting contact included.
"""

from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter, minimum_filter1d

from neuroenvs.arrays import Array, Flags, spread
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.terms.candidates import joints
from neuroenvs.spaces import StateSpace

_SIDE = 3  # Steps over which the slope beside a turn is measured.
_FEWEST = 3  # The fewest sharp turns at one level that make a wall.
_SHARPNESS = 3.0  # The factor by which they bend more than their sides.
_ROUNDNESS = 1 / 15  # A smooth turn bends by over 1/8 in each step beside the dip.
_HARD_TURN = 0.3  # Of the hardest ones.
_SHARP_SHARE = 0.7  # Of the hard turns, which must be sharp.
_PILE = 8, 0.1, 0.08  # Hard turns, the band of the range that has fewer dips, and their roundness.
_ACTION_JUMP = 0.2  # Of its spread, in one step.
_NOISE = (4.0, 3.0)  # Deviations, for a turn and for the wall's level.
_SAME_WALL = 0.8  # The share of flags that two directions have in common.

_DEVIATION = 0.6  # Of white noise, over the median size of its second differences.


def with_found_contacts(data: Trajectories, space: StateSpace) -> Trajectories:
    """The data with a contact pair for each wall that its positions show, if there is any."""
    walls: list[list[Flags]] = []
    switches = _switches(data)
    for direction in joints(space):
        for sign in (1, -1):
            heights = [sign * x[:, space.positions] @ direction for x in data.states]
            if (wall := _wall(heights, switches)) and not any(
                _same(wall, other) for other in walls
            ):
                walls.append(wall)
    return (
        replace(data, contacts=[np.column_stack(flags) for flags in zip(*walls, strict=True)])
        if walls
        else data
    )


def _switches(data: Trajectories) -> list[Flags]:
    """The rows that lie beside a jump of an action."""
    least = _ACTION_JUMP * spread(np.concatenate(data.actions))
    jumps = ((np.abs(np.diff(u, axis=0)) > least).any(axis=1) for u in data.actions)
    return [maximum_filter1d(np.pad(flags, 1), 2 * _SIDE + 1) for flags in jumps]


def _same(first: list[Flags], second: list[Flags]) -> bool:
    a, b = np.concatenate(first), np.concatenate(second)
    return bool((a & b).sum() > _SAME_WALL * min(a.sum(), b.sum()))


def _turns(z: Array, switches: Flags) -> Array:
    """For each dip: its level, its change of slope, the larger such change beside it, the
    curvature two steps away, and whether an action switched there."""
    t = np.flatnonzero(z == minimum_filter1d(z, 2 * _SIDE + 1))
    t = t[(t > 2 * _SIDE) & (t < len(z) - 2 * _SIDE - 1)]
    earlier, before = (z[t - 1 - k * _SIDE] - z[t - 1 - (k + 1) * _SIDE] for k in (1, 0))
    after, later = (z[t + 1 + (k + 1) * _SIDE] - z[t + 1 + k * _SIDE] for k in (0, 1))
    beside = np.maximum(np.abs(before - earlier), np.abs(later - after))
    curvature = sum(z[k - 1] - 2 * z[k] + z[k + 1] for k in (t - 2, t + 2)) / 2
    return np.column_stack([z[t], (after - before) / _SIDE, beside / _SIDE, curvature, switches[t]])


def _wall(heights: list[Array], switches: list[Flags]) -> list[Flags] | None:
    level, turn, beside, curvature, switched = np.concatenate([*map(_turns, heights, switches)]).T
    if len(turn) < _FEWEST:
        return None
    noise = _DEVIATION * np.median(np.abs(np.concatenate([np.diff(z, 2) for z in heights])))
    hard = turn > max(_HARD_TURN * np.sort(turn)[-_FEWEST], _NOISE[0] * noise)
    if hard.sum() < _FEWEST:
        return None
    floor = min(median_filter(z, 3).min() for z in heights)
    hard &= level < floor + turn + _NOISE[0] * noise
    sharp = hard & (turn > _SHARPNESS * beside)
    # A swing that is coarsely sampled has straight sides too, but bends beside its dip.
    plain = sharp.sum() >= _SHARP_SHARE * hard.sum()
    plain &= curvature[sharp].sum() <= _ROUNDNESS * turn[sharp].sum()
    # A load behind a spring bends the sides of its impacts. They still pile up at one level.
    there = level < floor + turn / 2 + _NOISE[0] * noise
    above = ~there & (level < floor + _PILE[1] * np.ptp(np.concatenate(heights)))
    piled = hard.sum() >= _PILE[0] and there.sum() > above.sum()
    piled &= curvature[hard].sum() <= _PILE[2] * turn[hard].sum()
    if sharp.sum() < _FEWEST or not (plain or piled):
        return None
    if switched[sharp].mean() > _SHARP_SHARE + np.concatenate(switches).mean() / 2:
        return None  # A first-order output, which turns at once when its input does.
    surface = (
        np.quantile(level[sharp], 0.1) + _NOISE[1] * noise + 1e-9 * np.ptp(np.concatenate(heights))
    )
    # Within a step, the height can dip below both of its ends by half a step's travel.
    travels = [-minimum_filter1d(-np.abs(np.diff(z)), 3) for z in heights]
    return [
        np.minimum(z[:-1], z[1:]) < surface + travel / 2
        for z, travel in zip(heights, travels, strict=True)
    ]
