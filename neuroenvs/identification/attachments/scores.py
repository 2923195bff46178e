"""How a mechanism with some parts compares to one without."""

from dataclasses import replace

import numpy as np

from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.estimator import MultipleShooting
from neuroenvs.identification.job import Job
from neuroenvs.identification.refinement import (
    JUDGED_STEPS,
    SHORTEST_WINDOW,
    Shoot,
    affordable,
    with_noise,
)
from neuroenvs.identification.trial import Trial, whole
from neuroenvs.twins.twin import Twin

FORCE_GAIN = 0.7  # The factor on the validation error, for a learned force to be kept.
UNSEEN_GAIN = 0.5  # And on that of a run left out. On real logs, smaller gains are quirks of runs.
FORCE_WINDOW = 16  # Steps, on which a large network is trained.
ELEMENT_WINDOWS = (32, 128)
"""Steps, on which elements are tried and refined."""
_GROWTH = 1.5  # The factor by which errors must outgrow the noise, to show a missing part.
WHITE = 0.25  # Errors that correlate less from step to step are noise.
_FORGOTTEN = 0.5  # Of a change of the start, at the end of a long window.
_NEGLIGIBLE = 5e-4  # An error that needs no such part.
_NEARLY = 0.015  # Of the motion. Each further part takes some ten seconds to try on two joints.
_STEPS = 6000
_JUDGED_WINDOW = 128  # The longest.
_PENALTY = 1.01  # On an error, for each learned number and each latent entry.


def unexplained(job: Job, shoot: Shoot, twin: Twin) -> int:
    """The length of window on which to look for a missing part, or 0 if only noise is left.

    Long windows tell more, since their starts explain less, unless the twin loses track of them.
    """
    steps = affordable(job, _STEPS)
    brief, long = (
        shoot(twin, Windows.of(job.training, length).at_most(steps))
        for length in (SHORTEST_WINDOW, ELEMENT_WINDOWS[1])
    )
    growth = np.exp(np.average(np.log(long.deviation / brief.deviation), weights=job.measured))
    if long.error < _NEGLIGIBLE or (growth < _GROWTH and long.correlation < WHITE):
        return 0
    forgets = np.abs(long.runner.by_start(long.starts, long.windows.held)[:, -1, 0, 0]) < _FORGOTTEN
    return ELEMENT_WINDOWS[bool(forgets.mean() > 0.5)]


def forecast_error(job: Job, shoot: Shoot, twin: Twin) -> float:
    """The error on the validation data, past the steps that each window's start was found from.

    Errors within those steps would favour any twin with more entries in its start.
    """
    history = min(ELEMENT_WINDOWS[0], max(map(len, job.validation.actions)) // 2)
    windows = Windows.of(job.validation, 2 * history, history // 4, whole=True)
    windows = windows.at_most(affordable(job, JUDGED_STEPS))
    past = shoot(twin, windows.first(history))
    future = windows.valid & (np.arange(windows.length + 1) > history)
    return replace(past, windows=replace(windows, valid=future)).excess


def horizon_error(job: Job, shoot: Shoot, twin: Twin) -> float:
    """That of forecasts from filtered starts, as a user gets them, in validation and everywhere."""
    noise = with_noise(job, shoot, twin).card.noise
    trials = (Trial.of(twin, job.data, s, job.horizon, noise) for s in (job.spans, whole(job.data)))
    return float(np.sqrt(np.prod([trial.worst for trial in trials])))


def nearly_explained(job: Job, shoot: Shoot, twin: Twin) -> bool:
    """Whether a log of several joints is forecast so well that a wider search would not pay."""
    if job.spec.coordinates <= 1 or not job.data.origin.log:
        return False
    return horizon_error(job, shoot, twin) < _NEARLY


def judged(shoot: Shoot, twin: Twin, data: Trajectories, length: int) -> MultipleShooting[Twin]:
    """The twin on windows of the data, for a part that adds nothing to its state."""
    return shoot(twin, Windows.of(data, min(length, _JUDGED_WINDOW)).at_most(JUDGED_STEPS))


def penalised(error: float, twin: Twin) -> float:
    """An error, with a penalty for the twin's size."""
    count = np.count_nonzero(twin.vector[[parameter.place for parameter in twin.candidates]])
    return float(error * _PENALTY ** (count + twin.spec.latent))
