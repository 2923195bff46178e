"""Sums of sines, and the region of states in which an experiment has to stay."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.limits import Limits
from neuroenvs.twins.twin import Twin

SLOPES = np.linspace(0.3, 1.5, 6)
"""The powers of frequency by which tones may fall."""

ROOM = 0.9
"""The share of the limits on the state that an experiment uses."""

_TONES = 24
_BAND = (0.002, 0.2)  # In cycles a step.
_FADE = 100  # Steps, at each end of a path.


def multisine(rng: np.random.Generator, steps: int, count: int, slope: float = 0.5) -> Array:
    """Signals (steps, count) that reach ±1, with sizes that fall as this power of frequency."""
    edges = np.geomspace(*_BAND, _TONES + 1)[:, None]
    rates = rng.uniform(edges[:-1], edges[1:], (_TONES, count))
    phases, times = rng.random((_TONES, count)), np.arange(steps)[:, None]
    signals = sum(
        f**-slope * np.sin(2 * np.pi * (f * times + p)) for f, p in zip(rates, phases, strict=True)
    )
    return np.asarray(signals / np.abs(signals).max(axis=0))


@dataclass(frozen=True)
class Region:
    """The limits (2, k) of the positions, those (·,) of the speeds, and the first positions."""

    positions: Array
    speeds: Array
    start: Array

    @classmethod
    def of(
        cls, twin: Twin | None, m: int, lower: Any, upper: Any, speed: Any, start: Any
    ) -> "Region":
        if twin:
            space, seen = twin.spec.space, twin.card.state_range
            k, n = space.positions.stop or twin.spec.bare, space.coordinates
            lower, upper = (seen[i, :k] if v is None else v for i, v in enumerate((lower, upper)))
            speed = np.abs(seen[:, space.velocities]).max(axis=0) if speed is None else speed
        elif lower is None or upper is None or speed is None:
            raise ValueError("lower, upper and max_speed must be given together, with no twin")
        else:
            k = n = max(map(np.size, (lower, upper, speed)))
            k = n = m if k == 1 else k
        named = {"lower": lower, "upper": upper}
        box = np.stack(
            [
                arrays.vector(name, np.resize(v, k) if np.size(v) == 1 else v, k)
                for name, v in named.items()
            ]
        )
        if (box[0] > box[1]).any():
            raise ValueError(f"lower must not exceed upper, got {box[0]} and {box[1]}")
        if twin:
            states = arrays.unbounded(twin.spec.bare)
            states[:, :k] = box
            box = Limits.of(twin, states=states).states[:, :k]
        usual = twin.card.starts[0, :k] if twin else box.mean(axis=0)
        usual = np.where((box[0] <= usual) & (usual <= box[1]), usual, box.mean(axis=0))
        first = (
            usual if start is None else arrays.vector("start", np.atleast_1d(start), k, k + n)[:k]
        )
        if ((first < box[0]) | (first > box[1])).any():
            raise ValueError(f"start must lie between lower and upper, {box[0]} and {box[1]}")
        return cls(box, arrays.nonnegative("max_speed", speed, n), first)

    @property
    def rest(self) -> Array:
        """The bare state at the start."""
        return np.append(self.start, 0 * self.speeds)

    def path(self, rng: np.random.Generator, rows: int, dt: float) -> Array:
        """A multisine of positions, which leaves the start from rest and returns to it."""
        ends = np.minimum(np.arange(rows), np.arange(rows)[::-1]) / min(rows / 2, _FADE)
        fade = np.sin(np.pi / 2 * np.minimum(ends, 1))[:, None] ** 2
        for slope in SLOPES:  # The quickest that fits, or else a smaller one.
            moves = fade * (self.wandering(rng, rows, slope) - self.start)
            room = ROOM * self.speeds * dt / (np.abs(np.diff(moves, axis=0)).max(axis=0) + 1e-12)
            if room.min() > 1:
                break
        return np.asarray(self.start + moves * np.minimum(1, room))

    def wandering(
        self, rng: np.random.Generator, rows: int, slope: float, gain: float = 1
    ) -> Array:
        """A multisine that spans most of the positions, and is clipped there after any gain."""
        swing = np.clip(gain * multisine(rng, rows, len(self.start), slope), -1, 1)
        return np.asarray(
            self.positions.mean(axis=0) + ROOM * swing * np.ptp(self.positions, axis=0) / 2
        )

    def limits(self, share: float) -> Array:
        """The limits (2, ·) of a bare state, narrowed to a share but never past the start."""
        middle = self.positions.mean(axis=0)
        low, high = middle + share * (self.positions - middle)
        box = np.stack([np.minimum(low, self.start), np.maximum(high, self.start)])
        return np.hstack([box, np.outer([-share, share], self.speeds)])
