"""The order of the stages that fit a sum of terms."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from neuroenvs.data.windows import Windows
from neuroenvs.identification.attachments.elements import Offer, add_elements, refined
from neuroenvs.identification.attachments.forces import add_forces, with_small_network_refined
from neuroenvs.identification.attachments.scores import (
    ELEMENT_WINDOWS,
    FORCE_GAIN,
    horizon_error,
    nearly_explained,
    unexplained,
)
from neuroenvs.identification.estimator import PRECISION, MultipleShooting
from neuroenvs.identification.job import Draft, Job
from neuroenvs.identification.models import FEW_JOINTS
from neuroenvs.identification.refinement import (
    SHORTEST_WINDOW,
    WINDOW_LENGTHS,
    precise,
    refine,
    with_noise,
)
from neuroenvs.identification.terms import gaps
from neuroenvs.identification.terms.balance import from_balance, inert
from neuroenvs.identification.terms.candidates import Penalties, contact_candidates
from neuroenvs.identification.terms.constraints import normalised, with_terms
from neuroenvs.identification.terms.order import first_order, overdamped
from neuroenvs.identification.terms.search import guess_terms, lengthen
from neuroenvs.identification.terms.units import Units
from neuroenvs.identification.terms.unknowns import TermShooting
from neuroenvs.identification.unknowns import ParameterShooting
from neuroenvs.models.bodies.term_sum import TermSum
from neuroenvs.models.bodies.terms import FRICTION, INELASTICITY, INPUT, POTENTIAL
from neuroenvs.models.element import element_kinds
from neuroenvs.models.forces.drag import Drag
from neuroenvs.models.forces.network import ForceNetwork
from neuroenvs.threads import together
from neuroenvs.twins.twin import Twin

_PLAIN = ("1", "z^2", "cos", "viscous")  # The shapes of term that every first guess is offered.


def fit_mechanism(job: Job) -> Draft:
    """It works in units of the data's own size."""
    units = Units.of(job.data, job.spec)
    data, training = map(units.scaled, (job.data, job.training))
    job.progress.restored = units.restored
    return _terms(replace(job, data=data, training=training)).mapped(units.restored)


def _shoot(job: Job, twin: Twin[TermSum], windows: Windows) -> MultipleShooting[Twin]:
    if twin.elements:
        return ParameterShooting.of(twin, windows, job.measured).searched()
    return TermShooting.of(twin, windows, job.measured)


def _terms(job: Job) -> Draft:
    free = gaps.between_contacts(job.training) if job.spec.pairs else job.training
    found = guess_terms(job, free)
    found = lengthen(job, found.shooting.twin, found.penalties, free)
    twin = normalised(found.shooting.twin)
    if job.spec.pairs:
        penalties = found.penalties | contact_candidates(job.spec)
        found = lengthen(job, gaps.with_gaps(twin, job.data), penalties, job.training)
        twin = found.shooting.twin
    if (imitates := first_order(job, twin)) or overdamped(job, twin):
        return Draft(with_noise(job, partial(_shoot, job), twin), imitates=imitates)
    length = found.shooting.windows.length
    grow = None if found.shooting.exact else partial(_grown, job, twin, found.penalties, length)
    return replace(_drafted(job, twin, length), grow=grow, promising=True)


def _drafted(job: Job, twin: Twin[TermSum], length: int) -> Draft:
    twin = with_noise(job, partial(_shoot, job), twin)
    small = twin.spec.coordinates <= FEW_JOINTS
    return Draft(
        twin,
        finish=lambda: precise(job, _on_all_data(job, twin, length)),
        imitates=small and twin.body.imitates_lag(twin.spec),
    )


def _grown(job: Job, twin: Twin[TermSum], penalties: Penalties, length: int) -> Draft:
    """With elements, with learned forces or with both, whichever forecasts best."""
    shoot, best = partial(_shoot, job), twin
    if job.spec.coordinates <= FEW_JOINTS:
        best = add_elements(job, shoot, twin, element_kinds(), _Terms(penalties))
    explained = best.elements and not unexplained(job, shoot, best)
    if not (inert(twin) or explained or nearly_explained(job, shoot, best)):
        kinds = Drag.kind, ForceNetwork.kind
        tasks = [partial(add_forces, job, shoot, twin, length, kinds)]
        if best.elements:
            tasks += [partial(add_forces, job.apart(), shoot, best, ELEMENT_WINDOWS[1], ())]
        found = [each for each in together(tasks) if each.networks]
        if best.elements:  # As against the terms alone, a network has to win clearly.
            least = FORCE_GAIN * horizon_error(job, shoot, best)
            errors = {each: horizon_error(job, shoot, each) for each in found}
            found = sorted((each for each in found if errors[each] < least), key=errors.__getitem__)
        best = job.progress.best = found[0] if found else best
    draft = _drafted(job, best, length)
    if not best.elements and not best.networks and overdamped(job, best):  # A chain of lags.
        draft = replace(draft, imitates=True)
    return from_balance(job, draft.twin) or draft


def _on_all_data(job: Job, twin: Twin[TermSum], length: int) -> Twin[TermSum]:
    """Refine once more, with the validation data too: a few coefficients need no check."""
    if twin.elements and not twin.networks:
        return refined(job, twin, job.data, WINDOW_LENGTHS[2:])
    if length < SHORTEST_WINDOW or twin.tolerance == PRECISION:
        return twin
    job.progress.stage("refining on all the data")
    if twin.networks:
        return with_small_network_refined(job, twin, length)
    given = job, partial(_shoot, job), twin
    if twin.spec.coordinates > 1 and unexplained(*given) and not nearly_explained(*given):
        length = WINDOW_LENGTHS[2]  # On longer ones it loses the lively motion, which teaches most.
    rubs = twin.spec.coordinates <= FEW_JOINTS and twin.body["widths"].any()
    kind = ParameterShooting if rubs else TermShooting  # Only the first moves those.
    twin = refine(job, kind.of(twin, Windows.of(job.data, length), job.measured)).twin
    body = twin.body.trimmed()
    return with_terms(twin, body.terms, body.coefficients)


@dataclass(frozen=True)
class _Terms(Offer):
    """The other candidate forces on single joints, and the losses of impacts."""

    offered: Penalties

    def extended(self, twin: Twin[TermSum], plain: bool = False) -> Twin[TermSum]:
        held = twin.spec.actions if plain else twin.spec.held
        fresh = {
            term: 0.0
            for term in self.offered
            if term.kind in (POTENTIAL, FRICTION) or (term.kind == INPUT and term.i < held)
            if np.abs(term.direction).sum() == 1 and (not plain or term.shape in _PLAIN)
        }
        fresh |= {term: 0.0 for term in self.offered if term.kind == INELASTICITY}
        present = {term[:5] for term in twin.body.terms}  # Whatever their widths.
        pairs = twin.body.pairs | {t: c for t, c in fresh.items() if t[:5] not in present}
        return replace(twin, body=TermSum.of(pairs, [*pairs.values()]))

    def penalties(self, twin: Twin[TermSum]) -> dict[int, float]:
        own = zip(twin.places["coefficients"].tolist(), twin.body.terms, strict=True)
        return {place: self.offered.get(term, 1.0) for place, term in own}
