"""Finding impacts in data that has no contact flags.

A wall shows as a level that some coordinate never passes, and at which it turns far more sharply
than just before and after. Every step near such a level is flagged, resting contact included.
"""

from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter, minimum_filter1d

from neuroenvs.arrays import Array, Flags
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.training.dictionary import joints

_SIDE = 3  # Steps over which a slope is measured.
_SHARPNESS = 3.0
_FEWEST = 3
_ROUNDNESS = 1 / 15  # A smooth turn bends by over 1/8 of its total in each step beside the dip.


def with_found_contacts(data: Trajectories, n: int) -> Trajectories:
    """The data with a contact pair for each wall that its n positions show, if there is any."""
    walls: list[list[Flags]] = []
    for direction in joints(n):
        for sign in (1, -1):
            heights = [sign * x[:, :n] @ direction for x in data.states]
            if (wall := _wall(heights)) and not any(_same(wall, other) for other in walls):
                walls.append(wall)
    return (
        replace(data, contacts=[np.column_stack(flags) for flags in zip(*walls, strict=True)])
        if walls
        else data
    )


def _same(first: list[Flags], second: list[Flags]) -> bool:
    a, b = np.concatenate(first), np.concatenate(second)
    return bool((a & b).sum() > 0.8 * min(a.sum(), b.sum()))


def _turns(z: Array) -> Array:
    """For each dip: its level, its change of slope, the larger such change beside it, and the
    curvature two steps away."""
    t = np.flatnonzero(z == minimum_filter1d(z, 2 * _SIDE + 1))
    t = t[(t > 2 * _SIDE) & (t < len(z) - 2 * _SIDE - 1)]
    earlier, before = (z[t - 1 - k * _SIDE] - z[t - 1 - (k + 1) * _SIDE] for k in (1, 0))
    after, later = (z[t + 1 + (k + 1) * _SIDE] - z[t + 1 + k * _SIDE] for k in (0, 1))
    beside = np.maximum(np.abs(before - earlier), np.abs(later - after))
    curvature = sum(z[k - 1] - 2 * z[k] + z[k + 1] for k in (t - 2, t + 2)) / 2
    return np.column_stack([z[t], (after - before) / _SIDE, beside / _SIDE, curvature])


def _wall(heights: list[Array]) -> list[Flags] | None:
    level, turn, beside, curvature = np.concatenate([_turns(z) for z in heights]).T
    if len(turn) < _FEWEST:
        return None
    noise = 0.6 * np.median(np.abs(np.concatenate([np.diff(z, 2) for z in heights])))
    hard = turn > max(0.3 * np.sort(turn)[-_FEWEST], 4 * noise)
    if hard.sum() < _FEWEST:
        return None
    floor = min(median_filter(z, 3).min() for z in heights)
    hard &= level < floor + turn + 4 * noise
    sharp = hard & (turn > _SHARPNESS * beside)
    if sharp.sum() < max(_FEWEST, 0.7 * hard.sum()):
        return None
    if curvature[sharp].sum() > _ROUNDNESS * turn[sharp].sum():
        return None  # A coarsely sampled swing, whose sides are straight too.
    surface = np.quantile(level[sharp], 0.1) + 3 * noise + 1e-9
    # Within a step, the height can dip below both of its ends by half a step's travel.
    travels = [-minimum_filter1d(-np.abs(np.diff(z)), 3) for z in heights]
    return [
        np.minimum(z[:-1], z[1:]) < surface + travel / 2
        for z, travel in zip(heights, travels, strict=True)
    ]
