"""The Gymnasium env behind every id."""

import math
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
from neuroenvs.envs.simulation import Results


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
        self._build(system, learned, render_mode, keywords, size=1)
        self.observation_space, self.action_space = self._observations.space, self._actions.space
        plain = (
            self._actions.plain and len(self._actions.box.shape) == 1 and not self._simulation.rig
        )
        self._usual_shape = self._actions.box.shape if plain else None
        recipe = self._simulation.recipe
        self._numbers = [(name, k) for k, name in enumerate(recipe.numbers)][1:]
        self._flags = [(name, k) for k, name in enumerate(recipe.flags)][2:]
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
        return self._simulation.states[0]

    @property
    def target(self) -> Array:
        """A copy of this episode's target."""
        return self._simulation.read("target")[0]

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
        simulation, rng = self._simulation, self.np_random
        draws = rng.random((1, simulation.episodes.draws))
        simulation.prepare(np.arange(1), draws, *simulation.begin(draws, options or {}, rng))
        self._started, self._prediction = True, None
        observation, *_, info = self._unpacked(simulation.show(np.ones(1, bool)))
        return observation, info

    def step(self, action: Any) -> tuple[NDArray[Any], float, bool, bool, dict[str, Any]]:
        if not self._started:
            raise gym.error.ResetNeeded("call reset before step")
        simulation = self._simulation
        # The general checks would take longer than the step.
        usual = type(action) is np.ndarray and action.shape == self._usual_shape
        if usual and action.dtype.kind == "f" and math.isfinite(sum(action.tolist())):
            return self._unpacked(simulation.step(action[None].astype(float)))
        with self._guard():
            return self._unpacked(simulation.step(self._action_rows(action)))

    def _unpacked(self, results: Results) -> tuple[NDArray[Any], float, bool, bool, dict[str, Any]]:
        observations, numbers, flags = results
        simulation, own = self._simulation, flags.tobytes()
        info: dict[str, Any] = {}
        for name, k in self._numbers:
            info[name] = numbers.item(k)
        for name, k in self._flags:
            info[name] = own[k] == 1
        if len(own) > 2 + len(self._flags):
            info["contact"] = flags[len(simulation.recipe.flags) :, 0]
        for name, texts in simulation.recipe.judge.texts.items():
            info[name] = texts[int(info[name])]
        if rig := simulation.rig:
            info |= {"late": rig.late, "late_steps": rig.late_steps}
        if self.render_mode:
            self._show()
        observation = observations[0] if self._flat else self._members(observations[0])
        return observation, numbers.item(0), own[0] == 1, own[1] == 1, info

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
