"""Training networks that predict the change of state outright."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from neuroenvs.arrays import Array, unbounded
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.job import Draft, Job
from neuroenvs.identification.networks.optimisers import Descent
from neuroenvs.identification.networks.training import Trainable, tensor, train
from neuroenvs.models.bodies.transition import Transition
from neuroenvs.twins.twin import Twin

_ONWARD_EPOCHS = 0.3  # The share of a new network's epochs that an old one gets.
_MLP_LAYERS = (128, 128, 128)
_MLP_UPDATES = 15_000  # Of Adam, whatever the size of the data.
_MLP_EPOCHS = (10, 500)


def _rows(data: Trajectories) -> tuple[Array, Array]:
    before, actions, after = data.transitions()
    return np.hstack([before, actions]), after - before


def fit_mlp(job: Job) -> Draft:
    """A network on the sines and cosines of the angles."""
    epochs = np.clip(_MLP_UPDATES * Descent.batch / job.training.steps, *_MLP_EPOCHS)
    return fit_direct(job, _MLP_LAYERS, "adam", int(epochs), angles=job.spec.angles)


def fit_direct(job: Job, hidden: Sequence[int], optimizer: str, epochs: int, **form: Any) -> Draft:
    """Minimise the one-step error, with each entry of the state scaled by its typical change."""
    if job.start and isinstance(job.start.body, Transition):
        network, epochs = job.start.body, 1 + int(_ONWARD_EPOCHS * epochs)
    else:
        network = Transition.untrained(*_rows(job.training), hidden, job.rng, **form)
    module, scale = Trainable.layers(network), tensor(job, network["network.output_spread"])
    training, validation = (
        [tensor(job, rows) for rows in _rows(part)] for part in (job.training, job.validation)
    )

    def residuals(inputs: Tensor, changes: Tensor) -> Tensor:
        return (module(inputs) - changes) / scale

    def twin() -> Twin:
        low, high = unbounded(job.spec.states)
        return Twin(replace(job.spec, signals=0), module.trained().changed(low=low, high=high))

    train(
        job,
        module,
        lambda rows: residuals(training[0][rows], training[1][rows]),
        lambda: residuals(*validation),
        rows=job.training.steps,
        optimizer=optimizer,
        epochs=epochs,
        best=twin,
    )
    return Draft(twin())
