"""A mechanism that is a sum of terms. With L = ½ vᵀ M(q) v − V(q), its equation of motion is

    M v̇ = −Ṁ v + ½ ∇(vᵀ M v) − ∇V + friction + inputs + networks(q, v, u)

`TermSum` has its terms built into its kernels. `TermTable` runs the same code on a table of terms
that it is handed at run time, so that a fit can try thousands of sums with no new compilation.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import casadi
import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.compiled.impacts import Contacts
from neuroenvs.mechanics.mechanism import Mechanism
from neuroenvs.mechanics.terms import (
    FRICTION,
    FRICTIONS,
    GAP,
    INELASTICITY,
    INPUT,
    MASS,
    POTENTIAL,
    SHAPES,
    SHAPES_OF,
    Term,
)
from neuroenvs.symbolic.code import Code
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number, column
from neuroenvs.symbolic.variables import Size, Variable

_VARIANTS = [(kind, shape) for kind, shapes in SHAPES_OF.items() for shape in shapes]
_MOTION, _CONTACT = (MASS, POTENTIAL, FRICTION, INPUT), (GAP, INELASTICITY)
COEFFICIENT, _VARIANT, _I, _J, _WIDTH, _ENTRIES, _DIRECTION = range(7)  # The columns of a table.


class _Row(NamedTuple):
    """A term as code sees it. `variants` enters the block of each kind and shape that it may be."""

    variants: Callable[[], Iterable[tuple[str, str]]]
    direction: Callable[[], Iterable[tuple[Size, Number]]]  # Its coordinates, with their weights.
    coefficient: Number
    i: Size
    j: Size
    width: Number


def _ridge(shape: str, z: Number) -> tuple[Number, Number]:
    """A shape's value and slope."""
    symbol = casadi.SX.sym("z")
    value = SHAPES[shape](symbol)
    return casadi.Function("ridge", [symbol], [value, casadi.gradient(value, symbol)])(z)


@dataclass(frozen=True)
class TermSum(Mechanism):
    """Its parameters are the "coefficients", and the weights of the `networks`."""

    terms: tuple[Term, ...]

    def motion(
        self, code: Code, q: Number, v: Number, u: Variable, p: Parameters
    ) -> tuple[Number, Number]:
        code, n = self._working(code), self.spec.coordinates
        mass, force = code.array(n, n, value=0), code.array(n, value=0)
        q, v = code.array(n, value=q), code.array(n, value=v)
        for row in self._rows(code, p, _MOTION):
            along, pull, c, i, j = code.array(2, value=0), code.array(value=0), *row[2:5]
            for k, weight in row.direction():
                along.value += weight * column(q[k], v[k])
            z, speed = along[0], along[1]
            for kind, shape in row.variants():
                if kind == MASS:
                    value, slope = _ridge(shape, z)
                    mass[i, j] += c * value
                    slope *= c * (1 - 0.5 * (code.number(i) == code.number(j)))
                    if not slope.is_zero():
                        force[i] -= slope * (speed * v[j])
                        force[j] -= slope * (speed * v[i])
                        pull.value = slope * (v[i] * v[j])
                elif kind == POTENTIAL:
                    pull.value = -c * _ridge(shape, z)[1]
                elif kind == FRICTION:
                    pull.value = -c * FRICTIONS[shape].law(z, speed, row.width)
                else:
                    pull.value = c * u[i]
            for k, weight in row.direction():
                force[k] += weight * pull.value
        return mass, force.value

    def contacts(self, code: Code, p: Parameters) -> Contacts:
        code, pairs = self._working(code), self.spec.pairs
        normals = code.array(pairs, self.spec.coordinates, value=0)
        offsets, restitution = code.array(pairs, value=0), code.array(pairs, value=1)
        for row in self._rows(code, p, _CONTACT):
            for kind, shape in row.variants():
                if kind == INELASTICITY:
                    restitution[row.i] -= row.coefficient
                elif shape == "1":
                    offsets[row.i] += row.coefficient
                else:
                    for k, weight in row.direction():
                        normals[row.i, k] += weight * row.coefficient
        return Contacts(normals.value, offsets.value, restitution.value)

    def _working(self, code: Code) -> Code:
        """Known terms are added up on the spot, into one graph."""
        return Code()

    def _rows(self, code: Any, p: Parameters, kinds: Sequence[str]) -> Iterator[_Row]:
        for k, term in enumerate(self.terms):
            if term.kind in kinds:
                entries = [(i, weight) for i, weight in enumerate(term.direction) if weight]
                yield _Row([term[:2]].copy, entries.copy, p["coefficients"][k], *term[3:])


@dataclass(frozen=True)
class TermTable(TermSum):
    """It has no `terms` of its own. Its last parameters are the "count" and the "table" of them."""

    def _working(self, code: Code) -> Code:
        return code

    def _rows(self, code: Any, p: Parameters, kinds: Sequence[str]) -> Iterator[_Row]:
        for k in code.range(code.index(p["count"].value)):
            row = p["table"].view(k)

            def variants(row: Variable = row) -> Iterator[tuple[str, str]]:
                for kind in kinds:
                    first = _VARIANTS.index((kind, SHAPES_OF[kind][0]))
                    place = row[_VARIANT] - first
                    with code.when((place >= 0) * (place < len(SHAPES_OF[kind]))):
                        for number, shape in enumerate(SHAPES_OF[kind]):
                            with code.when(place == number):
                                yield kind, shape

            def direction(row: Variable = row) -> Iterator[tuple[Size, Number]]:
                for entry in code.range(code.index(row[_ENTRIES])):
                    yield code.index(row[_DIRECTION + 2 * entry]), row[_DIRECTION + 1 + 2 * entry]

            i, j = code.index(row[_I]), code.index(row[_J])
            yield _Row(variants, direction, row[COEFFICIENT], i, j, row[_WIDTH])


def table_row(term: Term) -> Array:
    """A term's row in the table, with the coefficient 0."""
    entries = [number for pair in enumerate(term.direction) if pair[1] for number in pair]
    head = [0.0, _VARIANTS.index(term[:2]), *term[3:], len(entries) // 2]
    return np.array(head + entries + [0] * (2 * len(term.direction) - len(entries)))
