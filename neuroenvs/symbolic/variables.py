"""The arrays and indices of a program that is being generated."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import casadi

from neuroenvs.symbolic.graph import Number, column, symbolic

if TYPE_CHECKING:
    from neuroenvs.symbolic.code import Code, Generator


@dataclass(frozen=True)
class Index:
    """A whole number that is known only at run time, such as the counter of a loop."""

    code: "Generator"
    name: str

    def __str__(self) -> str:
        return self.name

    def __add__(self, other: "Size") -> "Index":
        return self if other == 0 else self.code.integer("+", self, other)

    def __mul__(self, other: "Size") -> "Index":
        return self if other == 1 else self.code.integer("*", self, other)

    def __sub__(self, other: "Size") -> "Index":
        return self + other * -1

    def __rsub__(self, other: "Size") -> "Index":
        return self * -1 + other

    def __divmod__(self, other: "Size") -> tuple["Index", "Index"]:
        return self.code.integer("/", self, other), self.code.integer("%", self, other)

    __radd__, __rmul__ = __add__, __mul__


Size: TypeAlias = Any
"""An int or an `Index`."""


@dataclass
class Variable:
    """An array, or a view of one. Indexing it reads `SX` values, and assigning to it writes them.

    Attributes:
        dtype: The NumPy type of an array that all lanes share. None if each lane has its own.
        plane: The distance from an entry to its tangent, or 0 if it carries none.
        seed: For an independent variable, the direction of the derivative by its first entry.
        across: Whether each lane has its own entries, side by side, although it has a `dtype`.
    """

    code: "Code"
    name: str
    shape: tuple[Size, ...]
    dtype: str | None = None
    plane: int = 0
    seed: int | None = None
    offset: Size = 0
    strides: tuple[Size, ...] = ()
    across: bool = False

    def view(self, *key: Any) -> Self:
        """The part that indices and slices select, without reading it."""
        strides = self.strides or [math.prod(self.shape[k + 1 :]) for k in range(len(self.shape))]
        offset, kept = self.offset, []
        for part, size, stride in itertools.zip_longest(key, self.shape, strides):
            if part is None or isinstance(part, slice):
                start, stop = (part.start or 0, part.stop) if part else (0, None)
                kept.append(((size if stop is None else stop) - start, stride))
                part = start
            offset = offset + part * stride if part != 0 else offset
        shape, steps = zip(*kept, strict=True) if kept else ((), ())
        return replace(self, shape=shape, offset=offset, strides=steps)

    def rows(self, first: Size, count: int) -> Self:
        """A view of `count` rows from a `first` one, which may be known only at run time."""
        return replace(self.view(), shape=(count, *self.shape[1:]), offset=self.view(first).offset)

    def part(self, first: int, shape: tuple[int, ...]) -> Self:
        """A view of a vector's entries from a `first` one on, in another shape."""
        (step,) = self.strides or (1,)
        strides = tuple(step * math.prod(shape[k + 1 :]) for k in range(len(shape)))
        return replace(self, shape=shape, offset=self.offset + first * step, strides=strides)

    def tangent(self, plane: int = 1) -> Self:
        """A view of the derivatives along the directions whose bits are set in `plane`."""
        return replace(self, plane=0, offset=self.offset + plane * self.plane)

    @property
    def T(self) -> Self:
        """The transposed view."""
        return replace(self, shape=self.shape[::-1], strides=self.view().strides[::-1])

    @property
    def value(self) -> Number:
        """All entries: a scalar, a column or a matrix."""
        if not self.shape:
            return self.code.read(self, self.offset)
        values = column(*(self.code.read(self, offset) for offset in self._offsets()))
        return values.reshape(self.shape[::-1]).T if len(self.shape) == 2 else values

    @value.setter
    def value(self, values: Number) -> None:
        offsets, values = self._offsets(), column(symbolic(values).T)
        if values.numel() != len(offsets):
            values = values + casadi.SX.zeros(len(offsets))
        self.code.write(self, offsets, values)

    def __getitem__(self, key: Any) -> Number:
        return self.view(*key if isinstance(key, tuple) else (key,)).value

    def __setitem__(self, key: Any, values: Number) -> None:
        self.view(*key if isinstance(key, tuple) else (key,)).value = values

    def _offsets(self) -> list[Size]:
        strides = self.view().strides
        return [
            self.offset + sum(i * stride for i, stride in zip(place, strides, strict=True) if i)
            for place in itertools.product(*map(range, self.shape))
        ]
