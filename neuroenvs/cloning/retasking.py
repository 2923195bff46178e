"""The user's own reward and endings, in the place of the original's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.coding import Coding
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.tasks.functions import called

_ROUNDING = 1e-5  # Of the largest reward. The steps may have been recorded in float32.


@dataclass(frozen=True)
class OwnTask:
    """The functions are those that an env takes. Either may be None."""

    reward: Callable[..., Any] | None
    terminated: Callable[..., Any] | None

    def __post_init__(self) -> None:
        for name, function in vars(self).items():
            if not (function is None or callable(function)):
                raise TypeError(f"{name} must be a function, got {function!r}")

    def judged(self, x: Array, u: Array, rewards: Any, ended: Any) -> tuple[Any, Any]:
        """The rewards and the endings of some steps, from the states after them."""
        if self.reward:
            rewards = called("reward", self.reward, [(len(x),)], x, u, np.zeros((len(x), 0)))
        if self.terminated:
            ended = called("terminated", self.terminated, [(len(x),)], x) != 0
        return rewards, ended

    def explains(self, data: Trajectories) -> bool:
        """Whether the functions give the rewards and the endings that the data holds."""
        if not (self.reward or self.terminated):
            return True
        held = np.concatenate(data.rewards or []), np.concatenate(data.terminations or [])
        _, u, x = data.transitions()
        rewards, ended = self.judged(x, u, *held)
        near = np.abs(rewards - held[0]) <= _ROUNDING * np.abs(held[0]).max()
        return bool(near.all() and np.array_equal(ended, held[1]))

    def wrapped(self, env: gym.Env[Any, Any]) -> Any:
        """The env with this task."""
        return Retasked(env, self) if self.reward or self.terminated else env

    def relabelled(self, data: Trajectories) -> Trajectories:
        """The data with this task. An episode stops at its first ending."""
        if not (self.reward or self.terminated):
            return data
        blank = [np.zeros(len(u), bool) for u in data.actions]
        given = data.states, data.actions, data.rewards or blank, data.terminations or blank
        rewards, ends = zip(
            *(self.judged(x[1:], *rest) for x, *rest in zip(*given, strict=True)), strict=True
        )
        data = replace(
            data, rewards=[*rewards] if self.reward else data.rewards, terminations=[*ends]
        )
        return data.stretches(
            (e, 0, own.argmax() + 1 if own.any() else len(own)) for e, own in enumerate(ends)
        )


class Retasked(gym.Wrapper[Any, Any, Any, Any]):
    """Where only the original ends an episode, that is a truncation."""

    def __init__(self, env: gym.Env[Any, Any], task: OwnTask) -> None:
        super().__init__(env)
        self.own_task = task
        self._codings = (
            Coding(env.observation_space, "observation"),
            Coding(env.action_space, "action"),
        )

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        u = self._codings[1].rows(action)[0]
        observation, reward, terminated, truncated, info = self.env.step(action)
        x = self._codings[0].rows(observation)[0]
        (reward,), (ended,) = self.own_task.judged(x, u, [reward], [terminated])
        return observation, float(reward), bool(ended), truncated or terminated, info
