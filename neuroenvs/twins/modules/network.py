"""The network, and the twin that is only a network, in torch."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from neuroenvs.arrays import Array
from neuroenvs.twins.direct import DirectTwin
from neuroenvs.twins.modules.base import TwinModule
from neuroenvs.twins.network import Network


def to_array(tensor: Tensor) -> Array:
    """A float64 copy on the CPU."""
    return tensor.detach().cpu().double().numpy().copy()


class NetworkModule(nn.Module):
    """A `Network` whose layers are parameters."""

    centre: Tensor
    spread: Tensor
    output_centre: Tensor
    output_spread: Tensor
    is_angle: Tensor

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.origin = network
        self.weights = nn.ParameterList(torch.tensor(layer[:, :-1]) for layer in network.layers)
        self.biases = nn.ParameterList(torch.tensor(layer[:, -1]) for layer in network.layers)
        for name in ("centre", "spread", "output_centre", "output_spread"):
            self.register_buffer(name, torch.tensor(getattr(network, name)))
        self.register_buffer("is_angle", torch.tensor(network.kernel.angles))

    def forward(self, inputs: Tensor) -> Tensor:
        if self.origin.angles:
            cosines = inputs[..., list(self.origin.angles)].cos()
            inputs = torch.cat([torch.where(self.is_angle, inputs.sin(), inputs), cosines], dim=-1)
        signal = (inputs - self.centre) / self.spread
        activation = nn.functional.silu if self.origin.activation == "silu" else torch.tanh
        *hidden, last = zip(self.weights, self.biases, strict=True)
        for depth, (weight, bias) in enumerate(hidden):
            units = activation(nn.functional.linear(signal, weight, bias))
            skips = self.origin.skips and depth > 0 and units.shape == signal.shape
            signal = signal + units if skips else units
        return self.output_centre + self.output_spread * nn.functional.linear(signal, *last)

    def trained(self) -> Network:
        """The network with the current weights."""
        pairs = zip(self.weights, self.biases, strict=True)
        layers = tuple(to_array(torch.column_stack(pair)) for pair in pairs)
        return replace(self.origin, layers=layers)


class DirectModule(TwinModule):
    """A `DirectTwin`. `advance` gives its signals too, which for a clone include the reward."""

    limits: Tensor

    def __init__(self, twin: DirectTwin) -> None:
        super().__init__(twin.spec)
        self.network, self.circles = NetworkModule(twin.network), twin.circles
        self.register_buffer("limits", torch.tensor(twin.kernel.limits))

    def advance(self, x: Tensor, u: Tensor) -> Tensor:
        change, signals = self.network(torch.cat([x, u], dim=1)).tensor_split(
            [self.spec.states], dim=1
        )
        x, radii = x + change, torch.ones_like(x)
        for pair in self.circles:
            radii[:, list(pair)] = x[:, list(pair)].norm(dim=1, keepdim=True)
        return torch.cat([(x / radii).clamp(*self.limits), signals], dim=1)
