"""Elementary functions of generic numbers. They are polynomials, since libm has no lanes."""

import math
from typing import Any

import numpy as np

from neuroenvs.compiled.dual import dual, is_dual, plain, rule
from neuroenvs.compiled.jit import Number, kernel
from neuroenvs.compiled.lanes import where

# Taylor coefficients, highest power first. Each is good to 1e-13 on the range it is used for.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(9)))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(10)))
_EXPONENTIAL = tuple(1 / math.factorial(k) for k in reversed(range(9)))
_PI_REMAINDER = math.sin(math.pi)


def sincos(angle: Number) -> tuple[Number, Number]:
    """Sine and cosine."""
    return math.sin(angle), math.cos(angle)


def tanh(x: Number) -> Number:
    """Hyperbolic tangent."""
    return math.tanh(x)


@kernel
def clip(x: Number, low: Number, high: Number) -> Number:
    """Limit x to a range. NaN stays NaN."""
    return where(plain(x) < low, low, where(plain(x) > high, high, x))


@kernel
def _polynomial(coefficients: tuple[float, ...], x: Number) -> Number:
    total = coefficients[0] * x + coefficients[1]
    for k in range(2, len(coefficients)):
        total = total * x + coefficients[k]
    return total


@rule(sincos)
def _sincos(angle: Any) -> Any:
    def of_dual(angle: Number) -> tuple[Number, Number]:
        sine, cosine = sincos(angle.value)
        return dual(sine, cosine * angle.tangent), dual(cosine, -sine * angle.tangent)

    def of_plain(angle: Number) -> tuple[Number, Number]:
        half_turns = np.floor(angle * (1 / math.pi) + 0.5)
        rest = (angle - half_turns * math.pi) - half_turns * _PI_REMAINDER
        sign = 1.0 - 2.0 * (half_turns - 2.0 * np.floor(0.5 * half_turns))
        square = rest * rest
        return sign * rest * _polynomial(_SINE, square), sign * _polynomial(_COSINE, square)

    return of_dual if is_dual(angle) else of_plain


@rule(tanh)
def _tanh(x: Any) -> Any:
    def of_dual(x: Number) -> Number:
        value = tanh(x.value)
        return dual(value, (1.0 - value * value) * x.tangent)

    def of_plain(x: Number) -> Number:
        growth = _polynomial(_EXPONENTIAL, clip(x, -20.0, 20.0) * (2 / 64))
        for _ in range(6):  # exp(2x) = exp(2x / 64) ** 64
            growth = growth * growth
        return (growth - 1.0) / (growth + 1.0)

    return of_dual if is_dual(x) else of_plain
