"""Running a planner from several starts, for problems with poor local minima."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from neuroenvs.agents.ilqr import ilqr
from neuroenvs.agents.mppi import mppi
from neuroenvs.agents.problem import Budget, Problem, Solution, Start
from neuroenvs.agents.shooting import shooting
from neuroenvs.agents.starts import random_start
from neuroenvs.compiled.devices import Device, chosen_device

Planner: TypeAlias = Callable[[Problem, Start, Budget, np.random.Generator], Solution]
PLANNERS: dict[str, Planner] = {"shooting": shooting, "ilqr": ilqr, "mppi": mppi}


def sampling_device(device: Any, method: str) -> Device:
    """The device of a user's keyword, which only a planner that samples can use."""
    if str(device) != "cpu" and method != "mppi":
        raise ValueError(f"device={device!r} needs method='mppi', as the others run on the CPU")
    return chosen_device(device)


def usual_restarts(problem: Problem) -> int:
    """Each pattern of impacts has its own minimum, so contacts call for more starts."""
    spec = problem.model.spec
    return 60 if spec.pairs and not spec.free_base else 12


def search(
    planner: Planner,
    problem: Problem,
    start: Start,
    budget: Budget,
    rng: np.random.Generator,
    restarts: int,
    good: Callable[[Solution], bool],
) -> Solution:
    """The best solution from a start and from random ones, stopping at one that is `good`."""
    best = planner(problem, start, budget, rng)
    for _ in range(restarts):
        if good(best) or budget.late():
            break
        solution = planner(problem, random_start(problem, rng), budget, rng)
        best = solution if good(solution) else min(best, solution, key=attrgetter("excess", "cost"))
    return best
