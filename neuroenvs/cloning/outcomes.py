"""Training a clone's network: the change of observation, the reward, and termination."""

from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.mechanics.network import Learned, untrained
from neuroenvs.training.job import Job
from neuroenvs.training.trainable import Trainable
from neuroenvs.twins.direct import DirectTwin

_BATCH, _RATE, _EPOCHS = 256, 5e-3, (5, 1000)
_NARROW, _WIDE, _FEW_STATES = 80, 160, 16  # Units in a layer, and the most states for the former.
_SMALL = 0.003  # Of an output's spread. Larger errors count by their size and not its square.
_UNLIKELY, _CERTAIN, _LOGIT_SPREAD = -8.0, 20.0, 4.0  # Of termination, which is the last output.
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
    hidden = (_NARROW if n <= _FEW_STATES else _WIDE,) * 3
    network = previous.network if previous else untrained(inputs, outputs, hidden, job.rng)
    weights = {name: value.copy() for name, value in network.weights.items()}
    # An output that never varies keeps its value: its last weights are zero and get no gradient.
    counted = job.tensor(~constant[:-1] * 1.0)
    if constant[-1]:
        weights[f"network.weights{len(hidden)}"][-1] = weights[f"network.bias{len(hidden)}"][-1] = 0
    logit = (_CERTAIN if outputs[0, -1] else -_CERTAIN) if constant[-1] else _UNLIKELY
    weights["network.output_centre"][-1], weights["network.output_spread"][-1] = (
        logit,
        _LOGIT_SPREAD,
    )
    module = Trainable.layers(Learned(network.architecture, weights))
    scale = job.tensor(weights["network.output_spread"])
    training, validation = (
        [job.tensor(part) for part in rows]
        for rows in ((inputs, outputs), _examples(job.validation, job.data))
    )

    def root_loss(inputs: Tensor, outputs: Tensor) -> Tensor:
        predicted = module(inputs)
        errors = ((predicted - outputs) / scale)[:, :-1] * counted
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

    epochs = int(np.clip(updates * _BATCH / len(inputs), *_EPOCHS))
    job.train(
        module,
        residuals,
        lambda: root_loss(*validation),
        rows=len(inputs),
        optimizer="adam",
        epochs=epochs,
        best=twin,
        batch=_BATCH,
        rate=_RATE,
    )
    return twin()
