"""A body's inertia by its principal axes, as MuJoCo takes it."""

from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.transform import Rotation

from neuroenvs.arrays import Array

LEAST = 1e-13  # Of a mass or a moment. MuJoCo refuses a moving body with much less.
_ROUNDING = 1e-6  # Of the moments, by which the digits in a file may break the triangle inequality.


class Principal(NamedTuple):
    """The nearest real body to a given one, and whether that was `possible` itself."""

    mass: float
    centre: Array
    axes: Rotation
    moments: Array
    possible: bool

    @classmethod
    def of(cls, mass: float, centre: Array, rotational: Array) -> Self:
        """From the 3 × 3 inertia about the centre, by raising negative second moments to zero."""
        moments, axes = np.linalg.eigh(rotational)
        size, second = np.abs(moments).sum(), moments.sum() / 2 - moments
        possible = bool(mass >= 0 and second.min() >= -_ROUNDING * size)
        second = np.maximum(second, LEAST * max(size, 0.5))
        turn = Rotation.from_matrix(axes * np.sign(np.linalg.det(axes)))
        return cls(max(mass, LEAST), centre, turn, second.sum() - second, possible)

    @property
    def rotational(self) -> Array:
        """The 3 × 3 inertia about the centre."""
        axes = self.axes.as_matrix()
        return axes * self.moments @ axes.T
