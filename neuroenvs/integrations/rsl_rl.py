"""The native vector env as rsl_rl's `VecEnv`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from neuroenvs import extras

with extras.needed_for("`RslRlVecEnv`"):
    from rsl_rl.env import VecEnv

import torch
from tensordict import TensorDict

from neuroenvs.envs.tensors import encoded


class RslRlVecEnv(VecEnv):  # type: ignore[misc]
    """The native vector env as rsl_rl's `VecEnv`. This needs the extra `rsl-rl`.

    The observation group "policy" is the env's own. "privileged" is for a critic: the exact
    observation of the whole state, and then each parameter's relative change under `randomize`.

    Args:
        env_id: A neuroenvs id whose actions are a `Box`.
        num_envs: The number of copies.
        seed: The seed of the first reset.
        device: Where the tensors are.
        sim_device: Where the envs step. The default is a CUDA `device`, or else the CPU.
        **keywords: Any keywords of `gym.make_vec` but `autoreset_mode`.
    """

    def __init__(
        self,
        env_id: str,
        num_envs: int = 1,
        *,
        seed: int = 0,
        device: str = "cpu",
        sim_device: str | None = None,
        **keywords: Any,
    ) -> None:
        mode = AutoresetMode.SAME_STEP
        own = sim_device or (device if torch.device(device).type == "cuda" else "cpu")
        make: Any = gym.make_vec
        self.env = make(
            env_id, num_envs, "vector_entry_point", autoreset_mode=mode, device=own, **keywords
        )
        if not isinstance(self.env.single_action_space, gym.spaces.Box):
            raise ValueError(f"rsl_rl needs actions in a Box, got {self.env.single_action_space}")
        self.num_envs, self.num_actions = num_envs, self.env.dynamics.spec.actions
        self.max_episode_length = self.env.max_episode_steps or np.iinfo(np.int32).max
        self.device, self.cfg = device, {"id": env_id, "dt": self.env.dynamics.dt}
        self._nominal = self._tensor([*self.env.dynamics.parameters.values()])
        self._latest = self._groups(self.env.reset(seed=seed)[0])

    @property
    def episode_length_buf(self) -> torch.Tensor:
        """The steps of each episode so far. rsl_rl sets them, to spread the resets out."""
        return self._tensor(self.env._simulation["steps"][:, 0]).long()

    @episode_length_buf.setter
    def episode_length_buf(self, steps: torch.Tensor) -> None:
        self.env._simulation["steps"][:, 0] = self.env._simulation.device.array(steps)

    def get_observations(self) -> TensorDict:
        return self._latest

    def step(
        self, actions: torch.Tensor
    ) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        given = actions.detach().reshape(self.env.action_space.shape)
        observations, rewards, terminated, truncated, info = self.env.step(given)
        before, done = self._latest, self._tensor(terminated | truncated).bool()
        self._latest = self._groups(observations)
        extras: dict[str, Any] = {"time_outs": self._tensor(truncated & ~terminated).bool()}
        if "not_finite" in info:
            extras["log"] = {"not_finite": self._tensor(info["not_finite"])}
        if "final_obs" in info:  # The privileged group is that of one step earlier.
            last = extras["final_obs"] = before.clone()
            if self._remote:
                last["policy"] = last["policy"].where(~done[:, None], self._rows(info["final_obs"]))
            else:
                rows = [
                    self.env._observations.encode(o) for o in info["final_obs"][done.cpu().numpy()]
                ]
                last["policy"][done] = self._tensor(np.reshape(rows, (len(rows), -1)))
        return self._latest, self._tensor(rewards), done, extras

    @property
    def _remote(self) -> bool:
        return self.env._simulation.device.remote

    def _rows(self, observations: Any) -> torch.Tensor:
        coding, size = self.env._observations, self.num_envs
        if self._remote:
            return encoded(coding, observations, size, self.env._simulation.device).float()
        return self._tensor(coding.encode(observations, size).reshape(size, -1))

    def _groups(self, observations: Any) -> TensorDict:
        simulation, nominal = self.env._simulation, self._nominal
        known = [self._tensor(simulation.exact())]
        if simulation.episodes.randomization:
            changes = self._tensor(simulation["parameters"]) - nominal
            known.append(changes / nominal.where(nominal != 0, 1))
        groups = {"policy": self._rows(observations), "privileged": torch.cat(known, 1)}
        return TensorDict(groups, [self.num_envs])

    def _tensor(self, array: Any) -> torch.Tensor:
        return torch.as_tensor(array).to(self.device, torch.float32)
