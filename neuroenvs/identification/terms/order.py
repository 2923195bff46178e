"""Signs that a log's positions are no mechanism's, so that a state-space model should take over."""

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.windows import Windows
from neuroenvs.identification.job import Job
from neuroenvs.identification.terms.table import Tabled
from neuroenvs.models.bodies.term_sum import TermSum
from neuroenvs.twins.twin import Twin

_STIFFNESS_PROBES = 32  # Steps at which the Jacobians are taken.
_FORGOTTEN = 0.4  # Of a velocity after a step. With less, a position is first-order.
_SLOWEST_RATE = 0.002  # Of decay in a step. A slower position is free to drift.


def _step_jacobians(job: Job, twin: Twin[TermSum]) -> Array | None:
    """A step's derivatives by [q, v] at some of the data, unless they must be a mechanism's."""
    derived = job.data.origin.derived_velocities
    if "state-space" not in job.models or not derived or job.spec.pairs or twin.elements:
        return None
    steps = Windows.of(job.training, 1).at_most(_STIFFNESS_PROBES)
    jacobians = Tabled(twin).by_start(steps.states[:, 0], steps.held)[:, 0]
    return np.nan_to_num(jacobians, posinf=0, neginf=0)


def first_order(job: Job, twin: Twin[TermSum]) -> bool:
    """Whether some velocity is as a rule gone within a step, which also makes the twin stiff."""
    if (jacobians := _step_jacobians(job, twin)) is None:
        return False
    rates = job.spec.space.velocities
    poles = np.abs(np.linalg.eigvals(jacobians[:, rates, rates]))
    return bool(np.median(poles.min(axis=1)) < _FORGOTTEN)


def overdamped(job: Job, twin: Twin[TermSum]) -> bool:
    """Whether it only creeps towards a level, as a chain of lags does, and has no angle."""
    if job.spec.angles or (jacobians := _step_jacobians(job, twin)) is None:
        return False
    rates = -np.log(np.linalg.eigvals(jacobians).astype(complex) + 1e-300)
    creeps = (rates.real > np.maximum(np.abs(rates.imag), _SLOWEST_RATE)).all(axis=1)
    return bool(creeps.mean() > 0.5)
