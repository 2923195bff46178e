"""Holding out whole stretches of a data set."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows

VALIDATION = 0.15  # The share of the data that only guides choices.

Span: TypeAlias = tuple[int, int, int]
"""An episode, a first step, and the step after the last."""

_BLOCKS, _FEWEST_BLOCKS = 15, 10  # That the data is cut into, as a rule and at the least.
_SHORTEST, _LONGEST, _LASTING = 4, 250, 10  # Steps that are held out together.
_RESTING = 0.25  # Of the usual motion in a stretch.


class Split(NamedTuple):
    """The data without some stretches, where those are in the whole, and where its episodes are."""

    kept: Trajectories
    spans: list[Span]
    places: list[Span]


@dataclass(frozen=True)
class Gapped:
    """Whole episodes whose states may be used only in some `places`, and actions everywhere.

    A model with slow hidden state learns far more from one run through the gaps than from pieces
    that each start anew.
    """

    whole: Trajectories
    places: list[Span]

    def within(self, inner: Split) -> Self:
        """With only the places that a split of the stretches at these places keeps."""
        outer = self.places
        places = [(outer[e][0], outer[e][1] + a, outer[e][1] + b) for e, a, b in inner.places]
        return replace(self, places=places)

    def windows(self, length: int) -> Windows:
        """Windows that each start in a place. A row in a gap is not valid, and holds the first."""
        length, starts = min(length, max(map(len, self.whole.actions))), [(-1, 0)]
        usable = [np.zeros(len(x), bool) for x in self.whole.states]
        for e, a, b in self.places:
            usable[e][a : b + 1] = True
            first = max(a, starts[-1][1] + length) if starts[-1][0] == e else a
            latest = max(a, b - (length + 1) // 2)  # A start just before a gap would say little.
            starts += [(e, min(t, latest)) for t in range(first, b, length)]
        episodes, firsts = np.array(starts[1:]).T
        windows = Windows.at(self.whole, episodes, firsts, length)
        rows = firsts[:, None] + np.arange(length + 1)
        valid = windows.valid & [
            usable[e].take(r, mode="clip") for e, r in zip(episodes, rows, strict=True)
        ]
        states = np.where(valid[..., None], windows.states, windows.states[:, :1])
        return replace(windows, states=states, valid=valid)


def split(data: Trajectories, share: float, rng: np.random.Generator, horizon: int = 1) -> Split:
    """Hold out a share in stretches that are spread over the data, each of two horizons if it can.

    Stretches of rest are taken last, and none takes most of a pair's contacts with it.
    """
    longest = min(max(data.steps // _BLOCKS, _SHORTEST), _LONGEST)
    longest = max(longest, min(2 * horizon, data.steps // _FEWEST_BLOCKS))
    blocks = [
        (e, int(a), int(b))
        for e, u in enumerate(data.actions)
        for a, b in pairwise(np.linspace(0, len(u), -(-len(u) // longest) + 1))
    ]
    sizes = np.array([b - a for _, a, b in blocks], float)
    if np.median(sizes) >= _SHORTEST:
        motion = np.array([data.states[e][a : b + 1].std(axis=0) for e, a, b in blocks])
        sizes[(motion < _RESTING * np.sqrt(np.square(motion).mean(axis=0))).all(axis=1)] *= 1e-3
    if data.contacts:
        touches = np.array([data.contacts[e][a:b].sum(axis=0) for e, a, b in blocks])
        sizes[(2 * touches > touches.sum(axis=0)).any(axis=1)] *= 1e-9
    groups = np.array_split(np.arange(len(blocks)), max(1, round(share * len(blocks))))
    return _without(data, blocks, {int(rng.choice(g, p=sizes[g] / sizes[g].sum())) for g in groups})


def lasting_split(data: Trajectories) -> tuple[Trajectories, list[Span], list[Span]]:
    """The training data, and the spans for validation and for the verdict, a twentieth each.

    Every step keeps its side as the data grows. So a network that is trained further after each
    addition never sees a held-out step.
    """
    blocks = [
        (e, a, min(a + _LASTING, len(u)))
        for e, u in enumerate(data.actions)
        for a in range(0, len(u), _LASTING)
    ]
    turns = [(e + a // _LASTING) % 20 for e, a, _ in blocks]
    kept = _without(data, blocks, {i for i, turn in enumerate(turns) if turn < 2}).kept
    validation, test = (
        [b for b, t in zip(blocks, turns, strict=True) if t == turn] for turn in (0, 1)
    )
    return kept, validation, test


def _without(data: Trajectories, blocks: list[Span], held_out: set[int]) -> Split:
    kept: list[Span] = []
    for index, (e, a, b) in enumerate(blocks):
        if index not in held_out:
            joins = kept and kept[-1][0] == e and kept[-1][2] == a
            kept.append((e, kept.pop()[1] if joins else a, b))
    return Split(data.stretches(kept), [blocks[index] for index in sorted(held_out)], kept)
