"""Control of a clone, by nudging its policy."""

from dataclasses import replace

import numpy as np

from neuroenvs.agents.controller import Controller, Settings, Situation
from neuroenvs.agents.problem import Problem, Solution
from neuroenvs.arrays import Array
from neuroenvs.tasks.cloned import GuidedReturn
from neuroenvs.tasks.objective import Objective
from neuroenvs.twins.ensemble import EnsembleTwin

_STEPS = 8
_REACH = 0.5  # The largest nudge, over the noise with which the policy explored.
_EFFORT = 0.01  # Of the value's likely error, which a squared nudge must gain.


class GuidedController(Controller):
    """The search starts from the policy, keeps its feedback, and ends with its value.

    So in the clone a plan is never worse than the policy. A gain that is small beside the value's
    own error is not worth a nudge, and none goes beyond the actions that the real steps tried.
    """

    def __init__(self, settings: Settings) -> None:
        twin = settings.model
        assert isinstance(twin, EnsembleTwin)
        bounds = np.outer([-_REACH, _REACH], twin.policy.deviation)
        nudges = replace(settings.limits, actions=bounds, rate=None)
        super().__init__(replace(settings, model=twin.guided, limits=nudges))
        self._policy = twin.policy

    def step(self, now: Situation, target: Array, observed: bool = True) -> Array:
        unnudged = now._replace(model=self.settings.model, last=0 * now.last)
        nudge = super().step(unnudged, target, observed)
        action: Array = self._policy.evaluate(now.state[None], nudge[None])[0][0]
        return action

    def _objective(self) -> tuple[Objective, int]:
        error = self._policy.surprise / (1 - self._policy.discount)
        return GuidedReturn(_EFFORT * error), self.settings.horizon or _STEPS

    def _method(self) -> str:
        return "ilqr"

    def _start(self, problem: Problem, last: Solution | None, deadline: float) -> Array:
        starts = np.zeros((2, *problem.bounds.shape[1:]))
        starts[1, :-1] = super()._start(problem, last, deadline)[:-1]
        return np.asarray(starts[problem.evaluate(starts)[1].argmin()])
