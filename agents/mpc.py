"""The model-predictive agent."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from neuroenvs import arrays
from neuroenvs.agents.controller import Settings
from neuroenvs.agents.guided_controller import GuidedController
from neuroenvs.agents.loop import Loop
from neuroenvs.agents.search import PLANNERS, sampling_device
from neuroenvs.agents.target_controller import TargetController
from neuroenvs.arrays import Array
from neuroenvs.limits import Limits, checked_rate
from neuroenvs.tasks.cost import Cost, checked
from neuroenvs.tasks.target import TargetTask
from neuroenvs.tasks.task import Task
from neuroenvs.twins.tracker import Tracker, reading

_FLOAT32 = 2.5e-7  # Of a limit. Rounding changes the difference of two actions by less.


class MPCAgent:
    """A model-predictive controller, which replans at every step from its last plan.

    It plans through the env's dynamics and never steps the env, so its observations may come from
    the true system. Whatever the readings, its actions are finite, and keep the env's `min_action`
    and `max_action` and any robot file's efforts. When the solver fails or the `budget` is spent,
    it follows the last plan, and `status` says so. The first step compiles and solves the whole
    task, so on hardware call `control` once, and then `reset`, before the motors are on.

    On a clone it improves the clone's policy by small changes to its actions, and ends each plan
    with the policy's value. That is not always better on the original than the policy alone.

    Args:
        env: Any neuroenvs env or vector env, whose dynamics, cost and limits are used. A `reward`
            function of yours is not: give `cost` instead.
        method: "shooting", "ilqr" or "mppi", as for `plan`. "auto" shoots for bounces and towards a
            deadline at a stable target, and otherwise takes iLQR.
        horizon: Steps to look ahead. The default is about a second, or longer if an unstable target
            needs it. For a clone it is 8 steps, or 50 if the clone has no policy.
        arrive_at: Be at the target at this step, and hold it from then on if it can be held.
        cost: A `Cost`, whose reference and waypoints count steps from the episode's start. With
            `weights` or a `reference` it replaces the env's cost, and otherwise adds to it.
        budget: Seconds for each step, which one iteration may overrun. Without it the work is
            bounded by counts, so that runs repeat exactly.
        cautious: Whether to add a steep cost on states outside the twin's training data.
        seed: The seed for restarts and sampling.
        adapt: Whether to follow changes of the twin's parameters, and to cancel a steady
            disturbance, by a `Tracker`. A clone takes neither this, `arrive_at` nor `cost`.
        max_rate: The most that an action may change in a step, in physical units, as a number or
            one for each, with inf for no limit. The first change is measured from the neutral
            action, or from the `last_action` of `reset`. If that lies outside the range of the
            twin's data, the actions come up to the range at this rate.
        delay: The steps by which an action comes late, as when it is computed during one period and
            sent at the next. Leave out any delay that the twin has learned.
        device: Where "mppi" runs its rollouts. On "cuda" it takes more of them, in float32.
    """

    def __init__(
        self,
        env: Any,
        *,
        method: str = "auto",
        horizon: int | None = None,
        arrive_at: int | None = None,
        cost: Cost | None = None,
        budget: float | None = None,
        cautious: bool = False,
        seed: int = 0,
        adapt: bool = False,
        max_rate: ArrayLike | None = None,
        delay: int = 0,
        device: Any = "cpu",
    ) -> None:
        core = getattr(env, "unwrapped", None)
        if core is None or not isinstance(task := getattr(core, "task", None), Task):
            raise TypeError(
                f"env must be a neuroenvs env, got {env!r}: gym.make('NeuroTwin-v0', twin=...) "
                "makes one of a twin, and `clone` learns a twin of any other env"
            )
        if not core.dynamics.spec.actions:
            raise ValueError("this env has no actions, so there is nothing to plan")
        if not isinstance(task, TargetTask) and (
            arrive_at is not None or cost is not None or adapt
        ):
            raise ValueError(
                "arrive_at, cost and adapt need an env with a target, and a clone has none"
            )
        core.dynamics.warn_if_unusable()
        model = core.dynamics
        cost = None if cost is None else checked(cost, model.spec)
        states = cost.limits(model.spec.bare) if cost else None
        low, high = task.bounds()
        limits = Limits.of(model, low, high, states=states)
        self._observations, self._actions = core._observations, task.codings()[1]
        options, view = core.setup.options, core._simulation.episodes.view
        self._view = view if options.reshaped or options.noisy else None
        if options.reward and cost is None:
            warnings.warn(
                "the agent plans for its usual cost, not for reward=: give cost=", stacklevel=2
            )
        self._unit = np.where(task.max_action > 0, task.max_action, 1.0)
        self._box = _float32_inside(limits.actions, self._unit)
        if (rate := checked_rate(max_rate, limits.actions)) is not None:
            if not isinstance(self._actions.space, Box):
                raise ValueError("max_rate needs actions in a Box, since a choice has no rate")
            rounding = _FLOAT32 * np.abs(limits.actions).max(axis=0)  # An env acts in float32.
            limits = replace(limits, rate=np.maximum(rate - rounding, rate / 2))
        if limits.angles and isinstance(task, TargetTask):  # The shorter way round may be barred.
            task = replace(task, wrapped=tuple(i for i in task.wrapped if i not in limits.angles))
        self._settings = Settings(
            model,
            task,
            arrays.choice("method", method, ("auto", *PLANNERS)),
            None if horizon is None else arrays.count("horizon", horizon),
            0 if arrive_at is None else arrays.count("arrive_at", arrive_at),
            cost,
            np.inf if budget is None else arrays.positive("budget", budget),
            cautious,
            arrays.count("seed", seed, 0),
            limits,
            limits.states if cost and cost.hard else model.stops,
            bool(adapt),
            arrays.count("delay", delay, 0),
            sampling_device(device, method),
        )
        if cost is not None and isinstance(task, TargetTask):
            # Refuse it now.
            cost.objective(task.targets[0], task.spec.bare, task.wrapped, task.effort, 1, elapsed=0)
        self.reset()

    def reset(self, last_action: ArrayLike | None = None) -> None:
        """Forget the last episode, and what it adapted. Call it with every reset of the env.

        Args:
            last_action: The physical action of a machine that is already running. `max_rate` is
                measured from it, and it is held until each position has been read. The default is
                the neutral action: zero or the env's limit nearest to it, or a servo's place.
        """
        running, m = None, self._settings.model.spec.actions
        if last_action is not None:
            running = arrays.vector("last_action", np.atleast_1d(last_action), m)
        self._loops = [self._loop(running)]

    @property
    def tracker(self) -> Tracker | None:
        """Its `Tracker`, or None unless it adapts, has a `delay`, or has had a partial reading."""
        return self._loops[0].tracker

    @property
    def status(self) -> str:
        """How the last step's planning ended, such as that it fell back or passes a hard limit."""
        return self._loops[0].controller.status

    @property
    def prediction(self) -> Array | None:
        """The states (T, n) that the plan expects from the next step on, for `show_prediction`."""
        solution = self._loops[0].controller.solution
        return solution.outputs[:, : self._settings.model.spec.states].copy() if solution else None

    def act(self, observation: Any) -> Any:
        """Return the action for one observation, in the env's action space."""
        rows, single = self._observations.rows(observation, missing=True)
        if not single:
            shape = self._observations.box.shape
            raise ValueError(f"observation must have shape {shape}, got {(len(rows), *shape)}")
        return self._act(rows, single)

    def control(self, state: ArrayLike, target: ArrayLike | None = None) -> Array:
        """Return the action (m,) for a reading, both in physical units, for use outside an env.

        Until each position has been read once, the action is the `last_action` of `reset`, or else
        zero. That raises a ValueError if the limits leave zero out or the actions are targets.

        Args:
            state: A state, or only its positions. NaN is a missing entry, which a tracker fills in.
                Past actions that are left out are taken from those that the agent gave.
            target: A bare state. The default is the target that the env was made with.
        """
        row = reading("state", state, self._settings.model)
        return self._loops[0].step(row, self._settings.task.aim(target), observed=False)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> tuple[Any, None]:
        """Return (actions, None) for one observation or a batch, as in Stable-Baselines3.

        Each row has its own plan, which `episode_start` resets. The other arguments are unused.
        """
        rows, single = self._observations.rows(observation, missing=True)
        starts = np.broadcast_to(False if episode_start is None else episode_start, len(rows))
        kept = self._loops if len(self._loops) == len(rows) else [None] * len(rows)
        self._loops = [
            old if old and not start else self._loop()
            for old, start in zip(kept, starts, strict=True)
        ]
        return self._act(rows, single), None

    def _loop(self, running: Array | None = None) -> Loop:
        settings = self._settings
        kind = TargetController if isinstance(settings.task, TargetTask) else GuidedController
        return Loop(settings, kind(settings), running)

    def _decoded(self, row: Array) -> tuple[Array, Array]:
        task: Any = self._settings.task
        return self._view.decoded(task, row) if self._view else task.decode(row)

    def _act(self, rows: Array, single: bool) -> Any:
        pairs = zip(self._loops, rows, strict=False)
        physical = np.array([loop.step(*self._decoded(row), not self._view) for loop, row in pairs])
        shares = physical / self._unit
        inside = physical == physical.clip(*self._settings.limits.actions)
        return self._actions.members(np.where(inside, shares.clip(*self._box), shares), single)


def _float32_inside(bounds: Array, unit: Array) -> Array:
    """The widest float32 bounds (2, m) that stay inside these when multiplied by the unit."""
    box, inward = (bounds / unit).astype(np.float32), np.array([[np.inf], [-np.inf]], np.float32)
    passed = (box * unit - bounds) * [[-1], [1]] > 0
    return np.where(passed, np.nextafter(box, inward), box).astype(float)
