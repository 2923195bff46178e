"""The model-predictive agent."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neuroenvs import arrays
from neuroenvs.agents.controller import Controller, Settings
from neuroenvs.agents.guided_controller import GuidedController
from neuroenvs.agents.reward_controller import RewardController
from neuroenvs.agents.search import PLANNERS
from neuroenvs.agents.target_controller import TargetController
from neuroenvs.arrays import Array
from neuroenvs.tasks.cloned import ClonedTask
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
            task.bounds(),
        )
        if cost is not None and isinstance(task, TargetTask):
            # Refuse it now.
            cost.objective(task.targets[0], task.spec.bare, task.wrapped, task.effort, 1, elapsed=0)
        self._observations, self._actions = task.codings()
        self.reset()

    def reset(self) -> None:
        """Forget the last episode. Call it with every reset of the env."""
        self._controllers = [self._controller()]

    @property
    def prediction(self) -> Array | None:
        """The states (T, n) that the current plan expects, from the next one on."""
        solution = self._controllers[0].solution
        return solution.outputs[:, : self._settings.model.spec.states].copy() if solution else None

    def act(self, observation: Any) -> Any:
        """The action for one observation, in the env's action space."""
        rows, single = self._observations.rows(observation)
        if not single:
            shape = self._observations.box.shape
            raise ValueError(f"observation must have shape {shape}, got {(len(rows), *shape)}")
        return self._act(rows, single)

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
        observation: Any,
        state: Any = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> tuple[Any, None]:
        """Stable-Baselines3's interface: one observation or a batch, with a plan for each row."""
        rows, single = self._observations.rows(observation)
        starts = np.broadcast_to(False if episode_start is None else episode_start, len(rows))
        kept = self._controllers if len(self._controllers) == len(rows) else [None] * len(rows)
        self._controllers = [
            old if old and not start else self._controller()
            for old, start in zip(kept, starts, strict=True)
        ]
        return self._act(rows, single), None

    def _controller(self) -> Controller:
        if isinstance(self._settings.task, TargetTask):
            return TargetController(self._settings)
        guided = isinstance(self._settings.task, ClonedTask)
        return (GuidedController if guided else RewardController)(self._settings)

    def _act(self, rows: Array, single: bool) -> Any:
        task, pairs = self._settings.task, zip(self._controllers, rows, strict=False)
        physical = np.array([controller.step(*task.decode(row)) for controller, row in pairs])
        return self._actions.members(
            physical / np.where(task.max_action > 0, task.max_action, 1.0), single
        )
