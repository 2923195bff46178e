"""The model-predictive agent."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neuroenvs import arrays
from neuroenvs.agents.controller import Controller, Settings
from neuroenvs.agents.reward_controller import RewardController
from neuroenvs.agents.search import PLANNERS
from neuroenvs.agents.target_controller import TargetController
from neuroenvs.arrays import Array
from neuroenvs.tasks.cost import Cost, checked
from neuroenvs.tasks.target import TargetTask
from neuroenvs.tasks.task import Task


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
    ) -> None:
        core = getattr(env, "unwrapped", None)
        if core is None or not isinstance(task := getattr(core, "task", None), Task):
            raise TypeError(
                f"env must be a neuroenvs env, got {env!r}: gym.make('NeuroTwin-v0', twin=...) "
                "makes one of a twin, and `clone` learns a twin of any other env"
            )
        if not core.dynamics.spec.actions:
            raise ValueError("this env has no actions, so there is nothing to plan")
        if not isinstance(task, TargetTask) and (arrive_at is not None or cost is not None):
            raise ValueError("arrive_at and cost need an env with a target, and a clone has none")
        core.dynamics.warn_if_unusable()
        cost = None if cost is None else checked(cost, core.dynamics.spec)
        self._settings = Settings(
            core.dynamics,
            task,
            arrays.choice("method", method, ("auto", *PLANNERS)),
            None if horizon is None else arrays.count("horizon", horizon),
            0 if arrive_at is None else arrays.count("arrive_at", arrive_at),
            cost,
            np.inf if budget is None else arrays.positive("budget", budget),
            cautious,
            arrays.count("seed", seed, 0),
        )
        if cost is not None and isinstance(task, TargetTask):
            # Refuse it now.
            cost.objective(task.targets[0], task.spec.bare, task.wrapped, task.effort, 1, elapsed=0)
        self._observation_space, self._action_space = task.spaces()
        self.reset()

    def reset(self) -> None:
        """Forget the last episode. Call it with every reset of the env."""
        self._controllers = [self._controller()]

    @property
    def prediction(self) -> Array | None:
        """The states (T, n) that the current plan expects, from the next one on."""
        solution = self._controllers[0].solution
        return solution.outputs[:, : self._settings.model.spec.states].copy() if solution else None

    def act(self, observation: ArrayLike) -> NDArray[Any]:
        """The action for one observation, in the env's action space."""
        return self._act(self._controllers[0], observation)

    def control(self, state: ArrayLike, target: ArrayLike | None = None) -> Array:
        """The action for a state, both in physical units, as hardware or a simulator needs it.

        The target defaults to the one that the env was made with. If a twin's state ends with past
        actions and they are left out, those that the agent gave take their place.
        """
        settings, spec = self._settings, self._settings.model.spec
        x = spec.space.checked("state", arrays.vector("state", state, spec.bare, spec.states))
        action = self._controllers[0].step(x, settings.task.aim(target), observed=False)
        return np.clip(action, *settings.bounds)

    def predict(
        self,
        observation: ArrayLike,
        state: Any = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> tuple[NDArray[Any], None]:
        """Stable-Baselines3's interface: one observation or a batch, with a plan for each row."""
        rows = arrays.finite("observation", observation)
        single = rows.ndim == len(self._observation_space.shape)
        rows = rows[None] if single else rows
        starts = np.broadcast_to(False if episode_start is None else episode_start, len(rows))
        kept = self._controllers if len(self._controllers) == len(rows) else [None] * len(rows)
        self._controllers = [
            old if old and not start else self._controller()
            for old, start in zip(kept, starts, strict=True)
        ]
        actions = np.stack([self._act(*pair) for pair in zip(self._controllers, rows, strict=True)])
        return actions[0] if single else actions, None

    def _controller(self) -> Controller:
        has_target = isinstance(self._settings.task, TargetTask)
        return (TargetController if has_target else RewardController)(self._settings)

    def _act(self, controller: Controller, observation: ArrayLike) -> NDArray[Any]:
        values, shape = arrays.finite("observation", observation), self._observation_space.shape
        if values.shape != shape:
            raise ValueError(f"observation must have shape {shape}, got {values.shape}")
        physical = controller.step(*self._settings.task.decode(values.ravel()))
        space, scale = self._action_space, self._settings.task.max_action
        action = (
            (physical / np.where(scale > 0, scale, 1.0)).reshape(space.shape).astype(space.dtype)
        )
        return np.minimum(np.maximum(action, space.low), space.high)
