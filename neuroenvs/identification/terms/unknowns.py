"""The unknowns of a sum of terms: its coefficients, and which terms it should have."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.identification.estimator import MultipleShooting
from neuroenvs.identification.selection import Folds, select
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.identification.solver import Quadratic, marquardt
from neuroenvs.identification.terms.candidates import Penalties
from neuroenvs.identification.terms.constraints import admissible, gauge
from neuroenvs.identification.terms.table import Tabled
from neuroenvs.mechanics.terms import INPUT, Term
from neuroenvs.twins.lagrangian import LagrangianTwin


@dataclass(frozen=True)
class TermShooting(MultipleShooting[LagrangianTwin]):
    """The unknowns are the coefficients of the terms."""

    @cached_property
    def runner(self) -> Tabled:
        return Tabled(self.twin)

    def shifted(self, change: Array) -> LagrangianTwin:
        return self._with(list(self.twin.terms), self.twin.coefficients + change) or self.twin

    @cached_property
    def system(self) -> tuple[Quadratic, Array]:
        problem, shifts = self._normal_equations(list(self.twin.terms), 1)
        return problem.quadratic, shifts

    def descent(self, damping: float) -> Array:
        one_sided = [term.one_sided for term in self.twin.terms]
        lowest = np.where(one_sided, -self.twin.coefficients, -np.inf)
        return marquardt(self.system[0], damping, lowest)

    def proposal(self, penalties: Penalties, caution: float = 1.0) -> LagrangianTwin | None:
        """The twin with the terms that the linearised problem asks for, if they are other terms."""
        twin, held = self.twin, self.twin.spec.held
        fresh = [
            t
            for t in penalties
            if t not in twin.terms and not (twin.network and t.i >= held and t.kind == INPUT)
        ]
        terms = [*twin.terms, *fresh]
        problem = self._normal_equations(terms, SETTINGS.folds)[0]
        count = (self.mask * self.measured).sum()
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

    def _normal_equations(self, terms: list[Term], parts: int) -> tuple[Folds, Array]:
        """The linearised loss in the coefficients of `terms`, which begin with the twin's own.

        Also the matrices (W, n, C + 1) that turn [δ, 1] into the best shifts of the starts.
        """
        twin = self.twin
        folds, shifts = self.reduced(Tabled(twin, terms[len(twin.terms) :]), len(terms), parts)

        # A weak pull holds the scales that the motion does not depend on.
        current = np.append(twin.coefficients, np.zeros(len(terms)))[: len(terms)]
        held = gauge(twin)
        anchors = [(t in held) / (c * c + 1e-200) for t, c in zip(terms, current, strict=True)]
        prior = (
            np.diag([*anchors, 0.0])
            * SETTINGS.gauge_weight
            * max(folds[:, -1, -1].sum(), self.mask.sum())
        )
        return Folds(folds, prior, current), shifts
