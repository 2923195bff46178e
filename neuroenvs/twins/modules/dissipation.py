"""Learned dissipation in torch. `twins.dissipation` has the equation."""

import torch
from torch import Tensor, nn

from neuroenvs.arrays import Array
from neuroenvs.twins.dissipation import Flow
from neuroenvs.twins.modules.network import to_array


class FlowModule(nn.Module):
    """The parameters are the weights over `scales` (n + 1,), so that they are all of one size."""

    directions: Tensor
    scales: Tensor

    def __init__(self, flow: Flow, scales: Array) -> None:
        super().__init__()
        self.register_buffer("directions", torch.tensor(flow.directions))
        self.register_buffer("scales", torch.tensor(scales[:, None]))
        self.weights = nn.Parameter(torch.tensor(flow.weights) / self.scales)
        self.root_linear = nn.Parameter((torch.tensor(flow.linear) / self.scales[-1]).sqrt())

    def forward(self, inputs: Tensor) -> Tensor:
        """The forces (..., n) at inputs that begin with [q, v]."""
        n = self.directions.shape[1]
        z, one = inputs[..., :n] @ self.directions.T, torch.ones_like(inputs[..., :1])
        waves = torch.cat([z.sin(), z.cos(), one], -1)
        v = torch.cat([inputs[..., n : 2 * n], one], -1)
        weights = (self.weights * self.scales).flatten(1)
        speeds = (v[..., None] * waves[..., None, :]).flatten(-2) @ weights.T
        pushes = (speeds.abs() + self.root_linear**2 * self.scales[-1]) * speeds
        return -(
            (pushes @ weights).unflatten(-1, (n + 1, -1))[..., :n, :] * waves[..., None, :]
        ).sum(-1)

    def trained(self) -> Flow:
        """The dissipation with the current weights."""
        parts = self.directions, self.weights * self.scales, self.root_linear**2 * self.scales[-1]
        return Flow(*map(to_array, parts))
