"""Perceptrons of one form as a torch module, so that a layer of them all is one batched product."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from neuroenvs.arrays import Array
from neuroenvs.models.perceptron import Perceptron
from neuroenvs.symbolic.tensors import to_array

_SCALES = ("centre", "spread", "output_centre", "output_spread")
_MOST = 3.0  # Of a change of scale that the weights make up for. After more they learn anew.


class Stack(nn.Module):
    """Inputs are columns, (entries, rows) for all alike or (networks, entries, rows)."""

    centre: Tensor
    spread: Tensor
    output_centre: Tensor
    output_spread: Tensor

    def __init__(self, networks: Sequence[Perceptron], device: str) -> None:
        def stacked(name: str) -> Tensor:
            values = np.array([network[f"network.{name}"] for network in networks])
            return torch.tensor(np.atleast_3d(values), dtype=torch.float32, device=device)

        super().__init__()
        self.form = networks[0].structure
        layers = range(len(self.form.widths) - 1)
        self.weights = [nn.Parameter(stacked(f"weights{k}")) for k in layers]
        self.biases = [nn.Parameter(stacked(f"bias{k}")) for k in layers]
        self.trained = nn.ParameterList(self.weights + self.biases)
        for name in _SCALES:
            self.register_buffer(name, stacked(name))

    def forward(self, inputs: Tensor) -> Tensor:
        """The outputs (networks, entries, rows)."""
        return torch.addcmul(self.output_centre, self.output_spread, self.unscaled(inputs))

    def unscaled(self, inputs: Tensor) -> Tensor:
        """The outputs about their centre, over their spread."""
        signal = (inputs - self.centre) / self.spread
        for k, (weights, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            signal = torch.baddbmm(bias, weights, nn.functional.silu(signal) if k else signal)
        return signal

    @torch.no_grad()
    def scale_inputs(self, centre: Array | Tensor, spread: Array | Tensor) -> Self:
        """Take new scales, and keep the function as it is."""
        new = [torch.as_tensor(x).to(self.centre)[:, None] for x in (centre, spread)]
        self.biases[0].add_(
            self.weights[0] @ ((new[0] - self.centre) / self.spread).clamp(-_MOST, _MOST)
        )
        self.weights[0].mul_((new[1] / self.spread).clamp(max=_MOST).mT)
        self.centre[:], self.spread[:] = new
        return self

    @torch.no_grad()
    def scale_outputs(self, centre: Array | Tensor, spread: Array | Tensor) -> Self:
        """The same for the outputs, as in PopArt. One with no spread stays at its centre."""
        new = [torch.as_tensor(x).to(self.centre)[:, None] for x in (centre, spread)]
        kept = (self.output_spread / new[1]).nan_to_num(0, 0).clamp(max=_MOST)
        self.weights[-1].mul_(kept)
        shift = ((self.output_centre - new[0]) / new[1]).nan_to_num(0, 0, 0).clamp(-_MOST, _MOST)
        self.biases[-1].mul_(kept).add_(shift)
        self.output_centre[:], self.output_spread[:] = new
        return self

    def networks(self) -> tuple[Perceptron, ...]:
        """Copies of them as they are."""
        vectors = {name: getattr(self, name) for name in _SCALES}
        vectors |= {f"bias{k}": bias for k, bias in enumerate(self.biases)}
        found = {name: to_array(vector[..., 0]) for name, vector in vectors.items()}
        found |= {f"weights{k}": to_array(weights) for k, weights in enumerate(self.weights)}
        return tuple(
            replace(
                self.form, values={f"network.{name}": values[i] for name, values in found.items()}
            )
            for i in range(len(self.centre))
        )
