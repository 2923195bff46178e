"""A network from a state and an action to the change of state."""

from dataclasses import dataclass
from typing import Any

from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.formula import Map
from neuroenvs.models.parameters import Variation
from neuroenvs.models.part import Shapes
from neuroenvs.models.perceptron import Perceptron
from neuroenvs.models.projection import Projection
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Algebra
from neuroenvs.symbolic.equation import Parameters


@dataclass(frozen=True)
class Transition(Perceptron, Map):
    """x' = x + network(x, u), put back on the `circles` and between "low" and "high".

    The network's outputs are the change of state, then the signals.
    """

    kind, learned = "transition", True

    circles: tuple[tuple[int, int], ...] = ()

    def step(self, algebra: Algebra, spec: Spec, p: Parameters, x: Any, u: Any) -> Any:
        n, out = spec.states, self(algebra, algebra.join(x, u), p)
        x = Projection(n, self.circles)(algebra, x + out[:n])
        return algebra.join(algebra.clip(x, p["low"][:], p["high"][:]), out[n:])

    def shapes(self, spec: Spec) -> Shapes:
        return self.layers() | {"low": (spec.states,), "high": (spec.states,)}

    def check(self, spec: Spec) -> None:
        self.check_sizes(spec.states + spec.actions, spec.outputs)
        Projection(spec.states, self.circles).check()

    def variations(self, model: SymbolicDynamics) -> dict[str, Variation]:
        return self.last_layer()

    def repeats(self, angle: int) -> bool:
        return angle in self.angles

    def title(self, model: SymbolicDynamics) -> str:
        return "a network"

    def laws(self, model: SymbolicDynamics) -> list[str]:
        names = model.state_names
        state, inputs = ", ".join(names), ", ".join(names + model.action_names)
        lines = [f"next ({state}) = ({state}) + N({inputs})", f"N is {self.description}"]
        lines += ["N also gives the reward, and the odds of termination"] * bool(model.spec.signals)
        return lines + [f"{names[i]}^2 + {names[j]}^2 = 1" for i, j in self.circles]
