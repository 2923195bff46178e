"""Iterative LQR with limits on the actions (Tassa, Mansard and Todorov's control-limited scheme).

The backward pass minimises a quadratic model Q of the cost-to-go over each step's box of actions,
which gives a change of action and feedback gains. The forward pass tries four fractions of the
change at once under that feedback, and four smaller ones if none gains.
"""

import math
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
    Start,
)
from neuroenvs.agents.riccati import backward_pass
from neuroenvs.arrays import Array

_FRACTIONS = np.array([[1.0, 0.7, 0.45, 0.25], [0.12, 0.05, 0.015, 0.003]])[..., None, None]
_LEAST_DAMPING = 1e-10


def follow(problem: Problem, nominal: Array, gains: Array, actions: Array) -> Solution:
    """The best of B sequences of actions, each applied with feedback towards `nominal`."""
    spec = problem.model.spec
    outputs = np.empty((*actions.shape[:2], spec.outputs))
    rates = [problem.slew.rate] if problem.slew else []
    problem.model.track(problem.start, nominal, gains, problem.bounds, actions, outputs, *rates)
    costs = problem.objective.costs(outputs, actions)
    best = int(costs.argmin())
    return Solution(actions[best], outputs[best], float(costs[best]), gains=gains)


def _boxes(problem: Problem, solution: Solution) -> list[Array]:
    """The changes (2, T, m) that the bounds allow, and those that any rate limit does."""
    boxes, slew = [problem.bounds - solution.actions], problem.slew
    if slew:
        changes = slew.changes(solution.actions)
        boxes.append(
            np.array([np.minimum(-slew.rate - changes, 0), np.maximum(slew.rate - changes, 0)])
        )
    return boxes


def feedback(problem: Problem, solution: Solution) -> Array:
    """The gains (T, m, n) of LQR about a solution, which leave any rate limit out."""
    expansion = problem.objective.expand(solution.outputs, solution.actions)
    box, least = problem.bounds - solution.actions, _LEAST_DAMPING / problem.reach**2
    jacobians = problem.jacobians(problem.states(solution), solution.actions)
    return backward_pass(jacobians, expansion, box, least)[1]


def ilqr(problem: Problem, start: Start, budget: Budget, rng: np.random.Generator) -> Solution:
    """Descend to a local minimum, and return it with its feedback gains.

    It uses quick Jacobians until they have twice led nowhere.
    """
    best, damping, jacobians, failures = problem.solution(start), 0.0, None, 0
    if not math.isfinite(best.cost):
        return replace(best, stopped=NOT_FINITE)
    for _ in range(budget.iterations):
        if jacobians is None:
            states, boxes = problem.states(best), _boxes(problem, best)
            jacobians = problem.jacobians(states, best.actions, quick=failures < 2)
            expansion = problem.objective.expand(best.outputs, best.actions)
            nominal = problem.nominal(states, best.actions)
        penalty = (damping + _LEAST_DAMPING) / problem.reach**2
        changes, gains, promised = backward_pass(
            jacobians, expansion, boxes[0], penalty, *boxes[1:]
        )
        if promised >= 0 and budget.negligible(promised, best.cost) and damping < 1e-3:
            trial = follow(problem, nominal, gains, (best.actions + changes)[None])
            return trial if trial.cost < best.cost else replace(best, gains=gains)

        for fractions in _FRACTIONS:
            trial = follow(problem, nominal, gains, best.actions + fractions * changes)
            if trial.cost < best.cost:
                break
        gain = best.cost - trial.cost
        if gain > 0:
            best, jacobians = trial, None
        elif (failures := failures + 1) == 2 and problem.flows:
            jacobians = None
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
