"""A clone of an env: an ensemble of networks, with its policy and its data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.mechanics.ensemble import REWARDS, SIGNALS, Ensemble, Guided
from neuroenvs.mechanics.network import Learned, Perceptron, prefixed, scoped
from neuroenvs.spaces import DOUBT, SPREAD, Spec
from neuroenvs.storage import Tensors
from neuroenvs.symbolic.equation import Equation
from neuroenvs.twins import perceptrons
from neuroenvs.twins.adaptation import NARROW, Leeway
from neuroenvs.twins.policy import Policy
from neuroenvs.twins.twin import Twin

_MOST_MEMBERS = 16


@dataclass(frozen=True, eq=False)
class Variant(SymbolicDynamics):
    """Another equation on a clone's values, which holds where the clone does."""

    form: Equation
    given: dict[str, Any]
    clone: Twin

    @cached_property
    def domain(self) -> Array:
        return self.clone.domain

    @cached_property
    def spec(self) -> Spec:  # type: ignore[override]
        return self.form.spec

    @property
    def equation(self) -> Equation:
        return self.form

    @property
    def values(self) -> dict[str, Any]:
        return self.given


@dataclass(frozen=True, eq=False, repr=False)
class EnsembleTwin(Twin, SymbolicDynamics):
    """An `Ensemble`, whose other parameters are its `tables`.

    Attributes:
        data: Every real step so far, with those that were held out.
        unspent: What was left of the budget of real steps, if cloning stopped early.
    """

    structure = "ensemble"
    members: tuple[Learned[Perceptron], ...]
    tables: dict[str, Array]
    circles: tuple[tuple[int, int], ...]
    learned: Policy
    data: Trajectories
    unspent: int = 0

    @property
    def policy(self) -> Policy:
        return self.learned

    @cached_property
    def equation(self) -> Ensemble:
        projection = replace(self.policy.observations.projection, circles=self.circles)
        return Ensemble(self.spec, self.members[0].architecture, len(self.members), projection)

    @cached_property
    def values(self) -> dict[str, Any]:
        own = (prefixed(member.weights, f"member{k}") for k, member in enumerate(self.members))
        return {name: value for each in own for name, value in each.items()} | self.tables

    @cached_property
    def noisy(self) -> SymbolicDynamics:
        """Its step with the learned spread. Normal draws follow the actions."""
        spec = replace(self.spec, actions=self.spec.actions + self.spec.states + REWARDS + 1)
        return Variant(replace(self.equation, spec=spec, noisy=True), self.values, self)

    @cached_property
    def guided(self) -> SymbolicDynamics:
        """Its step under its policy."""
        equation = Guided(replace(self.spec, signals=3), self.equation, self.policy.control)
        return Variant(equation, self.values | self.policy.values, self)

    @property
    def contents(self) -> str:
        return f"an ensemble of {len(self.members)} networks, with a policy"

    def descriptors(self, states: Array, actions: Array) -> Array:
        own = self.outputs(states, actions[:, None])[:, 0, [SPREAD, DOUBT]]
        return np.column_stack(
            [np.ones(len(own)), np.log(np.nan_to_num(own, nan=1e10).clip(1e-10))]
        )

    def leeway(self) -> dict[str, Leeway]:
        """The members' mean moves with the last biases of any one."""
        name = f"member0.network.bias{len(self.members[0].architecture.widths) - 2}"
        changes = np.arange(len(self.values[name])) < self.spec.states
        return {name: Leeway(np.where(changes, NARROW * len(self.members), 0.0))}

    def laws(self) -> str:
        names, network = self.state_names, perceptrons.describe(self.members[0])
        state, inputs = ", ".join(names), ", ".join(names + self.action_names)
        lines = [
            f"next ({state}) = ({state}) + the mean of {len(self.members)} N({inputs})",
            f"each N is {network}, which also gives the spread, the reward and the odds of an end",
        ]
        walls, margins = self.tables["walls"].reshape(2, -1), self.tables["reach"]
        for side, i in np.argwhere(np.abs(walls - self.tables["middle"]) < margins):
            lines.append(f"an episode ends where {names[i]} {'<>'[side]} {walls[side, i]:.4g}")
        return "\n".join(lines + [f"{names[i]}^2 + {names[j]}^2 = 1" for i, j in self.circles])

    def parts(self) -> tuple[dict[str, Any], Tensors]:
        (networks, weights), (facts, steps) = self.policy.parts(), self.data.parts()
        architecture = {"network": perceptrons.record(self.members[0]), "count": len(self.members)}
        architecture |= {"circles": self.circles, "data": facts, "unspent": self.unspent}
        return architecture | networks, self.values | weights | prefixed(steps, "data")

    @classmethod
    def from_parts(cls, spec: Spec, architecture: dict[str, Any], tensors: Tensors) -> Self:
        n, k, policy = spec.states, spec.states + REWARDS, Policy.from_parts(architecture, tensors)
        codings = policy.observations, policy.actions
        if [n, spec.actions, spec.signals] != [*(c.projection.size for c in codings), SIGNALS]:
            raise ValueError("its spec does not suit its spaces")
        form, inputs = architecture["network"], n + spec.actions
        members = tuple(
            perceptrons.restore(form, scoped(tensors, f"member{i}"), inputs, 2 * k + 1)
            for i in range(arrays.count("count", architecture["count"], 1, _MOST_MEMBERS))
        )
        sizes = {"scales": k, "noise": k, "tolerance": 1, "walls": 2 * n, "middle": n, "reach": n}
        tables = {name: arrays.vector(name, tensors[name], size) for name, size in sizes.items()}
        return cls(
            spec,
            members,
            tables | dict(zip(("low", "high"), codings[0].limits, strict=True)),
            perceptrons.circles(architecture["circles"], n),
            policy,
            Trajectories.from_parts(architecture["data"], scoped(tensors, "data")),
            arrays.count("unspent", architecture["unspent"], 0),
        )
