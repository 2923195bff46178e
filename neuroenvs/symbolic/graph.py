"""CasADi's `SX` expressions, and the one walk over them that every derived form uses."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import casadi

Number: TypeAlias = Any
"""An `SX` scalar, column or matrix, or a constant that converts to one."""

where = casadi.if_else
_EMPTY = casadi.SX(0, 1)
_NAMES = {getattr(casadi, name): name[3:].lower() for name in dir(casadi) if name[:3] == "OP_"}
OPERATIONS = {
    *("add", "sub", "mul", "div", "neg", "sq", "twice", "inv", "pow", "constpow", "sqrt"),
    *("lt", "le", "eq", "ne", "not", "and", "or", "if_else_zero", "sign", "copysign", "fabs"),
    *("floor", "ceil", "fmod", "remainder", "fmin", "fmax", "hypot", "erf"),
    *("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
}
"""Those of CasADi's that every generator has."""


def symbolic(value: Number) -> Number:
    """The value as `SX`."""
    return value if isinstance(value, casadi.SX) else casadi.SX(value)


def column(*parts: Number) -> Number:
    """The parts one under another, as a dense `SX` column."""
    return casadi.densify(casadi.veccat(_EMPTY, *map(symbolic, parts)))


def both(*conditions: Number) -> Number:
    """Whether all the conditions hold."""
    return (
        conditions[0]
        if len(conditions) == 1
        else casadi.logic_and(conditions[0], both(*conditions[1:]))
    )


def clip(x: Number, low: Number, high: Number) -> Number:
    """Limit x to a range. NaN stays NaN."""
    return where(x < low, low, where(x > high, high, x))


class Graph:
    """The operations that compute a column of expressions from some symbols, in order."""

    def __init__(self, expressions: Number, symbols: Number = None) -> None:
        symbols = column(*casadi.symvar(expressions)) if symbols is None else symbols
        function = casadi.Function("graph", [symbols], [expressions])
        self.inputs = [symbol.name() for symbol in symbols.nonzeros()]
        used = {_NAMES[function.instruction_id(k)] for k in range(function.n_instructions())}
        if lacking := used - OPERATIONS - {"input", "output", "const"}:
            raise NotImplementedError(
                f"no code can be generated for CasADi's operation {min(lacking)!r}: write the "
                "formula with arithmetic, comparisons, if_else and the functions of <math.h>"
            )
        self._steps = [
            (name, function.instruction_output(k), function.instruction_input(k))
            if (name := _NAMES[function.instruction_id(k)]) != "const"
            else (name, function.instruction_output(k), function.instruction_constant(k))
            for k in range(function.n_instructions())
        ]

    def evaluate(self, inputs: Sequence[Any], operate: Callable[..., Any]) -> list[Any]:
        """Compute the outputs with `operate(name, *operands)`, where names are CasADi's own."""
        work: dict[int, Any] = {}
        outputs: dict[int, Any] = {}
        for name, writes, reads in self._steps:
            if name == "input":
                work[writes[0]] = inputs[reads[1]]
            elif name == "output":
                outputs[writes[1]] = work[reads[0]]
            elif name == "const":
                work[writes[0]] = operate(name, reads)
            else:
                work[writes[0]] = operate(name, *[work[i] for i in reads])
        return [outputs[i] for i in range(len(outputs))]
