"""Runs that each start at rest at a level of their own, as a heater does at its room's temperature.

The outputs are measured from each run's first reading, and each run gets a spell of rest before it.
That tells the model where it settles with its actions off, which a log seldom shows otherwise.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from neuroenvs.arrays import Array, Flags
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.job import Job
from neuroenvs.identification.splits import Gapped
from neuroenvs.identification.state_space.unknowns import NetworkShooting
from neuroenvs.models.bodies.state_space import Recurrence
from neuroenvs.twins.twin import Twin

REST = 64
"""The steps of rest before each run."""

LEVEL_GAIN = 0.95
"""The factor by which levels must lower the error of whole runs."""

_SETTLING = 4  # Windows.
_DISTINCT = 0.005, 0.25  # Of an output's range: the least and the most by which levels spread.
_WIDTH = 4.0, 0.25  # In which a reading may be a level: in their deviations, or of that range.


@dataclass(frozen=True)
class Levels:
    """The runs' first readings (runs, outputs), and each output's range and noise."""

    first: Array
    ranges: Array
    noise: Array

    @classmethod
    def of(cls, job: Job, seen: int) -> Self:
        """Those of the job's recording, whose first `seen` entries are outputs."""
        runs = [x[:, :seen] for x in job.gapped[0].whole.states]
        rows = np.concatenate(runs)
        noise = np.abs(np.diff(rows, 2, axis=0)).mean(axis=0) / 2  # For white noise, its deviation.
        return cls(np.array([x[0] for x in runs]), np.ptp(rows, axis=0) + 1e-12, noise)

    @property
    def possible(self) -> bool:
        """Whether the runs start near each other, but further apart than noise would put them."""
        apart = self.first.std(axis=0)
        distinct = apart > np.maximum(_DISTINCT[0] * self.ranges, 2 * self.noise)
        return bool(distinct.any() and (apart < _DISTINCT[1] * self.ranges).all())

    def removed(self, job: Job) -> Job:
        """The job on the deviations from the levels."""
        outer, inner = job.gapped
        runs = self._less(outer.whole, range(len(self.first)))
        rest = ((REST, 0), (0, 0))
        states, actions = ([np.pad(x, rest) for x in part] for part in (runs.states, runs.actions))
        whole = replace(runs, states=states, actions=actions, contacts=None)

        def later(gapped: Gapped) -> Gapped:
            spans = [(e, a + REST, b + REST) for e, a, b in gapped.places]
            return Gapped(whole, sorted(spans + [(e, 0, REST) for e in range(len(states))]))

        return replace(
            job,
            data=self._less(job.data, [e for e, _, _ in outer.places]),
            training=self._less(job.training, [e for e, _, _ in inner.places]),
            gapped=(later(outer), later(inner)),
        )

    def added(self, twin: Twin[Recurrence]) -> Twin[Recurrence]:
        """The twin of the recording itself, from that of the deviations."""
        deviation = np.maximum(self.first.std(axis=0), _DISTINCT[0] * self.ranges)
        width = np.maximum(_WIDTH[0] * deviation, _WIDTH[1] * self.ranges)
        spec, seen = twin.spec, len(deviation)
        spec = replace(spec, states=spec.states + seen, latent=spec.latent + seen)
        levels = np.concatenate([self.first.mean(axis=0), width, deviation])
        return replace(
            twin, spec=spec, body=replace(twin.body, levelled=True).changed(levels=levels)
        )

    def _less(self, data: Trajectories, runs: Iterable[int]) -> Trajectories:
        levels = np.pad(self.first, ((0, 0), (0, data.states[0].shape[1] - self.first.shape[1])))
        states = [x - levels[e] for x, e in zip(data.states, runs, strict=True)]
        return replace(data, states=states, rewards=None, terminations=None)


def at_rest(windows: Windows) -> Flags:
    """Which windows begin with a spell of rest, in a job from which the levels were removed."""
    return np.asarray(~windows.states[:, :REST].any(axis=(1, 2)))


def pinned(shooting: NetworkShooting, firsts: Flags) -> NetworkShooting:
    """With these windows started from their first rows, and from the same hidden entries."""
    starts, seen = shooting.starts.copy(), len(shooting.measured)
    starts[firsts] = starts[firsts].sum(axis=0) / max(1, firsts.sum())
    starts[firsts, :seen] = shooting.windows.states[firsts, 0]
    return replace(shooting, starts=starts, pinned=firsts)


def left_over(shooting: NetworkShooting) -> Array:
    """How far from its level each output settles with the actions off, from each window's ends."""
    twin, windows = shooting.twin, shooting.windows
    ends = np.concatenate(shooting.runner.states(shooting.starts, windows.held)[:, [0, -1]])
    idle = np.zeros((len(ends), _SETTLING * windows.length, twin.spec.actions))
    return twin.outputs(ends, idle)[:, -1, : twin.spec.bare]
