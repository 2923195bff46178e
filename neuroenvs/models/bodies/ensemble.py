"""The step of a clone, which is the mean of an ensemble of networks.

A member gives the means of the change of state, of the reward and of the reward of a step that
ends the episode; then the logarithms of their spreads; and then the logit of termination.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.formula import Map
from neuroenvs.models.parameters import NARROW, Variation
from neuroenvs.models.part import Count, Shapes
from neuroenvs.models.perceptron import Perceptron, prefixed, scoped
from neuroenvs.models.projection import Projection
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Algebra
from neuroenvs.symbolic.equation import Parameters

REWARDS, SIGNALS = 2, 6
_TINY = 1e-20
_WALL = 8.0  # The logit of termination, one usual change past a wall.
_LOGISTIC = 1.7  # A normal draw times this is nearly a logistic one.
_MOST_MEMBERS = 16
_SEEN = 1e4  # Usual changes from the middle. A wall that is further is not there.


@dataclass(frozen=True)
class Cloned(Map):
    """The body of any clone. Its signals are those that `neuroenvs.spaces` names.

    It has the usual "scales" of the changes of state and of the `REWARDS`, and a factor on the
    "noise" of each. It has four boxes of states: "low" and "high", which no state passes; the
    "walls" past which an episode ends; and the "middle" and "reach" of what it knows. A `noisy` one
    takes a normal draw for each of the "scales" and for the termination, after the actions.
    """

    def shapes(self, spec: Spec) -> Shapes:
        n = spec.bare
        sizes = {"scales": n + REWARDS, "noise": n + REWARDS, "walls": 2 * n}
        sizes |= dict.fromkeys(("middle", "reach", "low", "high"), n)
        return {name: (size,) for name, size in sizes.items()}

    def repeats(self, angle: int) -> bool:
        return False

    def endings(self, model: SymbolicDynamics) -> list[str]:
        """Its walls, in words."""
        walls, names = self["walls"].reshape(2, -1), model.state_names
        seen = np.abs(walls - self["middle"]) < np.minimum(
            self["reach"], _SEEN * self["scales"][:-REWARDS]
        )
        return [
            f"an episode ends where {names[i]} {'<>'[side]} {walls[side, i]:.4g}"
            for side, i in np.argwhere(seen)
        ]

    def signals(
        self, algebra: Algebra, p: Parameters, x: Any, spread: Any, *others: Any, logit: Any = None
    ) -> Any:
        """All of them, from the next state. The `others` are the doubt, bonus and reward."""
        n = p["low"].shape[0]
        past = algebra.maximum(p["walls"][:n] - x, x - p["walls"][n:]) / p["scales"][:n]
        excess = algebra.peak(algebra.abs(x - p["middle"][:]) / p["reach"][:])
        wall = _WALL * algebra.peak(past)
        return algebra.join(
            spread, excess, *others, wall if logit is None else algebra.maximum(logit, wall)
        )


@dataclass(frozen=True)
class Ensemble(Cloned):
    """Beside each member's weights, it has the "tolerance" of their disagreement."""

    kind, learned = "ensemble", True

    member: Perceptron
    count: Count
    projection: Projection
    noisy: bool = False

    @property
    def members(self) -> tuple[Perceptron, ...]:
        """Each network with its weights."""
        weights = (scoped(self.values, f"member{k}") for k in range(self.count))
        return tuple(replace(self.member, values=own) for own in weights)

    def with_members(self, members: Sequence[Perceptron]) -> Self:
        """The ensemble with these networks' weights."""
        own = (prefixed(member.values, f"member{k}") for k, member in enumerate(members))
        return self.changed(**{name: value for each in own for name, value in each.items()})

    def shapes(self, spec: Spec) -> Shapes:
        count, layers = arrays.count("count", self.count, 1, _MOST_MEMBERS), self.member.layers()
        own = {f"member{i}.{name}": shape for i in range(count) for name, shape in layers.items()}
        return own | super().shapes(spec) | {"tolerance": (1,)}

    def check(self, spec: Spec) -> None:
        self.member.check_sizes(spec.states + spec.actions, 2 * (spec.states + REWARDS) + 1)
        self.projection.check()
        if (self.projection.size, SIGNALS, self.noisy) != (spec.states, spec.signals, False):
            raise ValueError("its spec is not that of a clone")

    def variations(self, model: SymbolicDynamics) -> dict[str, Variation]:
        """The members' mean moves with the last biases of any one."""
        name = f"member0.network.bias{len(self.member.widths) - 2}"
        changes = np.arange(len(self[name])) < model.spec.states
        return {name: Variation(np.where(changes, NARROW * self.count, 0.0))}

    def title(self, model: SymbolicDynamics) -> str:
        return f"an ensemble of {self.count} networks, with a policy"

    def laws(self, model: SymbolicDynamics) -> list[str]:
        names, network = model.state_names, self.member.description
        state, inputs = ", ".join(names), ", ".join(names + model.action_names)
        lines = [
            f"next ({state}) = ({state}) + the mean of {self.count} N({inputs})",
            f"each N is {network}, which also gives the spread, the reward and the odds of an end",
        ]
        lines += self.endings(model)
        return lines + [f"{names[i]}^2 + {names[j]}^2 = 1" for i, j in self.projection.circles]

    def step(self, algebra: Algebra, spec: Spec, p: Parameters, x: Any, u: Any) -> Any:
        m = self.member.widths[0] - spec.states
        inputs = algebra.join(x, u[:m])
        found = [self.member(algebra, inputs, scoped(p, f"member{k}")) for k in range(self.count)]
        return self.combined(algebra, p, x, found, u[m:] if self.noisy else None)

    def combined(
        self,
        algebra: Algebra,
        p: Parameters,
        x: Any,
        members: Sequence[Any],
        draws: Any = None,
        chosen: Any = None,
    ) -> Any:
        """The outputs, from the members' own. Those `chosen` take the place of their mean."""
        n, k, scales = self.projection.size, self.projection.size + REWARDS, p["scales"][:]
        mean = sum(members[1:], members[0]) / self.count
        apart = sum((own[:k] - mean[:k]) ** 2 for own in members) / self.count
        variances = apart + algebra.minimum(algebra.exp(2 * mean[k:-1]), 4 * scales**2)
        doubt = algebra.sqrt(algebra.total((apart / scales**2)[: n + 1]) / (n + 1) + _TINY)
        means, logit = (mean if chosen is None else chosen)[:k], mean[-1:]
        if draws is not None:
            means = means + p["noise"][:] * algebra.sqrt(variances) * draws[:k]
            logit = logit + _LOGISTIC * draws[k:]
        x = algebra.clip(self.projection(algebra, x + means[:n]), p["low"][:], p["high"][:])
        spread = algebra.sqrt(algebra.total(variances[:n]) + _TINY)
        bonus = means[n + 1 :] - means[n : n + 1]
        own = spread, doubt / p["tolerance"][:], bonus, means[n : n + 1]
        return algebra.join(x, self.signals(algebra, p, x, *own, logit=logit))
