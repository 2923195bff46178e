"""Graphs and networks evaluated on torch tensors. A column is a tensor (entries, rows)."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import casadi
import torch
from torch import Tensor

from neuroenvs.arrays import Array
from neuroenvs.symbolic.graph import Graph

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "const": float,
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow")},
    **{"div": operator.truediv, "constpow": operator.pow, "fabs": abs},
    **{"sq": torch.square, "twice": lambda a: 2 * a, "inv": torch.reciprocal},
}
"""These take a constant as it is."""
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, f"logical_{name}") for name in ("and", "or", "not")},
    "if_else_zero": lambda condition, a: torch.where(condition != 0, a, 0.0),
    "remainder": lambda a, b: a - b * torch.round(a / b),
}
"""These differ from torch's function of the same name, or have none."""


def to_array(tensor: Tensor) -> Array:
    """A float64 copy on the CPU."""
    return tensor.detach().cpu().double().numpy().copy()


@functools.lru_cache(64)
def _graph(function: casadi.Function) -> Graph:
    return Graph(function(inputs := function.sx_in(0)), inputs)


def as_column(tensor: Tensor) -> Tensor:
    """A parameter in the shape that `Tensors` needs."""
    return tensor[:, None] if tensor.ndim == 1 else tensor


class Tensors:
    """The algebra of tensors. A vector of parameters has the shape (entries, 1)."""

    sin, cos, tanh = staticmethod(torch.sin), staticmethod(torch.cos), staticmethod(torch.tanh)
    sqrt, abs, clip = staticmethod(torch.sqrt), staticmethod(torch.abs), staticmethod(torch.clamp)
    exp, floor = staticmethod(torch.exp), staticmethod(torch.floor)
    minimum, maximum = staticmethod(torch.minimum), staticmethod(torch.maximum)
    log1p = staticmethod(torch.log1p)
    silu = staticmethod(torch.nn.functional.silu)

    def join(self, *parts: Tensor) -> Tensor:
        """The parts one under another."""
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def total(self, column: Tensor) -> Tensor:
        """The sum of the entries."""
        return column.sum(0, keepdim=True)

    def peak(self, column: Tensor) -> Tensor:
        """The largest entry."""
        return column.amax(0, keepdim=True)

    def layer(self, weights: Tensor, x: Tensor, bias: Any = None, activation: Any = None) -> Tensor:
        """activation(weights x + bias)."""
        z = weights @ x if bias is None else torch.addmm(bias, weights, x)
        return activation(z) if activation else z

    def call(self, function: casadi.Function, argument: Tensor) -> Tensor:
        """The result of a function of one column."""

        zero = torch.zeros_like(argument[0])

        def operate(name: str, *operands: Any) -> Any:
            if name in _ARITHMETIC:
                return _ARITHMETIC[name](*operands)
            tensors = (zero + a if isinstance(a, float) else a for a in operands)
            result = (_FUNCTIONS.get(name) or getattr(torch, name))(*tensors)
            return result.type_as(zero)  # A comparison is the number 0 or 1.

        return torch.stack(
            [zero + out for out in _graph(function).evaluate(argument.unbind(), operate)]
        )
