"""The estimator: robust least squares on a twin's prediction error over windows.

It knows no physics. A subclass only says which values are unknown, what their prior is, and how
they stay physical.

A recorded state is noisy, so the start of each window is an unknown too, as in multiple shooting. A
Schur complement eliminates the starts window by window, which keeps the work linear in the data.

Symbols: W windows of L steps, n entries of a bare state, R = (L + 1) n errors, C coefficients.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import numpy as np

from neuroenvs.arrays import Array, Flags, overdispersion
from neuroenvs.data.windows import Windows
from neuroenvs.identification.jacobians import KernelRunner, Runner, runner_for
from neuroenvs.identification.solver import GAUSS_NEWTON, Damping, Quadratic
from neuroenvs.twins.twin import Twin

MASS_PROBES = 512  # States at which M must be positive definite.
PRECISION = 1e-5  # A smaller error counts as none. It is also the finest tolerance in a search.
_EXACT = 1.5e-5  # Below this error, nothing is left to explain.
OUTLIER = 3.0  # Errors past this many standard deviations count less and less.
LOST = 1e3  # The error of a rollout that diverged.
_IMPACT_WEIGHT = 0.01  # Of a velocity beside an impact, which may be just late.
_LEAST_GAINS = (0.003, 0.2)  # Of an iteration, and of one that is exact.
FREE_START_STEPS = 4  # From this length on, a window's start is an unknown too.
_START_ITERATIONS = 3  # For the starts alone, at each length.
WINDOW_GROWTH = 4  # The factor from one length of window to the next.
JACOBIAN_ENTRIES = 4_000_000  # Held at once, and steps times candidates in one search.
ONLY_NOISE = 0.8  # Errors that are this independent are white, so a search ends.
T = TypeVar("T", bound=Twin)
_DEVIATION = 1.25  # Of a normal distribution, over its mean absolute value.
_STILL = 1e-6  # Of the largest motion. An entry that moves less is taken to move this much.
_ALL = slice(None)


@dataclass(frozen=True)
class MultipleShooting(Generic[T]):
    """A twin, some windows, and the best guess of their start states.

    `measured` (n,) is 1 for the entries of the state that were recorded, and near 0 for those
    that were only derived from them. Unless a subclass says otherwise, the unknowns are the
    values at some `places` in the twin's `vector`, which is enough for their curvature. The start
    of a `pinned` window is known.
    """

    twin: T
    windows: Windows
    starts: Array
    measured: Array
    places: Any = field(default=(), kw_only=True)
    pinned: Flags | None = field(default=None, kw_only=True)
    damping: Damping = field(default=GAUSS_NEWTON, kw_only=True)

    @classmethod
    def of(cls, twin: T, windows: Windows, measured: Array, **fields: Any) -> Self:
        """Find the starts, from ever longer beginnings of the windows so as not to lose track."""
        starts = np.pad(windows.states[:, 0], ((0, 0), (0, twin.spec.latent)))
        length = FREE_START_STEPS
        reach = WINDOW_GROWTH * windows.length * (windows.length >= length)
        while length < reach:
            part = cls(twin, windows.first(length), starts, measured, **fields)
            for _ in range(_START_ITERATIONS):
                part = part.restarted()
            starts, length = part.starts, WINDOW_GROWTH * length
        return cls(twin, windows, starts, measured, **fields)

    @cached_property
    def errors(self) -> Array:
        """Predictions minus data, (W, L + 1, n). A rollout that diverged has huge ones."""
        errors = self.predictor.predict(self.windows, self.starts) - self.windows.states
        lost = LOST * self.motion
        return np.where(np.abs(errors) < lost, errors, lost)

    @cached_property
    def motion(self) -> Array:
        """How far each entry typically moves in a window."""
        states = self.windows.states
        motion: Array = np.sqrt(np.square(states - states[:, :1]).mean(axis=(0, 1)))
        return np.maximum(motion, _STILL * (motion.max() or 1.0))

    @cached_property
    def mask(self) -> Array:
        """Which errors count. A velocity beside an impact is wrong if the impact is just late."""
        mask = np.repeat(self.windows.valid[..., None], len(self.measured), axis=2).astype(float)
        if self.windows.length < FREE_START_STEPS:
            mask[:, 0] = 0.0
        elif self.twin.spec.signals:
            touching = np.pad(self.windows.contacts.any(axis=2), ((0, 0), (1, 1)))
            mask[touching[:, 1:] | touching[:, :-1], self.twin.spec.space.velocities] = (
                _IMPACT_WEIGHT
            )
        return mask

    @cached_property
    def free(self) -> Flags:
        """Which entries (W, ·) of the starts are unknowns."""
        free = np.full(self.starts.shape, self.windows.length >= FREE_START_STEPS)
        return free if self.pinned is None else free & ~self.pinned[:, None]

    @cached_property
    def deviation(self) -> Array:
        """The typical error of each entry, little swayed by outliers."""
        mean: Array = (self.mask * np.abs(self.errors)).sum(axis=(0, 1)) / self.mask.sum(
            axis=(0, 1)
        )
        return np.maximum(_DEVIATION * mean, PRECISION * self.motion)

    @property
    def error(self) -> float:
        """The typical error as a share of the motion, over the entries that were measured."""
        weights = self.measured * (self.motion > 10 * _STILL * self.motion.max())
        return float(np.exp(np.average(np.log(self.deviation / self.motion), weights=weights)))

    @cached_property
    def correlation(self) -> float:
        """That of each measured error with the next, which is near 0 for a sensor's noise."""
        errors = self.errors * self.weights
        return float((errors[:, 1:] * errors[:, :-1]).sum() / (np.square(errors).sum() or 1.0))

    @property
    def excess(self) -> float:
        """The `error` without most of the white noise in it, which no model could explain."""
        return self.error * float(np.sqrt(0.1 + 0.9 * max(self.correlation, 0.0)))

    @property
    def exact(self) -> bool:
        """Whether nothing is left to explain."""
        return self.error < _EXACT

    @cached_property
    def weights(self) -> Array:
        """What multiplies each error in a least-squares step on `losses`."""
        outlier = 1 + np.square(self.errors / (OUTLIER * self.deviation))
        return np.sqrt(self.mask * self.measured / outlier) / self.deviation

    def losses(self, deviation: Array) -> Array:
        """Each window's Cauchy loss: the squared error over `deviation`, while that is small.

        The latent entries of a start have a standard normal prior.
        """
        terms = OUTLIER**2 * np.log1p(np.square(self.errors / (OUTLIER * deviation)))
        latents = np.square(self.starts[:, len(self.measured) :]).sum(axis=1)
        return (self.mask * self.measured * terms).sum(axis=(1, 2)) + latents

    @cached_property
    def independence(self) -> float:
        """What one error counts for, given how alike those of a window are."""
        return 1 / overdispersion((self.errors * self.weights).swapaxes(1, 2))

    def moved(self, twin: T, shifts: Array) -> Self:
        """With another twin, and with the starts shifted in the windows where that helps."""
        still = self if twin is self.twin else self._at(twin, self.starts)
        if not shifts.any():
            return still
        shifted = self._at(twin, self.starts + shifts)
        better = (shifted.losses(self.deviation) < still.losses(self.deviation))[:, None]
        found = self._at(twin, np.where(better, shifted.starts, self.starts))
        vars(found)["errors"] = np.where(better[..., None], shifted.errors, still.errors)
        return found

    def restarted(self, share: float = 1.0) -> Self:
        """After this share of a Gauss-Newton step on the starts alone."""
        return self.moved(self.twin, share * self.reduced(None, 0)[1][..., -1])

    def _at(self, twin: T, starts: Array) -> Self:
        other = replace(self, twin=twin, starts=starts)
        vars(other).update(motion=self.motion, mask=self.mask)
        return other

    @property
    def predictor(self) -> Runner:
        """The twin in the form that runs on windows."""
        return KernelRunner(self.twin)

    @cached_property
    def runner(self) -> Runner:
        """The same, with the Jacobians by the unknowns."""
        return runner_for(self.twin, self.places)

    @cached_property
    def system(self) -> tuple[Quadratic, Array]:
        """Half the `loss`, linearised in the unknowns, and the starts' shifts as from `reduced`."""
        return self.linearised(self.runner, len(self.places))

    def descent(self, damping: float) -> Array | None:
        """The change of the unknowns that the `system` suggests at this damping."""
        raise NotImplementedError

    def shifted(self, change: Array) -> T:
        """The twin after a change of the unknowns, or the same one if that is not physical."""
        raise NotImplementedError

    def loss(self, other: Self) -> float:
        """Twice the negative log posterior of another point, with the scales of this one."""
        return float(other.losses(self.deviation).sum())

    def stepped(self) -> Self:
        """After one Levenberg-Marquardt step, or unchanged if none lowers the loss."""
        before = self.loss(self)

        def attempt(damping: float) -> Self | None:
            if (change := self.descent(damping)) is None:
                return None
            if (twin := self.shifted(change)) is self.twin:
                return None
            moved = self.moved(twin, self.system[1] @ np.append(change, 1 / (1 + damping)))
            return moved if self.loss(moved) < before else None

        if (found := self.damping.search(attempt)) is None:
            return self
        after = replace(found[0], damping=found[1])
        vars(after).update(errors=found[0].errors, motion=self.motion, mask=self.mask)
        return after

    def settled(self, before: "MultipleShooting[T]") -> bool:
        """Whether the step from an earlier state gained too little for another one."""
        old, new = (each.losses(before.deviation).sum() for each in (before, self))
        return bool(old - new <= _LEAST_GAINS[self.exact] * old)

    def _chunks(self, columns: int, folds: int) -> Iterator[tuple[int, slice]]:
        edges = np.linspace(0, len(self.windows), folds + 1).astype(int)
        size = max(8, JACOBIAN_ENTRIES // (self.windows.states[0].size * (columns + 8)))
        for fold in range(folds):
            for first in range(edges[fold], edges[fold + 1], size):
                yield fold, slice(first, min(first + size, edges[fold + 1]))

    def linearised(self, runner: Runner, count: int) -> tuple[Quadratic, Array]:
        """As `reduced`, with the loss of all windows as one quadratic."""
        (total,), shifts = self.reduced(runner, count)
        return Quadratic(total[:-1, :-1], total[-1, :-1]), shifts

    def reduced(self, runner: Runner | None, count: int, parts: int = 1) -> tuple[Array, Array]:
        """The linearised loss (parts, C + 1, C + 1) in a runner's `count` coefficients and a 1.

        Also the matrices (W, n, C + 1) that turn [δ, 1] into the best shifts of the starts.
        """
        folds = np.zeros((min(parts, len(self.windows)), count + 1, count + 1))
        shifts = np.zeros((*self.starts.shape, count + 1))
        for fold, rows in self._chunks(count, len(folds)):
            system, shifts[rows] = self.without_starts(*self.jacobians(runner, rows), rows)
            flat = system.reshape(-1, count + 1)
            folds[fold] += flat.T @ flat
        return folds, shifts

    def jacobians(self, runner: Runner | None, rows: slice = _ALL) -> tuple[Array, Array]:
        """The weighted errors' Jacobians (W, R, ·) by any runner's values, and by the starts.

        The first has those errors as its last column.
        """
        errors, starts, held = self.errors[rows], self.starts[rows], self.windows.held[rows]
        later = runner.jacobian(starts, held) if runner else self.runner.by_start(starts, held)
        both, size = np.zeros((*errors.shape, later.shape[3] + 1)), starts.shape[1]
        both[:, 0, :, :size] = np.eye(errors.shape[2], size)
        both[:, 1:, :, :-1], both[..., -1] = later, errors
        both *= self.weights[rows, ..., None]
        both[~(np.abs(both) < 1e50)] = 0.0
        both = both.reshape(len(both), -1, both.shape[3])
        return both[..., size:], both[..., :size]

    def without_starts(
        self, system: Array, by_start: Array, rows: slice = _ALL
    ) -> tuple[Array, Array]:
        """What is left of columns (W, R, ·) once the starts have shifted, and those shifts.

        The last column is the errors.
        """
        (n, size), starts = (len(self.measured), self.starts.shape[1]), self.starts[rows]
        if not self.free.any():
            return system, np.zeros((*starts.shape, system.shape[2]))
        if size > n:  # The prior adds a row for each latent entry.
            by_start = np.hstack([by_start, np.tile(np.eye(size)[n:], (len(starts), 1, 1))])
            system = np.pad(system, ((0, 0), (0, size - n), (0, 0)))
            system[:, n - size :, -1] = starts[:, n:]
        by_start = by_start * self.free[rows, None]
        gram = by_start.swapaxes(1, 2) @ by_start
        gram += np.eye(size) * (1e-9 * gram + 1e-100)
        shifts: Any = -np.linalg.solve(gram, by_start.swapaxes(1, 2) @ system)
        return system + by_start @ shifts, shifts
