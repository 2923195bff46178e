"""Elementary functions as polynomials, since a call to the C library would serve only one lane."""

import functools
import math
from collections.abc import Sequence

import casadi
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from neuroenvs.symbolic.graph import Graph, Number, clip, column

_TERMS = {"float64": 7, "float32": 4}  # Of each series.
_SQUARINGS = 6  # exp(x) = exp(x / 64) ** 64
_SATURATED = {"float64": 20.0, "float32": 10.0}  # Past this, tanh is 1 to rounding.


def _horner(coefficients: Sequence[Number], x: Number) -> Number:
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


def _series(first: int, square: Number, terms: int) -> Number:
    """Σₖ (−square)ᵏ / (2k + first)!, economised to so many terms on the squares of ±π/2."""
    taylor = Polynomial([(-1) ** k / math.factorial(2 * k + first) for k in range(12)])
    short = taylor.convert([0, math.pi**2 / 4], Chebyshev).truncate(terms).convert(kind=Polynomial)
    return _horner(short.coef.tolist(), square)


@functools.cache
def sine_and_cosine(dtype: str) -> Graph:
    """Both functions of one angle, to 1e-14 or in float32 to 3e-7."""
    angle, terms, pi = casadi.SX.sym("angle"), _TERMS[dtype], float(np.dtype(dtype).type(math.pi))
    half_turns = casadi.floor(angle * (1 / math.pi) + 0.5)
    rest = (angle - half_turns * pi) - half_turns * math.sin(pi)
    sign, square = 1.0 - 2.0 * half_turns + 4.0 * casadi.floor(0.5 * half_turns), rest * rest
    signed = sign * rest
    sine = signed - signed * square * _series(3, square, terms)
    return Graph(column(sine, sign * (1 - square * _series(2, square, terms))))


@functools.cache
def hyperbolic_tangent(dtype: str) -> Graph:
    """tanh, to 1e-13 or in float32 to 3e-7. It squares exp(2x) − 1, which keeps its digits."""
    x, most = casadi.SX.sym("x"), _SATURATED[dtype]
    small = clip(x, -most, most) * (2 / 2**_SQUARINGS)
    growth = small * _horner([1 / math.factorial(k + 1) for k in range(_TERMS[dtype] + 1)], small)
    for _ in range(_SQUARINGS):
        growth = growth * (growth + 2.0)
    return Graph(column(growth / (growth + 2.0)))
