"""Stepwise choice of the few columns of a linear least-squares problem that the data supports."""

from dataclasses import dataclass

import numpy as np

from neuroenvs.arrays import Array, Flags
from neuroenvs.identification.solver import Quadratic, inverse

GAUGE_WEIGHT = 0.2  # Of the pull that holds scales which the motion does not depend on.
FOLDS = 8  # Of the cross-validation.
TERM_SHARE = 0.02  # Of the loss, over the coordinates, which a term must remove.
LOSS_FLOOR = 0.01  # The share of the loss that a linear model is not trusted to remove.
_DROP_SHARE = 0.5  # Of what a term must gain to come in, below which it goes out.
_HELD_OUT_SHARE = 0.25  # Of the same, which it must gain in cross-validation.
_HARM = 0.2  # The share of its gain in some folds that it may lose in the others.
_TRIES = 6  # Candidates that are cross-validated before a search gives up.
SEARCHES = 10  # Rounds of selection.


@dataclass(frozen=True)
class Folds:
    """A loss ‖J δ + r‖² in the change δ of C coefficients, as Gram matrices of [J r].

    Attributes:
        folds: (F, C + 1, C + 1), one for each part of the data.
        prior: (C + 1, C + 1), added to whatever is fitted.
        current: (C,), the coefficients at δ = 0. A column that is not chosen is set to zero.
    """

    folds: Array
    prior: Array
    current: Array

    def solve(self, gram: Array, chosen: list[int]) -> Array:
        """The best [δ, 1] when only the chosen columns may be non-zero."""
        change = np.append(-self.current, 1.0)
        change[chosen] = 0.0
        change[chosen] = -inverse(gram[np.ix_(chosen, chosen)]) @ (gram[chosen] @ change)
        return change

    @property
    def quadratic(self) -> Quadratic:
        """The whole loss, over two."""
        total = self.folds.sum(axis=0) + self.prior
        return Quadratic(total[:-1, :-1], total[-1, :-1])

    def held_out_losses(self, total: Array, chosen: list[int]) -> Array:
        """Each fold's loss under the solution that never saw it."""
        columns = sorted({*chosen, *np.flatnonzero(self.current).tolist(), len(self.current)})
        block, inside = np.ix_(columns, columns), [columns.index(c) for c in chosen]
        small = Folds(
            self.folds[:, block[0], block[1]], self.prior[block], self.current[columns[:-1]]
        )
        changes = [small.solve(total[block] - fold, inside) for fold in small.folds]
        return np.array([c @ fold @ c for c, fold in zip(changes, small.folds, strict=True)])


def select(
    problem: Folds,
    chosen: list[int],
    fixed: set[int],
    penalties: Array,
    share: float,
    floor: float,
) -> tuple[list[int], Array]:
    """Add and drop columns until none is worth it. Returns those chosen, and their coefficients.

    A column must remove `share` of the loss times its penalty, where a loss under `floor` counts as
    `floor`. To be added it must also lower the cross-validated loss. `fixed` ones stay.
    """
    total, chosen, dropped = problem.folds.sum(axis=0) + problem.prior, list(chosen), list[int]()
    while True:
        change = problem.solve(total, chosen)
        threshold = share * max(change @ total @ change, floor)
        covariance = inverse(total[np.ix_(chosen, chosen)])
        coefficients = (problem.current + change[:-1])[chosen]

        costs = coefficients**2 / np.diag(covariance) / penalties[chosen]
        costs[[c in fixed for c in chosen]] = np.inf
        if costs.min() < _DROP_SHARE * threshold:
            dropped.append(chosen.pop(int(costs.argmin())))
            continue

        own, overlap = np.diag(total)[:-1], total[chosen, :-1]
        novelty = own - np.einsum("sc,sc->c", overlap, covariance @ overlap)
        gains = (total[:-1] @ change) ** 2 / np.maximum(novelty, 1e-8 * own + 1e-200) / penalties
        gains[chosen + dropped] = 0.0
        best = [int(c) for c in np.argsort(-gains)[:_TRIES] if gains[c] > threshold]
        if best and len(problem.folds) >= FOLDS // 2:
            before = problem.held_out_losses(total, chosen)
            savings = ((c, before - problem.held_out_losses(total, [*chosen, c])) for c in best)
            best = next(
                ([c] for c, saved in savings if _general(saved, _HELD_OUT_SHARE * threshold)),
                [],
            )
        if not best:
            return chosen, coefficients
        chosen.append(best[0])


def physical_selection(
    problem: Folds,
    chosen: list[int],
    fixed: set[int],
    penalties: Array,
    share: float,
    floor: float,
    one_sided: Flags,
) -> tuple[list[int], Array]:
    """As `select`, but a `one_sided` column is barred once it asks to be negative.

    Forces that feed the motion without bound are no safe thing to extrapolate.
    """
    for _ in range(_TRIES):
        found, coefficients = select(problem, chosen, fixed, penalties, share, floor)
        if not (runaway := np.array(found)[(coefficients < 0) & one_sided[found]]).size:
            break
        penalties = np.where(np.isin(np.arange(len(penalties)), runaway), np.inf, penalties)
    return found, coefficients


def _general(savings: Array, least: float) -> bool:
    """Whether folds gain enough, and not at the cost of others, as by one run's sensor offset."""
    return bool(
        savings.sum() > least and -savings.clip(max=0).sum() < _HARM * savings.clip(0).sum()
    )
