"""Multiple shooting for a sum of terms: its coefficients, and which terms it should have."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.mechanics.terms import INPUT, Term
from neuroenvs.training.candidates import Penalties
from neuroenvs.training.constraints import admissible, gauge
from neuroenvs.training.selection import Quadratic, select
from neuroenvs.training.settings import SETTINGS
from neuroenvs.training.shooting import MultipleShooting
from neuroenvs.training.table import Tabled
from neuroenvs.twins.lagrangian import LagrangianTwin


@dataclass(frozen=True)
class TermShooting(MultipleShooting[LagrangianTwin]):
    """The unknowns are the coefficients of the terms."""

    @cached_property
    def runner(self) -> Tabled:
        return Tabled(self.twin)

    def shifted(self, change: Array) -> LagrangianTwin:
        return self._with(list(self.twin.terms), self.twin.coefficients + change) or self.twin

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

    def _normal_equations(self, terms: list[Term]) -> tuple[Quadratic, Array]:
        """The linearised loss in the coefficients of `terms`, which begin with the twin's own.

        Also the matrices (W, n, C + 1) that turn [δ, 1] into the best shifts of the starts.
        """
        twin = self.twin
        folds, shifts = self.reduced(Tabled(twin, terms[len(twin.terms) :]), len(terms))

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
