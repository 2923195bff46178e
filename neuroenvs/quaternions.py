"""Rotations as unit quaternions [w, x, y, z], written once for NumPy rows and for `SX` columns.

The functions on entries take and give sequences, each of whose items is a number or an array.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neuroenvs.arrays import Array, Flags

Entries = Sequence[Any]
_TOLERANCE = 0.05  # Of a length, which rounding and a sensor's noise may explain.


def product(a: Entries, b: Entries) -> list[Any]:
    """The rotation b, and then a."""
    return [
        a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3],
        a[0] * b[1] + a[1] * b[0] + a[2] * b[3] - a[3] * b[2],
        a[0] * b[2] - a[1] * b[3] + a[2] * b[0] + a[3] * b[1],
        a[0] * b[3] + a[1] * b[2] - a[2] * b[1] + a[3] * b[0],
    ]


def relative(origin: Entries, q: Entries) -> list[Any]:
    """The rotation from `origin` to q, in the body's axes."""
    return product([origin[0], -origin[1], -origin[2], -origin[3]], q)


def matrix(q: Entries) -> list[list[Any]]:
    """The rows of the matrix that takes the body's axes to the world's."""
    w, x, y, z = (q[k] for k in range(4))
    return [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ]


def entries(rows: Array) -> Entries:
    """The entries of rows (..., ·)."""
    return list(np.moveaxis(rows, -1, 0))


def unit(rows: Array) -> Array:
    """Rows (..., 4) scaled to length 1."""
    return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True))


def far_from_unit(rows: Array) -> Flags:
    """Which rows (..., 4) have a length that rounding and noise cannot explain."""
    return np.asarray(np.abs(np.linalg.norm(rows, axis=-1) - 1) > _TOLERANCE)


def matrices(rows: Array) -> Array:
    """The rotation matrices (..., 3, 3) of rows (..., 4)."""
    return np.moveaxis(np.array(matrix(entries(unit(rows)))), (0, 1), (-2, -1))


def turn(origin: Array, rows: Array) -> Array:
    """The shortest rotation vectors (..., 3) from `origin` to the rows, in the body's axes."""
    w, *axis = relative(entries(origin), entries(rows))
    sine = np.sqrt(sum(part**2 for part in axis)) + 1e-300
    return np.stack([2 * np.copysign(np.arctan2(sine, abs(w)), w) * a / sine for a in axis], -1)


def turned(rows: Array, vectors: Array) -> Array:
    """Undo `turn`, up to the sign."""
    half = np.linalg.norm(vectors, axis=-1, keepdims=True) / 2
    step = np.concatenate([np.cos(half), np.sinc(half / np.pi) * vectors / 2], axis=-1)
    return unit(np.stack(product(entries(rows), entries(step)), axis=-1))


def jacobians(rows: Array) -> Array:
    """The derivatives (..., 4, 3) of `turned` by its vectors, at zero."""
    columns = [np.stack(product(entries(rows), axis), axis=-1) for axis in np.eye(4)[1:]]
    return np.stack(columns, axis=-1) / 2
