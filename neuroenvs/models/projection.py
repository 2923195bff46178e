"""The nearest vector that an env could really give or take."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

from neuroenvs.symbolic.code import Algebra

_TINY = 1e-30  # Keeps the radius of a circle from being zero.


@dataclass(frozen=True)
class Projection:
    """What some entries of a vector of this `size` must be.

    Attributes:
        circles: Pairs of entries that are the sine and the cosine of one angle.
        choices: The start and the end of each one-hot stretch.
        whole: The entries that are whole numbers.
    """

    size: int
    circles: tuple[tuple[int, int], ...] = ()
    choices: tuple[tuple[int, int], ...] = ()
    whole: tuple[int, ...] = ()

    def check(self) -> None:
        """Raise a ValueError unless its entries are those of such a vector."""
        ends = [i for a, b in self.choices for i in (a, b - 1)]
        if not set(chain(*self.circles, ends, self.whole)) <= set(range(self.size)):
            raise ValueError(f"it constrains an entry that is not among {self.size}")

    def __call__(self, algebra: Algebra, x: Any) -> Any:
        if not (self.circles or self.choices or self.whole):
            return x
        entries = [x[i : i + 1] for i in range(self.size)]
        for i, j in self.circles:
            radius = algebra.sqrt(entries[i] ** 2 + entries[j] ** 2 + _TINY)
            entries[i], entries[j] = entries[i] / radius, entries[j] / radius
        for a, b in self.choices:
            hot = 1 + algebra.floor(algebra.clip(x[a:b] - algebra.peak(x[a:b]), -1.0, 0.0))
            entries[a:b] = [hot[i : i + 1] for i in range(b - a)]
        for i in self.whole:
            entries[i] = algebra.floor(entries[i] + 0.5)
        return algebra.join(*entries)
