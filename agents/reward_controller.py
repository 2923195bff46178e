"""Control of a clone of format 1, which has no policy."""

import numpy as np

from neuroenvs.agents.controller import Controller
from neuroenvs.agents.mppi import mppi
from neuroenvs.agents.problem import Budget, Problem, Solution
from neuroenvs.arrays import Array
from neuroenvs.tasks.learned import LearnedTask
from neuroenvs.tasks.objective import Objective

_STEPS, _STEPS_TO_PRIZE = 30, 150  # A prize gives no hint until it is within the horizon.
_SAMPLING_STEPS = 4  # Between rounds of sampling.
_FIRST_SAMPLING, _LATER_SAMPLING = Budget(8), Budget(2)


class RewardController(Controller):
    """Never polishes a plan, since the clone's errors soon outdate it."""

    def _objective(self) -> tuple[Objective, int]:
        task = self.settings.task
        assert isinstance(task, LearnedTask)
        steps = self.settings.horizon or (_STEPS_TO_PRIZE if task.prize else _STEPS)
        return task.objective(np.zeros(0), steps), steps

    def _method(self) -> str:
        return "ilqr"

    def _start(self, problem: Problem, last: Solution | None, deadline: float) -> Array:
        """A learned reward may have any shape, so sampling looks past iLQR's local minimum."""
        actions = super()._start(problem, last, deadline)
        if self.settings.method != "auto" or self.elapsed % _SAMPLING_STEPS:
            return actions
        budget = _LATER_SAMPLING if self.elapsed else _FIRST_SAMPLING
        return mppi(problem, actions, budget.until(deadline), self.rng).actions
