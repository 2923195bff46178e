"""Hard limits on the states, by an augmented Lagrangian around any planner."""

from dataclasses import replace

import numpy as np

from neuroenvs.agents.problem import Budget, Problem, Solution, Start
from neuroenvs.agents.search import Planner
from neuroenvs.arrays import Array
from neuroenvs.tasks.objective import Limited

_MARGIN = 2e-3  # Of an entry's size, by which it aims inside a limit.
_FIRST_WEIGHT, _GROWTH, _ROUNDS = 100.0, 8.0, 7


def within(planner: Planner, limits: Array) -> Planner:
    """The planner, held to the lowest and highest bare states (2, ·) if there are any."""
    if not np.isfinite(limits).any():
        return planner
    signs, n = np.array([-1.0, 1.0])[:, None, None], limits.shape[1]

    def held(problem: Problem, start: Start, budget: Budget, rng: np.random.Generator) -> Solution:
        sizes = np.ones(n) if problem.model.scales is None else problem.model.scales
        margins = np.minimum(_MARGIN * sizes, (limits[1] - limits[0]) / 4)
        aims, weights = limits[:, None] - signs * margins, _FIRST_WEIGHT / sizes**2
        shifts = np.zeros((2, problem.bounds.shape[1], n))  # The multipliers, over the weights.
        for _ in range(_ROUNDS):
            penalised = Limited(problem.objective, aims - signs * shifts, weights)
            found = planner(replace(problem, objective=penalised), start, budget, rng)
            start, states = found, found.outputs[:, :n]
            excess = float((signs * (states - limits[:, None])).max(initial=0))
            if not excess:
                return replace(found, cost=problem.solution(found).cost)
            if budget.late() or not np.isfinite(found.cost):
                break
            shifts = np.maximum(shifts + signs * (states - aims), 0) / _GROWTH
            weights = weights * _GROWTH
        return replace(found, excess=excess)

    return held
