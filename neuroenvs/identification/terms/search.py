"""The stages that find a twin's terms and their coefficients. Each returns a new `Draft`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.job import Job
from neuroenvs.identification.refinement import affordable, refine, tracks
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.identification.terms.candidates import Penalties, candidates
from neuroenvs.identification.terms.order import first_order
from neuroenvs.identification.terms.priors import priors
from neuroenvs.identification.terms.regression import first_guess, smoothing_span
from neuroenvs.identification.terms.unknowns import TermShooting
from neuroenvs.twins.lagrangian import LagrangianTwin


class Draft(NamedTuple):
    """A twin with the longest windows that it has tracked, and the terms that it may still take."""

    shooting: TermShooting
    penalties: Penalties


def guess_terms(job: Job, data: Trajectories) -> Draft:
    """The best regression on the equation of motion, over the priors for kinds of mechanism."""
    job.progress.stage("guessing terms")
    penalties, span = candidates(job.spec, job.training), smoothing_span(data, job.spec.space)
    # A long chain can whip so fast that its motion passes for noise, until a guess explains it all.
    if job.spec.coordinates > SETTINGS.single_steps_above:
        single = _best_guess(job, data, penalties, span=1, length=1)
        if span == 1 or single.shooting.exact:
            return single
    return _best_guess(job, data, penalties, span, SETTINGS.shortest_window)


def _best_guess(
    job: Job, data: Trajectories, penalties: Penalties, span: int, length: int
) -> Draft:
    """From accelerations averaged over `span` steps, refined on windows of `length`."""
    windows, found = Windows.of(data, length).at_most(affordable(job, SETTINGS.sample_steps)), []
    for prior in priors(job.spec, penalties):
        twin = first_guess(job.spec, data, prior, span)
        job.progress.best = job.progress.best or twin
        shooting = refine(job, TermShooting.of(twin, windows, job.measured))
        shooting = select_terms(job, shooting, prior.penalties) if prior.core else shooting
        # Positions that collide more often belong to separate bodies than to one chain.
        handicap = 1 if bool(prior.core) != bool(job.spec.pairs) else SETTINGS.unexpected_gain
        found.append((shooting.error * handicap, Draft(shooting, prior.penalties)))
        if shooting.exact:
            break
    best = min(found, key=lambda entry: entry[0])[1]
    job.progress.best = best.shooting.twin
    return best


def lengthen(job: Job, twin: LagrangianTwin, penalties: Penalties, data: Trajectories) -> Draft:
    """Refine and select on ever longer windows, for as long as the twin tracks them."""
    best, length = None, SETTINGS.shortest_window
    longest = min(max(map(len, data.actions)), SETTINGS.longest_window)
    while True:
        job.progress.stage(f"fitting {min(length, longest)}-step predictions")
        windows = Windows.of(data, length)
        if twin.tolerance == SETTINGS.precision and not job.spec.pairs:  # No noise to average.
            windows = windows.at_most(affordable(job, SETTINGS.sample_steps))
        current = refine(job, TermShooting.of(twin, windows, job.measured))
        if best and not tracks(current, best):
            return Draft(best, penalties)
        best = select_terms(job, current, penalties)
        twin = job.progress.best = best.twin
        if best.exact or best.windows.length >= longest or first_order(job, twin):
            return Draft(best, penalties)
        length *= SETTINGS.window_growth


def select_terms(job: Job, best: TermShooting, penalties: Penalties) -> TermShooting:
    """Change terms for as long as the change survives refinement."""
    caution, seen = 1.0, {frozenset(best.twin.terms)}
    for _ in range(SETTINGS.searches):
        # When nothing is left to explain, terms can only be dropped.
        offered = {t: p for t, p in penalties.items() if not best.exact or t in best.twin.terms}
        rows = best.windows.spread(affordable(job, SETTINGS.jacobian_entries // len(penalties), 3))
        sample = replace(best, windows=best.windows[rows], starts=best.starts[rows])
        twin = sample.proposal(offered, caution)
        if twin is None or frozenset(twin.terms) in seen:
            break
        seen.add(frozenset(twin.terms))
        trial, added = refine(job, replace(best, twin=twin)), len(twin.terms) - len(best.twin.terms)
        allowed = best.error * (1 - SETTINGS.term_gain * added / twin.spec.coordinates)
        if trial.error < allowed or np.isclose(trial.error, allowed, rtol=1e-9, atol=0):
            best, job.progress.best = trial, trial.twin
        elif caution > 1:
            break
        else:
            caution = SETTINGS.caution
    return best
