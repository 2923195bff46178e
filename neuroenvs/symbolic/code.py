"""Writing programs by tracing: loops, branches and arrays around `SX` expressions.

A function that takes a `Code` is an algorithm in every form at once. `Code` itself runs it on the
spot, which unrolls it into one `SX` graph. A `Generator` writes it down as source instead, and
can add the tangent of every assignment: that is forward-mode differentiation of the whole program.
"""

import ctypes
import itertools
import math
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, TypeAlias

import casadi
import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.symbolic.graph import Graph, Number, clip, column
from neuroenvs.symbolic.variables import Index, Size, Variable

Algebra: TypeAlias = Any
"""A `Code`, or the `Tensors` of torch, which has its methods from `join` to `call`."""

_SMALL, _LONGEST_LOOP, _LONGEST_SUM = 8, 3, 32  # The largest of each that is unrolled.


def rounded(value: float, dtype: str) -> float:
    """The nearest number of that type, which may be infinite."""
    return ctypes.c_float(value).value if dtype == "float32" else float(value)


class Code:
    """Runs an algorithm on `SX` values, and so gives a graph with no loop or branch in it."""

    dtype = "float64"
    join, total, clip = staticmethod(column), staticmethod(casadi.sum1), staticmethod(clip)
    sin, cos, tanh = staticmethod(casadi.sin), staticmethod(casadi.cos), staticmethod(casadi.tanh)
    sqrt, abs, exp = staticmethod(casadi.sqrt), staticmethod(casadi.fabs), staticmethod(casadi.exp)
    log1p = staticmethod(casadi.log1p)
    floor, peak = staticmethod(casadi.floor), staticmethod(casadi.mmax)
    minimum, maximum = staticmethod(casadi.fmin), staticmethod(casadi.fmax)

    def __init__(self) -> None:
        self._cells: dict[tuple[str, Size], Number] = {}
        self._numbers = itertools.count()

    @staticmethod
    def silu(z: Number) -> Number:
        """z times its logistic function."""
        return 0.5 * z * (1.0 + casadi.tanh(0.5 * z))

    def layer(self, weights: Variable, x: Any, bias: Any = None, activation: Any = None) -> Any:
        """activation(weights x + bias). Index the result to get its values."""
        z = weights.value @ x[:] + (0 if bias is None else bias[:])
        return activation(z) if activation else z

    def constant(self, values: Array) -> Variable:
        """An array of known numbers."""
        return self.array(*values.shape, value=values)

    def table(self, entries: Sequence[int]) -> Callable[[Size], Size]:
        """A function from an index to that one of some whole numbers."""
        return entries.__getitem__

    def call(self, function: casadi.Function, argument: Number) -> Number:
        """The result of a function of one column."""
        return function(argument)

    def array(self, *shape: int, value: Number = None, plain: bool = False) -> Variable:
        """A new array, which is a scalar without a shape. A `plain` one carries no tangents."""
        variable = self._allocate(shape, plain)
        if value is not None:
            variable.value = value
        return variable

    def range(self, *bounds: Size, rolled: bool = False) -> Iterator[Size]:
        """The counter of a loop, as Python's `range` gives it."""
        return iter(range(*bounds))

    def sum(self, count: Size, term: Callable[[Size], Number]) -> Number:
        """term(0) + … + term(count − 1), of scalars."""
        return sum(map(term, range(count)), casadi.SX(0))

    def sized(self, n: int, small: int = _SMALL) -> "Code":
        """The code to use for work of this size. Small work is unrolled, which drops its zeros."""
        return Code() if n <= small else self

    def when(self, condition: Number) -> AbstractContextManager[None]:
        """A block that may be skipped if the condition holds in no lane."""
        return nullcontext()

    def number(self, index: Size) -> Number:
        """An index as a value."""
        return index

    def read(self, variable: Variable, offset: Size) -> Number:
        """The value of one entry."""
        return self._cells[variable.name, offset]

    def write(self, variable: Variable, offsets: list[Size], values: Number) -> None:
        """Set some entries."""
        for offset, value in zip(offsets, values.nonzeros(), strict=True):
            self._cells[variable.name, offset] = casadi.SX(value)

    def _allocate(self, shape: tuple[int, ...], plain: bool) -> Variable:
        return Variable(self, f"v{next(self._numbers)}", shape)


class Generator(Code, ABC):
    """Writes an algorithm as lines of source, with derivatives up to some `order`.

    Each symbol is named after the temporary that holds its value in the source.
    """

    units_at_once = 8  # Of a layer. Their sums overlap in the processor's pipeline.

    def __init__(self, order: int = 0, dtype: str = "float64") -> None:
        super().__init__()
        self.dtype = dtype
        self.order, self.lines = order, list[str]()
        self.controls_tangents = bool(order)  # Whether an integrator watches their error too.
        self.head: list[str] = []  # Declarations.
        self._known = ChainMap[tuple[Any, ...], str]()
        self._tangents: dict[str, list[Number]] = {}
        self._exits: list[str] = []
        self.directions = self.array(order, plain=True)
        """For each order, the number of the independent variable that a lane differentiates by."""

    def layer(self, weights: Variable, x: Any, bias: Any = None, activation: Any = None) -> Any:
        units, size = weights.shape
        inputs = x if isinstance(x, Variable) else self.array(size, value=x)
        out = self.array(units)

        self._multiply(weights, inputs, bias, out)
        for unit in self._units(units if activation else 0):
            out[unit] = activation(out[unit])
        return out

    def _multiply(self, weights: Variable, inputs: Variable, bias: Any, out: Variable) -> None:
        (units, size), block = weights.shape, self.units_at_once

        def add_up(first: Size, count: int) -> None:
            sums = self.array(count, value=0 if bias is None else bias.rows(first, count).value)
            for k in self.range(size, rolled=True):
                sums.value += weights.rows(first, count)[:, k] * inputs[k]
            out.rows(first, count).value = sums.value

        for index in self.range(units // block, rolled=units >= 2 * block):
            add_up(index * block, block)
        if units % block:
            add_up(units - units % block, units % block)

    def _units(self, count: int) -> Iterator[Size]:
        """A loop whose turns do not depend on each other."""
        return self.range(count)

    def constant(self, values: Array) -> Variable:
        table = Variable(self, self._fresh("c"), values.shape, self.dtype)
        self.head.append(self._table(table.name, np.append(values, 0.0)[: values.size or 1]))
        return table

    def table(self, entries: Sequence[int]) -> Callable[[Size], Size]:
        known = self.constant(np.array(entries, float))
        return lambda k: entries[k] if isinstance(k, int) else self.index(known[k])

    def range(self, *bounds: Size, rolled: bool = False) -> Iterator[Size]:
        start, stop = bounds if len(bounds) == 2 else (0, *bounds)
        if (
            not rolled
            and isinstance(start, int)
            and isinstance(stop, int)
            and stop <= start + _LONGEST_LOOP
        ):
            yield from range(start, stop)
            return
        with self._scope(), self._counted(start, stop) as counter:
            yield Index(self, counter)

    def sum(self, count: Size, term: Callable[[Size], Number]) -> Number:
        if isinstance(count, int) and count <= _LONGEST_SUM:
            return super().sum(count, term)
        total = self.array(value=0)
        for k in self.range(count):
            total.value += term(k)
        return total.value

    @contextmanager
    def when(self, condition: Number) -> Iterator[None]:
        end = self._fresh("end")
        self._jump_unless(self._evaluate(column(condition))[0], end)
        with self._scope():
            yield
        self._label(end)

    @contextmanager
    def loop(self, most: int) -> Iterator[None]:
        """A block that repeats until `repeat_while` ends it, or for `most` turns."""
        self._exits.append(self._fresh("end"))
        with self._scope(), self._counted(0, most):
            yield
        self._label(self._exits.pop())

    def repeat_while(self, condition: Number) -> None:
        """Leave the innermost `loop` if the condition holds in no lane."""
        self._jump_unless(self._evaluate(column(condition))[0], self._exits[-1])

    def index(self, value: Number) -> Index:
        """A whole number that is the same in all lanes, as an index."""
        return Index(self, self._truncate(*self._evaluate(column(value))))

    def number(self, index: Size) -> Number:
        return index if isinstance(index, int) else casadi.SX.sym(self._convert(index))

    def plain(self, value: Number) -> Number:
        """The value as a constant, with no tangent."""
        return self.array(value=value, plain=True).value

    def largest(self, value: Number) -> Number:
        """The largest value over the lanes."""
        return value

    def read(self, variable: Variable, offset: Size) -> Number:
        planes = range(2**self.order if variable.plane else 1)
        symbols = [casadi.SX.sym(self._load(variable, offset + k * variable.plane)) for k in planes]
        for k in planes if variable.plane else ():
            self._tangents[symbols[k].name()] = [symbols[k | 1 << d] for d in range(self.order)]
        if variable.seed is not None:
            seeds = self.directions.value == self.number(offset + variable.seed)
            self._tangents[symbols[0].name()] = casadi.vertsplit(seeds)
        return symbols[0]

    def write(self, variable: Variable, offsets: list[Size], values: Number) -> None:
        for level in range(self.order if variable.plane else 0):
            active = [s for s in casadi.symvar(values) if s.name() in self._tangents]
            seeds = column(*(self._tangents[symbol.name()][level] for symbol in active))
            tangents = casadi.jtimes(values, column(*active), seeds) if active else 0 * values
            values = column(values, tangents)
            offsets = offsets + [offset + (variable.plane << level) for offset in offsets]
        for offset, value in zip(offsets, self._evaluate(values), strict=True):
            self._store(variable, offset, value)

    def _allocate(self, shape: tuple[int, ...], plain: bool) -> Variable:
        # Odd distances keep rows, and an entry and its tangent, apart in the processor's cache.
        strides = (shape[1] | 1, 1) if len(shape) == 2 else ()
        size = (shape[0] * strides[0] if strides else math.prod(shape)) | 1
        variable = Variable(self, self._fresh("v"), shape, strides=strides)
        variable = variable if plain or not self.order else replace(variable, plane=size)
        self._declare(variable.name, size << self.order if variable.plane else size)
        return variable

    def _evaluate(self, values: Number) -> list[str]:
        graph = Graph(values)
        return graph.evaluate(graph.inputs, self._operate)

    def _operate(self, *operation: Any) -> str:
        """The temporary that holds an operation's result, which is computed once in a scope."""
        if operation not in self._known:
            self._known[operation] = self._compute(*operation)
        return self._known[operation]

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    def _fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    # What a language has to supply. Values are the names of temporaries, or literals.

    @abstractmethod
    def integer(self, sign: str, a: Size, b: Size) -> Index: ...
    @abstractmethod
    def _compute(self, name: str, *operands: Any) -> str: ...
    @abstractmethod
    def _truncate(self, value: str) -> str: ...
    @abstractmethod
    def _convert(self, index: Index) -> str: ...
    @abstractmethod
    def _declare(self, name: str, size: int) -> None: ...
    @abstractmethod
    def _table(self, name: str, values: Array) -> str: ...
    @abstractmethod
    def _load(self, variable: Variable, offset: Size) -> str: ...
    @abstractmethod
    def _store(self, variable: Variable, offset: Size, value: str) -> None: ...
    @abstractmethod
    def _counted(self, start: Size, stop: Size) -> AbstractContextManager[str]: ...
    @abstractmethod
    def _jump_unless(self, condition: str, label: str) -> None: ...
    @abstractmethod
    def _label(self, label: str) -> None: ...
