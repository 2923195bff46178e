"""The hidden elements of a mechanism in a file, and in words."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import Dynamics
from neuroenvs.mechanics.hidden import ELEMENTS, POSITIVE, Element, Lag
from neuroenvs.spaces import Spec
from neuroenvs.storage import Tensors


def record(hidden: Mapping[Element, Array]) -> list[tuple[str, int, int]]:
    """The elements as JSON values."""
    return [(element.kind, element.joint, element.entry) for element in hidden]


def restore(rows: Any, tensors: Tensors, spec: Spec) -> dict[Element, Array]:
    """Undo `record`. Every field is checked, since it becomes part of generated code."""
    hidden = {}
    for kind, joint, entry in rows:
        made = ELEMENTS[arrays.choice("kind", kind, ELEMENTS)]
        element = made(
            arrays.count("joint", joint, 0, spec.coordinates - 1),
            arrays.count("entry", entry, 0, max(spec.held, not issubclass(made, Lag)) - 1),
        )
        positive = [quantity.sign == POSITIVE for quantity in element.quantities]
        values = hidden[element] = arrays.vector(element.name, tensors[element.name], len(positive))
        if np.any(values[positive] <= 0):
            raise ValueError(f"{element.name} has a value that must be positive and is not")
    if (size := sum(len(element.states) for element in hidden)) != spec.latent:
        raise ValueError(f"the hidden elements have {size} states, and not {spec.latent}")
    if hidden and spec.pairs:
        raise ValueError("a mechanism with contacts cannot have hidden elements")
    return hidden


def action_name(entry: int, model: Dynamics) -> str:
    """That of an entry of the current action followed by the past ones."""
    delay, j = divmod(entry, model.spec.actions)
    return model.action_names[j] + f"[t-{delay}]" * bool(delay)


def worded(text: str, element: Element, model: Dynamics) -> str:
    """A text of the element's, with the model's names for its joint and its action."""
    spec, names = model.spec, model.state_names
    action = action_name(element.entry, model) if spec.actions else "0"
    return text.format(q=names[element.joint], v=names[spec.coordinates + element.joint], u=action)


def describe(hidden: Mapping[Element, Array], model: Dynamics) -> list[str]:
    """The law of each element, and its constants."""
    lines = []
    for element, values in hidden.items():
        constants = vars(element.unpacked(values)[0])
        numbers = ", ".join(f"{name} = {value:.4g}" for name, value in constants.items())
        texts = f"hidden state, for {element.title}:", *(f"  {line}" for line in element.law)
        lines += [*(worded(text, element, model) for text in texts), f"  {numbers}"]
    return lines
