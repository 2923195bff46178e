"""A numba type for a value with a tangent, which differentiates any kernel exactly.

The value and the tangent are both floats or both lanes. Comparisons are made on `plain` values.
"""

import operator
from typing import Any

import numpy as np
from numba.core import types
from numba.core.typeconv import Conversion
from numba.extending import (
    intrinsic,
    lower_cast,
    make_attribute_wrapper,
    models,
    overload,
    register_model,
)

from neuroenvs.compiled.jit import INNER_OPTIONS, Number
from neuroenvs.compiled.lanes import LanesType, any_lane, where


class DualType(types.Type):
    """A pair of `base` numbers. A constant converts to it with a zero tangent."""

    def __init__(self, base: Any) -> None:
        self.base = base
        super().__init__(f"dual({base})")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        constant = other == self.base or isinstance(other, (types.Float, types.Integer))
        return Conversion.safe if constant else None


@register_model(DualType)
class _DualModel(models.StructModel):
    def __init__(self, manager: Any, type_: DualType) -> None:
        super().__init__(manager, type_, [("value", type_.base), ("tangent", type_.base)])


make_attribute_wrapper(DualType, "value", "value")
make_attribute_wrapper(DualType, "tangent", "tangent")


def _pack(context: Any, builder: Any, type_: DualType, value: Any, tangent: Any) -> Any:
    empty = context.get_constant_undef(type_)
    return builder.insert_value(builder.insert_value(empty, value, 0), tangent, 1)


@lower_cast(types.Float, DualType)
@lower_cast(types.Integer, DualType)
@lower_cast(LanesType, DualType)
def _constant(context: Any, builder: Any, source: Any, target: DualType, value: Any) -> Any:
    value = context.cast(builder, value, source, target.base)
    return _pack(context, builder, target, value, context.get_constant_null(target.base))


@intrinsic
def dual(typing: Any, value: Any, tangent: Any) -> Any:
    """Pair a value with its tangent."""
    base = typing.unify_types(value, tangent)
    result = DualType(base)
    return result(base, base), lambda context, builder, _, pair: _pack(
        context, builder, result, *pair
    )


def plain(number: Number) -> Number:
    """The number without its tangent."""
    return number


def tangent(number: Number) -> Number:
    """The number's tangent, which is zero unless it is dual."""
    return 0.0


def is_dual(type_: Any) -> bool:
    """Whether a numba type is that of a dual number."""
    return isinstance(type_, DualType)


def rule(*functions: Any) -> Any:
    """Register a function from operand types to an implementation, or to None, for each one."""

    def register(choose: Any) -> Any:
        for function in functions:
            overload(function, jit_options=INNER_OPTIONS, strict=False)(choose)
        return choose

    return register


@rule(plain)
def _plain(a: Any) -> Any:
    return (lambda a: a.value) if is_dual(a) else (lambda a: a)


@rule(tangent)
def _tangent(a: Any) -> Any:
    return (lambda a: a.tangent) if is_dual(a) else (lambda a: 0.0)


@rule(operator.add, operator.iadd)
def _add(a: Any, b: Any) -> Any:
    return {
        (True, True): lambda a, b: dual(a.value + b.value, a.tangent + b.tangent),
        (True, False): lambda a, b: dual(a.value + b, a.tangent),
        (False, True): lambda a, b: dual(a + b.value, b.tangent),
    }.get((is_dual(a), is_dual(b)))


@rule(operator.mul, operator.imul)
def _multiply(a: Any, b: Any) -> Any:
    return {
        (True, True): lambda a, b: dual(
            a.value * b.value, a.tangent * b.value + a.value * b.tangent
        ),
        (True, False): lambda a, b: dual(a.value * b, a.tangent * b),
        (False, True): lambda a, b: dual(a * b.value, a * b.tangent),
    }.get((is_dual(a), is_dual(b)))


@rule(operator.neg)
def _negate(a: Any) -> Any:
    return (lambda a: dual(-a.value, -a.tangent)) if is_dual(a) else None


@rule(operator.sub, operator.isub)
def _subtract(a: Any, b: Any) -> Any:
    return (lambda a, b: a + -b) if is_dual(a) or is_dual(b) else None


@rule(operator.truediv, operator.itruediv)
def _divide(a: Any, b: Any) -> Any:
    def by_dual(a: Number, b: Number) -> Number:
        inverse = 1.0 / b.value
        return a * dual(inverse, -b.tangent * inverse * inverse)

    if is_dual(b):
        return by_dual
    return (lambda a, b: a * (1.0 / b)) if is_dual(a) else None


@rule(np.sqrt)
def _sqrt(a: Any) -> Any:
    def root(a: Number) -> Number:
        value = np.sqrt(a.value)
        return dual(value, where(value > 0.0, 0.5 * a.tangent / value, 0.0))

    return root if is_dual(a) else None


@rule(abs)
def _absolute(a: Any) -> Any:
    return (lambda a: where(a.value < 0.0, -a, a)) if is_dual(a) else None


@rule(where)
def _where(c: Any, a: Any, b: Any) -> Any:
    if is_dual(a) or is_dual(b):
        return lambda c, a, b: dual(where(c, plain(a), plain(b)), where(c, tangent(a), tangent(b)))
    return (lambda c, a, b: a if c else b) if isinstance(c, types.Boolean) else None


@rule(any_lane)
def _any_lane(c: Any) -> Any:
    return (lambda c: c) if isinstance(c, types.Boolean) else None
