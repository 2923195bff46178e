"""The stages of multiple shooting that every kind of mechanism goes through."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from neuroenvs.data.windows import Windows
from neuroenvs.identification.estimator import MultipleShooting
from neuroenvs.identification.job import Job
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.twins.card import Card
from neuroenvs.twins.mechanical import MechanicalTwin

T = TypeVar("T", bound=MechanicalTwin)
S = TypeVar("S", bound=MultipleShooting[Any])
Shoot: TypeAlias = Callable[[Any, Windows], MultipleShooting[Any]]
"""Sets up multiple shooting for a twin of one kind."""


def affordable(job: Job, steps: int, coordinates: int = 2) -> int:
    """What this many steps of so many coordinates cost, in steps of this mechanism."""
    share = min(1.0, (coordinates / job.spec.coordinates) ** 2)
    return max(SETTINGS.fewest_steps, round(share * steps))


def tracks(longer: S, shorter: S) -> bool:
    """Whether the longer windows' errors are still small, or still no more than noise."""
    growth = np.exp(
        np.average(np.log(longer.deviation / shorter.deviation), weights=longer.measured)
    )
    return bool(longer.error < SETTINGS.tracking_error or growth < SETTINGS.tracking_growth)


def refine(job: Job, shooting: S, iterations: int = SETTINGS.iterations) -> S:
    """Take Levenberg-Marquardt steps while they gain, with a tolerance that suits the error."""
    for _ in range(iterations):
        before, shooting = shooting, shooting.stepped()
        settled = shooting.settled(before)
        decade = 10 ** np.floor(np.log10(shooting.error))
        tolerance = float(np.clip(decade / 10, SETTINGS.precision, SETTINGS.coarsest_tolerance))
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
    """Over a few steps, what the twin cannot explain is the sensors' noise."""
    windows = Windows.of(job.training, SETTINGS.shortest_window)
    brief = shoot(twin, windows.at_most(affordable(job, SETTINGS.judged_steps)))
    return twin if brief.exact else replace(twin, card=Card(noise=brief.deviation))


def precise(job: Job, twin: T) -> T:
    """Tighten the integrator until a step solves the twin's equations, as its exports do."""
    steps = Windows.of(job.data, 1).at_most(SETTINGS.judged_steps)
    x, finest = steps.starts(twin.spec), replace(twin, tolerance=SETTINGS.finest_tolerance)
    exact = finest.outputs(x, steps.actions)[:, 0, : twin.spec.states]
    while twin.tolerance > 2 * finest.tolerance:
        miss = twin.outputs(x, steps.actions)[:, 0, : twin.spec.states] - exact
        if not np.nansum(miss**2) > SETTINGS.solved**2 * np.nansum((exact - x) ** 2):
            break
        twin = replace(twin, tolerance=twin.tolerance / 10)
    return twin
