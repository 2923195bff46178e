"""A sum of terms that reads them from a table at run time.

So a fit can try thousands of sums with no new compilation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.models.bodies.term_sum import Row, TermSum
from neuroenvs.models.bodies.terms import SHAPES_OF, Term
from neuroenvs.symbolic.code import Code
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number
from neuroenvs.symbolic.variables import Size, Variable

_VARIANTS = [(kind, shape) for kind, shapes in SHAPES_OF.items() for shape in shapes]
COEFFICIENT, _VARIANT, _I, _J, _WIDTH, _ENTRIES, _DIRECTION = range(7)  # The columns of a table.


@dataclass(frozen=True)
class TermTable(TermSum):
    """It has no `terms` of its own. Its last parameters are the "count" and the "table" of them."""

    def _working(self, code: Code) -> Code:
        return code

    def _rows(self, code: Any, p: Parameters, kinds: Sequence[str]) -> Iterator[Row]:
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
            yield Row(variants, direction, row[COEFFICIENT], i, j, row[_WIDTH])


def table_row(term: Term) -> Array:
    """A term's row in the table, with the coefficient 0."""
    entries = [number for pair in enumerate(term.direction) if pair[1] for number in pair]
    head = [0.0, _VARIANTS.index(term[:2]), *term[3:], len(entries) // 2]
    return np.array(head + entries + [0] * (2 * len(term.direction) - len(entries)))
