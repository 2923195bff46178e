"""The posterior of a fitted twin's parameters, by Laplace's approximation.

The curvature is that of the estimator's loss, with each window's start marginalised. Errors that
are alike along a window count as fewer independent ones, so a model that misses something gets a
wider posterior than its residuals alone would give.
"""

from typing import Any

import numpy as np

from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.identification.estimator import MultipleShooting
from neuroenvs.identification.refinement import tracks
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.twins.parameters import Posterior, square_root
from neuroenvs.twins.twin import Twin

_LENGTHS = (8, 32, 128, 512)  # Of the windows, for as long as the twin tracks them.
_STEPS = 3000  # That stand for all the data.


def posterior(twin: Twin, data: Trajectories) -> Posterior | None:
    """That from the data which the twin was fitted to, if it has an equation and parameters."""
    free = [k for k, parameter in enumerate(twin.declared) if parameter.deviation]
    if not free or not isinstance(twin, SymbolicDynamics):
        return None
    spec, best = twin.spec, None
    derived = data.origin.derived_velocities or spec.free_base
    measured = np.ones(spec.bare)
    measured[spec.space.velocities] = SETTINGS.derived_weight if derived else 1.0
    places = [twin.declared[k].place for k in free]
    for length in _LENGTHS[: 1 if spec.free_base else None]:
        windows = Windows.of(data, length).at_most(_STEPS)
        current: Any = MultipleShooting.of(twin, windows, measured, places=places)
        if best and not tracks(current, best):
            break
        if (best := current).exact or windows.length < length:
            break
    assert best
    share = best.worth * data.steps / best.windows.valid[:, 1:].sum()
    root = square_root(twin.prior()[np.ix_(free, free)])
    spectrum, axes = np.linalg.eigh(share * root.T @ best.system[0].hessian @ root)
    names = tuple(twin.declared[k].name for k in free)
    return Posterior(names, root @ axes / np.sqrt(1 + spectrum.clip(0)))
