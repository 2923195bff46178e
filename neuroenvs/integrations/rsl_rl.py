"""The native vector env as rsl_rl's `VecEnv`."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from rsl_rl.env import VecEnv
from tensordict import TensorDict


class RslRlVecEnv(VecEnv):  # type: ignore[misc]
    """`num_envs` copies of a neuroenvs id, with the keywords of `gym.make_vec`.

    The group "policy" is the env's observation. "privileged" is for a critic: the exact observation
    of the whole state, then each parameter's change from its usual value, over that value.
    """

    def __init__(
        self, env_id: str, num_envs: int = 1, *, seed: int = 0, device: str = "cpu", **keywords: Any
    ) -> None:
        mode = AutoresetMode.SAME_STEP
        make: Any = gym.make_vec
        self.env = make(env_id, num_envs, "vector_entry_point", autoreset_mode=mode, **keywords)
        if not isinstance(self.env.single_action_space, gym.spaces.Box):
            raise ValueError(f"rsl_rl needs actions in a Box, got {self.env.single_action_space}")
        self.num_envs, self.num_actions = num_envs, self.env.dynamics.spec.actions
        self.max_episode_length = self.env.max_episode_steps or np.iinfo(np.int32).max
        self.device, self.cfg = device, {"id": env_id, "dt": self.env.dynamics.dt}
        self._nominal = np.array([*self.env.dynamics.parameters.values()])
        self._latest = self._groups(self.env.reset(seed=seed)[0])

    @property
    def episode_length_buf(self) -> torch.Tensor:
        """The steps of each episode so far. rsl_rl sets them, to spread the resets out."""
        return torch.tensor(self.env._steps, device=self.device)

    @episode_length_buf.setter
    def episode_length_buf(self, steps: torch.Tensor) -> None:
        self.env._steps[:] = steps.cpu().numpy()

    def get_observations(self) -> TensorDict:
        return self._latest

    def step(
        self, actions: torch.Tensor
    ) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        given = actions.detach().cpu().numpy().reshape(self.env.action_space.shape)
        observations, rewards, terminated, truncated, info = self.env.step(given)
        before, self._latest, done = (
            self._latest,
            self._groups(observations),
            terminated | truncated,
        )
        extras: dict[str, Any] = {"time_outs": self._tensor(truncated & ~terminated).bool()}
        if done.any():  # The privileged group is that of one step earlier.
            last = [self.env._observations.encode(each) for each in info["final_obs"][done]]
            extras["final_obs"] = before.clone()
            extras["final_obs"]["policy"][done] = self._tensor(np.reshape(last, (len(last), -1)))
        return self._latest, self._tensor(rewards), self._tensor(done).bool(), extras

    def _groups(self, observations: Any) -> TensorDict:
        simulation, size = self.env._simulation, self.num_envs
        own = self.env._observations.encode(observations, size).reshape(size, -1)
        known = [simulation.exact().observations.reshape(size, -1)]
        if drawn := simulation.randomization:
            known.append((drawn.values - self._nominal) / np.where(self._nominal, self._nominal, 1))
        groups = {"policy": self._tensor(own), "privileged": self._tensor(np.hstack(known))}
        return TensorDict(groups, [size])

    def _tensor(self, array: Any) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)
