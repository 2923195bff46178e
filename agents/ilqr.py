"""Iterative LQR with limits on the actions (Tassa, Mansard and Todorov's control-limited scheme).

The backward pass minimises a quadratic model Q of the cost-to-go over each step's box of actions,
which gives a change of action and feedback gains. The forward pass tries four fractions of the
change at once under that feedback, and four smaller ones if those gain little.
"""

import math
from dataclasses import replace
from operator import attrgetter

import casadi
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
from neuroenvs.symbolic.graph import clip, column
from neuroenvs.symbolic.kernel import kernel
from neuroenvs.symbolic.program import Program

FRACTIONS = np.array([[1.0, 0.7, 0.45, 0.25], [0.12, 0.05, 0.015, 0.003]])[..., None, None]
LEAST_DAMPING = 1e-10
_POOR = 0.1  # Of the promised gain.


def follow(problem: Problem, nominal: Array, gains: Array, actions: Array) -> Solution:
    """The best of B sequences of actions, each applied with feedback towards `nominal`."""
    spec = problem.model.spec
    outputs = np.empty((*actions.shape[:2], spec.outputs))
    rates = [problem.slew.rate] if problem.slew else []
    problem.model.track(problem.start, nominal, gains, problem.bounds, actions, outputs, *rates)
    costs = problem.objective.costs(outputs, actions)
    best = int(costs.argmin())
    return Solution(actions[best], outputs[best], float(costs[best]), gains=gains)


def surroundings(code: Program, n: int, m: int, size: int, slewed: bool) -> None:
    """(start, outputs, actions, bounds), and then three results about that solution.

    Those are its states (T + 1, n); what gains act on at each step; and the boxes (2, T, m) of the
    changes that the bounds allow. If it is `slewed`, the rate limit, the last action and the boxes
    of that limit alone follow, and the first boxes lie inside those.
    """
    start, outputs, actions = code.argument(n), code.argument("T", size), code.argument("T", m)
    bounds, states = code.argument(2, "T", m), code.argument("S", n)
    nominal, boxes = code.argument("S", n + m * slewed), code.argument(2, "T", m)
    if slewed:
        rate, last, slews = code.argument(m), code.argument(m), code.argument(2, "T", m)
    states[0], nominal[0] = start.value, column(start.value, last.value) if slewed else start.value
    for t in code.range(actions.shape[0]):
        x, u = outputs[t, :n], actions[t]
        states[t + 1], nominal[t + 1] = x, column(x, u) if slewed else x
        sides = [bounds[side, t] - u for side in (0, 1)]
        for side, inside in enumerate((casadi.fmin, casadi.fmax) * slewed):
            slews[side, t] = room = inside((2 * side - 1) * rate.value - u + nominal[t, n:], 0)
            boxes[side, t] = clip(room, *sides)
        if not slewed:
            boxes[0, t], boxes[1, t] = sides


def _around(problem: Problem, solution: Solution) -> tuple[Array, ...]:
    """The results of `surroundings`."""
    (steps, m), n, slew = solution.actions.shape, len(problem.start), problem.slew
    found = [np.empty((steps + 1, n + m * k)) for k in (0, bool(slew))] + [np.empty((2, steps, m))]
    limit = [*slew, np.empty((2, steps, m))] if slew else []
    given = map(
        np.ascontiguousarray, (problem.start, solution.outputs, solution.actions, problem.bounds)
    )
    kernel(surroundings, n, m, solution.outputs.shape[1], bool(slew))(*given, *found, *limit)
    return *found, *limit[2:]


def feedback(problem: Problem, solution: Solution) -> Array:
    """The gains (T, m, n) of LQR about a solution, which leave any rate limit out."""
    expansion = problem.objective.expand(solution.outputs, solution.actions)
    box, least = problem.bounds - solution.actions, LEAST_DAMPING / problem.reach**2
    jacobians = problem.jacobians(problem.states(solution), solution.actions)
    return backward_pass(jacobians, expansion, box, least)[1]


def ilqr(problem: Problem, start: Start, budget: Budget, rng: np.random.Generator) -> Solution:
    """Descend to a local minimum, and return it with its feedback gains.

    It gives up any quick Jacobians once they have twice led nowhere.
    """
    best, damping, jacobians, failures = problem.solution(start), 0.0, None, 0
    if not math.isfinite(best.cost):
        return replace(best, stopped=NOT_FINITE)
    for _ in range(budget.iterations):
        if jacobians is None:
            states, nominal, *boxes = _around(problem, best)
            jacobians = problem.jacobians(states, best.actions, problem.quick and failures < 2)
            expansion = problem.objective.expand(best.outputs, best.actions)
        penalty = (damping + LEAST_DAMPING) / problem.reach**2
        changes, gains, promised = backward_pass(
            jacobians, expansion, boxes[0], penalty, *boxes[1:]
        )
        if promised >= 0 and budget.negligible(promised, best.cost) and damping < 1e-3:
            trial = follow(problem, nominal, gains, (best.actions + changes)[None])
            return trial if trial.cost < best.cost else replace(best, gains=gains)

        longer, shorter = (best.actions + fractions * changes for fractions in FRACTIONS)
        trial = follow(problem, nominal, gains, longer)
        if not best.cost - trial.cost > _POOR * promised:
            trial = min(trial, follow(problem, nominal, gains, shorter), key=attrgetter("cost"))
        gain = best.cost - trial.cost
        if gain > 0:
            best, jacobians = trial, None
        elif (failures := failures + 1) == 2 and problem.quick:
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
