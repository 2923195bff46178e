"""Training networks that predict the change of state outright."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from neuroenvs.arrays import Array, unbounded
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.job import Job
from neuroenvs.identification.optimisers import Descent
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.identification.trainable import Trainable
from neuroenvs.mechanics.network import untrained
from neuroenvs.twins.direct import DirectTwin


def _rows(data: Trajectories) -> tuple[Array, Array]:
    before, actions, after = data.transitions()
    return np.hstack([before, actions]), after - before


def fit_mlp(job: Job) -> tuple[DirectTwin, DirectTwin]:
    """A network on the sines and cosines of the angles."""
    epochs = np.clip(
        SETTINGS.mlp_updates * Descent.batch / job.training.steps, *SETTINGS.mlp_epochs
    )
    return fit_direct(job, SETTINGS.mlp_layers, "adam", int(epochs), angles=job.spec.angles)


def fit_direct(
    job: Job, hidden: Sequence[int], optimizer: str, epochs: int, **form: Any
) -> tuple[DirectTwin, DirectTwin]:
    """Minimise the one-step error, with each entry of the state scaled by its typical change."""
    if isinstance(job.start, DirectTwin):
        network, epochs = job.start.network, 1 + int(SETTINGS.onward_epochs * epochs)
    else:
        network = untrained(*_rows(job.training), hidden, job.rng, **form)
    module, scale = Trainable.layers(network), job.tensor(network.weights["network.output_spread"])
    training, validation = (
        [*map(job.tensor, _rows(part))] for part in (job.training, job.validation)
    )

    def residuals(inputs: Tensor, changes: Tensor) -> Tensor:
        return (module(inputs) - changes) / scale

    def twin() -> DirectTwin:
        return DirectTwin(
            replace(job.spec, signals=0), module.trained(), unbounded(job.spec.states)
        )

    job.train(
        module,
        lambda rows: residuals(training[0][rows], training[1][rows]),
        lambda: residuals(*validation),
        rows=job.training.steps,
        optimizer=optimizer,
        epochs=epochs,
        best=twin,
    )
    return (trained := twin()), trained
