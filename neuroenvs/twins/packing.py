"""Any part as JSON values and tensors. Its fields' annotations say what a file may hold."""

from dataclasses import replace
from typing import Any, TypeVar

import msgspec
import numpy as np

from neuroenvs import arrays
from neuroenvs.models.part import Part, Shapes
from neuroenvs.storage import Tensors

P = TypeVar("P", bound=Part)
_LIMITS = ("low", "high")  # The only values that may be infinite.


def packed(part: Part) -> dict[str, Any]:
    """Its kind, if it has one, and its structure."""
    fields = msgspec.to_builtins(part.structure, enc_hook=lambda value: value.tolist())
    del fields["values"]
    return ({"kind": part.kind} if hasattr(part, "kind") else {}) | fields


def unpacked(kind: type[P], fields: dict[str, Any]) -> P:
    """Undo `packed`. The part has no values yet."""
    return msgspec.convert(fields, kind).structure


def filled(part: P, shapes: Shapes, tensors: Tensors) -> P:
    """The part with its values, which must have the sizes that generated code will read."""
    values = {}
    for name, shape in shapes.items():
        stored = np.zeros(shape) if 0 in shape else tensors[name]
        value = (arrays.floats if name in _LIMITS else arrays.finite)(name, stored)
        fits = value.shape == shape or value.ndim == 1  # Older files hold some arrays flat.
        if not fits or np.isnan(value).any():
            raise ValueError(f"{name} must be numbers of shape {shape}")
        values[name] = value.reshape(shape)
    return replace(part, values=values)
