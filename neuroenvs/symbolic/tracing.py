"""Tracing a user's function of numbers, written with Python's operators and NumPy's functions."""

import operator
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import casadi
import numpy as np

from neuroenvs.symbolic.graph import Number, symbolic, where

_SAME = ["sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "expm1", "log", "log1p", "sqrt"]
_SAME += ["sign", "floor", "ceil", "fabs", "fmod", "fmin", "fmax", "hypot", "copysign"]
_INVERSES = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
_FUNCTIONS: dict[str, Callable[..., Number]] = {
    **{name: getattr(casadi, name) for name in _SAME},
    **{f"arc{name}": getattr(casadi, f"a{name}") for name in _INVERSES},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "negative": operator.neg,
    "positive": lambda x: x,
    "absolute": casadi.fabs,
    "minimum": casadi.fmin,
    "maximum": casadi.fmax,
    "square": lambda x: x**2,
    "reciprocal": lambda x: 1 / x,
    "remainder": lambda x, y: x - y * casadi.floor(x / y),
    "log10": lambda x: casadi.log(x) / np.log(10),
    "log2": lambda x: casadi.log(x) / np.log(2),
    "logaddexp": lambda x, y: casadi.fmax(x, y) + casadi.log1p(casadi.exp(-casadi.fabs(x - y))),
    "heaviside": lambda x, middle: (x > 0) + middle * (x == 0),
    **dict.fromkeys(("radians", "deg2rad"), lambda x: x * (np.pi / 180)),
    **dict.fromkeys(("degrees", "rad2deg"), lambda x: x * (180 / np.pi)),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    **dict.fromkeys(("logical_and", "bitwise_and"), casadi.logic_and),
    **dict.fromkeys(("logical_or", "bitwise_or"), casadi.logic_or),
    **dict.fromkeys(("logical_not", "invert"), casadi.logic_not),
}
"""By the names of NumPy's ufuncs."""


class UntraceableError(TypeError):
    """It says what to write instead."""


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for one number. Arrays of them work as far as NumPy's arrays of objects do."""

    def __init__(self, expression: Number) -> None:
        self.expression = expression

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **_: Any) -> Any:
        if method != "__call__":  # Such as the sum of one number.
            return getattr(ufunc, method)(*map(_boxed, operands))
        return _applied(_function(ufunc.__name__), *operands)

    def __array_function__(self, function: Any, _: Any, given: Any, named: Any) -> Any:
        if function is np.where:
            return _applied(where, *given)
        if function is np.clip:
            return _clipped(*given, **named)
        return function(*map(_boxed, given), **named)

    def __getattr__(self, name: str) -> Any:
        """NumPy applies a function to an array of objects through their method of its name."""
        if name not in _FUNCTIONS:
            raise AttributeError(name)
        return partial(_applied, _FUNCTIONS[name], self)

    def conjugate(self) -> "Traced":
        """Itself, as it is real."""
        return self

    def __bool__(self) -> NoReturn:
        raise UntraceableError(
            "it branches on a value that changes. Write np.where(condition, a, b) for an `if`, "
            "np.minimum, np.maximum or np.clip for `min` and `max`, and & or | for `and` and `or`"
        )

    def __float__(self) -> NoReturn:
        raise UntraceableError(
            "it needs a plain number there. Write np.sin and the like for the functions of `math`, "
            "and np.array([…]) in place of filling an array of floats"
        )

    __int__ = __index__ = __float__


def _clipped(x: Any, a_min: Any = None, a_max: Any = None, **named: Any) -> Any:
    low, high = named.get("min", a_min), named.get("max", a_max)
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _function(name: str) -> Callable[..., Number]:
    if name not in _FUNCTIONS:
        raise UntraceableError(
            f"{name} cannot be traced. Write it with arithmetic, np.where and NumPy's elementary "
            "functions"
        )
    return _FUNCTIONS[name]


def _boxed(value: Any) -> Any:
    """Traced numbers as arrays of objects, which NumPy handles by itself."""
    if isinstance(value, list | tuple):
        return type(value)(map(_boxed, value))
    return np.array(value, object) if isinstance(value, Traced) else value


def _applied(function: Callable[..., Number], *operands: Any) -> Any:
    each = np.frompyfunc(lambda *own: Traced(function(*map(expression, own))), len(operands), 1)
    return each(*map(_boxed, operands))


def expression(value: Any) -> Number:
    """That of a traced or a plain number."""
    value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    return value.expression if isinstance(value, Traced) else symbolic(float(value))


@contextmanager
def explained(function: Callable[..., Any]) -> Iterator[None]:
    """A block that calls a user's function. An error in that gets the line where it arose."""
    try:
        yield
    except Exception as error:
        source = getattr(getattr(function, "__code__", None), "co_filename", None)
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == source]
        place = f", in line {frames[-1].lineno}" if frames else ""
        place += f" ({frames[-1].line})" if frames and frames[-1].line else ""
        cause = error.__cause__ if isinstance(error.__cause__, UntraceableError) else error
        advice = ". Write it with arithmetic, np.where and NumPy's elementary functions"
        known = isinstance(cause, UntraceableError | AttributeError | NameError | KeyError)
        name = getattr(function, "__name__", "the function")
        raise ValueError(f"cannot trace {name}{place}: {cause}{advice * (not known)}") from error
