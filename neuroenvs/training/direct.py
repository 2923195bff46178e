"""Training networks that predict the change of state outright."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.training.job import Job
from neuroenvs.twins.direct import DirectTwin
from neuroenvs.twins.modules.network import NetworkModule
from neuroenvs.twins.network import Network


class Recipe(NamedTuple):
    """An architecture, and how it is trained unless the user says otherwise."""

    hidden: tuple[int, ...]
    activation: str
    skips: bool
    knows_angles: bool
    optimizer: str


RECIPES = {
    "shallow": Recipe((72,), "tanh", False, False, "lbfgs"),
    "deep": Recipe((20, 20, 27), "tanh", True, False, "lbfgs"),
    "mlp": Recipe((128, 128, 128), "silu", False, True, "adam"),
}
_UPDATES = 15_000  # Adam's default budget, whatever the size of the data.


def _rows(data: Trajectories) -> tuple[Array, Array]:
    before, actions, after = data.transitions()
    return np.hstack([before, actions]), after - before


def fit_direct(job: Job, recipe: Recipe) -> DirectTwin:
    """Minimise the one-step error, with each entry of the state scaled by its typical change."""
    inputs, changes = _rows(job.training)
    angles = job.spec.angles if recipe.knows_angles else ()
    shape: dict[str, Any] = {
        "angles": angles,
        "activation": recipe.activation,
        "skips": recipe.skips,
    }
    module = NetworkModule(Network.initial(inputs, changes, recipe.hidden, job.rng, **shape))
    training = job.tensor(inputs), job.tensor(changes)
    validation = [job.tensor(rows) for rows in _rows(job.validation)]

    def residuals(inputs: Tensor, changes: Tensor) -> Tensor:
        scaled: Tensor = (module(inputs) - changes) / module.output_spread
        return scaled

    def twin() -> DirectTwin:
        return DirectTwin(replace(job.spec, signals=0), module.trained())

    job.train(
        module,
        lambda rows: residuals(training[0][rows], training[1][rows]),
        lambda: residuals(*validation),
        rows=len(inputs),
        optimizer=recipe.optimizer,
        epochs=400
        if recipe.optimizer == "lbfgs"
        else int(np.clip(_UPDATES * 128 / len(inputs), 10, 500)),
        best=twin,
    )
    return twin()
