"""Running a planner from several starts, for problems with poor local minima."""

from collections.abc import Callable
from operator import attrgetter
from typing import TypeAlias

import numpy as np

from neuroenvs.agents.ilqr import ilqr
from neuroenvs.agents.mppi import mppi
from neuroenvs.agents.problem import Budget, Problem, Solution
from neuroenvs.agents.shooting import shooting
from neuroenvs.agents.starts import random_start
from neuroenvs.arrays import Array

Planner: TypeAlias = Callable[[Problem, Array, Budget, np.random.Generator], Solution]
PLANNERS: dict[str, Planner] = {"shooting": shooting, "ilqr": ilqr, "mppi": mppi}


def usual_restarts(problem: Problem) -> int:
    """Each pattern of impacts has its own minimum, so contacts call for more starts."""
    spec = problem.model.spec
    return 60 if spec.pairs and not spec.free_base else 12


def search(
    planner: Planner,
    problem: Problem,
    actions: Array,
    budget: Budget,
    rng: np.random.Generator,
    restarts: int,
    good: Callable[[Solution], bool],
) -> Solution:
    """The best solution from `actions` and from random starts, stopping at one that is `good`."""
    best = planner(problem, actions, budget, rng)
    for _ in range(restarts):
        if good(best) or budget.late():
            break
        solution = planner(problem, random_start(problem, rng), budget, rng)
        best = solution if good(solution) else min(best, solution, key=attrgetter("excess", "cost"))
    return best
