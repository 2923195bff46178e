"""What planners minimise: a function of a rollout's outputs (T, n + k) and actions (T, m)."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from neuroenvs.arrays import Array, Flags
from neuroenvs.compiled.functions import sincos
from neuroenvs.compiled.jit import entry, kernel


class Expansion(NamedTuple):
    """An objective's gradients, and non-negative diagonals that stand in for its Hessians."""

    by_output: Array
    by_output_twice: Array
    by_action: Array
    by_action_twice: Array


class Objective(Protocol):
    """A cost over a fixed number of steps."""

    def costs(self, outputs: Array, actions: Array) -> Array:
        """The cost of each of B rollouts. It is inf for one that is not finite."""

    def expand(self, outputs: Array, actions: Array) -> Expansion:
        """The derivatives along one rollout."""


@kernel
def squared_distance(error: float, wraps: bool) -> tuple[float, float]:
    """error², or for an angle the squared chord, which is smooth and repeats. Also its slope."""
    if not wraps:
        return error * error, 2.0 * error
    sine, cosine = sincos(0.5 * error)
    return 4.0 * sine * sine, 4.0 * sine * cosine


@entry
def _tracking(
    outputs: Array,
    actions: Array,
    goals: Array,
    weights: Array,
    wraps: Flags,
    effort: Array,
    costs: Array,
    slopes: Array,
) -> None:
    for row in range(len(outputs)):
        total = 0.0
        for t in range(len(goals)):
            for i in range(len(wraps)):
                value, slope = squared_distance(outputs[row, t, i] - goals[t, i], wraps[i])
                total += weights[t, i] * value
                slopes[t, i] = weights[t, i] * slope
            for j in range(len(effort)):
                total += effort[j] * actions[row, t, j] ** 2
        costs[row] = total if total < np.inf else np.inf


@dataclass(frozen=True)
class Tracking:
    """Σₜ weights[t] · distance²(xₜ₊₁, goals[t]) + effort · uₜ², with goals and weights (T, ≤ n)."""

    goals: Array
    weights: Array
    wraps: Flags
    effort: Array

    def costs(self, outputs: Array, actions: Array) -> Array:
        return self._evaluate(outputs, actions)[0]

    def expand(self, outputs: Array, actions: Array) -> Expansion:
        curvatures = np.zeros_like(outputs)
        curvatures[:, : len(self.wraps)] = 2 * self.weights
        slopes, by_action = self._evaluate(outputs[None], actions[None])[1], 2 * self.effort
        return Expansion(slopes, curvatures, by_action * actions, by_action * np.ones_like(actions))

    def _evaluate(self, outputs: Array, actions: Array) -> tuple[Array, Array]:
        costs, slopes = np.empty(len(outputs)), np.zeros(outputs.shape[1:])
        _tracking(
            outputs, actions, self.goals, self.weights, self.wraps, self.effort, costs, slopes
        )
        return costs, slopes


@dataclass(frozen=True)
class Limited:
    """Another objective, plus weights · excess² for states outside limits (2, ≤ n)."""

    inner: Objective
    limits: Array
    weights: Array

    def costs(self, outputs: Array, actions: Array) -> Array:
        penalties = (np.square(self._excess(outputs)) @ self.weights).sum(axis=1)
        return self.inner.costs(outputs, actions) + np.nan_to_num(penalties, nan=np.inf)

    def expand(self, outputs: Array, actions: Array) -> Expansion:
        expansion, excess = self.inner.expand(outputs, actions), self._excess(outputs)
        expansion.by_output[:, : len(self.weights)] += 2 * self.weights * excess
        expansion.by_output_twice[:, : len(self.weights)] += 2 * self.weights * (excess != 0)
        return expansion

    def _excess(self, outputs: Array) -> Array:
        states = outputs[..., : len(self.weights)]
        excess: Array = states - np.clip(states, *self.limits)
        return excess
