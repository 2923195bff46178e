"""Programs as C99, which allocates nothing and calls only <math.h>."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import fill
from typing import Any

from neuroenvs.arrays import Array
from neuroenvs.symbolic.code import Generator, rounded
from neuroenvs.symbolic.variables import Index, Size, Variable

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "=="}
_FORMS = {name: f"{{0}} {sign} {{1}}" for name, sign in (_SIGNS | {"ne": "!="}).items()} | {
    "neg": "-{0}",
    "sq": "{0} * {0}",
    "twice": "2 * {0}",
    "inv": "1 / {0}",
    "not": "{0} == 0",
    "and": "{0} != 0 && {1} != 0",
    "or": "{0} != 0 || {1} != 0",
    "if_else_zero": "{0} != 0 ? {1} : 0",
    "sign": "({0} > 0) - ({0} < 0)",
}
_NAME = re.compile(r"\b[tvc]\d+\b")

REALS = {"float64": "double", "float32": "float"}


def _literal(value: float, dtype: str = "float64") -> str:
    value = rounded(value, dtype)
    text = repr(value) + "f" * (dtype == "float32")
    text = "NAN" if math.isnan(value) else re.sub("inff?", "INFINITY", text)
    return f"({text})" if text[0] == "-" else text


def table(name: str, values: Array, dtype: str = "float64") -> str:
    """The definition of an array of constants."""
    entries = ", ".join(_literal(value, dtype) for value in values)
    lines = fill(entries, 96, break_on_hyphens=False).replace("\n", "\n  ")
    return f"static const {REALS[dtype]} {name}[{len(values)}] = {{\n  {lines}}};"


class C(Generator):
    """Writes the body of one function."""

    _counter = "int"

    def __init__(self, order: int = 0, dtype: str = "float64") -> None:
        self._depth, self._real, self._targets = 1, REALS[dtype], set[str]()
        super().__init__(order, dtype)

    def pointer(self, name: str, *shape: int) -> Variable:
        """An array that the surrounding source defines."""
        return Variable(self, name, shape, self.dtype)

    def body(self) -> str:
        """The statements, without the temporaries and arrays that nothing reads."""
        lines = [f"  {line}" for line in self.head] + self.lines
        while True:
            defined = [
                re.match(r" *(?:static )?(?:const )?(?:double )?([tvc]\d+)\b", line)
                for line in lines
            ]
            uses = Counter(name for line in lines for name in set(_NAME.findall(line)))
            uses.subtract(match[1] for match in defined if match)
            kept = [
                line
                for line, match in zip(lines, defined, strict=True)
                if not match or uses[match[1]]
            ]
            if len(kept) == len(lines):
                return "\n".join(lines)
            lines = kept

    def integer(self, sign: str, a: Size, b: Size) -> Index:
        return Index(self, f"({a} {sign} {b})")

    def _say(self, line: str) -> None:
        self.lines.append("  " * self._depth + line)

    def _temporary(self, expression: str) -> str:
        name = self._fresh("t")
        # C++ lets no goto pass an initialiser.
        self._say(f"{self._real} {name}; {name} = {expression};")
        return name

    def _compute(self, name: str, *operands: Any) -> str:
        if name == "const":
            return _literal(operands[0], self.dtype)
        call = (
            f"{name.removeprefix('const')}{'f' * (self.dtype == 'float32')}({', '.join(operands)})"
        )
        return self._temporary(_FORMS[name].format(*operands) if name in _FORMS else call)

    def _truncate(self, value: str) -> str:
        return f"(int){value}"

    def _convert(self, index: Index) -> str:
        return self._temporary(index.name)

    def _declare(self, name: str, size: int) -> None:
        self.head.append(f"{self._real} {name}[{size}] = {{0}};")

    def _table(self, name: str, values: Array) -> str:
        return table(name, values, self.dtype)

    def _load(self, variable: Variable, offset: Size) -> str:
        return self._temporary(f"{variable.name}[{offset}]")

    def _store(self, variable: Variable, offset: Size, value: str) -> None:
        self._say(f"{variable.name}[{offset}] = {value};")

    @contextmanager
    def _counted(self, start: Size, stop: Size) -> Iterator[str]:
        counter = self._fresh("i")
        self._say(f"for ({self._counter} {counter} = {start}; {counter} < {stop}; {counter}++) {{")
        self._depth += 1
        yield counter
        self._depth -= 1
        self._say("}")

    def _jump_unless(self, condition: str, label: str) -> None:
        self._targets.add(label)
        self._say(f"if ({condition} == 0) goto {label};")

    def _label(self, label: str) -> None:
        if label in self._targets:
            self._say(f"{label}:;")
