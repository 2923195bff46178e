"""A fully connected network: its weights, and its compiled forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array, Flags, Integers
from neuroenvs.compiled.buffers import copy, scratch
from neuroenvs.compiled.functions import sincos, tanh
from neuroenvs.compiled.jit import Buffer, kernel
from neuroenvs.storage import Tensors

_SCALES = ("centre", "spread", "output_centre", "output_spread")


class Layers(NamedTuple):
    """A network's kernel, with its scaling folded into the first and last layers."""

    widths: Integers
    weights: Array  # Layer by layer, a row for each unit: its weights, then its bias.
    angles: Flags
    silu: bool
    skips: bool


NO_LAYERS = Layers(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, bool), False, False)


@kernel
def _affine(weights: Array, inputs: Buffer, size: int, outputs: Buffer, units: int) -> None:
    """Four units at a time, so that their sums overlap in the processor's pipeline."""
    row = size + 1
    for first in range(0, units, 4):
        i, j, k, last = (
            first,
            min(first + 1, units - 1),
            min(first + 2, units - 1),
            min(first + 3, units - 1),
        )
        wi, wj, wk, wl = (
            weights[i * row :],
            weights[j * row :],
            weights[k * row :],
            weights[last * row :],
        )
        a, b, c, d = wi[size], wj[size], wk[size], wl[size]
        for column in range(size):
            value = inputs[column]
            a += wi[column] * value
            b += wj[column] * value
            c += wk[column] * value
            d += wl[column] * value
        outputs[i], outputs[j], outputs[k], outputs[last] = a, b, c, d


@kernel
def forward(layers: Layers, x: Buffer, states: int, u: Buffer, out: Buffer) -> None:
    """Evaluate the network on the first `states` entries of x, followed by u."""
    widths, widest = layers.widths, 0
    for size in widths:
        widest = max(widest, size)
    signal, total = scratch(x, widest), scratch(x, widest)
    extra = len(layers.angles)
    for i in range(len(layers.angles)):
        signal[i] = x[i] if i < states else u[i - states]
        if layers.angles[i]:
            signal[i], signal[extra] = sincos(signal[i])
            extra += 1
    start = 0
    for layer in range(len(widths) - 1):
        size, units = widths[layer], widths[layer + 1]
        _affine(layers.weights[start:], signal, size, total, units)
        start += (size + 1) * units
        if layer == len(widths) - 2:
            copy(total, out, units)
            return
        for i in range(units):
            z = total[i]
            z = 0.5 * z * (1.0 + tanh(0.5 * z)) if layers.silu else tanh(z)
            signal[i] = signal[i] + z if layers.skips and layer > 0 and size == units else z


def features(inputs: Array, angles: Sequence[int]) -> Array:
    """Inputs with each angle replaced by its sine, and the cosines appended."""
    result = np.concatenate([inputs, np.cos(inputs[..., list(angles)])], axis=-1)
    result[..., list(angles)] = np.sin(inputs[..., list(angles)])
    return result


def spread(values: Array) -> Array:
    """Each column's standard deviation, or 1 where the column is constant."""
    deviation = values.std(axis=0)
    return np.where(deviation > 1e-9 * np.abs(values).max(axis=0), deviation, 1.0)


@dataclass(frozen=True, eq=False)
class Network:
    """outputs = output_centre + output_spread · layers((features − centre) / spread).

    Attributes:
        layers: An (outputs, inputs + 1) array for each layer, with the bias in the last column.
        angles: The inputs that enter as a sine and a cosine.
        activation: "tanh" or "silu". The last layer is linear.
        skips: Whether a hidden layer adds its input, when that is a hidden layer of its width.
    """

    layers: tuple[Array, ...]
    centre: Array
    spread: Array
    output_centre: Array
    output_spread: Array
    angles: tuple[int, ...]
    activation: str
    skips: bool

    @classmethod
    def initial(
        cls,
        inputs: Array,
        outputs: Array,
        hidden: Sequence[int],
        rng: np.random.Generator,
        *,
        angles: tuple[int, ...] = (),
        activation: str = "silu",
        skips: bool = False,
    ) -> Self:
        """An untrained network, scaled to rows of inputs and outputs, that gives their mean."""
        rows = features(inputs, angles)
        widths = [rows.shape[1], *hidden, outputs.shape[1]]
        layers = [rng.normal(0, (a + 1) ** -0.5, (b, a + 1)) for a, b in pairwise(widths)]
        layers[-1][:] = 0.0
        scales = rows.mean(axis=0), spread(rows), outputs.mean(axis=0), spread(outputs)
        return cls(tuple(layers), *scales, angles, activation, skips)

    @cached_property
    def kernel(self) -> Layers:
        """The form that `forward` takes."""
        layers = [layer.copy() for layer in self.layers]
        layers[0][:, :-1] /= self.spread
        layers[0][:, -1] -= layers[0][:, :-1] @ self.centre
        layers[-1] *= self.output_spread[:, None]
        layers[-1][:, -1] += self.output_centre
        widths = np.array([len(self.centre), *map(len, layers)], np.int64)
        angles = np.isin(np.arange(len(self.centre) - len(self.angles)), self.angles)
        weights = np.concatenate([layer.ravel() for layer in layers])
        return Layers(widths, weights, angles, self.activation == "silu", self.skips)

    def parts(self, name: str) -> tuple[dict[str, Any], Tensors]:
        """The architecture as JSON values, and the tensors, whose names start with `name`."""
        architecture = {
            "hidden": [len(layer) for layer in self.layers[:-1]],
            "angles": self.angles,
            "activation": self.activation,
            "skips": self.skips,
        }
        tensors = {f"{name}.layer{i}": layer for i, layer in enumerate(self.layers)}
        return architecture, tensors | {f"{name}.{key}": getattr(self, key) for key in _SCALES}

    @classmethod
    def from_parts(
        cls, name: str, architecture: dict[str, Any], tensors: Tensors, inputs: int, outputs: int
    ) -> Self:
        """Undo `parts`. Every size is checked, since the kernel checks no bounds."""
        angles = tuple(
            sorted({arrays.count("angle", i, 0, inputs - 1) for i in architecture["angles"]})
        )
        hidden = [arrays.count("width", width, 1, 4096) for width in architecture["hidden"]]
        widths = [inputs + len(angles), *hidden, outputs]
        layers = [arrays.finite(name, tensors[f"{name}.layer{i}"]) for i in range(len(widths) - 1)]
        if [layer.shape for layer in layers] != [(b, a + 1) for a, b in pairwise(widths)]:
            raise ValueError(f"the layers of {name} do not have the widths {widths}")
        sizes = widths[0], widths[0], outputs, outputs
        a, b, c, d = (
            arrays.vector(key, tensors[f"{name}.{key}"], n)
            for key, n in zip(_SCALES, sizes, strict=True)
        )
        activation = arrays.choice("activation", architecture["activation"], ("tanh", "silu"))
        return cls(tuple(layers), a, b, c, d, angles, activation, bool(architecture["skips"]))
