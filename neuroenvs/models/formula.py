"""Bodies whose step needs no integrator, and is the same formula in every algebra."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from neuroenvs.arrays import Array
from neuroenvs.models.part import Body, Part
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Algebra, Generator
from neuroenvs.symbolic.equation import Equation, Parameters
from neuroenvs.symbolic.variables import Variable


@dataclass(frozen=True)
class Map(Body):
    """A body in discrete time. It has no joints for other parts to attach to."""

    dense: ClassVar[bool] = True
    """Whether its step is a formula in every algebra, and else only in generated code."""

    @abstractmethod
    def step(self, algebra: Algebra, spec: Spec, p: Parameters, x: Any, u: Any) -> Any:
        """The next state, then the signals."""

    def equation(self, spec: Spec, attached: tuple[Part, ...] = ()) -> "Formula":
        return Formula(spec, self.structure)


@dataclass(frozen=True)
class Formula(Equation):
    """The step of a `Map`."""

    body: Map

    @property
    def dense(self) -> bool:
        return self.body.dense

    smooth = dense

    def advance(self, code: Generator, x: Variable, u: Variable, p: Parameters) -> None:
        x.value = self.body.step(code, self.spec, p, x[: self.spec.states], u.value)

    def unrolled(
        self, algebra: Algebra, values: Mapping[str, Array], substeps: int
    ) -> Callable[[Parameters, Any, Any], Any]:
        return partial(self.body.step, algebra, self.spec)
