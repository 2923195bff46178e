"""The slopes of a neural twin's steps, by the implicit midpoint rule along the twin's own path.

That takes the network's slopes once in each part of a step, where differentiating the integrator
would take them some twenty times. The errors remain those of the compiled twin, so as in defect
correction the rule's own error only slows an iteration, and leaves no bias.

Symbols: W windows of L steps, B = W L steps of K parts, n coordinates, C weights.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from neuroenvs.arrays import Array
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.tensors import Tensors, as_column, to_array
from neuroenvs.training.runner import KernelRunner
from neuroenvs.training.second_order import row_jacobians
from neuroenvs.twins.neural import NeuralTwin


class Linearised(NamedTuple):
    """Steps, with the slopes of their ends."""

    points: Array  # (B, K, ·): the network's inputs in the middle of each part.
    by_state: Array  # (B, 2n, 2n).
    by_acceleration: Array  # (B, K, 2n, n), at each of the points.


def midpoints(twin: NeuralTwin, states: Array, held: Array, parts: int = 1) -> Array:
    """The network's inputs (W L, ·) halfway between states (W, L + 1, ·), on a cubic for q."""
    space, before, after = twin.spec.space, states[:, :-1], states[:, 1:]
    middle = (before + after) / 2
    middle[..., space.positions] += twin.dt / parts / 8 * (before - after)[..., space.velocities]
    rows = np.concatenate([middle, held[..., : twin.spec.held]], axis=2)
    return np.nan_to_num(rows.reshape(-1, rows.shape[2]), posinf=0, neginf=0)


def accelerations(twin: NeuralTwin, rows: Array) -> Array:
    """v̇ at rows of the network's inputs."""
    return to_array(_evaluated(twin, torch.tensor(rows.T)).T)


def by_weight(twin: NeuralTwin, points: Array, mixing: Array) -> Array:
    """The slopes (B, R, C) of the sum over K of mixing (B, K, R, n) times v̇ at the points."""
    network, width = twin.lagrangian, points[0].size

    def mixed(p: Parameters, row: Tensor) -> Tensor:
        inputs = row[:width].reshape(points.shape[1:]).T
        rates = network.architecture(Tensors(), inputs, p).T
        return (row[width:].reshape(mixing.shape[1:]) * rates[:, None]).sum((0, 2))[:, None]

    rows = np.hstack([part.reshape(len(points), -1) for part in (points, mixing)])
    return row_jacobians(mixed, network.weights, list(network.architecture.layers()), rows)[1]


def _evaluated(twin: NeuralTwin, columns: Tensor) -> Tensor:
    network = twin.lagrangian
    weights = {name: as_column(columns.new_tensor(w)) for name, w in network.weights.items()}
    return network.architecture(Tensors(), columns, weights)


def _by_state(twin: NeuralTwin, rows: Array) -> Array:
    """The slopes (B, n, 2n) of v̇. Rows are independent, so one pass serves them all."""
    with torch.enable_grad():
        columns = torch.tensor(rows.T.copy(), dtype=torch.float32, requires_grad=True)
        totals = _evaluated(twin, columns).sum(1)
        slopes = [torch.autograd.grad(each, columns, retain_graph=True)[0].T for each in totals]
    return np.nan_to_num(to_array(torch.stack(slopes, 1)[..., : twin.spec.bare]))


@dataclass(frozen=True)
class MidpointRunner(KernelRunner):
    """Runs the compiled twin, and linearises each of its steps in some `parts`."""

    twin: NeuralTwin
    parts: int = 1

    def by_start(self, starts: Array, held: Array) -> Array:
        slopes = _by_window(self.linearised(starts, held).by_state, held)
        for t in range(1, held.shape[1]):
            slopes[:, t] = slopes[:, t] @ slopes[:, t - 1]
        return slopes

    def by_coefficient(self, starts: Array, held: Array) -> Array:
        steps = self.linearised(starts, held)
        jacobians = _by_window(steps.by_state.astype(np.float32), held)
        slopes = _by_window(by_weight(self.twin, steps.points, steps.by_acceleration), held)
        for t in range(1, held.shape[1]):
            slopes[:, t] += jacobians[:, t] @ slopes[:, t - 1]
        return slopes

    def linearised(self, starts: Array, held: Array) -> Linearised:
        """The steps from the starts (W, 2n) under the held actions (W, L, ·)."""
        twin, parts, held = self.twin, self.parts, held.repeat(self.parts, axis=1)
        finer = KernelRunner(twin.nudged(twin.PERIOD, 1 / parts))
        points = midpoints(twin, finer.states(starts, held), held, parts)

        space, unit, h = twin.spec.space, np.eye(twin.spec.bare), twin.dt / parts
        rates = np.zeros((len(points), *unit.shape))
        rates[:, space.positions] = unit[space.velocities]
        rates[:, space.velocities] = _by_state(twin, points)
        implicit = np.linalg.inv(unit - h / 2 * rates).reshape(-1, parts, *unit.shape)
        effects, later = h * implicit[..., space.velocities], unit
        for part in reversed(range(parts)):
            effects[:, part] = later @ effects[:, part]
            later = later @ (2 * implicit[:, part] - unit)
        return Linearised(points.reshape(len(effects), parts, -1), later, effects)


def _by_window(steps: Array, held: Array) -> Array:
    return steps.reshape(*held.shape[:2], *steps.shape[1:])
