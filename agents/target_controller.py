"""Control towards a target state: over a receding horizon, or to arrive at a given step."""

from dataclasses import replace

import numpy as np

from neuroenvs.agents.balance import Balance, balance
from neuroenvs.agents.controller import Controller, Settings, Situation
from neuroenvs.agents.mppi import mppi
from neuroenvs.agents.problem import Budget, Problem, Solution, Start
from neuroenvs.arrays import Array
from neuroenvs.tasks.cost import SERVO_EFFORT, Cost, with_servos
from neuroenvs.tasks.objective import Objective, Tracking, centred
from neuroenvs.tasks.target import EFFORT, SUCCESS_DISTANCE, TargetTask

_HOLD_STEPS = 10  # Planned past a deadline, so that the plan arrives able to stay.
_DEADLINE_EFFORT = 1e-5  # On each action in units of its limit, beside 1 on the miss.
_NEW_TARGET = 0.5  # A smaller change keeps the plan. In an observation it is averaged, as noise.
_UNSTICKING = Budget(2)
_APPROACH = 0.2  # Seconds in which a servo's target makes up most of the distance to a goal.
_CALM = 10.0  # Of a position's weight, on a target's distance from that approach.


class TargetController(Controller):
    """A controller that is told its target at every step, so that the target may change."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        assert isinstance(settings.task, TargetTask)
        self._task, self._target, self._balance = settings.task, np.zeros(0), Balance()
        spec = settings.model.spec
        self._usual = np.zeros(spec.actions)  # The actions from which the effort is measured.
        self._servos = settings.model.targeted.any()
        # A bounce pays off only late, and friction stops a body soon.
        seconds = 0.6 if spec.lands else 1.5 if spec.signals else 1.0
        self._usual_steps = min(max(round(seconds / settings.model.dt), 20), 100)

    @property
    def _left(self) -> int:
        """Steps to the deadline, or 0 if there is none ahead."""
        return max(0, self.settings.arrive_at - self.elapsed)

    @property
    def _receding(self) -> bool:
        return not self._left

    def _aim(self, target: Array, observed: bool) -> bool:
        if self._target.size:
            if (target == self._target).all():
                return False
            change = self._task.difference(target, self._target)
            if np.abs(change).max() <= _NEW_TARGET:
                space, share = self._task.spec.space, 0.1 if observed else 1.0
                step = space.difference(target, self._target, self._task.wrapped)
                self._target = space.retract(self._target, share * step)
                return False
        self._target = target
        bounds = self.settings.limits.actions
        self._balance = balance(self.settings.model, self._task, target, bounds)
        return True

    def _method(self) -> str:
        spec = self.settings.model.spec
        bounces = spec.signals and not spec.free_base
        shoots = bounces or (self._left and not self._balance.unstable and not spec.free_base)
        return "shooting" if shoots else "ilqr"

    def _objective(self, now: Situation) -> tuple[Objective, int]:
        objective, steps = self._from_zero()
        if not self._servos:
            return objective, steps
        self._usual = self._servo_targets(now, steps)
        return centred(objective, self._usual), steps

    @property
    def _approaches(self) -> bool:
        """Whether nothing says when it has to be where."""
        return not self._left and (self.settings.cost or Cost()).reference is None

    def _servo_targets(self, now: Situation, steps: int) -> Array:
        """The goals of the next steps, or the last targets moved by the distance that is left.

        The second is integral action, so it leaves no sag. It also keeps a planner from closing a
        fast loop around the noise in the estimated velocities.
        """
        model, cost, target = self.settings.model, self.settings.cost or Cost(), self._target
        if not self._approaches:
            return model.idle(cost.goals(target, len(target), steps, self.elapsed))
        shares = -np.expm1(-model.dt / _APPROACH * np.arange(1, steps + 1))
        moves = np.outer(shares, model.idle(target) - model.idle(now.state))
        return model.targeted * now.last + moves

    def _effort(self, effort: Array, weights: Array) -> Array:
        share = _CALM if self._approaches else SERVO_EFFORT
        return with_servos(effort, self.settings.model, weights, share)

    def _from_zero(self) -> tuple[Objective, int]:
        """The objective whose effort is on the actions as they are."""
        task, cost, target, left = self._task, self.settings.cost, self._target, self._left
        free_base = task.spec.free_base
        steps = left or self.settings.horizon or max(self._usual_steps, self._balance.steps)
        effort = task.effort * (_DEADLINE_EFFORT / EFFORT if left else 1.0)
        if cost and cost.replaces_usual:
            effort = self._effort(effort, cost.on_the_way(len(target)))
            goal = target if left or cost.reference is None else None
            given = goal, len(target), task.wrapped, effort, steps, self.elapsed, free_base
            return cost.objective(*given), steps
        if left:
            steps = max(steps + _HOLD_STEPS * self._balance.holdable, self._balance.steps)
            weights = np.zeros((steps, len(target)))
            weights[left - 1 :] = 1 / (steps - left + 1) / np.square(task.units)
            usual = Tracking(np.tile(target, (steps, 1)), weights, task.wrapped, effort, free_base)
        else:
            usual = task.objective(target, steps)
            if self._servos:
                usual = replace(usual, effort=self._effort(effort, task.weights))
        if cost is None:
            return usual, steps
        usual.weights[:] *= cost.on_target(len(target))
        return cost.added_to(usual, self.elapsed), steps

    def _start(self, problem: Problem, last: Solution | None, deadline: float) -> Start:
        """No gradient shows what frees a joint or a body from friction.

        For a servo, its goals as targets do. For a body, sampling finds a push.
        """
        start = super()._start(problem, last, deadline)
        if self._servos:
            actions = start.actions if isinstance(start, Solution) else start
            direct = np.where(problem.model.targeted, self._usual, actions)
            tried = problem.clip(np.array([actions, direct]))
            return tried[problem.evaluate(tried)[1].argmin()]
        if self._task.spec.lands and not (last and self._on_course(last)):
            return mppi(problem, start, _UNSTICKING.until(deadline), self.rng)
        return start

    def _on_course(self, solution: Solution) -> bool:
        cost = self.settings.cost
        if cost and cost.replaces_usual:
            return super()._on_course(solution)
        if not self._left and not (self._task.spec.lands and self._stands_still(solution)):
            return super()._on_course(solution)
        miss = self._task.difference(solution.outputs[self._left - 1], self._target)
        miss = miss[cost.on_target(len(miss)) > 0] if cost else miss
        return bool(np.linalg.norm(miss) < SUCCESS_DISTANCE / 3)

    def _stands_still(self, solution: Solution) -> bool:
        first, last = solution.outputs[[0, -1], : len(self._target)]
        return bool(np.linalg.norm(self._task.difference(last, first)) < SUCCESS_DISTANCE / 10)

    def _first_search_share(self) -> float:
        return 2.0 if self._balance.unstable else 1.0  # Few starts find a swing-up.
