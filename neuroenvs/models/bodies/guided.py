"""A clone under its policy, as a planner sees it."""

from dataclasses import dataclass
from typing import Any

from neuroenvs.models.formula import Map
from neuroenvs.models.perceptron import Perceptron, logistic, scoped
from neuroenvs.models.projection import Projection
from neuroenvs.spaces import BONUS, DISAGREEMENT, EXCESS, REWARD, TERMINATION, Spec
from neuroenvs.symbolic.code import Algebra
from neuroenvs.symbolic.equation import Parameters

_EDGE = 50.0  # The logit of leaving at twice the limit. So it is no concern inside the data.


@dataclass(frozen=True)
class Control:
    """A policy and its value. The actor gives *commands*, which are −1 and 1 at the "bounds".

    So noise and a planner act on commands alike for every kind of action.
    """

    actor: Perceptron
    critic: Perceptron
    projection: Projection

    def action(self, algebra: Algebra, p: Parameters, commands: Any) -> Any:
        """The action that some commands stand for."""
        low, high = p["bounds"][: self.projection.size], p["bounds"][self.projection.size :]
        wanted = self.projection(algebra, low + (commands + 1) / 2 * (high - low))
        return algebra.clip(wanted, low, high)

    def act(self, algebra: Algebra, p: Parameters, x: Any, nudge: Any = 0.0) -> Any:
        """The action at a state, after a nudge to the commands."""
        return self.action(algebra, p, self.actor(algebra, x, scoped(p, "actor")) + nudge)

    def value(self, algebra: Algebra, p: Parameters, x: Any) -> Any:
        """The discounted return that the policy expects from a state."""
        return self.critic(algebra, x, scoped(p, "critic"))


@dataclass(frozen=True)
class Guided(Map):
    """A clone under its policy, whose actions are nudges to that.

    Its signals are the value of the next state, the expected reward, and the "discount" times the
    probability of going on. Leaving what the clone knows ends it with the "worst" return.
    """

    ensemble: Map
    control: Control

    @property
    def dense(self) -> bool:  # type: ignore[override]
        return self.ensemble.dense

    def step(self, algebra: Algebra, spec: Spec, p: Parameters, x: Any, u: Any) -> Any:
        out = self.ensemble.step(algebra, spec, p, x, self.control.act(algebra, p, x, u))
        x, lost = out[: spec.states], algebra.maximum(out[DISAGREEMENT], out[EXCESS])
        leaves, ends = (logistic(algebra, z) for z in (_EDGE * (lost - 1), out[TERMINATION]))
        return algebra.join(
            x,
            self.control.value(algebra, p, x),
            leaves * p["worst"][:] + (1 - leaves) * (out[REWARD] + ends * out[BONUS]),
            p["discount"][:] * (1 - leaves) * (1 - ends),
        )


@dataclass(frozen=True)
class Unguided(Map):
    """A clone with no policy, with the signals of `Guided`. An ending earns the "prize"."""

    clone: Map

    def step(self, algebra: Algebra, spec: Spec, p: Parameters, x: Any, u: Any) -> Any:
        out = self.clone.step(algebra, spec, p, x, u)
        ends = logistic(algebra, out[TERMINATION])
        reward, going = out[REWARD] + ends * p["prize"][:], p["discount"][:] * (1 - ends)
        return algebra.join(out[: spec.states], 0 * ends, reward, going)
