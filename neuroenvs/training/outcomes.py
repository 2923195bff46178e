"""Training a clone's network: the change of observation, the reward, and termination."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.training.job import Job
from neuroenvs.twins.direct import DirectTwin
from neuroenvs.twins.modules.network import NetworkModule
from neuroenvs.twins.network import Network

_BATCH = 256
_SMALL = (
    0.003  # Past this share of an output's spread, errors count by their size and not its square.
)


def _rows(data: Trajectories) -> tuple[Array, Array]:
    before, actions, after = data.transitions()
    signals = (np.concatenate(values or []) for values in (data.rewards, data.terminations))
    return np.hstack([before, actions]), np.column_stack([after - before, *signals])


def _circles(states: Array) -> tuple[tuple[int, int], ...]:
    """Pairs of entries that vary and whose squares always add up to 1."""
    varied = np.flatnonzero(
        (np.abs(states).max(axis=0) <= 1 + 1e-5) & (states.std(axis=0) > 1e-3)
    ).tolist()
    return tuple(
        (i, j)
        for i, j in combinations(varied, 2)
        if np.abs(np.hypot(states[:, i], states[:, j]) - 1).max() < 1e-5
    )


def fit_outcomes(job: Job, limits: Array, previous: DirectTwin | None, updates: int) -> DirectTwin:
    """Train a new network, or go on with the previous one."""
    (inputs, outputs), n = _rows(job.training), job.spec.states
    constant = np.ptp(outputs, axis=0) == 0
    if previous is None:
        width = 80 if n <= 16 else 160
        network = Network.initial(inputs, outputs, (width,) * 3, job.rng)
        centre, scales = network.output_centre.copy(), network.output_spread.copy()
        centre[-1], scales[-1] = -8.0, 4.0  # The logit of termination.
        network = replace(network, output_centre=centre, output_spread=scales)
    else:
        network = previous.network
    # An output that never varies keeps its value: its last weights are zero and get no gradient.
    module, counted = NetworkModule(network), job.tensor(~constant[:-1] * 1.0)
    if constant[-1]:
        network.layers[-1][-1] = 0.0
        module = NetworkModule(
            replace(network, output_centre=np.append(network.output_centre[:-1], -20.0))
        )
    elif network.output_centre[-1] < -8:
        module = NetworkModule(
            replace(network, output_centre=np.append(network.output_centre[:-1], -8.0))
        )
    training, validation = (
        [job.tensor(part) for part in rows] for rows in ((inputs, outputs), _rows(job.validation))
    )

    def root_loss(inputs: Tensor, outputs: Tensor) -> Tensor:
        predicted = module(inputs)
        errors = ((predicted - outputs) / module.output_spread)[:, :-1] * counted
        # A good policy stays in a small part of the range, so a few large errors must not dominate.
        loss = (errors.square() + _SMALL**2).sqrt().mean()
        if not constant[-1]:
            loss = loss + binary_cross_entropy_with_logits(predicted[:, -1], outputs[:, -1])
        return torch.sqrt(loss)

    def residuals(rows: Any) -> Tensor:
        return root_loss(training[0][rows], training[1][rows])

    circles = _circles(np.concatenate(job.data.states))

    def twin() -> DirectTwin:
        return DirectTwin(job.spec, module.trained(), limits, circles)

    epochs = int(np.clip(updates * _BATCH / len(inputs), 5, 1000))
    job.train(
        module,
        residuals,
        lambda: root_loss(*validation),
        rows=len(inputs),
        optimizer="adam",
        epochs=epochs,
        best=twin,
        batch=_BATCH,
        rate=5e-3,
    )
    return twin()
