"""A learned part of a twin, as a torch module whose weights can be trained."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from neuroenvs.arrays import Array
from neuroenvs.mechanics.network import Learned
from neuroenvs.symbolic.tensors import Tensors, as_column, to_array


class Trainable(nn.Module):
    """Maps inputs (..., ·) to outputs. The weights that `sizes` names are trained.

    Each parameter is a weight over any size, so that all are alike to the optimiser. That of the
    `positive` weight is its square root.
    """

    def __init__(self, learned: Learned[Any], sizes: Mapping[str, Any], positive: str = "") -> None:
        super().__init__()
        self.learned, self.positive = learned, positive
        self.free = nn.ParameterDict()
        self.keys = {name: name.replace(".", "_") for name in learned.weights}
        for name, key in self.keys.items():
            size = sizes.get(name, learned.weights[name])  # A fixed weight is all size.
            self.register_buffer(key, None if size is None else torch.tensor(size))
            if name in sizes:
                scaled = torch.tensor(learned.weights[name] / (1.0 if size is None else size))
                self.free[key] = scaled.sqrt() if name == positive else scaled

    @classmethod
    def layers(cls, network: Learned[Any]) -> Self:
        """A perceptron, of which the layers are trained and the scaling is not."""
        return cls(network, {name: None for name in network.weights if name[-1].isdigit()})

    def forward(self, inputs: Tensor) -> Tensor:
        weights = {name: as_column(w) for name, w in self._weights().items()}
        outputs = self.learned.architecture(Tensors(), inputs.flatten(0, -2).T, weights)
        return outputs.T.unflatten(0, inputs.shape[:-1])

    def trained(self) -> Learned[Any]:
        """The part with the current weights."""
        weights: dict[str, Array] = {name: to_array(w) for name, w in self._weights().items()}
        return Learned(self.learned.architecture, weights)

    def _weights(self) -> dict[str, Tensor]:
        weights: dict[str, Any] = {name: self._buffers[key] for name, key in self.keys.items()}
        for name, key in self.keys.items():
            if key in self.free:
                free = self.free[key].square() if name == self.positive else self.free[key]
                weights[name] = free if weights[name] is None else free * weights[name]
        return weights
