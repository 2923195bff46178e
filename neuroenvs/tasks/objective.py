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
from neuroenvs.symbolic.program import Program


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


def tracking(
    code: Program, form: tuple[int, int, int, tuple[int, ...], bool], expands: bool
) -> None:
    """(goals, weights, effort, outputs (B, T, ·), actions (B, T, m)), and then the costs (B,).

    If it `expands`, the arrays of the first rollout's `Expansion` take the place of those.
    """
    size, n, m, wrapped, free_base = form
    goals, weights, effort = code.argument("T", n), code.argument("T", n), code.argument(m)
    outputs, actions = code.argument("B", "T", size), code.argument("B", "T", m)
    results = (
        [code.argument("T", k) for k in (size, size, m, m)] if expands else [code.argument("B")]
    )
    total, rest = code.array(), np.zeros(size - n)
    for row in code.range(1 if expands else outputs.shape[0]):
        total.value = 0
        for t in code.range(goals.shape[0]):
            x, u, curvatures = outputs[row, t, :n], actions[row, t], 2 * weights[t]
            cost = step_cost(offsets(x, goals[t], free_base), wrapped, weights[t], u, effort.value)
            total.value += cost
            if free_base:  # A turn is twice the change of its quaternion.
                curvatures[QUATERNION] = 4 * casadi.mmax(curvatures[QUATERNION])
            by_output = column(casadi.gradient(cost, x), rest), column(curvatures, rest)
            terms = *by_output, 2 * effort.value * u, 2 * effort.value
            for result, term in zip(results, terms, strict=True) if expands else ():
                result[t] = term
        if not expands:
            results[0][row] = where(total.value < np.inf, total.value, np.inf)


@dataclass(frozen=True)
class Tracking:
    """Σₜ weights[t] · distance²(xₜ₊₁, goals[t]) + effort · uₜ², with goals and weights (T, ≤ n)."""

    goals: Array
    weights: Array
    wrapped: tuple[int, ...]
    effort: Array
    free_base: bool = False

    def costs(self, outputs: Array, actions: Array) -> Array:
        self._run(False, outputs, actions, costs := np.empty(len(outputs)))
        return costs

    def expand(self, outputs: Array, actions: Array) -> Expansion:
        found = Expansion(*np.empty((2, *outputs.shape)), *np.empty((2, *actions.shape)))
        self._run(True, outputs[None], actions[None], *found)
        return found

    def _run(self, expands: bool, outputs: Array, actions: Array, *results: Array) -> None:
        form = outputs.shape[2], self.goals.shape[1], len(self.effort), self.wrapped, self.free_base
        given = map(np.ascontiguousarray, (self.goals, self.weights, self.effort, outputs, actions))
        kernel(tracking, form, expands)(*given, *results)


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
