"""What all planners share: the problem, a solution, and when to stop.

Symbols: T steps, n states, k signals, m actions. Actions are physical.
"""

import math
import time
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from neuroenvs.agents.linearisation import flows, linearise
from neuroenvs.arrays import Array, Integers
from neuroenvs.compiled.devices import CPU, Device
from neuroenvs.dynamics import Dynamics, SymbolicDynamics
from neuroenvs.limits import ROUNDING
from neuroenvs.symbolic.kernel import WIDTH
from neuroenvs.tasks.objective import Objective

SETTLED = "the cost stopped falling"
OUT_OF_ITERATIONS = "the iteration limit was reached"
OUT_OF_TIME = "the time budget was spent"
NOT_FINITE = "the model diverged"


@dataclass(frozen=True)
class Budget:
    """A planner stops at these limits, or when an iteration gains less than the tolerances."""

    iterations: int
    deadline: float = math.inf  # On the clock of `time.perf_counter`.
    relative: float = 1e-5
    absolute: float = 1e-9

    def until(self, deadline: float) -> Self:
        """The same budget with another deadline."""
        return self if deadline == self.deadline else replace(self, deadline=deadline)

    def late(self) -> bool:
        """Whether the deadline has passed."""
        return time.perf_counter() > self.deadline

    def negligible(self, gain: float, cost: float) -> bool:
        """Whether lowering `cost` by `gain` is not worth another iteration."""
        return gain <= self.absolute + self.relative * abs(cost)


@dataclass(frozen=True)
class Solution:
    """Actions (T, m), their outputs (T, n + k) and cost, and feedback gains (T, m, ·) if known.

    `excess` is how far its states pass any hard limits.
    """

    actions: Array
    outputs: Array
    cost: float
    stopped: str = SETTLED
    gains: Array | None = None
    excess: float = 0.0

    def later(self, steps: int) -> Self:
        """What is left of it one step on, with its last step repeated up to this length."""
        rows = np.arange(1, steps + 1)
        actions = self.actions.take(rows, 0, mode="clip")
        outputs = self.outputs.take(rows, 0, mode="clip")
        gains = None if self.gains is None else self.gains.take(rows, 0, mode="clip")
        return type(self)(actions, outputs, self.cost, self.stopped, gains, self.excess)


Start: TypeAlias = Array | Solution
"""Actions (T, m) for a planner to begin with, whose rollout may already be known."""


class Slew(NamedTuple):
    """The largest change (m,) of the action in a step, and the action before the first."""

    rate: Array
    last: Array

    def clip(self, actions: Array) -> Array:
        """Actions (..., T, m) that follow these as closely as the rate allows."""
        if (np.abs(self.changes(actions)) <= (1 + ROUNDING / 2) * self.rate).all():
            return actions
        followed, last = np.empty_like(actions), self.last
        for t in range(actions.shape[-2]):
            last = np.minimum(np.maximum(actions[..., t, :], last - self.rate), last + self.rate)
            followed[..., t, :] = last
        return followed

    def changes(self, actions: Array) -> Array:
        """Each action minus the one before it."""
        changes = actions - self.last
        changes[..., 1:, :] = actions[..., 1:, :] - actions[..., :-1, :]
        return changes


@dataclass(frozen=True)
class Problem:
    """Minimise the objective from a start (n,), over actions between bounds (2, T, m)."""

    model: Dynamics
    start: Array
    objective: Objective
    bounds: Array
    slew: Slew | None = None
    stride: int = 1  # Steps between the derivatives that are computed, and not interpolated.
    device: Device = CPU  # Where a sampling planner's rollouts run.
    quick: bool = False  # Whether iLQR may begin with quick Jacobians.

    @cached_property
    def reach(self) -> Array:
        """Half the range of each action (m,), or 1 for one that cannot vary."""
        half = (self.bounds[1] - self.bounds[0]).max(axis=0) / 2
        return half + (half == 0)

    def clip(self, actions: Array) -> Array:
        """Actions (..., T, m) inside the bounds and the rate limit."""
        actions = np.minimum(np.maximum(actions, self.bounds[0]), self.bounds[1])
        return self.slew.clip(actions) if self.slew else actions

    def evaluate(self, actions: Array, device: Device = CPU) -> tuple[Array, Array]:
        """The outputs and the costs of B sequences of actions."""
        starts = self.start[None].repeat(len(actions), axis=0)
        outputs = self.model.outputs(starts, actions, device).astype(float, copy=False)
        return outputs, self.objective.costs(outputs, actions)

    def solution(self, actions: Start) -> Solution:
        """What one sequence of actions gives, once it is inside the bounds.

        A solution from this start and inside these bounds only has its cost found again.
        """
        if isinstance(actions, Solution):
            cost = self.objective.costs(actions.outputs[None], actions.actions[None])
            return Solution(actions.actions, actions.outputs, cost.item())
        actions = self.clip(actions)
        outputs, costs = self.evaluate(actions[None])
        return Solution(actions, outputs[0], float(costs[0]))

    def states(self, solution: Solution) -> Array:
        """The states (T + 1, n) from the start on."""
        return np.concatenate([self.start[None], solution.outputs[:, : len(self.start)]])

    def nominal(self, states: Array, actions: Array) -> Array:
        """What gains act on: each state, and under a rate limit the action before it."""
        if not self.slew:
            return states
        return np.concatenate([states, np.concatenate([self.slew.last[None], actions])], axis=1)

    def jacobians(self, states: Array, actions: Array, quick: bool = False) -> Array:
        """Each step's derivatives (T, n + k, n + m), as exact as a descent needs them.

        `quick` ones err by a few percent, and by more where a force changes abruptly in a step.
        """
        model, before, after = self.model, states[:-1], states[1:]
        if self.stride > 1:
            knots, blend = _interpolation(len(actions), self.stride)
            before, after, actions = before[knots], after[knots], actions[knots]
        if quick and isinstance(model, SymbolicDynamics) and flows(model):
            found = np.empty(
                (len(actions), model.spec.states, model.spec.states + actions.shape[1])
            )
            run = model.kernel(linearise, width=WIDTH // 2, order=1)
            run(model.vector, before, after, np.ascontiguousarray(actions), found)
        else:
            found = model.differentiate(before, actions, rough=True)
        if self.stride == 1:
            return found
        return (blend @ found.reshape(len(found), -1)).reshape(-1, *found.shape[1:])

    def smooth_noise(self, rng: np.random.Generator, count: int, period: float) -> Array:
        """Sequences (count, T, m) of about one `reach` in size, that change over `period` steps."""
        steps, m = self.bounds.shape[1:]
        place = np.arange(steps) / period + rng.random()
        knots = rng.standard_normal((count, int(place[-1]) + 2, m)) * self.reach
        left, part = place.astype(int), (place % 1)[:, None]
        noise: Array = (1 - part) * knots[:, left] + part * knots[:, left + 1]
        return np.ascontiguousarray(noise)


@cache
def _interpolation(steps: int, stride: int) -> tuple[Integers, Array]:
    """Some steps, and the weights (T, ·) that join their values by straight lines."""
    knots = np.unique(np.r_[0:steps:stride, steps - 1])
    return knots, np.transpose([np.interp(range(steps), knots, row) for row in np.eye(len(knots))])
