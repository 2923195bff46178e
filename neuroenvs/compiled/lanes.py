"""A numba type for eight floats that are computed on together.

LLVM maps it to whatever vector instructions the processor has. A kernel's loops run over links
or weights, and every operation in them serves eight states, whatever the size of the system.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from neuroenvs.compiled.jit import Number

WIDTH = 8
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_REAL = (types.Float, types.Integer)


class LanesType(types.Type):
    """`WIDTH` floats. A plain number converts to it by repetition."""

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, _REAL) else None


class MaskType(types.Type):
    """`WIDTH` truth values, the result of comparing lanes. A bool converts to it."""

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Boolean) else None


lanes, mask = LanesType("lanes"), MaskType("mask")
register_model(LanesType)(lambda manager, type_: models.PrimitiveModel(manager, type_, _VECTOR))
register_model(MaskType)(
    lambda manager, type_: models.PrimitiveModel(
        manager, type_, ir.VectorType(ir.IntType(1), WIDTH)
    )
)


def where(condition: Any, if_true: Number, if_false: Number) -> Number:
    """Choose between two numbers, lane by lane."""
    return np.where(condition, if_true, if_false)


def any_lane(condition: Any) -> bool:
    """Whether the condition holds in at least one lane."""
    return bool(np.any(condition))


@lower_cast(types.Float, LanesType)
@lower_cast(types.Integer, LanesType)
@lower_cast(types.Boolean, MaskType)
def _repeat(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    if target == lanes:
        value = context.cast(builder, value, source, types.float64)
    first = builder.insert_element(context.get_constant_null(target), value, ir.IntType(32)(0))
    zeros = ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None)
    return builder.shuffle_vector(first, first, zeros)


def _define(
    function: Any, operands: tuple[Any, ...], result: Any, emit: Callable[..., Any]
) -> None:
    """Make `function` emit one instruction, after converting plain numbers to lanes."""

    def typer(*given: Any) -> Any:
        fits = all(
            actual == wanted or wanted.can_convert_from(None, actual)
            for actual, wanted in zip(given, operands, strict=True)
        )
        return result(*operands) if fits and {lanes, mask} & set(given) else None

    arities = [lambda a: typer(a), lambda a, b: typer(a, b), lambda a, b, c: typer(a, b, c)]
    type_callable(function)(lambda _: arities[len(operands) - 1])
    lower_builtin(function, *operands)(lambda _, builder, __, values: emit(builder, *values))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, *values: getattr(builder, name)(*values, flags=["contract"])


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, value: Any) -> Any:
        signature = ir.FunctionType(_VECTOR, [_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, signature, f"{name}.v{WIDTH}f64")
        return builder.call(function, [value])

    return emit


def _any(builder: Any, bits: Any) -> Any:
    word = ir.IntType(WIDTH)
    return builder.icmp_unsigned("!=", builder.bitcast(bits, word), word(0))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _define(
            getattr(operator, _prefix + _name), (lanes, lanes), lanes, _arithmetic(_instruction)
        )
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define(getattr(operator, _name), (lanes, lanes), mask, _comparison(_symbol))
_define(operator.neg, (lanes,), lanes, _arithmetic("fneg"))
_define(abs, (lanes,), lanes, _llvm("llvm.fabs"))
_define(np.sqrt, (lanes,), lanes, _llvm("llvm.sqrt"))
_define(np.floor, (lanes,), lanes, _llvm("llvm.floor"))
_define(operator.and_, (mask, mask), mask, ir.IRBuilder.and_)
_define(where, (mask, lanes, lanes), lanes, ir.IRBuilder.select)
_define(any_lane, (mask,), types.boolean, _any)
