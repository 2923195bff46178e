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
    name = f"the {role} function {getattr(function, '__name__', type(function).__name__)!r}"
    found = function(*(each.copy() if isinstance(each, np.ndarray) else each for each in given))
    values = arrays.floats(f"the result of {name}", found + 0 if _flags(found) else found)
    if values.shape not in shapes:
        wanted = " or ".join(map(str, dict.fromkeys(shapes)))
        raise ValueError(
            f"{name} must return shape {wanted}, a row for each env, got {values.shape}"
        )
    if len(bad := np.argwhere(~np.isfinite(values))):
        state = f" for the state {given[0][bad[0, 0]]}" if isinstance(given[0], np.ndarray) else ""
        raise ValueError(f"{name} returned {values[tuple(bad[0])]}{state}")
    return values


def _flags(found: Any) -> bool:
    return isinstance(found, np.ndarray) and found.dtype == bool
