"""The order of the stages that fit a Lagrangian twin."""

from dataclasses import replace
from functools import partial

from neuroenvs.data.windows import Windows
from neuroenvs.identification.forces import DRAG, NETWORK, add_force
from neuroenvs.identification.hidden.search import (
    add_hidden,
    forecast_error,
    on_all_data,
    shoot,
    unexplained,
)
from neuroenvs.identification.job import Job
from neuroenvs.identification.refinement import affordable, precise, refine, tracks, with_noise
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.identification.terms import gaps
from neuroenvs.identification.terms.balance import from_balance, inert
from neuroenvs.identification.terms.candidates import Penalties, contact_candidates
from neuroenvs.identification.terms.constraints import normalised, with_terms
from neuroenvs.identification.terms.order import first_order, overdamped
from neuroenvs.identification.terms.search import guess_terms, lengthen
from neuroenvs.identification.terms.units import Units
from neuroenvs.identification.terms.unknowns import TermShooting
from neuroenvs.twins.lagrangian import LagrangianTwin


def fit_mechanism(job: Job) -> tuple[LagrangianTwin, LagrangianTwin]:
    """The twin, and its last form that had not seen the validation data."""
    if isinstance(job.start, LagrangianTwin):
        return _onward(job, job.start)
    units = Units.of(job.data, job.spec)
    data, training = map(units.scaled, (job.data, job.training))
    progress = replace(job.progress, best=None)
    try:
        final, validated = _stages(replace(job, data=data, training=training, progress=progress))
    finally:
        job.progress.best = units.restored(progress.best) if progress.best else job.progress.best  # type: ignore[arg-type]
    return units.restored(final), units.restored(validated)


def _onward(job: Job, start: LagrangianTwin) -> tuple[LagrangianTwin, LagrangianTwin]:
    """The same terms, refined on ever longer windows for as long as the twin tracks them."""
    if start.hidden:
        twin = on_all_data(job, start)
        return twin, twin
    best, longest = None, min(max(map(len, job.training.actions)), SETTINGS.longest_window)
    length, twin = SETTINGS.shortest_window, start
    while not best or (best.windows.length < longest and not best.exact):
        job.progress.stage(f"fitting {min(length, longest)}-step predictions")
        windows = Windows.of(job.training, length).at_most(affordable(job, SETTINGS.sample_steps))
        current = refine(job, shoot(job, twin, windows))
        if best and not tracks(current, best):
            break
        best, twin, length = current, current.twin, SETTINGS.window_growth * length
        job.progress.best = twin
    twin = with_noise(job, partial(shoot, job), twin)
    return precise(job, twin), twin


def _stages(job: Job) -> tuple[LagrangianTwin, LagrangianTwin]:
    free = gaps.between_contacts(job.training) if job.spec.pairs else job.training
    draft = guess_terms(job, free)
    draft = lengthen(job, draft.shooting.twin, draft.penalties, free)
    twin = normalised(draft.shooting.twin)
    if job.spec.pairs:
        penalties = draft.penalties | contact_candidates(job.spec)
        draft = lengthen(job, gaps.with_gaps(twin, job.data), penalties, job.training)
        twin = draft.shooting.twin
    if first_order(job, twin) or overdamped(job, twin):
        twin = with_noise(job, partial(shoot, job), twin)
        return twin, twin
    length = draft.shooting.windows.length
    twin = job.progress.best = _beyond_terms(job, twin, draft.penalties, length)
    twin = with_noise(job, partial(shoot, job), twin)
    final, twin = from_balance(job, twin) or (_on_all_data(job, twin, length), twin)
    return precise(job, final), twin


def _beyond_terms(
    job: Job, twin: LagrangianTwin, penalties: Penalties, length: int
) -> LagrangianTwin:
    """The twin with hidden elements or with learned forces, whichever forecasts better."""
    hidden = add_hidden(job, twin, penalties)
    if inert(twin) or (hidden.hidden and not unexplained(job, hidden)):
        return hidden
    for part in (DRAG, NETWORK):
        twin = add_force(job, partial(shoot, job), twin, part, length)
    if not hidden.hidden:
        return twin
    # As against the terms alone, a network has to win clearly.
    beaten = forecast_error(job, twin) < SETTINGS.first_gain * forecast_error(job, hidden)
    return twin if twin.networks and beaten else hidden


def _on_all_data(job: Job, twin: LagrangianTwin, length: int) -> LagrangianTwin:
    """Refine once more, with the validation data too: a few coefficients need no check."""
    if twin.hidden:
        return on_all_data(job, twin)
    if twin.networks or length < SETTINGS.shortest_window or twin.tolerance == SETTINGS.precision:
        return twin
    job.progress.stage("refining on all the data")
    twin = refine(job, TermShooting.of(twin, Windows.of(job.data, length), job.measured)).twin
    needed = [k for k, c in enumerate(twin.coefficients) if c]
    return with_terms(twin, [twin.terms[k] for k in needed], twin.coefficients[needed])
