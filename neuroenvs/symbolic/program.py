"""Whole programs: functions of arrays that work on many rows at once."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from neuroenvs.symbolic.code import Generator
from neuroenvs.symbolic.variables import Size, Variable


@dataclass(frozen=True)
class Batch:
    """The items that the lanes of a program hold at one time, from the `first` on."""

    code: "Program"
    first: Size
    items: Size

    def __iter__(self) -> Iterator[Size]:
        """A loop in which each lane reads and writes arguments for its own item.

        Spare lanes repeat the last item, whose own lane comes after them.
        """
        for lane in self.code.lanes():
            yield self.code.least(self.first + lane, self.items - 1)

    def column(self, array: Variable) -> Variable:
        """Each lane's own column of an argument, whose last axis is padded to whole batches."""
        own = array.view(*[slice(None)] * (len(array.shape) - 1), self.first)
        return replace(own, across=True)


class Program(Generator):
    """A function of arrays, in which each number is a vector of `width` lanes."""

    width = 1

    @abstractmethod
    def argument(self, *shape: int | str, dtype: str | None = None) -> Variable:
        """The next argument: a C-ordered array, in which sizes of the same name are equal."""

    @abstractmethod
    def least(self, a: Size, b: Size) -> Size:
        """The smaller of two indices."""

    def lanes(self) -> Iterator[Size]:
        """A loop whose body runs in one lane at a time, from the last to the first."""
        yield 0

    def batches(self, items: Size, share: Variable | None = None) -> Iterator[Batch]:
        """A loop over `width` items at a time, or over the `share` (2,) of those batches."""
        every = 0, divmod(items + (self.width - 1), self.width)[0]
        bounds = every if share is None else (self.index(share[0]), self.index(share[1]))
        for batch in self.range(*bounds, rolled=True):
            yield Batch(self, batch * self.width, items)

    def map(
        self, function: Callable[..., Any], inputs: list[Variable], outputs: list[Variable]
    ) -> None:
        """Fill each row of the outputs with the function's results for that row of the inputs."""
        given, results = ([self.array(*a.shape[1:]) for a in side] for side in (inputs, outputs))
        for rows in self.batches(inputs[0].shape[0]):
            for row in rows:
                for own, array in zip(given, inputs, strict=True):
                    own.value = array[row]
            for own, value in zip(results, function(*given), strict=True):
                own.value = value
            for row in rows:
                for own, array in zip(results, outputs, strict=True):
                    array[row] = own.value
