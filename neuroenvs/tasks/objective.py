"""What planners minimise: a function of a rollout's outputs (T, n + k) and actions (T, m)."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import casadi
import numpy as np

from neuroenvs import quaternions
from neuroenvs.arrays import Array
from neuroenvs.spaces import QUATERNION
from neuroenvs.symbolic.graph import Number, column, where
from neuroenvs.symbolic.kernel import kernel
from neuroenvs.symbolic.llvm import LLVM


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


def offsets(x: Number, goal: Number, free_base: bool) -> Number:
    """x − goal. A quaternion's entries hold 0 and the chord of the turn, whatever its sign."""
    errors = x - goal
    if free_base:
        turn = quaternions.relative(goal[QUATERNION], x[QUATERNION])
        errors[QUATERNION] = 2 * column(0, *turn[1:]) / casadi.norm_2(goal[QUATERNION])
    return errors


def step_cost(
    errors: Number, wrapped: tuple[int, ...], weights: Number, u: Number, effort: Number
) -> Number:
    """weights · distance² + effort · u². A wrapped angle's is its chord, which is smooth."""
    distances = [
        2 * casadi.sin(0.5 * e) if i in wrapped else e
        for i, e in enumerate(casadi.vertsplit(errors))
    ]
    return casadi.dot(weights, column(*distances) ** 2) + casadi.dot(effort, u**2)


def _tracking(
    code: LLVM, size: int, n: int, m: int, wrapped: tuple[int, ...], free_base: bool
) -> None:
    """Fill in the cost of each rollout, and the slopes of the last one by its outputs."""
    outputs, actions = code.argument("B", "T", size), code.argument("B", "T", m)
    goals, weights, effort = code.argument("T", n), code.argument("T", n), code.argument(m)
    costs, slopes, total = code.argument("B"), code.argument("T", size), code.array()
    for row in code.range(costs.shape[0]):
        total.value = 0
        for t in code.range(goals.shape[0]):
            x = outputs[row, t, :n]
            errors = offsets(x, goals[t], free_base)
            cost = step_cost(errors, wrapped, weights[t], actions[row, t], effort.value)
            total.value += cost
            slopes[t, :n] = casadi.gradient(cost, x)
        costs[row] = where(total.value < np.inf, total.value, np.inf)


@dataclass(frozen=True)
class Tracking:
    """Σₜ weights[t] · distance²(xₜ₊₁, goals[t]) + effort · uₜ², with goals and weights (T, ≤ n)."""

    goals: Array
    weights: Array
    wrapped: tuple[int, ...]
    effort: Array
    free_base: bool = False

    def costs(self, outputs: Array, actions: Array) -> Array:
        return self._evaluate(outputs, actions)[0]

    def expand(self, outputs: Array, actions: Array) -> Expansion:
        curvatures = np.zeros_like(outputs)
        curvatures[:, : self.goals.shape[1]] = 2 * self.weights
        if self.free_base:  # A turn is twice the change of its quaternion.
            curvatures[:, QUATERNION] = 4 * curvatures[:, QUATERNION].max(axis=1, keepdims=True)
        slopes, by_action = self._evaluate(outputs[None], actions[None])[1], 2 * self.effort
        return Expansion(slopes, curvatures, by_action * actions, by_action * np.ones_like(actions))

    def _evaluate(self, outputs: Array, actions: Array) -> tuple[Array, Array]:
        costs, slopes = np.empty(len(outputs)), np.zeros(outputs.shape[1:])
        sizes = outputs.shape[2], self.goals.shape[1], len(self.effort)
        given = map(np.ascontiguousarray, (outputs, actions, self.goals, self.weights, self.effort))
        kernel(_tracking, *sizes, self.wrapped, self.free_base)(*given, costs, slopes)
        return costs, slopes


@dataclass(frozen=True)
class Limited:
    """Another objective, plus weights · excess² for states outside limits (2, [T,] ≤ n)."""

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


@dataclass(frozen=True)
class Centred:
    """Another objective, whose effort is measured from some actions (T, m) and not from zero."""

    inner: Objective
    actions: Array

    def costs(self, outputs: Array, actions: Array) -> Array:
        return self.inner.costs(outputs, actions - self.actions)

    def expand(self, outputs: Array, actions: Array) -> Expansion:
        return self.inner.expand(outputs, actions - self.actions)


def centred(objective: Objective, actions: Array) -> Objective:
    """The objective as it is, if those actions are all zero."""
    return Centred(objective, actions) if actions.any() else objective
