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
_SMALL = 0.003  # Of an output's spread. Larger errors count by their size and not its square.
_UNLIKELY, _CERTAIN = -8.0, 20.0  # Logits of termination, which is the last output.
_WINS = 0.02  # The share of the rows that win a prize.


def prize_for_ending(data: Trajectories) -> float:
    """What ending an episode earns, if that is more than all other rewards span. Otherwise 0.

    A smooth network cannot learn such a jump from a few steps, so it is kept as a number.
    """
    rewards, ends = np.concatenate(data.rewards or []), np.concatenate(data.terminations or [])
    last, others = rewards[ends > 0], rewards[ends == 0]
    if not (len(last) and len(others)) or last.min() <= others.max() + np.ptp(others):
        return 0.0
    return float(np.median(last) - np.median(others))


def _examples(part: Trajectories, whole: Trajectories) -> tuple[Array, Array]:
    """The rows of a part of the data. Steps that won a prize are too rare to hold out, so every
    part gets them all, repeated and less the prize."""
    (inputs, outputs), prize = _rows(part), prize_for_ending(whole)
    if not prize:
        return inputs, outputs
    all_inputs, all_outputs = _rows(whole)
    wins = np.flatnonzero(all_outputs[:, -1])
    wins = np.resize(wins, max(len(wins), round(_WINS * len(inputs))))
    outputs = np.vstack([outputs, all_outputs[wins]])
    outputs[:, -2] -= prize * outputs[:, -1]
    return np.vstack([inputs, all_inputs[wins]]), outputs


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
    (inputs, outputs), n = _examples(job.training, job.data), job.spec.states
    constant = np.ptp(outputs, axis=0) == 0
    if previous is None:
        width = 80 if n <= 16 else 160
        network = Network.initial(inputs, outputs, (width,) * 3, job.rng)
        network = replace(network, output_spread=np.append(network.output_spread[:-1], 4.0))
    else:
        network = previous.network
    # An output that never varies keeps its value: its last weights are zero and get no gradient.
    counted = job.tensor(~constant[:-1] * 1.0)
    if constant[-1]:
        network.layers[-1][-1] = 0.0
    logit = (_CERTAIN if outputs[0, -1] else -_CERTAIN) if constant[-1] else _UNLIKELY
    module = NetworkModule(
        replace(network, output_centre=np.append(network.output_centre[:-1], logit))
    )
    training, validation = (
        [job.tensor(part) for part in rows]
        for rows in ((inputs, outputs), _examples(job.validation, job.data))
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
