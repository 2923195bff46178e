"""Programs as LLVM's assembly, in which each number is a vector of `width` lanes.

No arithmetic is left to the optimiser's choice: products are fused into sums here. So a row's
result does not depend on the width, on its neighbours, or on which kernel computed it.
"""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import casadi
import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.symbolic import elementary
from neuroenvs.symbolic.code import rounded
from neuroenvs.symbolic.graph import Number, column
from neuroenvs.symbolic.program import Program
from neuroenvs.symbolic.variables import Index, Size, Variable

_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_INTRINSICS = {name: name for name in ("sqrt", "fabs", "floor", "ceil", "fmuladd", "copysign")}
_INTRINSICS |= {"fmin": "minnum", "fmax": "maxnum"}
_INTEGERS = {"+": "add nsw", "*": "mul nsw", "/": "udiv", "%": "urem"}
_ELEMENTS = {"float64": "double", "float32": "float", "bool": "i8"}
_CASTS: dict[Any, str] = {("float64", "float32"): "fptrunc", ("float32", "float64"): "fpext"}
_CASTS |= {(real, "bool"): "fptoui" for real in ("float64", "float32")}
_CASTS |= {("bool", real): "uitofp" for real in ("float64", "float32")}
_LARGEST_ON_STACK, _LINE = 2**16, 64  # Bytes in one array, and in a line of the cache.
# The offsets of fields in NumPy's array and dtype objects, which are part of its binary interface.
_DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = (object.__basicsize__ + 8 * k for k in (0, 1, 2, 5, 6))
_LETTER = object.__basicsize__ + 9
_C_ORDERED, _WRITEABLE = 0x1, 0x400

PYTHON_SYMBOLS = (
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
    "Py_BuildValue",
    "PyErr_SetString",
    "PyExc_ValueError",
)
_MODULE = """{head}
@none = private constant [1 x i8] c"\\00"
@unfit = private constant [56 x i8] c"array is read-only or of the wrong shape, type or order\\00"
@PyExc_ValueError = external global ptr
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @Py_BuildValue(ptr, ...)
declare void @PyErr_SetString(ptr, ptr)
declare noalias ptr @malloc(i64)
declare void @free(ptr)

define ptr @kernel(ptr %self, ptr %arguments, i64 %count) nounwind {{
%thread = call ptr @PyEval_SaveThread()
%fit = alloca i1
store i1 false, ptr %fit
{entry}
%complete = icmp eq i64 %count, {count}
br i1 %complete, label %body, label %end
body:
{body}
store i1 true, ptr %fit
br label %end
end:
{ending}
call void @PyEval_RestoreThread(ptr %thread)
%done = load i1, ptr %fit
br i1 %done, label %return, label %raise
return:
%result = call ptr (ptr, ...) @Py_BuildValue(ptr @none)
ret ptr %result
raise:
%error = load ptr, ptr @PyExc_ValueError
call void @PyErr_SetString(ptr %error, ptr @unfit)
ret ptr null
}}"""


class LLVM(Program):
    """Writes `kernel`, a Python function of NumPy arrays, which it checks before it reads them."""

    def __init__(self, width: int = 1, order: int = 0, dtype: str = "float64") -> None:
        self.width, self._count, self._sizes = width, 0, dict[str, Index]()
        self._entry, self._ending, self._external = list[str](), list[str](), set[str]()
        self._definitions: dict[str, tuple[Any, ...]] = {}
        self._lane: Index | None = None
        self._flags: dict[str, int] = {}  # Those that each argument must have.
        self._element, self._bytes = _ELEMENTS[dtype], np.dtype(dtype).itemsize
        super().__init__(order, dtype)

    def argument(self, *shape: int | str, dtype: str | None = None) -> Variable:
        dtype = dtype or self.dtype

        def field(base: str, offset: int, kind: str) -> str:
            place = self._emit(f"getelementptr i8, ptr {base}, i64 {offset}")
            return self._emit(f"load {kind}, ptr {place}")

        def require(kind: str, found: str, wanted: Size | str) -> None:
            fits, on = self._emit(f"icmp eq {kind} {found}, {wanted}"), self._fresh("on")
            self.lines.append(f"br i1 {fits}, label %{on}, label %end\n{on}:")

        array, self._count = field("%arguments", 8 * self._count, "ptr"), self._count + 1
        require("i32", field(array, _RANK, "i32"), len(shape))
        require("i8", field(field(array, _DTYPE, "ptr"), _LETTER, "i8"), ord(np.dtype(dtype).char))
        name = field(array, _DATA, "ptr")[1:]
        self._flags[name], needed = _C_ORDERED, self._emit(f"load i32, ptr @{name}.flags")
        require("i32", self._emit(f"and i32 {field(array, _FLAGS, 'i32')}, {needed}"), needed)
        sizes = []
        for axis, size in enumerate(shape):
            found = Index(self, field(field(array, _SHAPE, "ptr"), 8 * axis, "i64"))
            sizes.append(self._sizes.setdefault(size, found) if isinstance(size, str) else size)
            require("i64", found.name, sizes[-1])
        return Variable(self, name, tuple(sizes), dtype)

    def lanes(self) -> Iterator[Size]:
        for back in self.range(self.width, rolled=True):
            self._lane = self.width - 1 - back
            yield self._lane
        self._lane = None

    def source(self) -> str:
        """The module's text."""
        flags = [f"@{name}.flags = private constant i32 {k}" for name, k in self._flags.items()]
        parts = self.head + flags, sorted(self._external), self._entry, self.lines, self._ending
        head, external, entry, body, ending = ("\n".join(lines) for lines in parts)
        return _MODULE.format(
            head=f"{head}\n{external}", count=self._count, entry=entry, body=body, ending=ending
        )

    def integer(self, sign: str, a: Size, b: Size) -> Index:
        return Index(self, self._emit(f"{_INTEGERS[sign]} i64 {a}, {b}"))

    def least(self, a: Size, b: Size) -> Index:
        return Index(self, self._emit(f"call i64 @llvm.smin.i64(i64 {a}, i64 {b})"))

    def largest(self, value: Number) -> Number:
        if self._lanes == 1:
            return value
        (lanes,) = self._evaluate(column(value))
        reduced = self._emit(f"call {self._element} @llvm.vector.reduce.fmax({self._real} {lanes})")
        return casadi.SX.sym(self._repeat(reduced))

    @property
    def _lanes(self) -> int:
        return self.width if self._lane is None else 1

    @property
    def _real(self) -> str:
        return self._vector(self._element)

    def _vector(self, element: str) -> str:
        return f"<{self._lanes} x {element}>" if self._lanes > 1 else element

    def _emit(self, instruction: str) -> str:
        name = self._fresh("%t")
        self.lines.append(f"{name} = {instruction}")
        return name

    def _repeat(self, scalar: str) -> str:
        if self._lanes == 1:
            return scalar
        first = self._emit(f"insertelement {self._real} poison, {self._element} {scalar}, i64 0")
        mask = f"{self._vector('i32')} zeroinitializer"
        return self._emit(f"shufflevector {self._real} {first}, {self._real} poison, {mask}")

    def _literal(self, value: float) -> str:
        return f"0x{struct.pack('>d', rounded(value, self.dtype)).hex()}"

    def _operate(self, *operation: Any) -> str:
        name, *operands = operation
        if name == "const":
            literal = self._literal(*operands)
            return f"splat ({self._element} {literal})" if self._lanes > 1 else literal
        for k in (0, 1) if name in ("add", "sub") else ():
            kind, *factors = self._definitions.get(operands[k], ("",))
            if kind == "mul":
                terms = [factors[0], factors[1], operands[1 - k]]
                if name == "sub":
                    terms[2 - 2 * k] = self._operate("neg", terms[2 - 2 * k])
                self._definitions[result := self._operate("fmuladd", *terms)] = ("fmuladd",)
                return result
        self._definitions.setdefault(result := super()._operate(*operation), operation)
        return result

    def _compute(self, name: str, *operands: Any) -> str:
        do, real, a, b = self._operate, self._real, operands[0], operands[-1]
        zero, one = do("const", 0.0), do("const", 1.0)

        def choose(test: str, x: str, y: str, yes: str = one) -> str:
            holds = self._emit(f"fcmp {test} {real} {x}, {y}")
            return self._emit(f"select {self._vector('i1')} {holds}, {real} {yes}, {real} {zero}")

        if name in _ARITHMETIC:
            return self._emit(f"{_ARITHMETIC[name]} {real} {', '.join(operands)}")
        if name in _COMPARISONS:
            return choose(_COMPARISONS[name], a, b)
        if name in _INTRINSICS:
            typed = ", ".join(f"{real} {operand}" for operand in operands)
            return self._emit(f"call {real} @llvm.{_INTRINSICS[name]}({typed})")
        rules: dict[str, Callable[[], str]] = {
            "sq": lambda: do("mul", a, a),
            "twice": lambda: do("add", a, a),
            "inv": lambda: do("div", one, a),
            "not": lambda: do("eq", a, zero),
            "and": lambda: choose("une", a, zero, do("ne", b, zero)),
            "or": lambda: do("not", do("and", do("not", a), do("not", b))),
            "if_else_zero": lambda: choose("une", a, zero, b),
            "sign": lambda: do("sub", do("lt", zero, a), do("lt", a, zero)),
            "sin": lambda: self._wave(a)[0],
            "cos": lambda: self._wave(a)[1],
            "tanh": lambda: elementary.hyperbolic_tangent(self.dtype).evaluate([a], do)[0],
        }
        return (
            rules[name]() if name in rules else self._library(name.removeprefix("const"), operands)
        )

    def _wave(self, angle: str) -> list[str]:
        """The sine and cosine. Those of a sum of angles come from the angle-sum rules."""
        do, (name, *parts) = self._operate, self._definitions.get(angle, ("",))
        if name == "neg":
            return [do("neg", do("sin", *parts)), do("cos", *parts)]
        if name not in ("add", "sub"):
            return elementary.sine_and_cosine(self.dtype).evaluate([angle], do)
        (s, c), (t, d) = ((do("sin", part), do("cos", part)) for part in parts)
        other = "sub" if name == "add" else "add"
        return [
            do(name, do("mul", s, d), do("mul", c, t)),
            do(other, do("mul", c, d), do("mul", s, t)),
        ]

    def _library(self, name: str, operands: tuple[str, ...]) -> str:
        """Call the C library's function of this name, lane by lane."""
        real, name, result = self._element, name + "f" * (self._element == "float"), "poison"
        self._external.add(f"declare {real} @{name}({', '.join([real] * len(operands))})")
        for lane in range(self._lanes):
            values = ", ".join(f"{real} {self._extract(operand, lane)}" for operand in operands)
            value = self._emit(f"call {real} @{name}({values})")
            if self._lanes == 1:
                return value
            result = self._emit(f"insertelement {self._real} {result}, {real} {value}, i64 {lane}")
        return result

    def _extract(self, value: str, lane: int) -> str:
        whole = self._lanes == 1
        return value if whole else self._emit(f"extractelement {self._real} {value}, i64 {lane}")

    def _truncate(self, value: str) -> str:
        return self._emit(f"fptosi {self._element} {self._extract(value, 0)} to i64")

    def _convert(self, index: Index) -> str:
        return self._repeat(self._emit(f"sitofp i64 {index} to {self._element}"))

    def _declare(self, name: str, size: int) -> None:
        if (needed := self._bytes * size * self.width) <= _LARGEST_ON_STACK:
            self._entry.append(
                f"%{name} = alloca [{needed} x i8], align {self._bytes * self.width}"
            )
        else:
            self._entry += [
                f"%{name}.block = call ptr @malloc(i64 {needed + _LINE})",
                f"%{name}.past = getelementptr i8, ptr %{name}.block, i64 {_LINE}",
                f"%{name} = call ptr @llvm.ptrmask(ptr %{name}.past, i64 {-_LINE})",
            ]
            self._ending.append(f"call void @free(ptr %{name}.block)")

    def _table(self, name: str, values: Array) -> str:
        entries = ", ".join(f"{self._element} {self._literal(value)}" for value in values)
        self._entry.append(f"%{name} = getelementptr i8, ptr @{name}, i64 0")
        return f"@{name} = private constant [{len(values)} x {self._element}] [{entries}]"

    def _place(self, variable: Variable, offset: Size) -> tuple[str, str]:
        """The type of an entry in memory, and its address and alignment as operands."""
        dtype, own = variable.dtype or self.dtype, variable.across or not variable.dtype
        offset = offset if variable.dtype else offset * self.width
        element, offset = _ELEMENTS[dtype], offset + (self._lane or 0) if own else offset
        place = self._emit(f"getelementptr inbounds {element}, ptr %{variable.name}, i64 {offset}")
        return self._vector(
            element
        ) if own else element, f"{place}, align {np.dtype(dtype).itemsize}"

    def _load(self, variable: Variable, offset: Size) -> str:
        kind, place = self._place(variable, offset)
        value = self._emit(f"load {kind}, ptr {place}")
        shared = variable.dtype and not variable.across
        if cast := _CASTS.get((variable.dtype, self.dtype)):
            value = self._emit(
                f"{cast} {kind} {value} to {self._element if shared else self._real}"
            )
        return self._repeat(value) if shared else value

    def _store(self, variable: Variable, offset: Size, value: str) -> None:
        if variable.name in self._flags:
            self._flags[variable.name] |= _WRITEABLE
        kind, place = self._place(variable, offset)
        if cast := _CASTS.get((self.dtype, variable.dtype)):
            value = self._emit(f"{cast} {self._real} {value} to {kind}")
        self.lines.append(f"store {kind} {value}, ptr {place}")

    @contextmanager
    def _counted(self, start: Size, stop: Size) -> Iterator[str]:
        before, test, body, last, end, following = map(self._fresh, [*"bcdef", "%n"])
        self._label(before)
        self._label(test)
        counter = self._emit(f"phi i64 [{start}, %{before}], [{following}, %{last}]")
        inside = self._emit(f"icmp slt i64 {counter}, {stop}")
        self.lines.append(f"br i1 {inside}, label %{body}, label %{end}\n{body}:")
        yield counter
        self._label(last)
        self.lines.append(f"{following} = add nsw i64 {counter}, 1\nbr label %{test}\n{end}:")

    def _jump_unless(self, condition: str, label: str) -> None:
        holds = self._emit(f"fcmp une {self._real} {condition}, zeroinitializer")
        on = self._fresh("on")
        if self._lanes > 1:
            holds = self._emit(f"call i1 @llvm.vector.reduce.or({self._vector('i1')} {holds})")
        self.lines.append(f"br i1 {holds}, label %{on}, label %{label}\n{on}:")

    def _label(self, label: str) -> None:
        self.lines.append(f"br label %{label}\n{label}:")
