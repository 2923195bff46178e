"""The step of a clone, which is the mean of an ensemble, and that step under a policy.

A member gives the means of the change of state, of the reward and of the reward of a step that
ends the episode; then the logarithms of their spreads; and then the logit of termination.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from neuroenvs.mechanics.network import Perceptron, scoped
from neuroenvs.mechanics.projection import Projection
from neuroenvs.mechanics.transition import Formula
from neuroenvs.spaces import BONUS, DOUBT, EXCESS, REWARD, TERMINATION
from neuroenvs.symbolic.code import Algebra
from neuroenvs.symbolic.equation import Parameters

REWARDS, SIGNALS = 2, 6
_TINY = 1e-20
_WALL = 8.0  # The logit of termination, one usual change past a wall.
_LOGISTIC = 1.7  # A normal draw times this is nearly a logistic one.
_EDGE = 50.0  # The logit of leaving at twice the limit. So it is no concern inside the data.


@dataclass(frozen=True)
class Ensemble(Formula):
    """Its signals are those that `neuroenvs.spaces` names.

    Beside each member's weights, it has the usual "scales" of their means, a factor on the "noise"
    of each, and the "tolerance" of their disagreement. It has four boxes of states: "low" and
    "high", which no state passes; the "walls" past which an episode ends; and the "middle" and
    "reach" of what it knows. A `noisy` one takes a normal draw for each mean and for the
    termination, after the actions.
    """

    member: Perceptron
    count: int
    projection: Projection
    noisy: bool = False

    def step(self, algebra: Algebra, p: Parameters, x: Any, u: Any) -> Any:
        m = self.member.widths[0] - self.spec.states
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
        n, k, scales = self.spec.states, self.spec.states + REWARDS, p["scales"][:]
        mean = sum(members[1:], members[0]) / self.count
        apart = sum((own[:k] - mean[:k]) ** 2 for own in members) / self.count
        variances = apart + algebra.minimum(algebra.exp(2 * mean[k:-1]), 4 * scales**2)
        doubt = algebra.sqrt(algebra.total((apart / scales**2)[: n + 1]) / (n + 1) + _TINY)
        means, logit = (mean if chosen is None else chosen)[:k], mean[-1:]
        if draws is not None:
            means = means + p["noise"][:] * algebra.sqrt(variances) * draws[:k]
            logit = logit + _LOGISTIC * draws[k:]
        x = algebra.clip(self.projection(algebra, x + means[:n]), p["low"][:], p["high"][:])
        past = algebra.maximum(p["walls"][:n] - x, x - p["walls"][n:]) / scales[:n]
        return algebra.join(
            x,
            algebra.sqrt(algebra.total(variances[:n]) + _TINY),
            algebra.peak(algebra.abs(x - p["middle"][:]) / p["reach"][:]),
            doubt / p["tolerance"][:],
            means[n + 1 :] - means[n : n + 1],
            means[n : n + 1],
            algebra.maximum(logit, _WALL * algebra.peak(past)),
        )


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
class Guided(Formula):
    """A clone under its policy, whose actions are nudges to that.

    Its signals are the value of the next state, the expected reward, and the "discount" times the
    probability of going on. Leaving what the clone knows ends it with the "worst" return.
    """

    ensemble: Ensemble
    control: Control

    def step(self, algebra: Algebra, p: Parameters, x: Any, u: Any) -> Any:
        out = self.ensemble.step(algebra, p, x, self.control.act(algebra, p, x, u))
        x, lost = out[: self.spec.states], algebra.maximum(out[DOUBT], out[EXCESS])
        leaves, ends = (_logistic(algebra, z) for z in (_EDGE * (lost - 1), out[TERMINATION]))
        return algebra.join(
            x,
            self.control.value(algebra, p, x),
            leaves * p["worst"][:] + (1 - leaves) * (out[REWARD] + ends * out[BONUS]),
            p["discount"][:] * (1 - leaves) * (1 - ends),
        )


@dataclass(frozen=True)
class Unguided(Formula):
    """A clone with no policy, with the signals of `Guided`. An ending earns the "prize"."""

    clone: Formula

    def step(self, algebra: Algebra, p: Parameters, x: Any, u: Any) -> Any:
        out = self.clone.step(algebra, p, x, u)
        ends = _logistic(algebra, out[TERMINATION])
        reward, going = out[REWARD] + ends * p["prize"][:], p["discount"][:] * (1 - ends)
        return algebra.join(out[: self.spec.states], 0 * ends, reward, going)


def _logistic(algebra: Algebra, z: Any) -> Any:
    return (1 + algebra.tanh(z / 2)) / 2
