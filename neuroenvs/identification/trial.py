"""Open-loop predictions of recorded windows, each started from its past alone.

Symbols: W windows, K steps of history, H steps of horizon, n entries of a bare state.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from neuroenvs.arrays import Array, Flags, spread
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.dynamics import Dynamics
from neuroenvs.estimation.history import filtered
from neuroenvs.identification.splits import Span
from neuroenvs.spaces import StateSpace

_LOST = 10.0  # The error of a prediction that diverged, in units of the entry's range.
_WHOLE_TURN = np.pi / np.sqrt(3)  # The spread of an angle that takes every value.
_ROUNDING = 1e-6  # Of an entry's spread.


@dataclass(frozen=True)
class TrialSettings:
    """How windows are laid out, and how their errors are told from noise."""

    seconds: float = 0.5  # The horizon is this long, or one time constant if that is longer,
    horizon_steps: tuple[int, int] = (5, 1000)  # between these numbers of steps.
    mechanical: tuple[int, float] = (100, 1.0)  # A mechanism's is at most these steps or seconds.
    time_constants: int = 30  # At least this many must fit in the data, as an entry may drift.
    history_steps: tuple[int, int] = (16, 50)  # Before a window, from which its start is estimated.
    least_history: int = 4  # With less, a window starts from its recorded state.
    windows: int = 64  # Of the held-out rows, and as many of the whole data.
    single_steps: int = 2000  # The same, for windows that need no history.
    quiet: float = 0.25  # Of the data's motion. Held-out rows that move less say little,
    still: float = 0.02  # and count as resting if that is also under this much of the spread.
    mishaps: float = 0.1  # The share of windows that may be spoilt, as by a hand on the rig.
    noise_discount: float = 0.9  # Of the white noise in the errors, which is not the twin's doing.
    signal_to_noise: float = 2.0  # In variance. An entry that moves less is only noise.
    angle_noise: float = 0.5  # In rad. With more, unwrapping turns noise into a random walk.
    above_noise: float = 2.0  # if the error's variance is also this many times the noise's.


TRIAL = TrialSettings()


def wanted_horizon(data: Trajectories, space: StateSpace) -> int:
    """Half a second, or the time in which the quickest entry forgets its past if that is longer.

    That time is cut short for a mechanism, whose slow motion is its controller's and not its own.
    """
    x = np.concatenate(data.states)[:, space.positions if space.coordinates else space.bare]
    sizes = spread(x)
    sizes[list(space.angles)] = np.minimum(sizes[list(space.angles)], _WHOLE_TURN)
    episode = np.repeat(np.arange(len(data.states)), [len(states) for states in data.states])
    longest, steps = max(1, data.steps // TRIAL.time_constants), 1
    if space.coordinates:
        longest = min(longest, max(TRIAL.mechanical[0], round(TRIAL.mechanical[1] / data.dt)))
    while steps < longest and (within := episode[steps:] == episode[:-steps]).any():
        moved = np.square(x[steps:] - x[:-steps])[within].mean(axis=0)
        if (moved > 2 * (1 - np.exp(-1)) * sizes**2).any():
            break
        steps = min(longest, steps + 1 + steps // 8)
    return int(np.clip(max(steps, round(TRIAL.seconds / data.dt)), *TRIAL.horizon_steps))


def whole(data: Trajectories) -> list[Span]:
    """Every episode as a span."""
    return [(e, 0, len(u)) for e, u in enumerate(data.actions)]


@dataclass(frozen=True, eq=False)
class Trial:
    """A model's predictions of windows of the data.

    Attributes:
        past: The K steps before each window, which may lie outside the spans that it is in.
        future: The windows themselves.
        places: The episode and the step at which each window starts, (W, 2).
        noise: The size of the sensors' noise (n,), if that is known.
    """

    model: Dynamics
    data: Trajectories
    past: Windows
    future: Windows
    places: Array
    noise: Array | None

    @classmethod
    def of(
        cls,
        model: Dynamics,
        data: Trajectories,
        spans: Sequence[Span],
        horizon: int,
        noise: Array | None = None,
        count: int = TRIAL.windows,
    ) -> Self:
        """Windows spread over the spans. The horizon is cut to what most of their steps allow."""
        episode, first, end = np.array(spans).T
        lengths = np.array([len(u) for u in data.actions])[episode]
        usual = int(np.median(lengths.repeat(end - first)))
        history = int(np.clip(np.inf if model.spec.latent else horizon, *TRIAL.history_steps))
        history = min(history, max(0, usual - horizon) // 2)
        if model.spec.lands:  # A toss begins with its flight, which a history would use up.
            history = 0
        elif data.origin.derived_velocities:
            history = max(history, min(2 * TRIAL.least_history, usual // 3))
        history = min(history, int(end.max()) - 1)
        first = np.minimum(np.maximum(first, history), end)
        horizon = min(horizon, int(np.median((end - first).repeat(end - first))))
        room = np.maximum(end - first - horizon + 1, 0)
        count = min(room.sum(), count if history or horizon > 1 else TRIAL.single_steps)
        picks = np.linspace(0, room.sum() - 1, count).round().astype(int)
        span = np.searchsorted(room.cumsum(), picks, "right")
        starts = first[span] + picks - (room.cumsum() - room)[span]
        past = Windows.at(data, episode[span], starts - history, history)
        future = Windows.at(data, episode[span], starts, horizon)
        return cls(model, data, past, future, np.column_stack([episode[span], starts]), noise)

    @property
    def horizon(self) -> int:
        """H."""
        return self.future.length

    @cached_property
    def measured(self) -> slice:
        """The entries that a sensor gave."""
        space, derived = self.model.spec.space, self.data.origin.derived_velocities
        return space.positions if derived and space.coordinates else space.bare

    @cached_property
    def starts(self) -> Array:
        """Each window's full start state, filtered from its history if it has one."""
        spec = self.model.spec
        if (
            not (spec.coordinates or self.noise is not None)
            or self.past.length < TRIAL.least_history
        ):
            return self.future.starts(spec)
        noise = self.noise
        if noise is None:
            noise = spread(np.concatenate(np.diff(self.past.states, axis=1)))
        found = filtered(
            self.model, self.past.states[..., self.measured], self.past.actions, noise
        ).states
        found = self.future.starts(spec, found[:, -1, spec.space.unknown])
        return np.where(np.isfinite(found), found, self.future.starts(spec))

    def predict(self, actions: Array | None = None, model: Dynamics | None = None) -> Array:
        """The measured entries (W, H, ·) after each step, also with other actions or a model."""
        actions = self.future.actions if actions is None else actions
        later = (model or self.model).outputs(self.starts, actions)[..., self.measured]
        return self.recorded + self.bounded(later - self.recorded)

    def bounded(self, errors: Array) -> Array:
        """Errors in which a prediction that diverged is merely very wrong."""
        ranges = np.ptp(self.future.states[..., self.measured], axis=(0, 1))
        most = _LOST * (ranges + self.least_motion)
        return np.where(np.abs(errors) <= most, errors, most)

    @cached_property
    def recorded(self) -> Array:
        """What the predictions should be."""
        return self.future.states[:, 1:, self.measured]

    @cached_property
    def errors(self) -> Array:
        """(W, H, ·)."""
        return self.predict() - self.recorded

    def at_end(self, series: Array) -> Array:
        """The mean square (W, ·) over the last quarter of the horizon."""
        return np.square(series[:, -max(1, self.horizon // 4) :]).mean(axis=1)

    @cached_property
    def white(self) -> Array:
        """The variance of the white noise on each entry, which no model could predict.

        Such noise makes successive changes of the error anticorrelated, and a wrong model does not.
        """
        if self.horizon < 3:
            return np.zeros(self.recorded.shape[2])
        changes = np.diff(self.errors, axis=1)
        most = np.square(np.diff(self.recorded, 2, axis=1)).mean(axis=(0, 1)) / 6
        return np.clip(-(changes[:, 1:] * changes[:, :-1]).mean(axis=(0, 1)), 0, most)

    @cached_property
    def least_motion(self) -> Array:
        """What an entry is taken to move, if it moves less in these windows."""
        moved = np.concatenate([x[self.horizon :] - x[: -self.horizon] for x in self.data.states])
        usual = np.sqrt(np.square(moved).mean(axis=0))[self.measured]
        return np.clip(TRIAL.quiet * usual, _ROUNDING * self.size, TRIAL.still * self.size)

    @cached_property
    def size(self) -> Array:
        """Each entry's spread in the whole data."""
        return spread(np.concatenate(self.data.states))[self.measured]

    @cached_property
    def signal(self) -> Array:
        """The variance of each entry's motion by the end of the horizon, without the noise."""
        moved = self.recorded - self.future.states[:, :1, self.measured]
        return self.at_end(moved).mean(axis=0) - 2 * self.white

    @cached_property
    def motion(self) -> Array:
        """How far each entry moves."""
        return np.sqrt(np.maximum(self.signal, self.least_motion**2))

    @cached_property
    def only_noise(self) -> Flags:
        """The entries whose changes are mostly noise, or that have none."""
        least = TRIAL.signal_to_noise * self.white + (_ROUNDING * self.size) ** 2
        angles = np.isin(np.arange(len(least)), self.model.spec.angles)
        return (self.signal <= least) | (angles & (self.white > TRIAL.angle_noise**2))

    def share(self, squares: Array) -> Array:
        """Mean squares (W, ·) as a share of the motion, for each entry."""
        return np.sqrt(np.maximum(squares.mean(axis=0), 0)) / self.motion

    @cached_property
    def shares(self) -> Array:
        """The error of each entry, beyond its sensor's noise, as a share of its motion."""
        return self.share(self.at_end(self.errors) - TRIAL.noise_discount * self.white)

    @cached_property
    def usual_shares(self) -> Array:
        """The same without each entry's worst windows."""
        squares = np.sort(self.at_end(self.errors), axis=0) - TRIAL.noise_discount * self.white
        return self.share(squares[: len(squares) - int(TRIAL.mishaps * len(squares))])

    @cached_property
    def sensitivity(self) -> Array:
        """The part of `shares` that noise in the history causes even with a perfect model."""
        before, after = self.past.states.copy(), self.future.states.copy()
        measured = before[..., self.measured]
        measured += np.random.default_rng(0).normal(0, np.sqrt(self.white), measured.shape)
        after[:, 0] = before[:, -1]
        past, future = replace(self.past, states=before), replace(self.future, states=after)
        squares = self.at_end(replace(self, past=past, future=future).errors - self.errors)
        # The median, since one start that a poor model happens to magnify excuses nothing.
        return self.share(2 * np.median(squares, axis=0, keepdims=True))

    @cached_property
    def primary(self) -> Flags:
        """The entries that decide: positions, or all if the state is not mechanical."""
        space, flags = self.model.spec.space, np.ones(self.model.spec.bare, bool)
        flags[space.velocities] = self.horizon == 1
        return flags[self.measured] & ~self.only_noise

    @property
    def unexplained(self) -> float:
        """The largest share of a deciding entry whose errors are clearly more than its noise."""
        clear = self.at_end(self.errors).mean(axis=0) > TRIAL.above_noise * self.white
        return float(self.shares.max(initial=0, where=self.primary & clear))

    @property
    def worst(self) -> float:
        """The largest share among the `primary` entries."""
        return float(self.shares.max(initial=0.0, where=self.primary))
