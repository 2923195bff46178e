"""Multiple shooting: Levenberg-Marquardt on the multi-step prediction error of a Lagrangian twin.

A recorded state is noisy, so the start of each window is an unknown too. A Schur complement
eliminates the starts window by window, which keeps the work in proportion to the data.

Symbols: W windows of L steps, n entries of [q, v], R = (L + 1) n errors, C coefficients.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.windows import Windows
from neuroenvs.mechanics.terms import INPUT, Term
from neuroenvs.training.candidates import Penalties
from neuroenvs.training.constraints import admissible, gauge
from neuroenvs.training.selection import Quadratic, select
from neuroenvs.training.settings import SETTINGS
from neuroenvs.training.table import Tabled
from neuroenvs.twins.lagrangian import LagrangianTwin

_DEVIATION = 1.25  # Of a normal distribution, over its mean absolute value.
_STILL = 1e-6  # Of the largest motion. An entry that moves less is taken to move this much.
_ALL = slice(None)


@dataclass(frozen=True)
class MultipleShooting:
    """A twin, some windows, and the best guess of their start states.

    `measured` (n,) is 1 for the entries of the state that were recorded, and near 0 for those
    that were only derived from them.
    """

    twin: LagrangianTwin
    windows: Windows
    starts: Array
    measured: Array

    @classmethod
    def of(cls, twin: LagrangianTwin, windows: Windows, measured: Array) -> Self:
        """Find the starts, from ever longer beginnings of the windows so as not to lose track."""
        starts, length = windows.states[:, 0], SETTINGS.free_start_steps
        reach = SETTINGS.window_growth * windows.length * (windows.length >= length)
        while length < reach:
            part = cls(twin, windows.first(length), starts, measured)
            for _ in range(SETTINGS.start_iterations):
                part = part.moved(twin, part._normal_equations([])[1][..., -1])
            starts, length = part.starts, SETTINGS.window_growth * length
        return cls(twin, windows, starts, measured)

    @cached_property
    def errors(self) -> Array:
        """Predictions minus data, (W, L + 1, n). A rollout that diverged has huge ones."""
        errors = Tabled(self.twin).predict(self.windows, self.starts) - self.windows.states
        lost = SETTINGS.lost * self.motion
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
        if self.windows.length < SETTINGS.free_start_steps:
            mask[:, 0] = 0.0
        elif self.twin.spec.signals:
            touching = np.pad(self.windows.contacts.any(axis=2), ((0, 0), (1, 1)))
            mask[touching[:, 1:] | touching[:, :-1], self.twin.spec.space.velocities] = (
                SETTINGS.impact_weight
            )
        return mask

    @cached_property
    def deviation(self) -> Array:
        """The typical error of each entry, little swayed by outliers."""
        mean: Array = (self.mask * np.abs(self.errors)).sum(axis=(0, 1)) / self.mask.sum(
            axis=(0, 1)
        )
        return np.maximum(_DEVIATION * mean, SETTINGS.precision * self.motion)

    @property
    def error(self) -> float:
        """The typical error as a share of the motion, over the entries that were measured."""
        weights = self.measured * (self.motion > 10 * _STILL * self.motion.max())
        return float(np.exp(np.average(np.log(self.deviation / self.motion), weights=weights)))

    @property
    def exact(self) -> bool:
        """Whether nothing is left to explain."""
        return self.error < SETTINGS.exact

    @cached_property
    def weights(self) -> Array:
        """What multiplies each error in a least-squares step on `losses`."""
        outlier = 1 + np.square(self.errors / (SETTINGS.outlier * self.deviation))
        return np.sqrt(self.mask * self.measured / outlier) / self.deviation

    def losses(self, deviation: Array) -> Array:
        """Each window's Cauchy loss: the squared error over `deviation`, while that is small."""
        terms = SETTINGS.outlier**2 * np.log1p(
            np.square(self.errors / (SETTINGS.outlier * deviation))
        )
        losses: Array = (self.mask * self.measured * terms).sum(axis=(1, 2))
        return losses

    def moved(self, twin: LagrangianTwin, shifts: Array) -> Self:
        """With another twin, and with the starts shifted in the windows where that helps."""
        still = replace(self, twin=twin)
        if not shifts.any():
            return still
        shifted = replace(still, starts=self.starts + shifts)
        better = shifted.losses(self.deviation) < still.losses(self.deviation)
        return replace(still, starts=np.where(better[:, None], shifted.starts, self.starts))

    def stepped(self) -> Self:
        """After one Levenberg-Marquardt step, or unchanged if none lowers the loss."""
        twin, terms = self.twin, list(self.twin.terms)
        problem, shifts = self._normal_equations(terms)
        total, loss = problem.folds.sum(axis=0) + problem.prior, self.losses(self.deviation).sum()
        for damping in SETTINGS.dampings:
            damped = total + damping * np.diag(np.diag(total))
            change = problem.solve_within(damped, [term.one_sided for term in terms])[:-1]
            trial = self._with(terms, twin.coefficients + change)
            if trial:
                moved = self.moved(trial, shifts @ np.append(change, 1 / (1 + damping)))
                if moved.losses(self.deviation).sum() < loss:
                    return moved
        return self

    def proposal(self, penalties: Penalties, caution: float = 1.0) -> LagrangianTwin | None:
        """The twin with the terms that the linearised problem asks for, if they are other terms."""
        twin, held = self.twin, self.twin.spec.held
        fresh = [
            t
            for t in penalties
            if t not in twin.terms and not (twin.network and t.i >= held and t.kind == INPUT)
        ]
        terms = [*twin.terms, *fresh]
        problem, count = self._normal_equations(terms)[0], (self.mask * self.measured).sum()
        share = caution * max(
            SETTINGS.term_share / twin.spec.coordinates, 2 * np.log(count) / count
        )
        # The linear model cannot be trusted to remove more than most of the loss.
        floor = max(
            SETTINGS.loss_floor * problem.folds[:, -1, -1].sum(),
            count * min(1.0, (SETTINGS.precision / self.error) ** 2),
        )
        current = list(range(len(twin.terms)))
        fixed = {k for k in current if terms[k] in gauge(twin)}
        penalty = np.array([penalties.get(term, 1.0) for term in terms])
        for _ in range(SETTINGS.tries):
            chosen, coefficients = select(problem, current, fixed, penalty, share, floor)
            if sorted(chosen) == current:
                return None
            # Forces that feed the motion without bound are no safe thing to extrapolate.
            runaway = [
                k for k, c in zip(chosen, coefficients, strict=True) if c < 0 and terms[k].one_sided
            ]
            if not runaway:
                break
            penalty[runaway] = np.inf
        chosen_terms = [terms[k] for k in chosen]
        for part in (1.0, 0.5, 0.25, 0.0):
            blend = problem.current[chosen] + part * (coefficients - problem.current[chosen])
            if trial := self._with(chosen_terms, blend):
                return trial
        return None

    def _with(self, terms: list[Term], coefficients: Array) -> LagrangianTwin | None:
        return admissible(self.twin, terms, coefficients, self.windows.states[:, 0])

    def _chunks(self, columns: int) -> Iterator[tuple[int, slice]]:
        folds = min(SETTINGS.folds, len(self.windows)) if columns else 1
        edges = np.linspace(0, len(self.windows), folds + 1).astype(int)
        size = max(8, SETTINGS.jacobian_entries // (self.windows.states[0].size * (columns + 8)))
        for fold in range(folds):
            for first in range(edges[fold], edges[fold + 1], size):
                yield fold, slice(first, min(first + size, edges[fold + 1]))

    def _normal_equations(self, terms: list[Term]) -> tuple[Quadratic, Array]:
        """The linearised loss in the coefficients of `terms`, which begin with the twin's own.

        Also the matrices (W, n, C + 1) that turn [δ, 1] into the best shifts of the starts.
        """
        twin, n = self.twin, len(self.measured)
        folds = np.zeros((min(SETTINGS.folds, len(self.windows)), len(terms) + 1, len(terms) + 1))
        shifts = np.zeros((len(self.windows), n, len(terms) + 1))
        for fold, rows in self._chunks(len(terms)):
            system, shifts[rows] = self.without_starts(self.slopes(terms, rows), rows)
            flat = system.reshape(-1, len(terms) + 1)
            folds[fold] += flat.T @ flat

        # A weak pull holds the scales that the motion does not depend on.
        current = np.append(twin.coefficients, np.zeros(len(terms)))[: len(terms)]
        held = gauge(twin)
        anchors = [(t in held) / (c * c + 1e-200) for t, c in zip(terms, current, strict=True)]
        prior = (
            np.diag([*anchors, 0.0])
            * SETTINGS.gauge_weight
            * max(folds[:, -1, -1].sum(), self.mask.sum())
        )
        return Quadratic(folds, prior, current), shifts

    def slopes(self, terms: Sequence[Term], rows: slice = _ALL) -> Array:
        """The weighted errors' slopes by coefficient, then the errors: (W, R, C + 1)."""
        errors, table = self.errors[rows], Tabled(self.twin, terms[len(self.twin.terms) :])
        system = np.zeros((*errors.shape, len(terms) + 1))
        if terms:
            system[:, 1:, :, :-1] = table.by_coefficient(self.starts[rows], self.windows.held[rows])
        system[..., -1] = errors
        return self._weighted(system, rows)

    def without_starts(self, system: Array, rows: slice = _ALL) -> tuple[Array, Array]:
        """What is left of columns (W, R, ·) once the starts have shifted, and those shifts."""
        n, starts = len(self.measured), self.starts[rows]
        if self.windows.length < SETTINGS.free_start_steps:
            return system, np.zeros((len(starts), n, system.shape[2]))
        later = Tabled(self.twin).by_start(starts, self.windows.held[rows])
        by_start = self._weighted(np.insert(later, 0, np.eye(n), axis=1), rows)
        gram = by_start.swapaxes(1, 2) @ by_start
        gram += np.eye(n) * (1e-9 * gram + 1e-100)
        shifts: Any = -np.linalg.solve(gram, by_start.swapaxes(1, 2) @ system)
        return system + by_start @ shifts, shifts

    def _weighted(self, columns: Array, rows: slice) -> Array:
        """Columns (W, L + 1, n, ·) times the weights, as one matrix for each window."""
        columns *= self.weights[rows, ..., None]
        columns[~(np.abs(columns) < 1e50)] = 0.0
        return columns.reshape(len(columns), -1, columns.shape[3])
