"""The native vector env as a Stable-Baselines3 `VecEnv`."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from neuroenvs import extras
from neuroenvs.envs.assembly import keywords_of

with extras.needed_for("`NativeVecEnv`"):
    from stable_baselines3.common.vec_env import VecEnv

_SHARED_SETTINGS = ("max_episode_steps", "render_mode")


class NativeVecEnv(VecEnv):  # type: ignore[misc]
    """The native vector env as a Stable-Baselines3 `VecEnv`. This needs the extra `sb3`.

    Wrap it in `VecMonitor` for episode statistics. `get_attr`, `has_attr` and `env_method` answer
    for each env, as in `DummyVecEnv`. With `goal_conditioned=True` it works with `HerReplayBuffer`.

    Args:
        env_id: A neuroenvs id.
        num_envs: The number of copies.
        **keywords: Any keywords of `gym.make_vec` but `device` and `autoreset_mode`.
    """

    def __init__(self, env_id: str, num_envs: int = 1, **keywords: Any) -> None:
        if str(keywords.get("device", "cpu")) != "cpu":
            raise ValueError("Stable-Baselines3 takes NumPy's arrays, so leave out device")
        self.env: Any = gym.make_vec(
            env_id,
            num_envs,
            "vector_entry_point",
            autoreset_mode=AutoresetMode.SAME_STEP,
            **keywords,
        )
        self._notes: dict[str, dict[int, Any]] = {}
        super().__init__(num_envs, self.env.single_observation_space, self.env.single_action_space)
        self.metadata = self.env.metadata

    def reset(self) -> Any:
        first, info = self.env.reset(seed=self._seeds, options=self._options[0])
        coding = self.env._observations
        observations = coding.encode(first, self.num_envs)
        self.reset_infos = self._listed(info)
        for row, options in enumerate(self._options):
            if options is not self._options[0] and str(options) != str(self._options[0]):
                own, self.reset_infos[row] = self._reset_one(row, self._seeds[row], options)
                observations[row] = coding.encode(own)
        self._reset_seeds()
        self._reset_options()
        return coding.decode(observations)

    def _reset_one(self, row: int, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        mask = np.arange(self.num_envs) == row if self.env._started else None
        observations, info = self.env.reset(
            seed=[seed] * self.num_envs, options=(options or {}) | {"reset_mask": mask}
        )
        coding = self.env._observations
        observation = coding.decode(coding.encode(observations, self.num_envs)[row])
        return observation, self._listed(info)[row]

    def step_async(self, actions: NDArray[Any]) -> None:
        self._actions = actions

    def step_wait(
        self,
    ) -> tuple[NDArray[Any], NDArray[np.float32], NDArray[np.bool_], list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, info = self.env.step(self._actions)
        infos, done = self._listed(info), terminated | truncated
        finals = self._listed(info["final_info"]) if done.any() else []
        for row in np.flatnonzero(done):
            self.reset_infos[row] = infos[row]
            infos[row] = finals[row] | {"terminal_observation": info["final_obs"][row]}
        for entry, timed_out in zip(infos, (truncated & ~terminated).tolist(), strict=True):
            entry["TimeLimit.truncated"] = timed_out
        return observations, rewards.astype(np.float32), done, infos

    def _listed(self, info: dict[str, Any]) -> list[dict[str, Any]]:
        columns = {
            k: v.tolist() if v.ndim == 1 else v
            for k, v in info.items()
            if not k.startswith(("_", "final_"))
        }
        return [{k: v[row] for k, v in columns.items()} for row in range(self.num_envs)]

    def close(self) -> None:
        self.env.close()

    def get_images(self) -> Sequence[NDArray[np.uint8] | None]:
        return self.env.render() or [None] * self.num_envs

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """The attribute as each single env would have it."""
        rows, notes = self._rows(indices), self._notes.get(attr_name, {})
        if notes and all(row in notes for row in rows):
            return [notes[row] for row in rows]
        if attr_name == "np_random" and self.env._started:
            return [self.env._streams.generators[row] for row in rows]
        if attr_name == "parameters":
            return [{k: v[row] for k, v in self.env.parameters.items()} for row in rows]
        spaces = ("observation_space", "action_space")
        value = getattr(self.env, f"single_{attr_name}" if attr_name in spaces else attr_name)
        return [value[row] if attr_name in ("state", "target") else value for row in rows]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """Set `target` in any envs, or `max_episode_steps` or `render_mode` in all of them.

        The env's other attributes and keywords are fixed. A new name is only kept for `get_attr`.
        """
        if attr_name == "target":
            self.env._aim(self._rows(indices), value)
        elif attr_name in _SHARED_SETTINGS:
            self._check_all(indices)
            setattr(self.env, attr_name, value)
            self.render_mode = self.env.render_mode
        elif hasattr(self.env, attr_name) or attr_name in ("twin", *keywords_of(self.env._system)):
            raise AttributeError(
                f"{attr_name} is fixed when the env is made: only target, "
                f"{' and '.join(_SHARED_SETTINGS)} can be set"
            )
        else:
            if attr_name not in self._notes:
                message = f"the env does not use {attr_name!r}, so it is only kept for get_attr"
                warnings.warn(message, stacklevel=2)
            self._notes.setdefault(attr_name, {}).update(dict.fromkeys(self._rows(indices), value))

    def env_method(
        self, method_name: str, *arguments: Any, indices: Any = None, **keywords: Any
    ) -> list[Any]:
        """Call a method as on each single env. The copies cannot be stepped or closed apart."""
        methods: dict[str, Callable[..., Any]] = {
            "reset": self._reset_one,
            "render": lambda row: self.env._picture(row) if self.render_mode else None,
            "get_wrapper_attr": lambda row, name: self.get_attr(name, row)[0],
            "has_wrapper_attr": lambda _, name: self.has_attr(name),
            "compute_reward": lambda _, *goals: self.env.compute_reward(*goals),
        }
        if method_name in methods and (method_name, self.render_mode) != ("render", "human"):
            return [methods[method_name](i, *arguments, **keywords) for i in self._rows(indices)]
        if method_name == "set_wrapper_attr":
            return [self._set_wrapper_attr(indices, *arguments, **keywords)] * len(
                self._rows(indices)
            )
        method = getattr(self.env, method_name)
        self._check_all(indices)
        if method_name == "step":
            raise ValueError("the copies step together: call step with an action for each")
        return [method(*arguments, **keywords)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._rows(indices)]

    def _set_wrapper_attr(self, indices: Any, name: str, value: Any, force: bool = True) -> bool:
        if wanted := force or self.has_attr(name):
            self.set_attr(name, value, indices)
        return bool(wanted)

    def _rows(self, indices: Any) -> list[int]:
        return [range(self.num_envs)[index] for index in self._get_indices(indices)]

    def _check_all(self, indices: Any) -> None:
        if len(set(self._rows(indices))) != self.num_envs:
            raise ValueError("the copies are one object, so indices must be None or name them all")
