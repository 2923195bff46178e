"""Fitting forecasts over the horizon, each started by the filter from its past.

Where something disturbs the machine, a window's free start lets a slow hidden state stand in for
that. A start that only knows the past cannot.
"""

import numpy as np

from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.job import Job
from neuroenvs.identification.refinement import refine
from neuroenvs.identification.trial import Trial, whole
from neuroenvs.identification.unknowns import ParameterShooting
from neuroenvs.twins.twin import Twin

FINAL_FORECASTS = 512, 3, 4
"""The windows of a last refinement, how often they are started anew, and the iterations on each."""


def forecasts(job: Job, twin: Twin, data: Trajectories, count: int = 128) -> Trial:
    """So many, all over the data."""
    return Trial.of(twin, data, whole(data), job.horizon, twin.card.noise, count)


def on_forecasts(
    job: Job, twin: Twin, data: Trajectories, count: int, iterations: int, free: bool = False
) -> Twin:
    """The twin refined on so many, whose starts are unknowns too if they are `free`."""
    trial = forecasts(job, twin, data, count)
    starts, pinned = trial.starts[:, twin.spec.space.unknown], np.full(len(trial.future), not free)
    shooting = ParameterShooting(twin, trial.future, starts, job.measured, open=True, pinned=pinned)
    return refine(job, shooting, iterations).twin


def forecast_score(job: Job, twin: Twin) -> float:
    """The geometric mean of the errors in training and in validation, which may hold no swing."""
    unseen = Trial.of(twin, job.data, job.spans, job.horizon, twin.card.noise)
    trials, judged = (forecasts(job, twin, job.training), unseen), twin.spec.space.positions.stop
    squares = [np.square(t.errors / t.size)[..., : judged or None].mean() for t in trials]
    return float(np.prod(squares) ** 0.25)
