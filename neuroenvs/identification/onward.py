"""Refining an older mechanism on new data, with its posterior as the prior."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from neuroenvs.identification.errors import action_error
from neuroenvs.identification.job import Draft, Job
from neuroenvs.identification.refinement import WINDOW_LENGTHS, precise, with_noise
from neuroenvs.identification.solver import inverse
from neuroenvs.identification.unknowns import Normal, ParameterShooting, lengthened
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.twins.twin import Twin

_FORCE_GROWTH = 1.15  # Long windows make a real arm sluggish. This much shows in its forces.
_GEOMETRY_ERROR = 0.02  # Of an axis or an offset that was learned, in rad and m.
_LENGTH_ERROR = 1e-4  # Of an axis.
_SHORT_WINDOWS = 16, 64  # As the runs that recall a tree are.


def refit(job: Job) -> Draft:
    """Without a posterior of all that was learned, the runs that recall the twin hold it in place.

    That is so for a tree with no robot file, as a posterior takes the geometry as given.
    """
    start, data, prior = job.start, job.data, None
    assert start is not None
    older, tree = start.card.posterior, isinstance(start.body, Tree)
    surveying = tree and not start.body.names
    lengths = _SHORT_WINDOWS if surveying else WINDOW_LENGTHS
    if surveying:
        prior = _with_geometry(start)
    elif older and job.recorded:
        own = [parameter for parameter in start.declared if parameter.name in older.names]
        places = np.array([parameter.place for parameter in own])
        precision = inverse(older.covariance([parameter.name for parameter in own]))
        data, prior = job.recorded, Normal(places, start.vector[places], precision)
    job.progress.stage("refining the parameters")
    thorough = tree and prior is not None  # Few steps leave a tree's links open.
    twin = lengthened(job, start, data, lengths, prior, thorough).twin
    if tree and action_error(twin, data) > _FORCE_GROWTH * action_error(start, data):
        twin = lengthened(job, start, data, lengths[:1], prior, thorough).twin
    if surveying:
        twin = replace(twin, body=twin.tree.with_unit_axes())
    twin = with_noise(job, lambda t, windows: ParameterShooting.of(t, windows, job.measured), twin)
    return Draft(precise(job, replace(twin, card=replace(twin.card, posterior=older))))


def _with_geometry(twin: Twin[Tree]) -> Normal:
    """A wide prior about a tree's parameters, its axes and its offsets."""
    own = tuple(parameter for parameter in twin.declared if parameter.deviation)
    offsets = twin.places["offsets"][np.greater_equal(twin.tree.parents, 0)].ravel()
    places = np.r_[twin.places["axes"].ravel(), offsets, [parameter.place for parameter in own]]
    axes = (
        np.eye(3) / _GEOMETRY_ERROR**2 + np.outer(a, a) / _LENGTH_ERROR**2
        for a in twin.tree["axes"]
    )
    blocks = *axes, np.eye(len(offsets)) / _GEOMETRY_ERROR**2, inverse(twin.prior(own))
    order = np.argsort(places)
    return Normal(
        places[order], twin.vector[places[order]], block_diag(*blocks)[np.ix_(order, order)]
    )
