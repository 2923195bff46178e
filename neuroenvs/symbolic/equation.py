"""A step as an equation whose parameters are left open."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from neuroenvs.arrays import Array, Integers
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Algebra, Code, Generator
from neuroenvs.symbolic.variables import Variable

Parameters: TypeAlias = Mapping[str, Any]
"""Arrays by name, in the form that an algebra computes with."""

Layout: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]
"""The names and shapes of the arrays that lie end to end in a parameter vector."""


@dataclass(frozen=True)
class Equation(ABC):
    """Its fields are the structure of a step. Equal equations share their kernels."""

    spec: Spec

    @property
    def dense(self) -> bool:
        """Whether the step is mostly matrix products, which torch runs well itself."""
        return False

    @property
    def smooth(self) -> bool:
        """Whether the step can be `unrolled`."""
        return not self.spec.pairs

    @property
    def branches(self) -> bool:
        """Whether the step needs true branches, so that all lanes must hold the same state."""
        return False

    @abstractmethod
    def advance(self, code: Generator, x: Variable, u: Variable, p: Parameters) -> None:
        """Replace the n state entries at the start of x by the next ones, and write k signals."""

    @abstractmethod
    def unrolled(
        self, algebra: Algebra, values: Mapping[str, Array], substeps: int
    ) -> Callable[[Parameters, Any, Any], Any]:
        """The step (p, x, u) → outputs with no loop in it, or a ValueError that says why not.

        p holds the same `values` in the algebra's own form, for any dense layers.
        """


def unpack(vector: Variable, layout: Layout) -> Parameters:
    """Views of the arrays in a parameter vector."""
    views, offset = {}, 0
    for name, shape in layout:
        views[name], offset = vector.part(offset, shape), offset + math.prod(shape)
    return views


def layout_of(values: Mapping[str, Any]) -> Layout:
    """The names and shapes of some parameters."""
    return tuple((name, np.shape(value)) for name, value in values.items())


def vector_of(values: Mapping[str, Any]) -> Array:
    """Some parameters, end to end."""
    return np.concatenate([np.ravel(value) for value in values.values()], dtype=float)


def size_of(layout: Layout) -> int:
    """The length of the vector."""
    return sum(math.prod(shape) for _, shape in layout)


def places_of(layout: Layout) -> dict[str, Integers]:
    """Where each entry of each array is in the vector."""
    ends = np.cumsum([0, *(math.prod(shape) for _, shape in layout)])
    parts = zip(layout, pairwise(ends), strict=True)
    return {name: np.arange(*edges).reshape(shape) for (name, shape), edges in parts}


def constants(code: Code, values: Mapping[str, Array]) -> Parameters:
    """Known parameters, as arrays of the code."""
    return {name: code.constant(np.asarray(value)) for name, value in values.items()}
