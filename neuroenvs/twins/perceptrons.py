"""A perceptron's entry in a twin's file, and its description."""

from typing import Any

import numpy as np

from neuroenvs import arrays
from neuroenvs.mechanics.network import ACTIVATIONS, Learned, Perceptron
from neuroenvs.storage import Tensors
from neuroenvs.twins.adaptation import MOST_WEIGHTS, NARROW, Leeway

_WIDEST = 4096


def record(network: Learned[Perceptron]) -> dict[str, Any]:
    """The architecture as JSON values."""
    fields = dict(vars(network.architecture))
    return {"hidden": fields.pop("widths")[1:-1]} | fields


def restore(
    fields: dict[str, Any], tensors: Tensors, inputs: int, outputs: int
) -> Learned[Perceptron]:
    """Undo `record`."""
    architecture = Perceptron(
        (inputs, *(arrays.count("width", w, 1, _WIDEST) for w in fields["hidden"]), outputs),
        tuple(sorted({arrays.count("angle", i, 0, inputs - 1) for i in fields["angles"]})),
        arrays.choice("activation", fields["activation"], ACTIVATIONS),
        bool(fields["skips"]),
        bool(fields.get("bypass")),
    )
    return Learned(architecture, tensors)


def circles(pairs: Any, size: int) -> tuple[tuple[int, int], ...]:
    """A file's pairs of entries of a state."""
    return tuple(
        (arrays.count("circle", i, 0, size - 1), arrays.count("circle", j, 0, size - 1))
        for i, j in pairs
    )


def leeway(network: Learned[Perceptron]) -> dict[str, Leeway]:
    """The weights that the outputs are linear in, for a twin's `leeway`."""
    last = len(network.architecture.widths) - 2
    names = (f"network.{name}" for name in (f"bias{last}", f"weights{last}", "bypass"))
    layers = {name: network.weights[name] for name in names if name in network.weights}
    return {
        name: Leeway(np.full(layer.size, NARROW * (layer.size / len(layer)) ** -0.5))
        for name, layer in layers.items()
        if layer.size <= MOST_WEIGHTS
    }


def describe(network: Learned[Perceptron]) -> str:
    """The network in a few words."""
    hidden = ", ".join(map(str, network.architecture.widths[1:-1]))
    return f"a network with layers of {hidden} {network.architecture.activation} units"
