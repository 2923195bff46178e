"""Expressions as formulas for people to read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neuroenvs.symbolic.graph import Graph, Number

_SUM, _PRODUCT, _ATOM = range(3)
_FUNCTIONS = {"fabs": "abs"}


class _Text(NamedTuple):
    """A formula without its sign, and how tightly it binds."""

    body: str
    binding: int = _ATOM
    negative: bool = False

    def inside(self, binding: int) -> str:
        return self.body if self.binding >= binding else f"({self.body})"

    def __str__(self) -> str:
        return f"-{self.inside(_PRODUCT)}" if self.negative else self.body


def formulas(expressions: Number, symbols: Number, names: Sequence[str]) -> list[str]:
    """Each expression, with the symbols under these names and numbers rounded to four digits."""
    atoms = [_Text(name) for name in names]
    return [str(text) for text in Graph(expressions, symbols).evaluate(atoms, _write)]


def _write(name: str, *operands: Any) -> _Text:
    a, b = operands[0], operands[-1]
    if name == "const":
        return _Text(f"{abs(a):.4g}", _ATOM, a < 0)
    if name == "neg":
        return a._replace(negative=not a.negative)
    if name in ("add", "sub"):
        minus = b.negative != (name == "sub")
        if a.negative and not minus:
            return _Text(f"{b.body} - {a.inside(_PRODUCT)}", _SUM)
        return _Text(f"{a} - {b.inside(_PRODUCT)}" if minus else f"{a} + {b.body}", _SUM)
    if name in ("mul", "div"):
        right = f" * {b.inside(_PRODUCT)}" if name == "mul" else f" / {b.inside(_ATOM)}"
        body = (a.inside(_PRODUCT) + right).removeprefix("1 * ")
        return _Text(body, _PRODUCT, a.negative != b.negative)
    if name == "twice":
        return _write("mul", _Text("2"), a)
    if name == "sq":
        return _Text(f"{a.inside(_ATOM)}^2", _PRODUCT)
    return _Text(f"{_FUNCTIONS.get(name, name)}({', '.join(map(str, operands))})")


def numbers(vector: Any) -> str:
    """A vector in brackets, rounded, with its negligible entries as zeros."""
    shown = np.where(np.abs(vector) > 5e-4 * np.abs(vector).max(), vector, 0.0)
    return f"({', '.join(f'{x:.4g}' for x in shown)})"
