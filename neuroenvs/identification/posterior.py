"""The posterior of a fitted twin's parameters, by Laplace's approximation.

The curvature is that of the estimator's loss, with each window's start marginalised. Errors that
are alike along a window count as fewer independent ones, so a model that misses something gets a
wider posterior than its residuals alone would give.
"""

from typing import Any

import numpy as np

from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.estimator import MultipleShooting
from neuroenvs.identification.job import measured
from neuroenvs.identification.refinement import WINDOW_LENGTHS, tracks
from neuroenvs.twins.posterior import Posterior, square_root
from neuroenvs.twins.twin import Twin

_STEPS = 3000  # That stand for all the data,
_MANY = 200  # or fewer with more than this many parameters.


def posterior(twin: Twin, data: Trajectories, older: Posterior | None = None) -> Posterior | None:
    """That from the data which the twin was fitted to, and from any that an `older` one holds."""
    if not (free := tuple(parameter for parameter in twin.declared if parameter.deviation)):
        return None
    spec, best, places = twin.spec, None, [parameter.place for parameter in free]
    weights = measured(spec, data.origin.derived_velocities or spec.lands)
    for length in WINDOW_LENGTHS[: 1 if spec.lands else None]:
        windows = Windows.of(data, length).at_most(_STEPS // (1 + len(free) // _MANY) ** 2)
        current: Any = MultipleShooting.of(twin, windows, weights, places=places)
        if best and not tracks(current, best):
            break
        if (best := current).exact or windows.length < length:
            break
    assert best
    share = best.independence * data.steps / best.windows.valid[:, 1:].sum()
    names = tuple(parameter.name for parameter in free)
    root = older.root if older and older.names == names else square_root(twin.prior(free))
    spectrum, axes = np.linalg.eigh(share * root.T @ best.system[0].hessian @ root)
    return Posterior(names, root @ axes / np.sqrt(1 + spectrum.clip(0)))
