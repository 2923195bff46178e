"""A step that one network predicts outright."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from neuroenvs.arrays import Array
from neuroenvs.mechanics.network import Perceptron
from neuroenvs.symbolic.code import Algebra, Generator
from neuroenvs.symbolic.equation import Equation, Parameters
from neuroenvs.symbolic.variables import Variable

_TINY = 1e-30  # Keeps the radius of a circle from being zero.


@dataclass(frozen=True)
class Transition(Equation):
    """x' = x + network(x, u), put back on the `circles` and between "low" and "high".

    A circle is a pair of entries that are the sine and the cosine of one angle. The network's
    outputs are the change of state, then the signals.
    """

    network: Perceptron
    circles: tuple[tuple[int, int], ...] = ()

    dense = True

    def advance(self, code: Generator, x: Variable, u: Variable, p: Parameters) -> None:
        x.value = self.step(code, p, x[: self.spec.states], u.value)

    def unrolled(
        self, algebra: Algebra, values: Mapping[str, Array], substeps: int
    ) -> Callable[[Parameters, Any, Any], Any]:
        return partial(self.step, algebra)

    def step(self, algebra: Algebra, p: Parameters, x: Any, u: Any) -> Any:
        """The outputs, in any algebra."""
        n, out = self.spec.states, self.network(algebra, algebra.join(x, u), p)
        x = x + out[:n]
        for pair in self.circles:
            entries = [x[i : i + 1] for i in range(n)]
            radius = algebra.sqrt(sum(entries[i] ** 2 for i in pair) + _TINY)
            x = algebra.join(*(e / radius if i in pair else e for i, e in enumerate(entries)))
        return algebra.join(algebra.clip(x, p["low"][:], p["high"][:]), out[n:])
