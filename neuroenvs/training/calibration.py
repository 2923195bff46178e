"""Gauss-Newton on the multi-step prediction error of a Lagrangian twin.

A recorded state is noisy, so the start of each window is an unknown too. The starts are
eliminated window by window, which keeps the work in proportion to the data.

Symbols: W windows of L steps, n entries of [q, v], C coefficients.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.windows import Windows
from neuroenvs.training import guess
from neuroenvs.training.errors import predict
from neuroenvs.training.selection import FOLDS, Quadratic, select
from neuroenvs.twins.lagrangian import LagrangianTwin
from neuroenvs.twins.terms import GAP, LOSS, Term

PRECISION = 1e-5
"""Errors below this share of the motion count as none. It is also the finest tolerance."""

_NUDGE = 1e-6  # The relative step of finite differences.
_OUTLIER = 3.0  # Errors past this many standard deviations count less and less.
_CHUNK = 4_000_000  # Entries of the Jacobian held at once.


@dataclass(frozen=True)
class Calibration:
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
        starts, length = windows.states[:, 0], 4
        while length <= 4 * windows.length - 1 and windows.length >= 4:
            calibration = cls(twin, windows.first(length), starts, measured)
            for _ in range(3):
                calibration = calibration.moved(twin, calibration._normal_equations([])[1][..., -1])
            starts, length = calibration.starts, 4 * length
        return cls(twin, windows, starts, measured)

    @cached_property
    def errors(self) -> Array:
        """Predictions minus data, (W, L + 1, n). A rollout that diverged has huge ones."""
        errors = predict(self.twin, self.windows, self.starts) - self.windows.states
        return np.where(np.abs(errors) < 1e3 * self.motion, errors, 1e3 * self.motion)

    @cached_property
    def motion(self) -> Array:
        """How far each entry typically moves in a window."""
        states = self.windows.states
        motion: Array = np.sqrt(np.square(states - states[:, :1]).mean(axis=(0, 1)))
        return np.maximum(motion, 1e-6 * (motion.max() or 1.0))

    @cached_property
    def mask(self) -> Array:
        """Which errors count. A velocity beside an impact is wrong if the impact is just late."""
        mask = np.repeat(self.windows.valid[..., None], len(self.measured), axis=2).astype(float)
        if self.windows.length < 4:
            mask[:, 0] = 0.0
        elif self.twin.spec.signals:
            touching = np.pad(self.windows.contacts.any(axis=2), ((0, 0), (1, 1)))
            mask[touching[:, 1:] | touching[:, :-1], self.twin.spec.coordinates :] = 0.01
        return mask

    @cached_property
    def deviation(self) -> Array:
        """The typical error of each entry, little swayed by outliers."""
        mean: Array = (self.mask * np.abs(self.errors)).sum(axis=(0, 1)) / self.mask.sum(
            axis=(0, 1)
        )
        return np.maximum(1.25 * mean, PRECISION * self.motion)

    @property
    def error(self) -> float:
        """The typical error as a share of the motion, over the entries that were measured."""
        weights = self.measured * (self.motion > 1e-5 * self.motion.max())
        return float(np.exp(np.average(np.log(self.deviation / self.motion), weights=weights)))

    @property
    def exact(self) -> bool:
        """Whether nothing is left to explain."""
        return self.error < 1.5 * PRECISION

    @cached_property
    def weights(self) -> Array:
        """What multiplies each error in a least-squares step on `losses`."""
        outlier = 1 + np.square(self.errors / (_OUTLIER * self.deviation))
        return np.sqrt(self.mask * self.measured / outlier) / self.deviation

    def losses(self, deviation: Array) -> Array:
        """Each window's Cauchy loss: the squared error over `deviation`, while that is small."""
        terms = _OUTLIER**2 * np.log1p(np.square(self.errors / (_OUTLIER * deviation)))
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
        for damping in (0.0, 1e-6, 1e-4, 1e-2, 1e-1, 1.0, 10.0):
            damped = total + damping * np.diag(np.diag(total))
            change = problem.solve_within(damped, [guess.one_sided(term) for term in terms])[:-1]
            trial = self._with(terms, twin.coefficients + change)
            if trial:
                moved = self.moved(trial, shifts @ np.append(change, 1 / (1 + damping)))
                if moved.losses(self.deviation).sum() < loss:
                    return moved
        return self

    def proposal(self, prices: dict[Term, float], caution: float = 1.0) -> LagrangianTwin | None:
        """The twin with the terms that the linearised problem asks for, if they are other terms."""
        twin, held = self.twin, self.twin.spec.actions + self.twin.spec.states - self.twin.spec.bare
        fresh = [
            t
            for t in prices
            if t not in twin.terms and not (twin.network and t.i >= held and t.kind == "input")
        ]
        terms = [*twin.terms, *fresh]
        problem, count = self._normal_equations(terms)[0], (self.mask * self.measured).sum()
        share = caution * max(0.02 / twin.spec.coordinates, 2 * np.log(count) / count)
        # The linear model cannot be trusted to remove more than most of the loss.
        floor = max(
            0.01 * problem.folds[:, -1, -1].sum(), count * min(1.0, (PRECISION / self.error) ** 2)
        )
        current = list(range(len(twin.terms)))
        fixed = {k for k in current if terms[k] in guess.gauge(twin)}
        price = np.array([prices.get(term, 1.0) for term in terms])
        for _ in range(6):
            chosen, coefficients = select(problem, current, fixed, price, share, floor)
            if sorted(chosen) == current:
                return None
            # Forces that feed the motion without bound are no safe thing to extrapolate.
            runaway = [
                k
                for k, c in zip(chosen, coefficients, strict=True)
                if c < 0 and guess.one_sided(terms[k])
            ]
            if not runaway:
                break
            price[runaway] = np.inf
        chosen_terms = [terms[k] for k in chosen]
        for part in (1.0, 0.5, 0.25, 0.0):
            blend = problem.current[chosen] + part * (coefficients - problem.current[chosen])
            if trial := self._with(chosen_terms, blend):
                return trial
        return None

    def _with(self, terms: list[Term], coefficients: Array) -> LagrangianTwin | None:
        return guess.admissible(self.twin, terms, coefficients, self.windows.states[:, 0])

    def _sizes(self, terms: list[Term]) -> Array:
        """For each term, a coefficient at which it would matter as much as inertia does."""
        twin, sample = self.twin, guess.midpoints(self.windows.at_most(256))
        inertia = [
            guess.imbalance(guess.single(twin.spec, t), *sample)[0] * c
            for t, c in zip(twin.terms, twin.coefficients, strict=True)
            if guess.is_anchor(t)
        ]
        sizes = np.ones(len(terms))
        for k, term in enumerate(terms):
            if term.kind == GAP and term.shape == "1":
                sizes[k] = self.motion[: twin.spec.coordinates].max()
            elif term.kind not in (GAP, LOSS):
                unit = np.linalg.norm(guess.imbalance(guess.single(twin.spec, term), *sample)[0])
                sizes[k] = (np.linalg.norm(inertia) or 1.0) / max(float(unit), 1e-3)
        return sizes

    def _chunks(self, columns: int) -> Iterator[tuple[int, slice]]:
        folds = min(FOLDS, len(self.windows)) if columns else 1
        edges = np.linspace(0, len(self.windows), folds + 1).astype(int)
        size = max(8, _CHUNK // (self.windows.states[0].size * (columns + 8)))
        for fold in range(folds):
            for first in range(edges[fold], edges[fold + 1], size):
                yield fold, slice(first, min(first + size, edges[fold + 1]))

    def _normal_equations(self, terms: list[Term]) -> tuple[Quadratic, Array]:
        """The linearised loss in the coefficients of `terms`, which begin with the twin's own.

        Also the matrices (W, n, C + 1) that turn [δ, 1] into the best shifts of the starts.
        """
        twin, n, variants = self.twin, len(self.measured), self.variants(terms)
        folds = np.zeros((min(FOLDS, len(self.windows)), len(terms) + 1, len(terms) + 1))
        shifts = np.zeros((len(self.windows), n, len(terms) + 1))
        for fold, rows in self._chunks(len(terms)):
            system = self.slopes(variants, rows)
            if self.windows.length >= 4:
                by_start = self.start_slopes(rows)
                shifts[rows] = -least_squares(by_start, system)
                system += by_start @ shifts[rows]
            flat = system.reshape(-1, len(terms) + 1)
            folds[fold] += flat.T @ flat

        # A weak pull holds the scales that the motion does not depend on.
        current = np.append(twin.coefficients, np.zeros(len(terms)))[: len(terms)]
        held = guess.gauge(twin)
        anchors = [(t in held) / (c * c + 1e-200) for t, c in zip(terms, current, strict=True)]
        prior = np.diag([*anchors, 0.0]) * 0.2 * max(folds[:, -1, -1].sum(), self.mask.sum())
        return Quadratic(folds, prior, current), shifts

    def variants(self, terms: list[Term]) -> list[tuple[LagrangianTwin, float]]:
        """For each term, the twin with its coefficient nudged, and by how much."""
        twin, own = self.twin, len(self.twin.terms)
        return [
            (replace(twin, coefficients=twin.coefficients + nudge * (np.arange(own) == k)), nudge)
            if k < own
            else (
                guess.with_terms(
                    twin, [*twin.terms, terms[k]], np.append(twin.coefficients, nudge)
                ),
                nudge,
            )
            for k, nudge in enumerate(_NUDGE * self._sizes(terms) if terms else [])
        ]

    def slopes(
        self, variants: list[tuple[LagrangianTwin, float]], rows: slice = slice(None)
    ) -> Array:
        """The weighted errors' slopes by coefficient, then the errors: (W, (L + 1) n, C + 1)."""
        windows, starts = self.windows[rows], self.starts[rows]
        base = predict(self.twin, windows, starts)
        slopes = [(predict(twin, windows, starts) - base) / nudge for twin, nudge in variants]
        return _columns([*slopes, self.errors[rows]], self.weights[rows])

    def start_slopes(self, rows: slice = slice(None)) -> Array:
        """The weighted errors' derivatives by the starts, (W, (L + 1) n, n)."""
        windows, starts, nudges = self.windows[rows], self.starts[rows], _NUDGE * self.motion
        base = predict(self.twin, windows, starts)
        shifted = (predict(self.twin, windows, starts + shift) for shift in np.diag(nudges))
        return _columns(
            [(p - base) / h for p, h in zip(shifted, nudges, strict=True)], self.weights[rows]
        )


def least_squares(matrices: Array, sides: Array) -> Array:
    """Solve a batch of small least-squares problems, with a little damping."""
    gram = matrices.swapaxes(1, 2) @ matrices
    gram += np.eye(gram.shape[1]) * (1e-9 * gram + 1e-100)
    return np.asarray(np.linalg.solve(gram, matrices.swapaxes(1, 2) @ sides), float)


def _columns(parts: list[Array], weights: Array) -> Array:
    """Arrays shaped like the errors, weighted, as the columns of one matrix for each window."""
    stacked = np.stack(parts) * weights
    stacked[~(np.abs(stacked) < 1e50)] = 0.0
    return np.moveaxis(stacked.reshape(len(parts), len(weights), -1), 0, 2).copy()
