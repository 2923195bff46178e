"""Networks, written once over an algebra: generated loops step them, and torch trains them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.symbolic.code import Algebra
from neuroenvs.symbolic.equation import Parameters

ACTIVATIONS: dict[str, Callable[[Algebra, Any], Any]] = {
    "tanh": lambda algebra, z: algebra.tanh(z),
    "silu": lambda algebra, z: algebra.silu(z),
    "pseudo-Huber": lambda algebra, z: algebra.sqrt(1 + z * z) - 1,
}


class Architecture(Protocol):
    """The structure of a function with weights. Its inputs and outputs are columns."""

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The names and shapes of its weights."""

    def __call__(self, algebra: Algebra, inputs: Any, p: Parameters) -> Any:
        """The outputs. Any inputs past those that it needs are ignored."""


A = TypeVar("A", bound=Architecture, covariant=True)


@dataclass(frozen=True, eq=False)
class Learned(Generic[A]):
    """An architecture with its weights, out of any tensors. Kernels rely on its checks."""

    architecture: A
    weights: Mapping[str, Array]

    def __post_init__(self) -> None:
        shapes = self.architecture.shapes()
        own = {name: arrays.finite(name, self.weights[name]) for name in shapes}
        if wrong := [name for name in shapes if own[name].shape != shapes[name]]:
            raise ValueError(f"{wrong[0]} does not have the shape {shapes[wrong[0]]}")
        object.__setattr__(self, "weights", own)


@dataclass(frozen=True)
class Perceptron:
    """outputs = output_centre + output_spread · layers((features − centre) / spread).

    Attributes:
        widths: The number of inputs, of units in each hidden layer, and of outputs.
        angles: The inputs that enter as a sine, with their cosines after the other inputs.
        activation: One of `ACTIVATIONS`. The last layer is linear.
        skips: Whether a hidden layer adds its input, when that is a hidden layer of its width.
        bypass: Whether a linear map of the features is added to the last layer.
    """

    widths: tuple[int, ...]
    angles: tuple[int, ...] = ()
    activation: str = "silu"
    skips: bool = False
    bypass: bool = False

    def shapes(self) -> dict[str, tuple[int, ...]]:
        widths = [self.widths[0] + len(self.angles), *self.widths[1:]]
        shapes: dict[str, tuple[int, ...]] = {"centre": (widths[0],), "spread": (widths[0],)}
        for k, (size, units) in enumerate(pairwise(widths)):
            shapes |= {f"weights{k}": (units, size), f"bias{k}": (units,)}
        shapes |= {"bypass": (widths[-1], widths[0])} if self.bypass else {}
        shapes |= {"output_centre": (widths[-1],), "output_spread": (widths[-1],)}
        return {f"network.{name}": shape for name, shape in shapes.items()}

    def __call__(self, algebra: Algebra, inputs: Any, p: Parameters) -> Any:
        edges = [-1, *self.angles, self.widths[0]]
        parts = [inputs[a + 1 : b] for a, b in pairwise(edges)]
        angles = [inputs[i : i + 1] for i in self.angles]
        sines = [
            piece
            for angle, part in zip(angles, parts[1:], strict=True)
            for piece in (algebra.sin(angle), part)
        ]
        signal = algebra.join(parts[0], *sines, *map(algebra.cos, angles))
        signal = first = (signal - p["network.centre"][:]) / p["network.spread"][:]
        for k, (size, units) in enumerate(pairwise(self.widths)):
            hidden = k < len(self.widths) - 2
            activation = partial(ACTIVATIONS[self.activation], algebra) if hidden else None
            out = algebra.layer(p[f"network.weights{k}"], signal, p[f"network.bias{k}"], activation)
            signal = signal[:] + out[:] if self.skips and hidden and k and size == units else out
        if self.bypass:
            signal = signal[:] + algebra.layer(p["network.bypass"], first)[:]
        return p["network.output_centre"][:] + p["network.output_spread"][:] * signal[:]


def prefixed(values: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """Values under names that say whose they are."""
    return {f"{owner}.{name}": value for name, value in values.items()}


def scoped(values: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """Undo `prefixed`, and leave out the values of others."""
    first = f"{owner}."
    return {name.removeprefix(first): v for name, v in values.items() if name.startswith(first)}


def features(inputs: Array, angles: Sequence[int]) -> Array:
    """Rows of inputs with each angle replaced by its sine, and the cosines appended."""
    result = np.concatenate([inputs, np.cos(inputs[..., list(angles)])], axis=-1)
    result[..., list(angles)] = np.sin(inputs[..., list(angles)])
    return result


def untrained(
    inputs: Array, outputs: Array, hidden: Sequence[int], rng: np.random.Generator, **form: Any
) -> Learned[Perceptron]:
    """A perceptron that is scaled to rows of inputs and outputs, and gives the outputs' mean."""
    network = Perceptron((inputs.shape[1], *hidden, outputs.shape[1]), **form)
    rows = features(inputs, network.angles)
    weights = {"centre": rows.mean(axis=0), "spread": arrays.spread(rows)}
    weights |= {"output_centre": outputs.mean(axis=0), "output_spread": arrays.spread(outputs)}
    for k, (size, units) in enumerate(pairwise([rows.shape[1], *network.widths[1:]])):
        layer = rng.normal(0, (size + 1) ** -0.5, (units, size + 1)) * (k < len(hidden))
        weights |= {f"weights{k}": layer[:, :-1], f"bias{k}": layer[:, -1]}
    return Learned(network, {f"network.{name}": value for name, value in weights.items()})
