"""One episode of model-predictive control: the clock, the last plan, and the warm start from it."""

import math
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from neuroenvs.agents.constraints import within
from neuroenvs.agents.ilqr import follow
from neuroenvs.agents.planning import within_domain
from neuroenvs.agents.problem import NOT_FINITE, Budget, Problem, Slew, Solution, Start
from neuroenvs.agents.search import PLANNERS, search, usual_restarts
from neuroenvs.arrays import Array
from neuroenvs.compiled.devices import Device
from neuroenvs.dynamics import Dynamics
from neuroenvs.limits import Limits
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
_LARGE, _STRIDE_SECONDS = 4, 0.1  # Coordinates, and the time between their derivatives.
_MOST_STALE = 3  # Steps in a row without time to plan, after which one iteration is run anyway.

FELL_BACK = "it followed its last plan"
PASSES_LIMITS = "it cannot keep the hard limits on the state"


@dataclass(frozen=True)
class Settings:
    """The arguments of `MPCAgent`, checked. `arrive_at` is 0 if there is no deadline.

    `limits` holds the soft limits on the state too, and `hard` only those that must be kept.
    """

    model: Dynamics
    task: Task
    method: str
    horizon: int | None
    arrive_at: int
    cost: Cost | None
    budget: float
    cautious: bool
    seed: int
    limits: Limits
    hard: Array
    adapt: bool
    delay: int
    device: Device


class Situation(NamedTuple):
    """The model as it is now, a full or bare state, the last action, and a push that adds to it."""

    model: Dynamics
    state: Array
    last: Array
    disturbance: Array


class Controller(ABC):
    """Replans at every step. A subclass says what to minimise, and with which planner."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.rng = settings, np.random.default_rng(settings.seed)
        self.solution: Solution | None = None
        self.elapsed, self._searched_at, self._stale, self.status = 0, -_RETRY_STEPS, 0, ""
        self._stride = _stride(settings.model)

    @np.errstate(all="ignore")
    def step(self, now: Situation, target: Array, observed: bool = True) -> Array:
        """The physical action, for an `observed` or an exact target."""
        settings, deadline = self.settings, time.perf_counter() + self.settings.budget
        last, state = self.solution, now.state
        if last:
            expected = last.outputs[0, : settings.model.spec.states]
            state = np.concatenate([state, expected[len(state) :]])
            state = settings.task.unwrap(state, expected)
        state, fresh = settings.model.completed(state), self._aim(target, observed)
        objective, steps = self._objective(now._replace(state=state))
        if settings.cautious:
            objective = within_domain(objective, settings.model)
        bounds = settings.limits.bounds(steps, now.last) + now.disturbance
        before = now.last + now.disturbance
        slew = None if settings.limits.rate is None else Slew(settings.limits.rate, before)
        problem = Problem(
            now.model, state, objective, bounds, slew, self._stride, settings.device, self._receding
        )
        try:
            solution = self._solve(problem, fresh, deadline)
        except (ArithmeticError, RuntimeError, np.linalg.LinAlgError):
            if last is None:
                raise
            solution = None
        self.elapsed += 1
        if solution and math.isfinite(solution.cost):
            self.solution, self._stale = solution, 0
            self.status = PASSES_LIMITS if solution.excess else solution.stopped
        elif last:
            self.solution, self._stale = _continued(last, problem), self._stale + 1
            self.status = FELL_BACK
        else:
            self.status = NOT_FINITE
            return now.last
        return np.asarray(self.solution.actions[0] - now.disturbance)

    def _solve(self, problem: Problem, fresh: bool, deadline: float) -> Solution | None:
        """A new plan, unless there is no time left to improve on a recent one."""
        settings, last = self.settings, self.solution
        method = self._method() if settings.method == "auto" else settings.method
        planner = within(PLANNERS[method], settings.hard)
        thorough = _FROM_SCRATCH[method].until(deadline)
        budget = thorough if fresh else _FROM_WARM_START[method].until(deadline)
        if settings.adapt and problem.stride > 1 and method == "ilqr" and not fresh:
            budget = replace(budget, iterations=1)  # A large model's tracker takes the rest.
        start = self._start(problem, last, deadline)
        if last and last.gains is not None and self._stale < _MOST_STALE and budget.late():
            return None
        solution = planner(problem, start, budget, self.rng)
        may_search = fresh or self.elapsed >= self._searched_at + _RETRY_STEPS
        if may_search and not self._on_course(solution):
            share = self._first_search_share() if fresh else _RETRY_SHARE
            restarts = round(share * usual_restarts(problem))
            solution = search(
                planner, problem, solution, thorough, self.rng, restarts, self._on_course
            )
            self._searched_at = self.elapsed
        return solution

    @abstractmethod
    def _objective(self, now: Situation) -> tuple[Objective, int]:
        """What to minimise now, and over how many steps."""

    @abstractmethod
    def _method(self) -> str:
        """The planner that "auto" stands for now."""

    @property
    def _receding(self) -> bool:
        """Whether the horizon moves on with each step, which forgives small errors in a plan."""
        return True

    def _aim(self, target: Array, observed: bool) -> bool:
        """Take note of the target. Returns whether to plan from scratch for it."""
        return False

    def _on_course(self, solution: Solution) -> bool:
        """Whether a search from other starts would be a waste."""
        return math.isfinite(solution.cost)

    def _first_search_share(self) -> float:
        """How many times the usual restarts a new target may take."""
        return 1.0

    def _start(self, problem: Problem, last: Solution | None, deadline: float) -> Start:
        """The last plan one step on, corrected by its feedback gains if it has them."""
        if last is None:
            return np.zeros(problem.bounds.shape[1:]) + problem.model.idle(problem.start)
        plan = last.later(problem.bounds.shape[1])
        if plan.gains is None:
            return plan.actions
        nominal = problem.nominal(problem.states(plan), plan.actions)
        nominal[0, : len(problem.start)] = last.outputs[0, : len(problem.start)]
        followed = follow(problem, nominal, plan.gains, plan.actions[None])
        return followed if math.isfinite(followed.cost) else followed.actions


def _stride(model: Dynamics) -> int:
    """A large mechanism's derivatives take most of a step, and change little between steps."""
    large = model.spec.coordinates >= _LARGE and not model.spec.signals
    return max(1, int(_STRIDE_SECONDS / model.dt)) if large else 1


def _continued(last: Solution, problem: Problem) -> Solution:
    """A plan one step on, with its first action under its feedback law. It needs no model."""
    plan = last.later(problem.bounds.shape[1])
    if plan.gains is not None:
        error = problem.start - last.outputs[0, : len(problem.start)]
        plan.actions[0] += np.nan_to_num(plan.gains[0, :, : len(error)] @ error)
        plan.actions[:1] = replace(problem, bounds=problem.bounds[:, :1]).clip(plan.actions[:1])
    return plan
