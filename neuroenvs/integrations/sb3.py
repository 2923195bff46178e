"""The native vector env as a Stable-Baselines3 `VecEnv`."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv


class NativeVecEnv(VecEnv):  # type: ignore[misc]
    """`num_envs` copies of a neuroenvs id, with the keywords of `gym.make_vec`.

    Wrap it in `VecMonitor` for episode statistics.
    """

    def __init__(self, env_id: str, num_envs: int = 1, **keywords: Any) -> None:
        self.env: Any = gym.make_vec(
            env_id,
            num_envs,
            "vector_entry_point",
            autoreset_mode=AutoresetMode.SAME_STEP,
            **keywords,
        )
        super().__init__(num_envs, self.env.single_observation_space, self.env.single_action_space)
        self.metadata = self.env.metadata

    def reset(self) -> NDArray[Any]:
        observations, info = self.env.reset(seed=self._seeds, options=self._options[0])
        self.reset_infos = self._listed(info)
        for row, options in enumerate(self._options):
            if options is not self._options[0] and str(options) != str(self._options[0]):
                mask = np.arange(self.num_envs) == row
                observations, info = self.env.reset(
                    seed=self._seeds, options=options | {"reset_mask": mask}
                )
                self.reset_infos[row] = self._listed(info)[row]
        self._reset_seeds()
        self._reset_options()
        return np.asarray(observations)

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
        return [
            {k: v[row] for k, v in columns.items() if v[row] is not None}
            for row in range(self.num_envs)
        ]

    def close(self) -> None:
        self.env.close()

    def get_images(self) -> Sequence[NDArray[np.uint8] | None]:
        return self.env.render() or [None] * self.num_envs

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """The vector env's attribute, for each index: the copies share all but their `state`."""
        value = getattr(
            self.env, f"single_{attr_name}" if attr_name.endswith("_space") else attr_name
        )
        return [value[row] if attr_name == "state" else value for row in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        self._check_all(indices)
        setattr(self.env, attr_name, value)

    def env_method(
        self, method_name: str, *arguments: Any, indices: Any = None, **keywords: Any
    ) -> list[Any]:
        self._check_all(indices)
        return [getattr(self.env, method_name)(*arguments, **keywords)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _check_all(self, indices: Any) -> None:
        if len(set(self._get_indices(indices))) != self.num_envs:
            raise ValueError("the copies are one object, so indices must be None or name them all")
