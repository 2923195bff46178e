"""The Jacobians of a neural twin's steps by its weights, which torch takes in reverse mode.

Symbols: W windows of L steps, B = W L steps of K parts, n coordinates, C weights.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neuroenvs.arrays import Array
from neuroenvs.identification.jacobians import ChainedRunner, Linearised
from neuroenvs.identification.networks.jacobians import row_jacobians
from neuroenvs.models.bodies.lagrangian_network import LagrangianNetwork
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.tensors import Tensors, as_column, to_array
from neuroenvs.twins.twin import Twin


def accelerations(twin: Twin[LagrangianNetwork], rows: Array) -> Array:
    """v̇ at rows of the network's inputs."""
    return to_array(_evaluated(twin, torch.tensor(rows.T)).T)


def by_weight(twin: Twin[LagrangianNetwork], points: Array, mixing: Array) -> Array:
    """The Jacobians (B, R, C) of the sum over K of mixing (B, K, R, n) times v̇ at the points."""
    network, width = twin.body, points[0].size

    def mixed(p: Parameters, row: Tensor) -> Tensor:
        inputs = row[:width].reshape(points.shape[1:]).T
        rates = network(Tensors(), inputs, p).T
        return (row[width:].reshape(mixing.shape[1:]) * rates[:, None]).sum((0, 2))[:, None]

    rows = np.hstack([part.reshape(len(points), -1) for part in (points, mixing)])
    return row_jacobians(mixed, network.values, list(network.layers()), rows)[1]


def _evaluated(twin: Twin[LagrangianNetwork], columns: Tensor) -> Tensor:
    network = twin.body
    weights = {name: as_column(columns.new_tensor(w)) for name, w in network.values.items()}
    return network(Tensors(), columns, weights)


@dataclass(frozen=True)
class NeuralRunner(ChainedRunner):
    """Its values are all the weights of the network."""

    twin: Twin[LagrangianNetwork]

    def by_value(self, steps: Linearised) -> Array:
        velocities = self.twin.spec.space.velocities
        return by_weight(self.twin, steps.points, steps.by_rate[..., velocities])
