"""A network for the forces that a mechanism's own equation misses."""

from dataclasses import dataclass

from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.mechanism import Force
from neuroenvs.models.perceptron import Perceptron
from neuroenvs.spaces import Spec


@dataclass(frozen=True)
class ForceNetwork(Perceptron, Force):
    """Any force from [q, v] and the current and past actions."""

    kind = "force-network"

    def check(self, spec: Spec) -> None:
        self.check_sizes(spec.bare + spec.held, spec.forces)

    def repeats(self, angle: int) -> bool:
        return angle in self.angles

    def title(self, model: SymbolicDynamics) -> str:
        return "a force network"

    def laws(self, model: SymbolicDynamics) -> list[str]:
        return [f"f also has the force of {self.description}"]
