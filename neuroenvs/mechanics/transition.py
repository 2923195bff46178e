"""Steps that networks predict outright."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from neuroenvs.arrays import Array
from neuroenvs.mechanics.network import Perceptron
from neuroenvs.mechanics.projection import Projection
from neuroenvs.symbolic.code import Algebra, Generator
from neuroenvs.symbolic.equation import Equation, Parameters
from neuroenvs.symbolic.variables import Variable


@dataclass(frozen=True)
class Formula(Equation):
    """A step with no integrator, which is the same formula in every algebra."""

    dense = True

    def advance(self, code: Generator, x: Variable, u: Variable, p: Parameters) -> None:
        x.value = self.step(code, p, x[: self.spec.states], u.value)

    def unrolled(
        self, algebra: Algebra, values: Mapping[str, Array], substeps: int
    ) -> Callable[[Parameters, Any, Any], Any]:
        return partial(self.step, algebra)

    @abstractmethod
    def step(self, algebra: Algebra, p: Parameters, x: Any, u: Any) -> Any:
        """The outputs."""


@dataclass(frozen=True)
class Transition(Formula):
    """x' = x + network(x, u), put back on the `circles` and between "low" and "high".

    The network's outputs are the change of state, then the signals.
    """

    network: Perceptron
    circles: tuple[tuple[int, int], ...] = ()

    def step(self, algebra: Algebra, p: Parameters, x: Any, u: Any) -> Any:
        n, out = self.spec.states, self.network(algebra, algebra.join(x, u), p)
        x = Projection(n, self.circles)(algebra, x + out[:n])
        return algebra.join(algebra.clip(x, p["low"][:], p["high"][:]), out[n:])
