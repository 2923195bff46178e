"""Array types, and checks that turn users' arguments into them or say what is wrong."""

import math
import numbers
from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]


def floats(name: str, value: Any) -> Array:
    """A C-ordered float64 copy of `value`."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            return array.astype(np.float64, order="C")
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{name} must be a rectangular array of real numbers, got {value!r:.80}")


def finite(name: str, value: Any) -> Array:
    """A C-ordered float64 copy of `value`, which must be finite."""
    array = floats(name, value)
    good = np.isfinite(array)
    if not good.all():
        index = [int(i) for i in np.argwhere(~good)[0]]
        place = f" at index {index}" if index else ""
        raise ValueError(f"{name} must be finite, got {array[tuple(index)]}{place}")
    return array


def vector(name: str, value: Any, *sizes: int) -> Array:
    """A finite vector with one of the given sizes."""
    array = finite(name, value)
    if array.ndim != 1 or len(array) not in sizes:
        wanted = " or ".join(f"({size},)" for size in sorted(set(sizes)))
        raise ValueError(f"{name} must have shape {wanted}, got {array.shape}")
    return array


def nonnegative(name: str, value: Any, size: int) -> Array:
    """A vector of `size` numbers that are not negative. A single number is repeated."""
    array = finite(name, value)
    array = vector(name, np.full(size, array) if array.ndim == 0 else array, size)
    if (array < 0).any():
        raise ValueError(f"{name} must not be negative, got {value}")
    return array


def between(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite number from `low` to `high`."""
    array = finite(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be a single number, got {value!r}")
    if not low <= array <= high:
        wanted = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} must be {wanted}, got {value}")
    return float(array)


def positive(name: str, value: Any) -> float:
    """A finite number above zero."""
    number = between(name, value)
    if number <= 0:
        raise ValueError(f"{name} must be positive, got {value}")
    return number


def count(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """A whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ValueError(f"{name} must be a whole number, got {value!r}")
    between(name, int(value), low, high)
    return int(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """One of the `options`."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return value


def writable(attributes: dict[str, Any]) -> dict[str, Any]:
    """An unpickled object's attributes, with a copy of each array that is in read-only memory."""
    return {
        name: np.array(value)
        if isinstance(value, np.ndarray) and not value.flags.writeable
        else value
        for name, value in attributes.items()
    }


def wrap(angles: Array) -> Array:
    """Angles moved by whole turns into [−π, π)."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


def spread(values: Array) -> Array:
    """Each column's standard deviation, or 1 where the column is constant."""
    deviation = values.std(axis=0)
    return np.where(deviation > 1e-9 * np.abs(values).max(axis=0), deviation, 1.0)


def unbounded(size: int) -> Array:
    """Rows of lows and highs that leave nothing out."""
    return np.outer([-np.inf, np.inf], np.ones(size))


def thinned(rows: NDArray[Any], most: int) -> NDArray[Any]:
    """At most this many of the rows, evenly spaced."""
    return rows[np.unique(np.linspace(0, len(rows) - 1, most).astype(int))]


def overdispersion(residuals: Array) -> float:
    """How many residuals (..., T) in a row are worth one independent one."""
    length = residuals.shape[-1]
    spectra = np.fft.rfft(residuals.reshape(-1, length), 2 * length)
    lags = np.fft.irfft(np.square(np.abs(spectra)).sum(axis=0))[: max(1, length // 2)]
    return float(max(1, 2 * lags[np.cumprod(lags > 0) > 0].sum() / (lags[0] + 1e-300) - 1))


def explained(columns: Array, values: Array) -> Array:
    """The least-squares fit of values by the columns and a constant."""
    rows = np.column_stack(
        [(columns - columns.mean(axis=0)) / spread(columns), np.ones(len(columns))]
    )
    return rows @ np.linalg.lstsq(rows, values, rcond=1e-9)[0]
