"""The native vector env behind `gym.make_vec`. It steps and resets as `SyncVectorEnv` would."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from neuroenvs import arrays
from neuroenvs.arrays import Array, Flags
from neuroenvs.envs.registration import TwinLimit
from neuroenvs.envs.rig import shareable
from neuroenvs.envs.shell import RENDER_MODES, Shell
from neuroenvs.render.window import tiled

_MOST_IN_WINDOW = 9


class DynamicsVectorEnv(Shell, VectorEnv[NDArray[Any], NDArray[Any], NDArray[Any]]):
    """`num_envs` copies of `DynamicsEnv`, stepped by one kernel on `threads` threads.

    `disable_env_checker` is taken as by `gym.make`, though there is no checker to turn off.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": RENDER_MODES,
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }
    _spec: EnvSpec | None = None
    _saved = (*Shell._saved, "_generators", "_ended", "_aims")

    def __init__(
        self,
        system: str,
        learned: bool,
        num_envs: int = 1,
        *,
        max_episode_steps: int | None = None,
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        threads: int = 1,
        render_mode: str | None = None,
        disable_env_checker: bool | None = None,
        **keywords: Any,
    ) -> None:
        self.num_envs = size = arrays.count("num_envs", num_envs)
        if not isinstance(autoreset_mode, AutoresetMode):
            arrays.choice("autoreset_mode", autoreset_mode, [mode.value for mode in AutoresetMode])
        self._build(system, learned, render_mode, keywords, size, arrays.count("threads", threads))
        self.autoreset_mode = self.metadata["autoreset_mode"] = AutoresetMode(autoreset_mode)
        self.single_observation_space = self._observations.space
        self.single_action_space = self._actions.space
        self.observation_space = batch_space(self.single_observation_space, size)
        self.action_space = batch_space(self.single_action_space, size)
        self._usual_limit = max_episode_steps is None or isinstance(max_episode_steps, TwinLimit)
        self.max_episode_steps = (
            self.setup.episode_steps if self._usual_limit else max_episode_steps
        )
        self._aims: dict[int, Array] = {}
        self._generators: list[np.random.Generator | None] = [None] * size
        self._ended = np.zeros(size, bool)

    @property
    def spec(self) -> EnvSpec | None:
        """Gymnasium's spec. `make_vec` sets it last, and its limit holds if none was given."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec, limit = spec and shareable(spec), spec and spec.max_episode_steps
        if self._usual_limit and limit and not isinstance(limit, TwinLimit):
            self.max_episode_steps = limit

    @property
    def max_episode_steps(self) -> int | None:
        """The time limit, or None if there is none."""
        return self._limit

    @max_episode_steps.setter
    def max_episode_steps(self, limit: int | None) -> None:
        self._limit = None if limit in (None, -1) else arrays.count("max_episode_steps", limit)

    @property
    def target(self) -> Array:
        """A copy of the current episodes' targets, a row for each env."""
        return self._simulation.targets.copy()

    @property
    def state(self) -> Array:
        """A copy of the states, a row for each env."""
        return self._simulation.states.copy()

    @property
    def parameters(self) -> dict[str, Array]:
        """A copy of the current episodes' parameters: for each name, a value for each env."""
        return self._parameters()

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[NDArray[Any], dict[str, Any]]:
        """Env i gets `seed + i`. "state" and "target" are one row, or one for each env."""
        options, size = dict(options or {}), self.num_envs
        mask = self._mask(options.pop("reset_mask", None))
        seeds = (
            [None] * size
            if seed is None
            else [int(seed) + i for i in range(size)]
            if isinstance(seed, int | np.integer)
            else list(seed)
        )
        if len(seeds) != size:
            raise ValueError(f"seed must be one number or {size}, got {len(seeds)}")
        self.task.begin(np.zeros((size, self.task.draws)), options)  # Refuse before any change.
        fresh = {
            i: seeding.np_random(seeds[i])[0]
            for i in np.flatnonzero(mask)
            if seeds[i] is not None or not self._generators[i]
        }
        for i, generator in fresh.items():
            self._generators[i] = generator
        if seeds[0] is not None:
            super().reset(seed=seeds[0])
        self._restart(mask, options)
        self._started = True
        outcome, info = self._simulation.observe()
        self._show()
        info["diverged"] = np.zeros(size, bool)
        return self._observations.decode(outcome.observations), _masked(info, mask)

    def step(self, actions: ArrayLike) -> tuple[NDArray[Any], Array, Flags, Flags, dict[str, Any]]:
        if not self._started:
            raise gym.error.ResetNeeded("call reset before step")
        waiting, mode = self._ended, self.autoreset_mode
        if mode == AutoresetMode.DISABLED and waiting.any():
            raise gym.error.ResetNeeded(
                f"envs {np.flatnonzero(waiting)} have ended: reset them with reset_mask"
            )
        if self._simulation.rig and waiting.any():  # This step's action must not reach it.
            observations, info = self.reset()
            return observations, np.zeros(1), ~waiting, ~waiting, info
        with self._guard():
            outcome, info = self._simulation.step(
                self._actions.encode(actions, self.num_envs),
                (self.num_envs, *self._actions.box.shape),
                lambda: np.where(waiting, None, self._generators),  # type: ignore[call-overload]
            )
        observations, rewards, _, terminated = outcome
        self._steps += 1
        info["diverged"] = diverged = self._simulation.diverged.copy()
        truncated = self._simulation.truncated | (self._steps >= (self._limit or math.inf))
        if waiting.any():
            rewards[waiting], terminated[waiting], truncated[waiting] = 0.0, False, False
        self._ended = ended = terminated | truncated

        restarting, extra = ended.copy() if mode == AutoresetMode.SAME_STEP else waiting, {}
        if restarting.any():
            if mode == AutoresetMode.SAME_STEP:
                last = np.full(self.num_envs, None, object)
                for i in np.flatnonzero(restarting):
                    last[i] = self._observations.decode(observations[i])
                extra = _masked(
                    {"final_obs": last, "final_info": _masked(info, restarting)},
                    restarting,
                )
            self._restart(restarting, {})
            (observations, *_), info = self._simulation.observe()
            info["diverged"] = diverged & ~restarting
        self._show()
        return (
            self._observations.decode(observations),
            rewards,
            terminated,
            truncated,
            _masked(info, np.ones(self.num_envs, bool)) | extra,
        )

    def render(self) -> Any:
        """A frame for each env, or in "human" mode a grid of the first nine in a window."""
        if self.render_mode == "rgb_array":
            return tuple(self._picture(row) for row in range(self.num_envs))
        if self.render_mode == "human":
            images = [self._picture(row) for row in range(min(self.num_envs, _MOST_IN_WINDOW))]
            self._window.show(tiled(images), self.metadata["render_fps"])
        return None

    def call(self, name: str, *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        """As in Gymnasium's own vector envs: a method's result, or an attribute, for each env."""
        found = getattr(self, name)
        found = found(*arguments, **keywords) if callable(found) else found
        own = name in ("render", "state", "target") and found is not None
        return tuple(found) if own else (found,) * self.num_envs

    def close(self, **keywords: Any) -> None:
        super().close()
        VectorEnv.close(self, **keywords)

    def _aim(self, rows: list[int], target: Any) -> None:
        """Give some envs a target for their current episode and for those after it."""
        options = {"target": arrays.finite("target", target)}
        (aim,) = self.task.begin(np.zeros((1, self.task.draws)), options)[1]
        self._simulation.targets[rows] = aim
        self._aims |= dict.fromkeys(rows, aim.copy())

    def _mask(self, mask: Any) -> Flags:
        if mask is None:
            return np.ones(self.num_envs, bool)
        flags = np.array(mask)
        if flags.dtype != bool or flags.shape != (self.num_envs,):
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, got {mask!r}")
        if not self._started and not flags.all():
            raise gym.error.ResetNeeded("the first reset must reset every env")
        return flags

    def _restart(self, mask: Flags, options: dict[str, Any]) -> None:
        generators: Any = self._generators
        draws, rows = (
            np.zeros((self.num_envs, self._simulation.draws)),
            np.flatnonzero(mask).tolist(),
        )
        if not rows:
            return
        for i in rows:
            generators[i].random(out=draws[i])
        states, targets = self._simulation.begin(mask, draws, options, generators[rows[0]])
        if self._aims and options.get("target") is None:
            targets[list(self._aims)] = list(self._aims.values())
        self._simulation.restart(mask, draws, states, targets)
        self._steps[mask], self._ended = 0, self._ended & ~mask

    def _show(self) -> None:
        if self.render_mode:
            self._remember()
        if self.render_mode == "human":
            self.render()


def _masked(info: dict[str, Any], mask: Flags) -> dict[str, Any]:
    """Gymnasium's vector form of `info`, in which "_key" says which envs have "key"."""
    return info | {f"_{key}": mask.copy() for key in info}
