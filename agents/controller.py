"""One episode of model-predictive control: the clock, the last plan, and the warm start from it."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from neuroenvs.agents.ilqr import follow
from neuroenvs.agents.planning import wary
from neuroenvs.agents.problem import Budget, Problem, Solution
from neuroenvs.agents.search import PLANNERS, search, usual_restarts
from neuroenvs.arrays import Array
from neuroenvs.dynamics import Dynamics
from neuroenvs.tasks.cost import Cost
from neuroenvs.tasks.objective import Objective
from neuroenvs.tasks.task import Task

# Shooting's tolerances are tighter, since L-BFGS gains little in some iterations long before it
# has settled.
_FROM_SCRATCH = {
    "shooting": Budget(300, relative=1e-9, absolute=1e-8),
    "ilqr": Budget(300, relative=1e-5, absolute=1e-8),
    "mppi": Budget(30),
}
_FROM_WARM_START = {
    "shooting": Budget(20, relative=1e-4, absolute=1e-8),
    "ilqr": Budget(3, relative=1e-3, absolute=1e-8),
    "mppi": Budget(2),
}
_RETRY_STEPS = 10  # Between searches for a better plan.
_RETRY_SHARE = 1 / 6  # Of the usual restarts, for every search but the first.


@dataclass(frozen=True)
class Settings:
    """The arguments of `MPCAgent`, checked. `arrive_at` is 0 if there is no deadline."""

    model: Dynamics
    task: Task
    method: str
    horizon: int | None
    arrive_at: int
    cost: Cost | None
    budget: float
    cautious: bool
    seed: int
    bounds: Array


class Controller(ABC):
    """Replans at every step. A subclass says what to minimise, and with which planner."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.rng = settings, np.random.default_rng(settings.seed)
        self.solution: Solution | None = None
        self.elapsed, self._searched_at = 0, -_RETRY_STEPS

    @np.errstate(all="ignore")
    def step(self, state: Array, target: Array, observed: bool = True) -> Array:
        """The physical action for a full or bare state, and an `observed` or exact target."""
        settings, deadline = self.settings, time.perf_counter() + self.settings.budget
        last = self.solution if self.solution and np.isfinite(self.solution.cost) else None
        if last:
            expected = last.outputs[0, : settings.model.spec.states]
            state = settings.task.unwrap(np.append(state, expected[len(state) :]), expected)
        state, fresh = settings.model.spec.complete(state), self._aim(target, observed)
        objective, steps = self._objective()
        if settings.cautious:
            objective = wary(objective, settings.model)
        problem = Problem(
            settings.model, state, objective, settings.bounds[:, None].repeat(steps, 1)
        )

        method = self._method() if settings.method == "auto" else settings.method
        planner, thorough = PLANNERS[method], _FROM_SCRATCH[method].until(deadline)
        budget = thorough if fresh else _FROM_WARM_START[method].until(deadline)
        solution = planner(problem, self._start(problem, last, deadline), budget, self.rng)
        may_search = fresh or self.elapsed >= self._searched_at + _RETRY_STEPS
        if may_search and not self._on_course(solution):
            share = self._first_search_share() if fresh else _RETRY_SHARE
            restarts = round(share * usual_restarts(problem))
            solution = search(
                planner, problem, solution.actions, thorough, self.rng, restarts, self._on_course
            )
            self._searched_at = self.elapsed
        self.solution, self.elapsed = solution, self.elapsed + 1
        action: Array = solution.actions[0]
        return action

    @abstractmethod
    def _objective(self) -> tuple[Objective, int]:
        """What to minimise now, and over how many steps."""

    @abstractmethod
    def _method(self) -> str:
        """The planner that "auto" stands for now."""

    def _aim(self, target: Array, observed: bool) -> bool:
        """Take note of the target. Returns whether to plan from scratch for it."""
        return False

    def _on_course(self, solution: Solution) -> bool:
        """Whether a search from other starts would be a waste."""
        return bool(np.isfinite(solution.cost))

    def _first_search_share(self) -> float:
        """How many times the usual restarts a new target may take."""
        return 1.0

    def _start(self, problem: Problem, last: Solution | None, deadline: float) -> Array:
        """The last plan one step on, corrected by its feedback gains if it has them."""
        if last is None:
            return np.zeros(problem.bounds.shape[1:])
        later = np.minimum(np.arange(1, problem.bounds.shape[1] + 1), len(last.actions) - 1)
        actions = last.actions[later]
        if last.gains is None:
            return actions
        gains = last.gains[later]
        states = last.outputs[np.append(later - 1, -1), : len(problem.start)]
        actions[0] += gains[0] @ (problem.start - states[0])
        states[0] = problem.start
        return follow(problem, np.ascontiguousarray(states), gains, actions[None]).actions
