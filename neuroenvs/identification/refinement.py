"""The stages of multiple shooting that every kind of mechanism goes through."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from neuroenvs.data.windows import Windows
from neuroenvs.identification.estimator import FREE_START_STEPS, PRECISION, MultipleShooting
from neuroenvs.identification.job import Job
from neuroenvs.twins.card import Card
from neuroenvs.twins.twin import Twin

COARSEST_TOLERANCE = 1e-3  # Of the integrator. Otherwise it is a tenth of the error or less.
_SOLVED = 2e-5  # The strict error that the integrator may add to a finished twin,
_FINEST_TOLERANCE = 1e-7  # for which its tolerance goes down to this.
ITERATIONS = 25  # Of Levenberg-Marquardt, as a rule.
SHORTEST_WINDOW = 8  # Steps.
LONGEST_WINDOW = 2048  # Steps.
WINDOW_LENGTHS = (SHORTEST_WINDOW, 32, 128, 512)  # For as long as a twin tracks them.
TRACKING_ERROR = 0.06  # A twin tracks longer windows while its error is below this,
TRACKING_GROWTH = 1.5  # or grows by less than this factor, as noise does.
_FEWEST_STEPS = 320  # However many coordinates there are.
GOOD_ENOUGH = 2e-4  # An error that needs no learned force.
JUDGED_STEPS = 20_000  # The most on which a twin is judged.
T = TypeVar("T", bound=Twin)
S = TypeVar("S", bound=MultipleShooting[Any])
Shoot: TypeAlias = Callable[[Any, Windows], MultipleShooting[Any]]
"""Sets up multiple shooting for a twin of one kind."""


def affordable(job: Job, steps: int, coordinates: int = 2) -> int:
    """What this many steps of so many coordinates cost, in steps of this mechanism."""
    share = min(1.0, (coordinates / max(1, job.spec.coordinates)) ** 2)
    return max(_FEWEST_STEPS, round(share * steps))


def tracks(longer: S, shorter: S) -> bool:
    """Whether the longer windows' errors are still small, or still no more than noise."""
    growth = np.exp(
        np.average(np.log(longer.deviation / shorter.deviation), weights=longer.measured)
    )
    return bool(longer.error < TRACKING_ERROR or growth < TRACKING_GROWTH)


def refine(job: Job, shooting: S, iterations: int = ITERATIONS) -> S:
    """Take Levenberg-Marquardt steps while they gain, with a tolerance that suits the error."""
    for _ in range(iterations):
        before, shooting = shooting, shooting.stepped()
        settled = shooting.settled(before)
        decade = 10 ** np.floor(np.log10(shooting.error))
        tolerance = float(np.clip(decade / 10, PRECISION, COARSEST_TOLERANCE))
        if tolerance != shooting.twin.tolerance:
            shooting = replace(shooting, twin=replace(shooting.twin, tolerance=tolerance))
        job.progress.advance(shooting.error)
        if settled:
            break
    return shooting


def descended(job: Job, shooting: S, iterations: int) -> S:
    """Take Levenberg-Marquardt steps while any gains, for a twin with no integrator to tune."""
    for _ in range(iterations):
        before, shooting = shooting, shooting.stepped()
        job.progress.advance(shooting.error)
        if shooting is before:
            break
    return shooting


def with_noise(job: Job, shoot: Shoot, twin: T) -> T:
    """Over a few steps, what the twin cannot explain is the sensors' noise.

    That of a place on the ground changes slowly, and needs more steps to show.
    """
    windows = Windows.of(job.training, WINDOW_LENGTHS[job.data.origin.planar_base])
    brief = shoot(twin, windows.at_most(affordable(job, JUDGED_STEPS)))
    rows = (windows.length + 1) * brief.measured.sum()  # Each window's start has fitted some noise.
    fitted = twin.spec.bare / rows if windows.length >= FREE_START_STEPS else 0.0
    noise = brief.deviation / np.sqrt(1 - fitted)
    needless = brief.exact and (twin.spec.coordinates or not twin.spec.latent)
    return twin if needless else replace(twin, card=Card(noise=noise))


def precise(job: Job, twin: T) -> T:
    """Tighten the integrator until a step solves the twin's equations, as its exports do."""
    steps = Windows.of(job.data, 1).at_most(JUDGED_STEPS)
    x, finest = steps.starts(twin.spec), replace(twin, tolerance=_FINEST_TOLERANCE)
    exact = finest.outputs(x, steps.actions)[:, 0, : twin.spec.states]
    while twin.tolerance > 2 * finest.tolerance:
        miss = twin.outputs(x, steps.actions)[:, 0, : twin.spec.states] - exact
        if not np.nansum(miss**2) > _SOLVED**2 * np.nansum((exact - x) ** 2):
            break
        twin = replace(twin, tolerance=twin.tolerance / 10)
    return twin
