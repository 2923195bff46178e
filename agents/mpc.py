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
    """Replans at every step through an env's dynamics, starting from its last plan.

    It never steps the env, and its observations may come from the other env of the pair.

    Args:
        env: Any neuroenvs env or vector env, whose dynamics, cost and limits are used.
        method: "shooting", "ilqr", "mppi", or "auto", which docs/planning.md explains.
        horizon: Steps to look ahead. The default is about a second.
        arrive_at: Be at the target at this step, and hold it from then on if it can be held.
        cost: Changes the env's, with its reference and waypoints on the episode's clock.
        budget: Seconds for each step, which one iteration may overrun. Without it the work is
            bounded by counts, so that runs repeat exactly.
        cautious: Whether to keep the states inside the twin's training data.
        seed: For restarts and sampling.
        adapt: Whether to follow changes of the twin's parameters and a steady disturbance.
        max_rate: The most that an action may change in a step, in physical units, as a number or
            one for each, with inf for no limit. The first action is measured from the idle one.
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
        if (
            rate := checked_rate(max_rate, limits.actions)
        ) is not None:  # An env's actions are float32.
            if not isinstance(self._actions.space, Box):
                raise ValueError("max_rate needs actions in a Box, since a choice has no rate")
            rounding = _FLOAT32 * np.abs(limits.actions).max(axis=0)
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

    def reset(self) -> None:
        """Forget the last episode, and what it adapted. Call it with every reset of the env."""
        self._loops = [self._loop()]

    @property
    def tracker(self) -> Tracker | None:
        """Its estimator, with the `mismatch` flag and the adapted `twin`, if it has needed one."""
        return self._loops[0].tracker

    @property
    def status(self) -> str:
        """How the last step's planning ended, such as that it fell back or passes a hard limit."""
        return self._loops[0].controller.status

    @property
    def prediction(self) -> Array | None:
        """The states (T, n) that the current plan expects, from the next one on."""
        solution = self._loops[0].controller.solution
        return solution.outputs[:, : self._settings.model.spec.states].copy() if solution else None

    def act(self, observation: Any) -> Any:
        """The action for one observation, in the env's action space."""
        rows, single = self._observations.rows(observation, missing=True)
        if not single:
            shape = self._observations.box.shape
            raise ValueError(f"observation must have shape {shape}, got {(len(rows), *shape)}")
        return self._act(rows, single)

    def control(self, state: ArrayLike, target: ArrayLike | None = None) -> Array:
        """The action for a state, both in physical units, as hardware or a simulator needs it.

        The state may be only the positions, and NaN is a missing entry: a tracker fills those in.
        Until each position has been read once, the action is zero, or for servos an error.
        The target defaults to the one that the env was made with. If a twin's state ends with past
        actions and they are left out, those that the agent gave take their place.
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
        """Stable-Baselines3's interface: one observation or a batch, with a plan for each row."""
        rows, single = self._observations.rows(observation, missing=True)
        starts = np.broadcast_to(False if episode_start is None else episode_start, len(rows))
        kept = self._loops if len(self._loops) == len(rows) else [None] * len(rows)
        self._loops = [
            old if old and not start else self._loop()
            for old, start in zip(kept, starts, strict=True)
        ]
        return self._act(rows, single), None

    def _loop(self) -> Loop:
        settings = self._settings
        if isinstance(settings.task, TargetTask):
            return Loop(settings, TargetController(settings))
        return Loop(settings, GuidedController(settings))

    def _decoded(self, row: Array) -> tuple[Array, Array]:
        task: Any = self._settings.task
        return self._view.decoded(task, row) if self._view else task.decode(row)

    def _act(self, rows: Array, single: bool) -> Any:
        pairs = zip(self._loops, rows, strict=False)
        physical = np.array([loop.step(*self._decoded(row), not self._view) for loop, row in pairs])
        shares, inside = (
            physical / self._unit,
            physical == physical.clip(*self._settings.limits.actions),
        )
        return self._actions.members(np.where(inside, shares.clip(*self._box), shares), single)


def _float32_inside(bounds: Array, unit: Array) -> Array:
    """The widest float32 bounds (2, m) that stay inside these when multiplied by the unit."""
    box, inward = (bounds / unit).astype(np.float32), np.array([[np.inf], [-np.inf]], np.float32)
    passed = (box * unit - bounds) * [[-1], [1]] > 0
    return np.where(passed, np.nextafter(box, inward), box).astype(float)
