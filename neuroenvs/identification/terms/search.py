"""The stages that find a twin's terms and their coefficients. Each returns a new `Selection`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.estimator import JACOBIAN_ENTRIES, PRECISION, WINDOW_GROWTH
from neuroenvs.identification.job import Job
from neuroenvs.identification.refinement import (
    LONGEST_WINDOW,
    SHORTEST_WINDOW,
    affordable,
    refine,
    tracks,
)
from neuroenvs.identification.selection import SEARCHES
from neuroenvs.identification.terms.candidates import Penalties, candidates
from neuroenvs.identification.terms.order import first_order
from neuroenvs.identification.terms.priors import priors
from neuroenvs.identification.terms.regression import first_guess, smoothing_span
from neuroenvs.identification.terms.unknowns import TermShooting
from neuroenvs.models.bodies.term_sum import TermSum
from neuroenvs.twins.twin import Twin

_SINGLE_STEPS_ABOVE = 4  # Coordinates. Longer chains are chaotic within a few steps.
_UNEXPECTED_GAIN = 1.25  # By how much a guess must beat one of the expected kind.
_SAMPLE_STEPS = 10_000  # For a guess of two coordinates. It falls with their square.
_TERM_GAIN = 0.002  # Of the error, over the coordinates, which each new term must remove.
_CAUTION = 5.0  # The factor on `term_share` after a proposal has failed.


class Selection(NamedTuple):
    """A twin with the longest windows that it has tracked, and the terms that it may still take."""

    shooting: TermShooting
    penalties: Penalties


def guess_terms(job: Job, data: Trajectories) -> Selection:
    """The best regression on the equation of motion, over the priors for kinds of mechanism."""
    job.progress.stage("guessing terms")
    penalties, span = candidates(job.spec, job.training), smoothing_span(data, job.spec.space)
    # A long chain can whip so fast that its motion passes for noise, until a guess explains it all.
    if job.spec.coordinates > _SINGLE_STEPS_ABOVE:
        single = _best_guess(job, data, penalties, span=1, length=1)
        if span == 1 or single.shooting.exact:
            return single
    return _best_guess(job, data, penalties, span, SHORTEST_WINDOW)


def _best_guess(
    job: Job, data: Trajectories, penalties: Penalties, span: int, length: int
) -> Selection:
    """From accelerations averaged over `span` steps, refined on windows of `length`."""
    windows, found = Windows.of(data, length).at_most(affordable(job, _SAMPLE_STEPS)), []
    for prior in priors(job.spec, penalties):
        twin = first_guess(job.spec, data, prior, span)
        job.progress.best = job.progress.best or twin
        shooting = refine(job, TermShooting.of(twin, windows, job.measured))
        shooting = select_terms(job, shooting, prior.penalties) if prior.core else shooting
        # Positions that collide more often belong to separate bodies than to one chain.
        handicap = 1 if bool(prior.core) != bool(job.spec.pairs) else _UNEXPECTED_GAIN
        found.append((shooting.error * handicap, Selection(shooting, prior.penalties)))
        if shooting.exact:
            break
    best = min(found, key=lambda entry: entry[0])[1]
    job.progress.best = best.shooting.twin
    return best


def lengthen(job: Job, twin: Twin[TermSum], penalties: Penalties, data: Trajectories) -> Selection:
    """Refine and select on ever longer windows, for as long as the twin tracks them."""
    best, length = None, SHORTEST_WINDOW
    longest = min(max(map(len, data.actions)), LONGEST_WINDOW)
    while True:
        job.progress.stage(f"fitting {min(length, longest)}-step predictions")
        windows = Windows.of(data, length)
        if twin.tolerance == PRECISION and not job.spec.pairs:  # No noise to average.
            windows = windows.at_most(affordable(job, _SAMPLE_STEPS))
        current = refine(job, TermShooting.of(twin, windows, job.measured))
        if best and not tracks(current, best):
            return Selection(best, penalties)
        best = select_terms(job, current, penalties)
        twin = job.progress.best = best.twin
        if best.exact or best.windows.length >= longest or first_order(job, twin):
            return Selection(best, penalties)
        length *= WINDOW_GROWTH


def select_terms(job: Job, best: TermShooting, penalties: Penalties) -> TermShooting:
    """Change terms for as long as the change survives refinement."""
    caution, seen = 1.0, {frozenset(best.twin.body.terms)}
    for _ in range(SEARCHES):
        # When nothing is left to explain, terms can only be dropped.
        offered = {
            t: p for t, p in penalties.items() if not best.exact or t in best.twin.body.terms
        }
        rows = best.windows.spread(affordable(job, JACOBIAN_ENTRIES // len(penalties), 3))
        sample = replace(best, windows=best.windows[rows], starts=best.starts[rows])
        twin = sample.proposal(offered, caution)
        if twin is None or frozenset(twin.body.terms) in seen:
            break
        seen.add(frozenset(twin.body.terms))
        trial, added = (
            refine(job, replace(best, twin=twin)),
            len(twin.body.terms) - len(best.twin.body.terms),
        )
        allowed = best.error * (1 - _TERM_GAIN * added / twin.spec.coordinates)
        if trial.error < allowed or np.isclose(trial.error, allowed, rtol=1e-9, atol=0):
            best, job.progress.best = trial, trial.twin
        elif caution > 1:
            break
        else:
            caution = _CAUTION
    return best
