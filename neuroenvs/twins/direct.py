"""Twins that are one network from a state and an action to the change of state."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.mechanics.network import Learned, Perceptron
from neuroenvs.mechanics.transition import Transition
from neuroenvs.spaces import Spec
from neuroenvs.storage import Tensors
from neuroenvs.twins import perceptrons
from neuroenvs.twins.adaptation import Leeway
from neuroenvs.twins.twin import Twin


@dataclass(frozen=True, eq=False, repr=False)
class DirectTwin(Twin, SymbolicDynamics):
    """A `Transition`, whose states stay inside `limits` (2, n)."""

    structure = "direct"
    network: Learned[Perceptron]
    limits: Array
    circles: tuple[tuple[int, int], ...] = ()

    @cached_property
    def equation(self) -> Transition:
        return Transition(self.spec, self.network.architecture, self.circles)

    @cached_property
    def values(self) -> dict[str, Any]:
        return {**self.network.weights, "low": self.limits[0], "high": self.limits[1]}

    @property
    def repeating(self) -> tuple[int, ...]:
        return self.network.architecture.angles

    def leeway(self) -> dict[str, Leeway]:
        return perceptrons.leeway(self.network)

    def laws(self) -> str:
        names, network = self.state_names, perceptrons.describe(self.network)
        state, inputs = ", ".join(names), ", ".join(names + self.action_names)
        lines = [f"next ({state}) = ({state}) + N({inputs})", f"N is {network}"]
        lines += ["N also gives the reward, and the odds of termination"] * bool(self.spec.signals)
        return "\n".join(lines + [f"{names[i]}^2 + {names[j]}^2 = 1" for i, j in self.circles])

    def parts(self) -> tuple[dict[str, Any], Tensors]:
        architecture = {"network": perceptrons.record(self.network), "circles": self.circles}
        return architecture, {**self.network.weights, "limits": self.limits}

    @classmethod
    def from_parts(cls, spec: Spec, architecture: dict[str, Any], tensors: Tensors) -> Self:
        n = spec.states
        network = perceptrons.restore(
            architecture["network"], tensors, n + spec.actions, spec.outputs
        )
        circles = perceptrons.circles(architecture["circles"], n)
        return cls(spec, network, arrays.floats("limits", tensors["limits"]).reshape(2, n), circles)
