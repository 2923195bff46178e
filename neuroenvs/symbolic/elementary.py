"""Elementary functions as polynomials, since a call to the C library would serve only one lane."""

import functools
import math
from collections.abc import Sequence

import casadi
from numpy.polynomial import Chebyshev, Polynomial

from neuroenvs.symbolic.graph import Graph, Number, clip, column

_SQUARINGS = 6  # exp(x) = exp(x / 64) ** 64
_SATURATED = 20.0  # Past this, tanh is 1 to rounding.


def _horner(coefficients: Sequence[Number], x: Number) -> Number:
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


def _series(first: int, square: Number) -> Number:
    """Σₖ (−square)ᵏ / (2k + first)!, economised to 7 terms on the squares of ±π/2."""
    taylor = Polynomial([(-1) ** k / math.factorial(2 * k + first) for k in range(12)])
    short = taylor.convert([0, math.pi**2 / 4], Chebyshev).truncate(7).convert(kind=Polynomial)
    return _horner(short.coef.tolist(), square)


@functools.cache
def sine_and_cosine() -> Graph:
    """Both functions of one angle, to 1e-14."""
    angle = casadi.SX.sym("angle")
    half_turns = casadi.floor(angle * (1 / math.pi) + 0.5)
    rest = (angle - half_turns * math.pi) - half_turns * math.sin(math.pi)
    sign, square = 1.0 - 2.0 * half_turns + 4.0 * casadi.floor(0.5 * half_turns), rest * rest
    signed = sign * rest
    sine, cosine = signed - signed * square * _series(3, square), 1 - square * _series(2, square)
    return Graph(column(sine, sign * cosine))


@functools.cache
def hyperbolic_tangent() -> Graph:
    """tanh, to 1e-13."""
    x = casadi.SX.sym("x")
    taylor = [1 / math.factorial(k) for k in range(9)]
    growth = _horner(taylor, clip(x, -_SATURATED, _SATURATED) * (2 / 2**_SQUARINGS))
    for _ in range(_SQUARINGS):
        growth = growth * growth
    return Graph(column((growth - 1.0) / (growth + 1.0)))
