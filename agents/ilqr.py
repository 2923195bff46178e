"""Iterative LQR with limits on the actions (Tassa, Mansard and Todorov's control-limited scheme).

The backward pass minimises a quadratic model Q of the cost-to-go over each step's box of actions,
which gives a change of action and feedback gains. The forward pass tries several fractions of the
change at once, under that feedback.
"""

from dataclasses import replace

import numpy as np

from neuroenvs.agents.problem import (
    NOT_FINITE,
    OUT_OF_ITERATIONS,
    OUT_OF_TIME,
    SETTLED,
    Budget,
    Problem,
    Solution,
)
from neuroenvs.agents.riccati import backward_pass
from neuroenvs.arrays import Array

_FRACTIONS = np.array([1.0, 0.7, 0.45, 0.25, 0.12, 0.05, 0.015, 0.003])[:, None, None]


def follow(problem: Problem, states: Array, gains: Array, actions: Array) -> Solution:
    """The best of B sequences of actions, each applied with feedback towards `states`."""
    spec = problem.model.spec
    outputs = np.empty((*actions.shape[:2], spec.outputs))
    problem.model.track(states, gains, problem.bounds, actions, outputs)
    costs = problem.objective.costs(outputs, actions)
    best = int(costs.argmin())
    return Solution(actions[best], outputs[best], float(costs[best]), gains=gains)


def ilqr(problem: Problem, actions: Array, budget: Budget, rng: np.random.Generator) -> Solution:
    """Descend from `actions` to a local minimum, and return it with its feedback gains."""
    best, damping, jacobians = problem.solution(actions), 0.0, None
    if not np.isfinite(best.cost):
        return replace(best, stopped=NOT_FINITE)
    for _ in range(budget.iterations):
        if jacobians is None:
            jacobians = problem.jacobians(best)
            expansion = problem.objective.expand(best.outputs, best.actions)
        penalty = (damping + 1e-10) / problem.reach**2
        changes, gains, promised = backward_pass(
            jacobians, expansion, problem.bounds - best.actions, penalty
        )
        if promised >= 0 and budget.negligible(promised, best.cost) and damping < 1e-3:
            trial = follow(problem, problem.states(best), gains, (best.actions + changes)[None])
            return trial if trial.cost < best.cost else replace(best, gains=gains)

        trial = follow(problem, problem.states(best), gains, best.actions + _FRACTIONS * changes)
        gain = best.cost - trial.cost
        if gain > 0:
            best, jacobians = trial, None
        # Damp more when the quadratic model promised far more than it gave.
        floor = 1e-5 * abs(best.cost)
        damping = (
            damping / 4 if gain > 0.25 * promised else max(floor, damping * (2 if gain > 0 else 10))
        )
        if damping > 1e10 * floor > 0 or (gain > 0 and budget.negligible(promised, best.cost)):
            return replace(best, stopped=SETTLED)
        if budget.late():
            return replace(best, stopped=OUT_OF_TIME)
    return replace(best, stopped=OUT_OF_ITERATIONS)
