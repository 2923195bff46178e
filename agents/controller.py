"""One episode of model-predictive control: what to minimise at each step, and from where."""

import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neuroenvs.agents.balance import Balance, balance
from neuroenvs.agents.ilqr import follow
from neuroenvs.agents.mppi import mppi
from neuroenvs.agents.planning import wary
from neuroenvs.agents.problem import Budget, Problem, Solution
from neuroenvs.agents.search import PLANNERS, search, usual_restarts
from neuroenvs.arrays import Array
from neuroenvs.dynamics import Dynamics
from neuroenvs.tasks.cost import Cost
from neuroenvs.tasks.objective import Objective, Tracking
from neuroenvs.tasks.target import EFFORT, SUCCESS_DISTANCE, TargetTask
from neuroenvs.tasks.task import Task

_FIRST_ITERATIONS = {"shooting": 300, "ilqr": 300, "mppi": 30}
_SAMPLING_STEPS = 4  # Between rounds of sampling, on a clone.
_ITERATIONS = {"shooting": 20, "ilqr": 3, "mppi": 2}  # From a warm start.
_HOLD_STEPS = 10  # Planned past a deadline, so that the plan arrives able to stay.
_DEADLINE_EFFORT = 1e-5  # On each action in units of its limit, beside 1 on the miss.
_RETRY_STEPS = 10  # Between searches for a better plan.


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

    @cached_property
    def bounds(self) -> Array:
        """The limits of the physical actions."""
        return self.task.bounds()

    @cached_property
    def steps(self) -> int:
        """The usual horizon. A bounce pays off only long after it, so contacts look further."""
        if not isinstance(self.task, TargetTask):
            return 30
        return int(
            np.clip(round((1.5 if self.model.spec.signals else 1.0) / self.model.dt), 20, 100)
        )


def _budget(method: str, fresh: bool, deadline: float) -> Budget:
    iterations = (_FIRST_ITERATIONS if fresh else _ITERATIONS)[method]
    return Budget(iterations, deadline, relative=1e-5 if fresh else 1e-3, absolute=1e-8)


class Controller:
    """Keeps the clock and the last plan of one episode."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.rng = settings, np.random.default_rng(settings.seed)
        self.solution: Solution | None = None
        self.elapsed, self.searched_at = 0, -_RETRY_STEPS
        self.target: Array | None = None
        self.balance = Balance()

    def step(self, observation: Array) -> Array:
        """The physical action for this observation."""
        settings, deadline = self.settings, time.perf_counter() + self.settings.budget
        expected = (
            self.solution.outputs[0] if self.solution and np.isfinite(self.solution.cost) else None
        )
        state, target = settings.task.decode(observation, expected)
        if fresh := self._is_new(target):
            self.target, self.searched_at = target, -_RETRY_STEPS
            if isinstance(settings.task, TargetTask):
                self.balance = balance(settings.model, settings.task, target, settings.bounds)
        assert self.target is not None
        self.target = self.target + 0.1 * self._difference(target)  # Averages out noise on it.

        objective, steps = self._objective(self.target)
        bounds = settings.bounds[:, None].repeat(steps, axis=1)
        problem = Problem(
            settings.model,
            state,
            wary(objective, settings.model) if settings.cautious else objective,
            bounds,
        )
        method = self._method()
        # A clone's first plan is soon outdated by its errors, so it is not worth polishing.
        thorough = fresh and isinstance(settings.task, TargetTask)
        actions = self._warm_start(problem)
        if self._samples():
            actions = mppi(problem, actions, Budget(8 if fresh else 2, deadline), self.rng).actions
        solution = PLANNERS[method](problem, actions, _budget(method, thorough, deadline), self.rng)
        if not self._on_course(solution) and self.elapsed >= self.searched_at + _RETRY_STEPS:
            # Few starts find a swing-up that leaves any torque to spare.
            restarts = (
                usual_restarts(problem)
                * (1 + (fresh and self.balance.unstable))
                // (1 if fresh else 6)
            )
            budget = _budget(method, True, deadline)
            solution = search(
                PLANNERS[method],
                problem,
                solution.actions,
                budget,
                self.rng,
                restarts,
                self._on_course,
            )
            self.searched_at = self.elapsed
        self.solution, self.elapsed = solution, self.elapsed + 1
        action: Array = solution.actions[0]
        return action

    def _difference(self, target: Array) -> Array:
        task = self.settings.task
        return (
            task.difference(target, self.target)
            if isinstance(task, TargetTask) and self.target is not None
            else target
        )

    def _is_new(self, target: Array) -> bool:
        return self.target is None or bool(np.abs(self._difference(target)).max(initial=0) > 0.5)

    @property
    def _left(self) -> int:
        """Steps to the deadline, or 0 if there is none ahead."""
        return max(0, self.settings.arrive_at - self.elapsed)

    def _samples(self) -> bool:
        """A learned reward may have any shape, so sampling looks past iLQR's local minimum."""
        learned = not isinstance(self.settings.task, TargetTask)
        return learned and self.settings.method == "auto" and not self.elapsed % _SAMPLING_STEPS

    def _method(self) -> str:
        if self.settings.method != "auto":
            return self.settings.method
        if not isinstance(self.settings.task, TargetTask):
            return "ilqr"
        return (
            "shooting"
            if self.settings.model.spec.signals or (self._left and not self.balance.unstable)
            else "ilqr"
        )

    def _objective(self, target: Array) -> tuple[Objective, int]:
        settings, task, cost = self.settings, self.settings.task, self.settings.cost
        steps = self._left or settings.horizon or max(settings.steps, self.balance.steps)
        if not isinstance(task, TargetTask):
            return task.objective(target, steps), steps
        effort = task.effort * (_DEADLINE_EFFORT / EFFORT if self._left else 1.0)
        if cost and not (cost.weights is None and cost.reference is None):
            goal = target if self._left or cost.reference is None else None
            return cost.objective(goal, task.wraps, effort, steps, self.elapsed), steps
        if self._left:
            steps = max(steps + _HOLD_STEPS * self.balance.holdable, self.balance.steps)
            weights = np.zeros((steps, len(target)))
            weights[self._left - 1 :] = 1 / (steps - self._left + 1)
            usual = Tracking(np.tile(target, (steps, 1)), weights, task.wraps, effort)
        else:
            usual = task.objective(target, steps)
        if cost is None:
            return usual, steps
        usual.weights[:] *= cost.on_target(len(target))
        return cost.added_to(usual, self.elapsed), steps

    def _warm_start(self, problem: Problem) -> Array:
        """The last plan one step on, corrected by its feedback gains if it has them."""
        steps, last = problem.bounds.shape[1], self.solution
        if last is None or not np.isfinite(last.cost):
            return np.zeros(problem.bounds.shape[1:])
        later = np.minimum(np.arange(1, steps + 1), len(last.actions) - 1)
        actions = last.actions[later]
        if last.gains is None:
            return actions
        gains = last.gains[later]
        states = last.outputs[np.append(later - 1, -1), : len(problem.start)]
        actions[0] += gains[0] @ (problem.start - states[0])
        states[0] = problem.start
        return follow(problem, np.ascontiguousarray(states), gains, actions[None]).actions

    def _on_course(self, solution: Solution) -> bool:
        """Whether a search from other starts would be a waste."""
        task = self.settings.task
        if not isinstance(task, TargetTask) or self.target is None or self.settings.cost:
            return bool(np.isfinite(solution.cost))
        if self._left:
            arrival = solution.outputs[self._left - 1]
            return bool(
                np.linalg.norm(task.difference(arrival, self.target)) < SUCCESS_DISTANCE / 3
            )
        return bool(np.isfinite(solution.cost))
