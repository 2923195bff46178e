"""Levenberg-Marquardt, as a search over dampings and the descents that it can be given.

The search is the same for every problem. A descent turns a quadratic model of the loss and a
damping into a step, and is where a problem keeps its unknowns inside their bounds.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.linalg
import scipy.optimize

from neuroenvs.arrays import Array

LOG_STEP = 1.0  # The most by which the logarithm of a positive constant moves at once.
_RIDGE = 1e-11  # Of the diagonal. It makes a Gram matrix of dependent columns invertible.


class Quadratic(NamedTuple):
    """The model ½ δᵀ H δ + gᵀ δ of a loss, in the change δ of its unknowns."""

    hessian: Array
    gradient: Array

    @classmethod
    def of(cls, jacobian: Array, residuals: Array) -> "Quadratic":
        """That of half the sum of squares, from the transposed Jacobian (C, R)."""
        return cls(jacobian @ jacobian.T, jacobian @ residuals)

    def plus(self, other: "Quadratic") -> "Quadratic":
        """That of the sum of two losses."""
        return Quadratic(self.hessian + other.hessian, self.gradient + other.gradient)


class Damping(NamedTuple):
    """The `levels` to try in turn, from the `current` one. A success goes down by `relief`."""

    levels: tuple[float, ...]
    current: int
    relief: int

    @classmethod
    def geometric(cls, least: float, first: float, most: float, factor: float) -> Self:
        """Levels that are a factor apart. Each search begins one below the last one's end."""
        below, above = (round(np.log(end / first) / np.log(factor)) for end in (least, most))
        return cls(tuple(first * factor**k for k in range(below, above + 1)), -below, 1)

    @property
    def value(self) -> float:
        """The current level."""
        return self.levels[self.current]

    def search(self, attempt: Callable[[float], Any]) -> tuple[Any, Self] | None:
        """The first attempt that does not give None, with the damping for the next iteration."""
        for level in range(self.current, len(self.levels)):
            if (found := attempt(self.levels[level])) is not None:
                return found, self._replace(current=max(0, level - self.relief))
        return None


GAUSS_NEWTON = Damping((0.0, 1e-6, 1e-4, 1e-2, 1e-1, 1.0, 10.0), 0, 7)
"""For a few physical values, where an undamped step mostly succeeds and so is always tried."""

CAUTIOUS = Damping.geometric(1e-12, 1e-4, 1e4, 4.0)
"""For the weights of networks and for contacts, where it seldom does."""


def inverse(matrix: Array) -> Array:
    """The inverse of a Gram matrix, made safe against columns that are zero or dependent."""
    size = np.sqrt(np.maximum(np.diag(matrix), 1e-200))
    scale = np.outer(size, size)
    return np.linalg.inv(matrix / scale + _RIDGE * np.eye(len(matrix))) / scale


def marquardt(
    problem: Quadratic, damping: float, lowest: Any = -np.inf, highest: Any = np.inf
) -> Array:
    """The step with each unknown damped by its own curvature, which suits any units.

    It is the best one between the bounds, by bounded-variable least squares.
    """
    hessian = problem.hessian + damping * np.diag(np.diag(problem.hessian))
    change = -inverse(hessian) @ problem.gradient
    if not ((change < lowest) | (change > highest)).any():
        return change
    size = np.sqrt(np.maximum(np.diag(hessian), 1e-200))
    spectrum, axes = np.linalg.eigh(hessian / np.outer(size, size))
    roots, ends = (
        np.sqrt(spectrum.clip(0) + _RIDGE),
        (size * lowest, np.nextafter(size * highest, np.inf)),
    )
    rows, wanted = roots[:, None] * axes.T, -axes.T @ (problem.gradient / size) / roots
    found = scipy.optimize.lsq_linear(rows, wanted, ends, "bvls")
    change = np.choose(found.active_mask.astype(int) + 1, [lowest, found.x / size, highest])
    # An unknown with no effect would move by rounding errors over its size.
    return np.where(np.diag(hessian) > 0, change, np.clip(0.0, lowest, highest))


def levenberg(problem: Quadratic, damping: float) -> Array | None:
    """The step with all unknowns damped alike, which suits those of one scale."""
    solve = damped_solver(problem.hessian, damping)
    return None if solve is None else -solve(problem.gradient)


def damped_solver(hessian: Array, damping: float) -> Callable[[Array], Array] | None:
    """The product with the inverse of a Hessian plus this share of its mean diagonal.

    There is none if rounding has made that indefinite, which more damping cures.
    """
    damped = hessian.copy()
    damped[np.diag_indices_from(damped)] += damping * np.diag(hessian).mean()
    try:
        factors = scipy.linalg.cho_factor(damped.T, lower=True, overwrite_a=True)
    except (np.linalg.LinAlgError, ValueError):
        return None
    return partial(scipy.linalg.cho_solve, factors, check_finite=False)
