"""Networks, written once over an algebra: generated loops step them, and torch trains them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.models.parameters import MOST_WEIGHTS, NARROW, Variation
from neuroenvs.models.part import Count, Part, Shapes
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Algebra
from neuroenvs.symbolic.equation import Parameters

ACTIVATIONS: dict[str, Callable[[Algebra, Any], Any]] = {
    "tanh": lambda algebra, z: algebra.tanh(z),
    "silu": lambda algebra, z: algebra.silu(z),
    "pseudo-Huber": lambda algebra, z: algebra.sqrt(1 + z * z) - 1,
}


@dataclass(frozen=True)
class Perceptron(Part):
    """outputs = output_centre + output_spread · layers((features − centre) / spread).

    Attributes:
        widths: The number of inputs, of units in each hidden layer, and of outputs.
        angles: The inputs that enter as a sine, with their cosines after the other inputs.
        activation: One of `ACTIVATIONS`. The last layer is linear.
        skips: Whether a hidden layer adds its input, when that is a hidden layer of its width.
        bypass: Whether a linear map of the features is added to the last layer.
    """

    widths: tuple[Count, ...]
    angles: tuple[Count, ...] = ()
    activation: str = "silu"
    skips: bool = False
    bypass: bool = False

    @classmethod
    def untrained(
        cls,
        inputs: Array,
        outputs: Array,
        hidden: Sequence[int],
        rng: np.random.Generator,
        **form: Any,
    ) -> Self:
        """One that is scaled to rows of inputs and outputs, and gives the outputs' mean."""
        network = cls((inputs.shape[1], *hidden, outputs.shape[1]), **form)
        rows = features(inputs, network.angles)
        weights = {"centre": rows.mean(axis=0), "spread": arrays.spread(rows)}
        weights |= {"output_centre": outputs.mean(axis=0), "output_spread": arrays.spread(outputs)}
        for k, (size, units) in enumerate(pairwise([rows.shape[1], *network.widths[1:]])):
            layer = rng.normal(0, (size + 1) ** -0.5, (units, size + 1)) * (k < len(hidden))
            weights |= {f"weights{k}": layer[:, :-1], f"bias{k}": layer[:, -1]}
        return replace(network, values=prefixed(weights, "network"))

    @property
    def units(self) -> int:
        """The number of hidden units, which is 0 for a linear map."""
        return sum(self.widths[1:-1])

    @property
    def trained(self) -> list[str]:
        """The names of the weights that a fit moves, which are all but the scaling."""
        return [name for name in self.layers() if not name.endswith(("centre", "spread"))]

    @property
    def description(self) -> str:
        """The network in a few words."""
        hidden = ", ".join(map(str, self.widths[1:-1]))
        return f"a network with layers of {hidden} {self.activation} units"

    def check_sizes(self, inputs: int, outputs: int) -> None:
        """Raise a ValueError unless it is a sound network of these sizes."""
        arrays.choice("activation", self.activation, ACTIVATIONS)
        if len(self.widths) < 2 or (self.widths[0], self.widths[-1]) != (inputs, outputs):
            raise ValueError(f"its network does not map {inputs} inputs to {outputs} outputs")
        if self.angles != tuple(i for i in range(inputs) if i in self.angles):
            raise ValueError("its network's angles are not among its inputs, in order")

    def last_layer(self) -> dict[str, Variation]:
        """How the weights that the outputs are linear in may change in use."""
        last = len(self.widths) - 2
        names = (f"network.{name}" for name in (f"bias{last}", f"weights{last}", "bypass"))
        return {
            name: Variation(np.full(layer.size, NARROW * (layer.size / len(layer)) ** -0.5))
            for name in names
            if (layer := self.values.get(name)) is not None and layer.size <= MOST_WEIGHTS
        }

    def shapes(self, spec: Spec) -> Shapes:
        return self.layers()

    def layers(self) -> Shapes:
        """The names and shapes of the weights, and of the scaling."""
        widths = [self.widths[0] + len(self.angles), *self.widths[1:]]
        shapes: Shapes = {"centre": (widths[0],), "spread": (widths[0],)}
        for k, (size, units) in enumerate(pairwise(widths)):
            shapes |= {f"weights{k}": (units, size), f"bias{k}": (units,)}
        shapes |= {"bypass": (widths[-1], widths[0])} if self.bypass else {}
        shapes |= {"output_centre": (widths[-1],), "output_spread": (widths[-1],)}
        return {f"network.{name}": shape for name, shape in shapes.items()}

    def __call__(self, algebra: Algebra, inputs: Any, p: Parameters) -> Any:
        """The outputs, as a column. Any inputs past those that it needs are ignored."""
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


def logistic(algebra: Algebra, z: Any) -> Any:
    """1 / (1 + exp(−z))."""
    return (1 + algebra.tanh(z / 2)) / 2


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
