"""A clone's policy and its value, which were learned in imagination."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.data.coding import Coding
from neuroenvs.models.bodies.guided import Control
from neuroenvs.models.perceptron import Perceptron, prefixed, scoped
from neuroenvs.storage import Tensors
from neuroenvs.symbolic.equation import Layout, layout_of, unpack, vector_of
from neuroenvs.symbolic.kernel import kernel
from neuroenvs.symbolic.llvm import LLVM
from neuroenvs.twins.packing import filled, packed, unpacked

_NUMBERS = ("discount", "worst", "surprise")


def _evaluate(code: LLVM, control: Control, layout: Layout) -> None:
    """Fill in the action and the value for each state and nudge."""
    (n, *_, m), p = control.actor.widths, unpack(code.argument("P"), layout)
    states, nudges = code.argument("B", n), code.argument("B", m)
    actions, values = code.argument("B", m), code.argument("B")
    for row in code.range(states.shape[0]):
        actions[row] = control.act(code, p, states[row], nudges[row])
        values[row] = control.value(code, p, states[row])


def _network(fields: dict[str, Any], tensors: Tensors) -> Perceptron:
    network = unpacked(Perceptron, fields)
    return filled(network, network.layers(), tensors)


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A clone's policy. Call it with an observation of the original, or a batch, for the action.

    It is deterministic, and needs no torch.

    Attributes:
        deviation: The standard deviation of the noise on each command, with which it explored.
        discount: The discount of its value, at each step.
        worst: The return that leaving the clone's data counts as. It is below any in that data.
        surprise: The median size of its value's temporal-difference error in the clone.
    """

    observations: Coding
    actions: Coding
    actor: Perceptron
    critic: Perceptron
    deviation: Array
    discount: float
    worst: float
    surprise: float

    def __call__(self, observation: Any) -> Any:
        states, single = self.observations.rows(observation)
        return self.actions.members(self.evaluate(states)[0], single)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, None]:
        """Return (action, None), as in Stable-Baselines3. Only the observation is used."""
        return self(observation), None

    def value(self, observation: Any) -> Any:
        """The discounted return that it expects from an observation, or from each of a batch."""
        states, single = self.observations.rows(observation)
        return self.evaluate(states)[1][0 if single else slice(None)]

    def evaluate(self, states: Array, nudges: Array | None = None) -> tuple[Array, Array]:
        """The actions (B, m) and the values (B,) at states (B, n), after nudges to the commands."""
        actions, values = np.zeros((len(states), len(self.deviation))), np.empty(len(states))
        given = map(np.ascontiguousarray, (states, actions.copy() if nudges is None else nudges))
        kernel(_evaluate, self.control, self.layout)(self.vector, *given, actions, values)
        return np.nan_to_num(actions).clip(*self.actions.limits), values

    @cached_property
    def control(self) -> Control:
        """Its structure."""
        return Control(self.actor.structure, self.critic.structure, self.actions.projection)

    @cached_property
    def values(self) -> dict[str, Any]:
        """The parameters of its `control`, and of a guided step."""
        numbers = {name: np.array([getattr(self, name)]) for name in _NUMBERS}
        weights = prefixed(self.actor.values, "actor") | prefixed(self.critic.values, "critic")
        return weights | numbers | {"bounds": self.actions.limits.ravel()}

    @cached_property
    def layout(self) -> Layout:
        """The names and shapes of the parts of `vector`."""
        return layout_of(self.values)

    @cached_property
    def vector(self) -> Array:
        """Its `values`, end to end."""
        return vector_of(self.values)

    def packed(self) -> tuple[dict[str, Any], Tensors]:
        """The architecture as JSON values, and the tensors."""
        networks = {name: packed(getattr(self, name)) for name in ("actor", "critic")}
        networks |= {coding.name: coding.record() for coding in (self.observations, self.actions)}
        return networks, self.values | {
            "deviation": self.deviation,
            "limits": self.observations.limits,
        }

    @classmethod
    def unpacked(cls, networks: dict[str, Any], tensors: Tensors) -> Self:
        """Undo `packed`."""
        observations = Coding.restore(networks["observation"], tensors["limits"], "observation")
        actions = Coding.restore(networks["action"], tensors["bounds"], "action")
        n, m = observations.projection.size, actions.projection.size
        actor, critic = (
            _network(networks[name], scoped(tensors, name)) for name in ("actor", "critic")
        )
        actor.check_sizes(n, m)
        critic.check_sizes(n, 1)
        deviation = arrays.nonnegative("deviation", tensors["deviation"], m)
        numbers = (float(arrays.vector(name, tensors[name], 1)[0]) for name in _NUMBERS)
        return cls(observations, actions, actor, critic, deviation, *numbers)
