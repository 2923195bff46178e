"""The native vector env behind `gym.make_vec`. It steps and resets as `SyncVectorEnv` would."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from neuroenvs import arrays
from neuroenvs.arrays import Array, Flags, Integers
from neuroenvs.compiled.devices import chosen_device
from neuroenvs.envs.registration import TwinLimit
from neuroenvs.envs.rig import shareable
from neuroenvs.envs.shell import RENDER_MODES, Shell
from neuroenvs.envs.simulation import Results
from neuroenvs.render.window import tiled

_MOST_IN_WINDOW = 9
_MOST_IN_FLOAT32 = 2**24  # The last whole number that it can count to.


class DynamicsVectorEnv(Shell, VectorEnv[NDArray[Any], NDArray[Any], NDArray[Any]]):
    """`num_envs` copies of `DynamicsEnv`, stepped by one kernel on `threads` threads.

    `dtype` is that of the simulation. On a `device` such as "cuda", it takes and gives tensors.
    `disable_env_checker` is taken as by `gym.make`, though there is no checker to turn off.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": RENDER_MODES,
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }
    _spec: EnvSpec | None = None
    _saved = (*Shell._saved, "_generators", "_aims")

    def __init__(
        self,
        system: str,
        learned: bool,
        num_envs: int = 1,
        *,
        max_episode_steps: int | None = None,
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        threads: int = 1,
        device: Any = "cpu",
        dtype: Any = None,
        render_mode: str | None = None,
        disable_env_checker: bool | None = None,
        **keywords: Any,
    ) -> None:
        self.num_envs = size = arrays.count("num_envs", num_envs)
        if not isinstance(autoreset_mode, AutoresetMode):
            arrays.choice("autoreset_mode", autoreset_mode, [mode.value for mode in AutoresetMode])
        own, threads = chosen_device(device, dtype), arrays.count("threads", threads)
        self._build(system, learned, render_mode, keywords, size, 1 if own.remote else threads, own)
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
        if self._simulation.device.dtype == "float32":
            arrays.count("in float32, max_episode_steps", self._limit or 1, 1, _MOST_IN_FLOAT32)
        self._simulation.limit(self._limit)

    @property
    def target(self) -> Array:
        """A copy of the current episodes' targets, a row for each env."""
        return self._simulation.read("target")

    @property
    def state(self) -> Array:
        """A copy of the states, a row for each env."""
        return self._simulation.states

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
        for name, value in options.items():
            options[name] = np.asarray(value)[mask] if np.ndim(value) == 2 else value
        fresh = {
            i: seeding.np_random(seeds[i])[0]
            for i in np.flatnonzero(mask)
            if seeds[i] is not None or not self._generators[i]
        }
        for i, generator in fresh.items():
            self._generators[i] = generator
        if seeds[0] is not None:
            super().reset(seed=seeds[0])
        simulation, device = self._simulation, self._simulation.device
        self._prepare(np.flatnonzero(mask), options)
        if device.remote and mask.all():
            simulation.refill(self.np_random)
        self._started, starting = True, np.pad(mask, (0, len(simulation.ended) - size))
        results = simulation.show(device.array(starting, "bool"), prepared=True)
        self._show()
        return self._observed(results), self._info(results, device.array(mask, "bool"))

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if not self._started:
            raise gym.error.ResetNeeded("call reset before step")
        simulation, size, extra = self._simulation, self.num_envs, dict[str, Any]()
        if simulation.device.remote:
            from neuroenvs.envs.tensors import encoded

            rows = encoded(self._actions, actions, size, simulation.device)
            results = simulation.step(rows, self.autoreset_mode == AutoresetMode.NEXT_STEP)
        else:
            results = self._step_on_host(actions)
        rewards, (terminated, truncated) = results.numbers[0, :size], results.flags[:2, :size]
        if self.autoreset_mode == AutoresetMode.SAME_STEP:
            results, extra = self._restarted(results, terminated | truncated)
        if self.render_mode:
            self._show()
        return self._observed(results), rewards, terminated, truncated, self._info(results) | extra

    def _step_on_host(self, actions: Any) -> Results:
        simulation = self._simulation
        waiting = simulation.ended[: self.num_envs].nonzero()[0]
        if waiting.size and self.autoreset_mode == AutoresetMode.DISABLED:
            raise gym.error.ResetNeeded(f"envs {waiting} have ended: reset them with reset_mask")
        if waiting.size and simulation.rig:  # This step's action must not reach it.
            self._prepare(waiting, {})
            return simulation.show(simulation.ended)
        with self._guard():
            rows = self._action_rows(actions, self.num_envs)
            self._prepare(waiting, {})
            return simulation.step(rows, restarting=True)

    def _restarted(self, results: Results, ended: Any) -> tuple[Results, dict[str, Any]]:
        """The results once the envs that ended have begun again, and what those showed last."""
        simulation = self._simulation
        if simulation.device.remote:
            last = self._observed(results)
        elif (rows := ended.nonzero()[0]).size:
            last = np.full(self.num_envs, None, object)
            for i in rows:
                last[i] = self._members(results.observations[i])
        else:
            return results, {}
        extra = {"final_obs": last, "final_info": self._info(results, ended)}
        if not simulation.device.remote:
            self._prepare(rows, {})
        return simulation.show(simulation.ended), extra | {
            f"_{key}": ended | ended for key in extra
        }

    def _observed(self, results: Results) -> Any:
        if not self._simulation.device.remote:
            return self._members(results.observations)
        from neuroenvs.envs.tensors import decoded

        return decoded(self._observations, results.observations)

    def _info(self, results: Results, mask: Any = None) -> dict[str, Any]:
        """Gymnasium's vector form, in which "_key" says which envs have "key"."""
        simulation, size = self._simulation, self.num_envs
        recipe, device, flags = simulation.recipe, simulation.device, results.flags[:, :size]
        info = dict(zip(recipe.numbers[1:], results.numbers[1:, :size], strict=True))
        info.update(zip(recipe.flags[2:], flags[2:], strict=False))
        if simulation.spec.pairs:
            info["contact"] = flags[len(recipe.flags) :].T
        for name, texts in () if device.remote else recipe.judge.texts.items():
            info[name] = texts[info[name].astype(int)]
        if rig := simulation.rig:
            info |= {"late": np.array([rig.late]), "late_steps": np.array([rig.late_steps])}
        masks = device.empty((len(info), size), "bool")
        masks[:] = True if mask is None else mask
        return info | {f"_{key}": row for key, row in zip(info, masks, strict=True)}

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
        if self._simulation.device.remote:
            raise ValueError("on a GPU, episodes are drawn beforehand: give target= to make_vec")
        self._simulation["target"][rows] = aim
        self._aims |= dict.fromkeys(rows, aim.copy())

    def _mask(self, mask: Any) -> Flags:
        if mask is None:
            return np.ones(self.num_envs, bool)
        flags = np.array(self._simulation.device.host(mask))
        if flags.dtype != bool or flags.shape != (self.num_envs,):
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, got {mask!r}")
        if not self._started and not flags.all():
            raise gym.error.ResetNeeded("the first reset must reset every env")
        return flags

    def _prepare(self, rows: Integers, options: dict[str, Any]) -> None:
        """Draw the next episodes of some envs, each from its own generator."""
        if not rows.size:
            return
        generators: Any = [self._generators[i] for i in rows.tolist()]
        draws = np.empty((len(rows), self._simulation.episodes.draws))
        for generator, own in zip(generators, draws, strict=True):
            generator.random(out=own)
        states, targets = self._simulation.begin(draws, options, generators[0])
        if self._aims and options.get("target") is None:
            targets[:] = [self._aims.get(i, own) for i, own in zip(rows, targets, strict=True)]
        self._simulation.prepare(rows, draws, states, targets)

    def _show(self) -> None:
        if self.render_mode:
            self._remember()
        if self.render_mode == "human":
            self.render()
