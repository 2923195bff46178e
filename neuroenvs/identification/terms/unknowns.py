"""The unknowns of a sum of terms: its coefficients, and which terms it should have."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.identification.estimator import PRECISION, MultipleShooting
from neuroenvs.identification.selection import (
    FOLDS,
    GAUGE_WEIGHT,
    LOSS_FLOOR,
    TERM_SHARE,
    Folds,
    physical_selection,
)
from neuroenvs.identification.solver import Quadratic, marquardt
from neuroenvs.identification.terms.candidates import Penalties
from neuroenvs.identification.terms.constraints import admissible
from neuroenvs.identification.terms.table import Tabled
from neuroenvs.models.bodies.term_sum import TermSum
from neuroenvs.models.bodies.terms import INPUT, Term
from neuroenvs.twins.twin import Twin


@dataclass(frozen=True)
class TermShooting(MultipleShooting[Twin[TermSum]]):
    """The unknowns are the coefficients of the terms."""

    @cached_property
    def runner(self) -> Tabled:
        return Tabled(self.twin)

    @property
    def predictor(self) -> Tabled:
        return self.runner

    def shifted(self, change: Array) -> Twin[TermSum]:
        return (
            self._with(list(self.twin.body.terms), self.twin.body.coefficients + change)
            or self.twin
        )

    @cached_property
    def system(self) -> tuple[Quadratic, Array]:
        problem, shifts = self._normal_equations(list(self.twin.body.terms), 1)
        return problem.quadratic, shifts

    def descent(self, damping: float) -> Array:
        one_sided = [term.one_sided for term in self.twin.body.terms]
        lowest = np.where(one_sided, -self.twin.body.coefficients, -np.inf)
        return marquardt(self.system[0], damping, lowest)

    def proposal(self, penalties: Penalties, caution: float = 1.0) -> Twin[TermSum] | None:
        """The twin with the terms that the linearised problem asks for, if they are other terms."""
        twin, held = self.twin, self.twin.spec.held
        fresh = [
            t
            for t in penalties
            if t not in twin.body.terms and not (twin.networks and t.i >= held and t.kind == INPUT)
        ]
        terms = [*twin.body.terms, *fresh]
        problem = self._normal_equations(terms, FOLDS)[0]
        count = (self.mask * self.measured).sum()
        share = caution * max(TERM_SHARE / twin.spec.coordinates, 2 * np.log(count) / count)
        # The linear model cannot be trusted to remove more than most of the loss.
        floor = max(
            LOSS_FLOOR * problem.folds[:, -1, -1].sum(),
            count * min(1.0, (PRECISION / self.error) ** 2),
        )
        current = list(range(len(twin.body.terms)))
        fixed = {terms.index(term) for term in twin.body.gauge}
        penalty = np.array([penalties.get(term, 1.0) for term in terms])
        one_sided = np.array([term.one_sided for term in terms])
        chosen, coefficients = physical_selection(
            problem, current, fixed, penalty, share, floor, one_sided
        )
        if sorted(chosen) == current:
            return None
        chosen_terms = [terms[k] for k in chosen]
        for part in (1.0, 0.5, 0.25, 0.0):
            blend = problem.current[chosen] + part * (coefficients - problem.current[chosen])
            if trial := self._with(chosen_terms, blend):
                return trial
        return None

    def _with(self, terms: list[Term], coefficients: Array) -> Twin[TermSum] | None:
        return admissible(self.twin, terms, coefficients, self.windows.states[:, 0])

    def _normal_equations(self, terms: list[Term], parts: int) -> tuple[Folds, Array]:
        """The linearised loss in the coefficients of `terms`, which begin with the twin's own.

        Also the matrices (W, n, C + 1) that turn [δ, 1] into the best shifts of the starts.
        """
        twin = self.twin
        folds, shifts = self.reduced(Tabled(twin, terms[len(twin.body.terms) :]), len(terms), parts)

        # A weak pull holds the scales that the motion does not depend on.
        current = np.append(twin.body.coefficients, np.zeros(len(terms)))[: len(terms)]
        held = twin.body.gauge
        anchors = [(t in held) / (c * c + 1e-200) for t, c in zip(terms, current, strict=True)]
        prior = (
            np.diag([*anchors, 0.0]) * GAUGE_WEIGHT * max(folds[:, -1, -1].sum(), self.mask.sum())
        )
        return Folds(folds, prior, current), shifts
