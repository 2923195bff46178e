"""Why the original cuts its episodes short: at a time limit, or where the state leaves a box."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.cloning.geometry import walls
from neuroenvs.data.trajectories import Trajectories


class Truncation(NamedTuple):
    """The steps after which an episode is truncated, and the lowest and highest states (2, n)."""

    steps: int | None = None
    extent: Array | None = None


def explained(data: Trajectories, cut: Sequence[int], limit: int | None = None) -> Truncation:
    """What accounts for the episodes that were `cut`, beside any time `limit` that is stated.

    A time limit cuts every episode at one length, which none outlasts.
    """
    lengths = np.array([len(u) for u in data.actions])
    longest = [e for e in cut if lengths[e] == lengths.max()]
    if not limit and longest and (len(longest) == len(cut) or len(longest) > 2):
        limit = int(lengths.max())
    early = [e for e in cut if lengths[e] < (limit or np.inf) - 1]  # A frame skip may drop a step.
    if not early:
        return Truncation(limit)
    # The state that an episode stopped in is no proof that it could have gone on from there.
    going, ends = [x[:-1] for x in data.states], [data.states[e][-1] for e in early]
    ended = np.repeat([False, True], [data.steps, len(ends)])
    sides, past = walls(np.vstack([*going, *ends]), ended)
    left = [e for e, outside in zip(early, past[ended], strict=True) if not outside]
    if not limit and left and left == longest:
        limit = int(lengths.max())
    return Truncation(limit, sides.reshape(2, -1) if 2 * len(left) < len(early) else None)
