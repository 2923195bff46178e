"""What an observation shows of a machine's readings, as one formula for envs and for torch."""

from dataclasses import dataclass
from functools import cached_property

import casadi
import numpy as np
from gymnasium.spaces import Box

from neuroenvs.arrays import Array
from neuroenvs.spaces import TURN, Spec
from neuroenvs.symbolic.graph import Number, clip, column, where
from neuroenvs.tasks.target import LARGEST, TargetTask, encoded


@dataclass(frozen=True)
class View:
    """An observation is the readings, any rates between them, the actions, and the target.

    Each series has its latest entry first. A reading is `encoded` as a state is.

    Attributes:
        seen: The entries of a state that a reading has.
        history: The number of readings and of actions, or 0 for one reading and no action.
        targeted: Whether the target is shown.
    """

    spec: Spec
    circular: tuple[int, ...]
    seen: int
    history: int
    targeted: bool

    @cached_property
    def parts(self) -> tuple[slice, slice, slice, slice]:
        """Where the readings, the rates, the actions and the target are in an observation."""
        spec, cosines, count = self.spec, len(self.circular), max(1, self.history)
        rates = (count - 1) * self.seen * (self.seen < spec.bare)
        sizes = count * (self.seen + cosines), rates, self.history * spec.actions
        a, b, c, d = np.cumsum([*sizes, self.targeted * (spec.bare + cosines)]).tolist()
        return slice(0, a), slice(a, b), slice(b, c), slice(c, d)

    @property
    def size(self) -> int:
        """The length of an observation."""
        return self.parts[-1].stop

    def space(self) -> Box:
        """The observation space."""
        high = np.full(self.size, LARGEST, np.float32)
        return Box(-high, high)

    def scales(self, task: TargetTask) -> Array:
        """The factors on a state, on a change of reading and on an action, end to end."""
        spec, sizes = self.spec, task.state_scales
        speeds = sizes[spec.space.velocities] if spec.coordinates else sizes
        speeds = np.insert(speeds, TURN.start, speeds[TURN.start]) if spec.free_base else speeds
        reach = np.where(task.max_action > 0, task.max_action, 1.0)
        return 1 / np.concatenate([sizes, np.resize(spec.dt * speeds, self.seen), reach])

    def observation(
        self, scales: Number, reading: Number, before: Number, action: Number, target: Number,
        old: Number, first: Number,
    ) -> Number:  # fmt: skip
        """From a reading, the one `before`, the action between them and the `old` observation.

        At the `first` reading, the machine is taken to have rested there under that action.
        """
        n, (readings, rates, actions, _) = self.spec.states, self.parts
        shrink, pace, per_action = casadi.vertsplit(scales, [0, n, n + self.seen, scales.numel()])
        change = where(first, 0, (reading - before) * pace)
        latest = encoded(reading, self.circular, shrink), change, action * per_action
        shown = []
        for new, part in zip(latest, (readings, rates, actions), strict=True):
            for start in range(part.start, part.stop, new.numel() or 1):
                earlier = old[start - new.numel() : start] if start > part.start else new
                shown.append(where(first, new, earlier) if start > part.start else new)
        shown += [encoded(target, self.circular, shrink)] if self.targeted else []
        return clip(column(*shown), -LARGEST, LARGEST)

    def decoded(self, task: TargetTask, observation: Array) -> tuple[Array, Array]:
        """The latest reading and the target. Whatever a reading lacks of a bare state is NaN.

        If the target is not shown, the row begins with the achieved and the desired goal.
        """
        if not self.targeted:
            return observation[: self.spec.bare], observation[self.spec.bare :][: self.spec.bare]
        reading = task.decoded(observation[: self.seen + len(self.circular)])
        lacking = np.full(max(0, self.spec.bare - self.seen), np.nan)
        return np.append(reading, lacking), task.decoded(observation[self.parts[-1]])
