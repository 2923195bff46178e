"""Calling a user's own `reward`, `terminated` and `starts`, and checking what they give."""

from collections.abc import Callable
from typing import Any

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array


def called(
    role: str, function: Callable[..., Any], shapes: list[tuple[int, ...]], *given: Any
) -> Array:
    """The function's result as finite numbers of one of these shapes. It gets copies of arrays."""
    name = _name(role, function)
    found = function(*(each.copy() if isinstance(each, np.ndarray) else each for each in given))
    values = arrays.floats(f"the result of {name}", found + 0 if _flags(found) else found)
    check_shape(role, function, values.shape, shapes)
    if len(bad := np.argwhere(~np.isfinite(values))):
        state = f" for the state {given[0][bad[0, 0]]}" if isinstance(given[0], np.ndarray) else ""
        raise ValueError(f"{name} returned {values[tuple(bad[0])]}{state}")
    return values


def called_on_tensors(
    role: str, function: Callable[..., Any], shapes: list[tuple[int, ...]], *given: Any
) -> Any:
    """The same with torch's tensors, whose values it does not wait for."""
    name, found = _name(role, function), function(*(each.clone() for each in given))
    if getattr(found, "device", None) != given[0].device or isinstance(found, np.ndarray):
        raise TypeError(
            f"{name} must return a tensor on {given[0].device}, like those that it is given, got "
            f"{type(found).__name__} on {getattr(found, 'device', 'the host')}"
        )
    check_shape(role, function, tuple(found.shape), shapes)
    return found.detach()


def _name(role: str, function: Callable[..., Any]) -> str:
    return f"the {role} function {getattr(function, '__name__', type(function).__name__)!r}"


def check_shape(
    role: str, function: Callable[..., Any], shape: tuple[int, ...], shapes: list[tuple[int, ...]]
) -> None:
    """Raise a ValueError that names the function, unless its result has one of the shapes."""
    if shape not in shapes:
        name, wanted = _name(role, function), " or ".join(map(str, dict.fromkeys(shapes)))
        raise ValueError(f"{name} must return shape {wanted}, a row for each env, got {shape}")


def _flags(found: Any) -> bool:
    return isinstance(found, np.ndarray) and found.dtype == bool
