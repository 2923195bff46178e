"""Control of a clone, by nudging its policy if it has one."""

from dataclasses import replace
from typing import Any

import numpy as np

from neuroenvs.agents.controller import Controller, Settings, Situation
from neuroenvs.agents.problem import Problem, Solution
from neuroenvs.arrays import Array
from neuroenvs.tasks.cloned import GuidedReturn
from neuroenvs.tasks.objective import Objective
from neuroenvs.twins.clones import guided
from neuroenvs.twins.policy import Policy

_STEPS, _STEPS_WITH_NO_VALUE = 8, 50
_DISCOUNT = 0.997  # With no policy. Without one, a receding plan would put off winning.
_REACH = 0.5  # The largest nudge, over the noise with which the policy explored.
_EFFORT = 0.01  # Of the value's likely error, which a squared nudge must gain.


class GuidedController(Controller):
    """The search starts from the policy, keeps its feedback, and ends with its value.

    So in the clone a plan is never worse than the policy. A gain that is small beside the value's
    own error is not worth a nudge, and none goes beyond the actions that the real steps tried.
    """

    def __init__(self, settings: Settings) -> None:
        twin: Any = settings.model
        self._policy: Policy | None = twin.policy
        if self._policy:
            bounds = np.outer([-_REACH, _REACH], self._policy.deviation)
            nudges = replace(settings.limits, actions=bounds, rate=None)
            super().__init__(replace(settings, model=guided(twin), limits=nudges))
        else:
            super().__init__(replace(settings, model=guided(twin, _DISCOUNT)))

    def step(self, now: Situation, target: Array, observed: bool = True) -> Array:
        now = now._replace(model=self.settings.model)
        if not self._policy:
            return super().step(now, target, observed)
        nudge = super().step(now._replace(last=0 * now.last), target, observed)
        action: Array = self._policy.evaluate(now.state[None], nudge[None])[0][0]
        return action

    def _objective(self, now: Situation) -> tuple[Objective, int]:
        if not (policy := self._policy):
            return GuidedReturn(_EFFORT**2), self.settings.horizon or _STEPS_WITH_NO_VALUE
        error = policy.surprise / (1 - policy.discount)
        return GuidedReturn(_EFFORT * error), self.settings.horizon or _STEPS

    def _method(self) -> str:
        return "ilqr" if self._policy else "mppi"

    def _start(self, problem: Problem, last: Solution | None, deadline: float) -> Array:
        starts = np.zeros((2, *problem.bounds.shape[1:]))
        usual = super()._start(problem, last, deadline)
        starts[1, :-1] = (usual.actions if isinstance(usual, Solution) else usual)[:-1]
        return np.asarray(starts[problem.evaluate(starts)[1].argmin()])
