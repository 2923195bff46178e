"""Cutting a data set into windows of equal length."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from neuroenvs.arrays import Array, Flags, Integers
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.spaces import Spec

MEMORY = 8
"""How many past actions a window carries, which is the longest delay that can be learned."""

_MOST_STEPS = 20_000


@dataclass(frozen=True)
class Windows:
    """W stretches of L steps. One that meets its episode's end repeats its last row.

    Attributes:
        states: (W, L + 1, n).
        actions: (W, L, m).
        past: (W, MEMORY · m), the actions before each window, the latest first.
        valid: (W, L + 1), whether a state is real and not a repeat.
        contacts: (W, L, pairs).
    """

    states: Array
    actions: Array
    past: Array
    valid: Flags
    contacts: Flags

    @classmethod
    def of(
        cls, data: Trajectories, length: int, stride: int | None = None, whole: bool = False
    ) -> Self:
        """Windows that start every `stride` steps (default `length`), or only the `whole` ones."""
        steps = np.array([len(u) for u in data.actions])
        length = length if whole else min(length, steps.max())
        # A last window under half the length would say little, so it starts earlier instead.
        firsts = [
            np.arange(0, count - length + 1, stride or length)
            if whole
            else np.minimum(
                np.arange(0, count, stride or length), max(0, count - (length + 1) // 2)
            )
            for count in steps
        ]
        episodes = np.repeat(np.arange(len(steps)), [len(first) for first in firsts])
        return cls.at(data, episodes, np.concatenate(firsts), length)

    @classmethod
    def settled(cls, data: Trajectories, spec: Spec) -> Self:
        """Single steps, as far as there are any whose past actions the data holds."""
        lag, lengths = spec.space.past // max(1, spec.actions), [len(u) for u in data.actions]
        episodes = np.repeat(np.arange(len(lengths)), lengths)
        times = np.concatenate([np.arange(count) for count in lengths])
        known = times >= min(lag, times.max())
        return cls.at(data, episodes[known], times[known], 1).at_most(_MOST_STEPS)

    @classmethod
    def at(cls, data: Trajectories, episodes: Integers, firsts: Integers, length: int) -> Self:
        """Windows that start at these steps of these episodes."""
        steps, episode = np.array([len(u) for u in data.actions]), episodes[:, None]
        time = firsts[:, None] + np.arange(length + 1)
        end, offset = steps[episode], (np.cumsum(steps) - steps)[episode]
        step = offset + np.minimum(time[:, :-1], end - 1)
        earlier = offset + np.maximum(time[:, :1] - np.arange(1, MEMORY + 1), 0)
        actions = np.concatenate(data.actions)
        contacts = (
            np.concatenate(data.contacts) if data.contacts else np.zeros((data.steps, 0), bool)
        )
        return cls(
            np.concatenate(data.states)[offset + episode + np.minimum(time, end)],
            actions[step],
            actions[earlier].reshape(len(time), MEMORY * actions.shape[1]),
            time <= end,
            contacts[step],
        )

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    @property
    def length(self) -> int:
        """L."""
        return self.actions.shape[1]

    @cached_property
    def held(self) -> Array:
        """For each step (W, L, ·), its action and the `MEMORY` actions before, the latest first."""
        count, steps, m = self.actions.shape
        history = np.hstack([self.actions[:, ::-1].reshape(count, steps * m), self.past])
        places = m * np.arange(steps)[::-1, None] + np.arange(m + self.past.shape[1])
        return np.ascontiguousarray(history[:, places])

    def first(self, steps: int) -> Self:
        """The beginning of each window."""
        states, valid = self.states[:, : steps + 1], self.valid[:, : steps + 1]
        return type(self)(
            states, self.actions[:, :steps], self.past, valid, self.contacts[:, :steps]
        )

    def starts(self, spec: Spec, found: Array | None = None) -> Array:
        """Full start states (W, spec.states), from the recorded ones or from estimates."""
        return spec.space.with_past(self.states[:, 0] if found is None else found, self.past)

    def spread(self, steps: int) -> Integers:
        """The indices of evenly spread windows that hold no more than about this many steps."""
        keep = min(len(self), max(1, steps // self.length))
        return np.linspace(0, len(self) - 1, keep).round().astype(np.int64)

    def at_most(self, steps: int) -> Self:
        """The windows that `spread` picks."""
        return self[self.spread(steps)]
