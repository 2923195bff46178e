"""Recording episodes from a Gymnasium env or vector env."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories

Policy: TypeAlias = Callable[[NDArray[Any]], Any]
BatchPolicy: TypeAlias = Callable[[NDArray[Any], NDArray[np.bool_]], Any]
"""From the observations, and which of them begin an episode, to the actions."""


_LARGEST = 512


class CollectionError(RuntimeError):
    """The env failed. `data` holds the steps before that, or None if there were none."""

    def __init__(self, message: str, data: Trajectories | None = None) -> None:
        super().__init__(message)
        self.data = data


def collect(
    env: Any,
    steps: int = 5000,
    policy: Policy | None = None,
    seed: int = 0,
    *,
    physical: bool = True,
) -> Trajectories:
    """Record `steps` transitions, resetting the env whenever an episode ends.

    A neuroenvs env gives its physical states and actions, and its contact flags, unless
    `physical` is off. Any other env with `Box` spaces gives its observations and actions. The
    default policy holds random actions for random times. A vector env's policy works on batches.
    """
    recorder = Recorder(env, seed, physical=physical)
    batched = isinstance(env, VectorEnv)

    def act(observations: NDArray[Any], _: Any) -> Any:
        assert policy is not None
        return policy(observations) if batched else np.asarray(policy(observations[0]))[None]

    recorder.run(arrays.count("steps", steps), act if policy else None)
    return recorder.data()


def check_spaces(observations: gym.Space[Any], actions: gym.Space[Any]) -> None:
    """Refuse spaces that a twin cannot stand in for."""
    for name, space in (("observation", observations), ("action", actions)):
        if (
            not isinstance(space, gym.spaces.Box)
            or len(space.shape) not in (1, 2)
            or space.low.dtype.kind != "f"
            or space.low.size > _LARGEST
        ):
            raise ValueError(
                f"the {name} space {space!r:.80} is not supported: it must be a Box of at most "
                f"{_LARGEST} floats, not a discrete, dict or image space"
            )
    assert isinstance(actions, gym.spaces.Box)
    if not actions.is_bounded():
        raise ValueError(f"the action space {actions} is not supported: its bounds must be finite")


class _AsVector:
    """One env behind the part of the vector interface that `Recorder` uses. It owns nothing."""

    num_envs = 1

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self.env = env
        self.unwrapped = env.unwrapped
        self.metadata = {"autoreset_mode": AutoresetMode.DISABLED}
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        return np.array([self.env.reset(seed=seed)[0]]), {}

    def step(self, actions: Any) -> tuple[Any, ...]:
        *results, info = self.env.step(actions[0])
        return *(np.array([result]) for result in results), {
            key: [value] for key, value in info.items()
        }


class Recorder:
    """Steps an env and keeps its episodes. No jump across a reset is stored as a transition."""

    def __init__(self, env: Any, seed: int, longest: float = np.inf, physical: bool = True) -> None:
        self.env: Any = env if isinstance(env, VectorEnv) else _AsVector(env)
        check_spaces(self.env.single_observation_space, self.env.single_action_space)
        self.space: Any = self.env.single_action_space
        size = self.env.num_envs
        self.mode = AutoresetMode(self.env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.core: Any = self.env.unwrapped
        self.rng = np.random.default_rng(seed)
        self.spec = (
            getattr(getattr(self.core, "dynamics", None), "spec", None)
            if physical and hasattr(self.core, "max_action")
            else None
        )
        self.truncated_at: int | None = (
            None  # The length of an episode that the env itself cut off.
        )
        self.steps, self.longest, self.seed = 0, longest, seed
        self.episodes: list[dict[str, list[Any]]] = []
        self._current: list[dict[str, list[Any]] | None] = [None] * size
        self._observations: Any = None
        self._held, self._patience = np.zeros((size, *(self.space.shape or ()))), np.ones(size)

    def run(
        self,
        steps: int,
        policy: BatchPolicy | None = None,
        count: Callable[[int], Any] | None = None,
    ) -> None:
        """Record this many more transitions. If the env fails, raise a `CollectionError`."""
        goal = self.steps + steps
        while self.steps < goal:
            if self._observations is None:
                self._begin(
                    self._guarded(lambda: self.env.reset(seed=self.seed))[0],
                    np.ones(len(self._current), bool),
                )
            starting = np.array([not (episode and episode["actions"]) for episode in self._current])
            actions = arrays.finite(
                "the policy's action", (policy or self.explore)(self._observations, starting)
            )
            before = self.steps
            self._advance(
                np.clip(actions, self.space.low, self.space.high).astype(self.space.dtype), goal
            )
            if count:
                count(self.steps - before)

    def starts(self, resets: int) -> Array:
        """The first states of about this many episodes, left unstepped. Call it before `run`."""
        seeds = [self.seed + 2**20] + [None] * (resets // self.env.num_envs)
        return np.concatenate(
            [self._states(self._guarded(partial(self.env.reset, seed=seed))[0]) for seed in seeds]
        )

    def explore(self, _: NDArray[Any], starting: NDArray[np.bool_]) -> Array:
        """Random actions, a third of them at the limits, held for times that differ by episode."""
        self._patience[starting] = self.rng.choice([1, 2, 5, 15], starting.sum())
        change = starting | (self.rng.random(len(starting)) * self._patience < 1)
        share = np.clip(self.rng.uniform(-0.25, 1.25, self._held.shape), 0, 1)
        self._held[change] = (self.space.low + share * (self.space.high - self.space.low))[change]
        return self._held

    def data(self) -> Trajectories:
        """Every episode so far, with those still running."""
        episodes = [episode for episode in self.episodes if episode["actions"]]
        fields = {
            name: [episode[name] for episode in episodes]
            for name in episodes[0]
            if episodes[0][name]
        }
        dt = self.spec.dt if self.spec else getattr(self.core, "dt", None) or 1.0
        return Trajectories.from_arrays(
            **fields, dt=dt, angles=self.spec.angles if self.spec else ()
        )

    def _guarded(self, call: Callable[[], Any]) -> Any:
        try:
            results = call()
            if not all(
                np.isfinite(part).all() for part in results[: 1 if len(results) == 2 else 2]
            ):
                raise ValueError("it returned an observation or a reward that is NaN or infinite")
        except Exception as error:
            message = f"the env failed after {self.steps} steps: {type(error).__name__}: {error}"
            raise CollectionError(message, self.data() if self.steps else None) from error
        return results

    def _states(self, observations: Any) -> Array:
        return (
            np.atleast_2d(self.core.state)[:, : self.spec.bare]
            if self.spec
            else np.array(observations, float).reshape(len(observations), -1)
        )

    def _begin(self, observations: Any, rows: NDArray[np.bool_]) -> None:
        self._observations, states = np.array(observations), self._states(observations)
        for row in np.flatnonzero(rows):
            episode = {
                "states": [states[row]],
                "actions": [],
                "rewards": [],
                "terminations": [],
                "contacts": [],
            }
            self._current[row] = episode
            self.episodes.append(episode)

    def _advance(self, actions: Any, goal: int) -> None:
        observations, rewards, terminated, truncated, info = self._guarded(
            lambda: self.env.step(actions.copy())  # An env may change its argument.
        )
        states, ended = self._states(observations), terminated | truncated
        waiting = np.array([episode is None for episode in self._current])
        for row, episode in enumerate(self._current):
            if episode is None:
                continue
            final = self.mode == AutoresetMode.SAME_STEP and ended[row]
            # A physical state is gone after a same-step reset, and a diverged step is no motion.
            lost = self.spec and (final or info.get("diverged", [None] * len(ended))[row])
            if self.steps < goal and not lost:
                episode["states"].append(np.ravel(info["final_obs"][row]) if final else states[row])
                episode["actions"].append(
                    actions[row].ravel() * (self.core.max_action if self.spec else 1.0)
                )
                episode["rewards"].append(np.asarray(rewards[row]).item())
                episode["terminations"].append(terminated[row])
                episode["contacts"] += (
                    [info["contact"][row]] if self.spec and "contact" in info else []
                )
                self.steps += 1
            elif not ended[row]:
                waiting[row] = True  # What follows the step that was not kept is a new episode.
            if truncated[row]:
                self.truncated_at = max(self.truncated_at or 0, len(episode["actions"]))
            ended[row] |= (
                self.mode == AutoresetMode.DISABLED and len(episode["actions"]) >= self.longest
            )
            self._current[row] = None if ended[row] else episode
        if self.mode == AutoresetMode.DISABLED and ended.any():
            observations = self._guarded(lambda: self.env.reset(options={"reset_mask": ended}))[0]
        self._begin(
            observations, waiting if self.mode == AutoresetMode.NEXT_STEP else ended | waiting
        )
