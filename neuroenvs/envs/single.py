"""The Gymnasium env behind every id."""

import os
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import ArrayLike, NDArray

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.envs.registration import newest_limit
from neuroenvs.envs.rig import shareable
from neuroenvs.envs.shell import RENDER_MODES, Shell


class DynamicsEnv(Shell, gym.Env[NDArray[Any], NDArray[Any]]):
    """A true system or a twin with a task. docs/environments.md lists each id's keywords.

    Actions are float32 in [−1, 1], and finite ones outside that are clipped. An observation holds
    the state and the target. The reward is minus the weighted squared distance from the target,
    less a little effort. `reset` takes the options "state" and "target". A clone has its
    original's spaces, starts, reward and termination instead.
    """

    metadata: dict[str, Any] = {"render_modes": RENDER_MODES, "render_fps": 20}  # noqa: RUF012
    _spec: EnvSpec | None = None

    def __init__(
        self, system: str, learned: bool, render_mode: str | None = None, **keywords: Any
    ) -> None:
        self._build(system, learned, render_mode, keywords, size=1, threads=1)
        self.observation_space, self.action_space = self._observations.space, self._actions.space
        self._action_shape = self._actions.box.shape
        self._prediction: Array | None = None
        newest_limit.set(self.setup.episode_steps)

    @property
    def spec(self) -> EnvSpec | None:
        """Gymnasium's spec, with arrays as lists, since Minari drops a spec that is not JSON."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = spec and shareable(replace(spec, kwargs=_plain(spec.kwargs)))

    @property
    def state(self) -> Array:
        """A copy of the state: positions, velocities, then any past actions."""
        state: Array = self._simulation.states[0].copy()
        return state

    @property
    def target(self) -> Array:
        """A copy of this episode's target."""
        target: Array = self._simulation.targets[0].copy()
        return target

    @property
    def parameters(self) -> dict[str, float]:
        """This episode's value of each of the dynamics' parameters."""
        return {name: values.item() for name, values in self._parameters().items()}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[Any], dict[str, Any]]:
        if options:
            self.task.begin(np.zeros((1, self.task.draws)), options)  # Refuse before any change.
        super().reset(seed=seed)
        simulation, row = self._simulation, np.ones(1, bool)
        draws = self.np_random.random((1, simulation.draws))
        simulation.restart(row, draws, *simulation.begin(row, draws, options or {}, self.np_random))
        self._steps[0], self._started, self._prediction = 0, True, None
        outcome, info = self._simulation.observe()
        if self.render_mode:
            self._show()
        return self._observations.decode(outcome.observations[0]), _first(info) | {
            "diverged": False
        }

    def step(self, action: ArrayLike) -> tuple[NDArray[Any], float, bool, bool, dict[str, Any]]:
        if not self._started:
            raise gym.error.ResetNeeded("call reset before step")
        with self._guard():
            given = self._actions.encode(action), self._action_shape, lambda: [self.np_random]
            outcome, infos = self._simulation.step(*given)
        info = _first(infos)
        info["diverged"] = self._simulation.diverged.item()
        if self.render_mode:
            self._steps += 1
            self._show()
        return (
            self._observations.decode(outcome.observations[0]),
            outcome.rewards.item(),
            outcome.terminated.item(),
            self._simulation.truncated.item(),
            info,
        )

    def show_prediction(self, states: ArrayLike | None) -> None:
        """Draw predicted states (T, n) over the picture until the next reset. None clears them."""
        spec = self.dynamics.spec
        rows = None if states is None else np.atleast_2d(arrays.finite("states", states))
        if rows is not None and (rows.ndim != 2 or rows.shape[1] < spec.bare or not len(rows)):
            raise ValueError(f"states must have shape (T, {spec.bare}), got {rows.shape}")
        self._prediction = None if rows is None else rows[:, : spec.bare]

    def render(self) -> Any:
        if self.render_mode is None:
            gym.logger.warn("render was called, but the env was made without a render_mode")
            return None
        image = self._picture(0, self._prediction)
        if self.render_mode == "rgb_array":
            return image
        self._window.show(image, self.metadata["render_fps"])
        return None

    def _show(self) -> None:
        self._remember()
        if self.render_mode == "human":
            self.render()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if type(value) is dict:
        return {key: _plain(entry) for key, entry in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _first(info: dict[str, Any]) -> dict[str, Any]:
    return {key: value.item() if value.ndim == 1 else value[0] for key, value in info.items()}
