"""Refining an older mechanism on new data, with its posterior as the prior."""

from dataclasses import replace

import numpy as np

from neuroenvs.identification.errors import action_error
from neuroenvs.identification.job import Draft, Job
from neuroenvs.identification.refinement import WINDOW_LENGTHS, precise, with_noise
from neuroenvs.identification.solver import inverse
from neuroenvs.identification.unknowns import Normal, ParameterShooting, lengthened
from neuroenvs.models.bodies.tree import Tree

_FORCE_GROWTH = 1.15  # Long windows make a real arm sluggish. This much shows in its forces.


def refit(job: Job) -> Draft:
    """A twin with no posterior is held in place by the runs that recall it instead."""
    start, data, prior = job.start, job.data, None
    assert start is not None
    if (older := start.card.posterior) and job.recorded:
        own = [parameter for parameter in start.declared if parameter.name in older.names]
        places = np.array([parameter.place for parameter in own])
        precision = inverse(older.covariance([parameter.name for parameter in own]))
        data, prior = job.recorded, Normal(places, start.vector[places], precision)
    job.progress.stage("refining the parameters")
    twin = lengthened(job, start, data, WINDOW_LENGTHS, prior).twin
    if isinstance(start.body, Tree):
        before, after = (action_error(each, data) for each in (start, twin))
        if after > _FORCE_GROWTH * before:
            twin = lengthened(job, start, data, WINDOW_LENGTHS[:1], prior).twin
    twin = with_noise(job, lambda t, windows: ParameterShooting.of(t, windows, job.measured), twin)
    return Draft(precise(job, replace(twin, card=replace(twin.card, posterior=older))))
