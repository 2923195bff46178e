"""The native vector env behind `gym.make_vec`. It steps and resets as `SyncVectorEnv` would."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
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
from neuroenvs.envs.streams import Streams
from neuroenvs.render.window import tiled

_MOST_IN_WINDOW = 9
_AHEAD = 8  # Episodes.
_MOST_IN_FLOAT32 = 2**24  # The last whole number that it can count to.


class DynamicsVectorEnv(Shell, VectorEnv[NDArray[Any], NDArray[Any], NDArray[Any]]):
    """The vector env that `gym.make_vec` gives, which steps all its copies in one kernel.

    It takes the keywords of `DynamicsEnv`, and returns what `SyncVectorEnv` would, seed for seed.
    An action that is not finite is refused with its index, and no env advances.

    On a GPU it takes and gives torch's tensors, as `reward` and `terminated` then must. After a
    `reset`, `torch.cuda.graph` can capture `step`. These things differ there:

    - An action or a reward that is not finite truncates its env, and sets `info["not_finite"]`.
    - `reset` draws a pool of 16,384 to 131,072 later episodes. `starts` is called only then.
    - With "SameStep", `info["final_obs"]` is a whole batch, whose mask is `info["_final_obs"]`.
    - With "Disabled", an env that has ended steps on, where the CPU raises.
    - A clone's `info["reason"]` is 1 if its members disagree, 2 if it left the data, or else 0.

    Args:
        system: The system's name, which the id gives.
        learned: Whether it is a twin, which the id gives.
        num_envs: The number of copies.
        max_episode_steps: The time limit. None is that of the id, and −1 is no limit.
        autoreset_mode: "NextStep", "SameStep" or "Disabled".
        threads: The number of CPU threads that share a step.
        device: "cpu" or a CUDA device. It never falls back on the CPU.
        dtype: "float64" or "float32", for the simulation. The default is float64 on the CPU and
            float32 on a GPU. A model whose float32 steps differ from float64's by over 1e-4 of an
            entry's range is refused. An entry that grows without bound loses digits in float32.
        render_mode: "human", "rgb_array" or None.
        disable_env_checker: Accepted as by `gym.make`, though there is no checker to turn off.
        **keywords: Those of `DynamicsEnv`.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": RENDER_MODES,
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }
    _spec: EnvSpec | None = None
    _saved = (*Shell._saved, "_streams", "_aims")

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
        # A user's `starts` draws from the same generators, in between.
        ahead = 1 if self.setup.options.starts or own.remote else _AHEAD
        self._all = own.array(np.ones(size), "bool")
        self._streams = Streams(size, self._simulation.episodes.draws, ahead)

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
        """Begin an episode in every env, or in some.

        Args:
            seed: A number, from which env i gets `seed + i`, or one for each env.
            options: "state" and "target" are one row, or one for each env. "reset_mask" says which
                envs to reset.
        """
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
        self._streams.seed({i: seeds[i] for i in np.flatnonzero(mask).tolist()})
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
        simulation, size = self._simulation, self.num_envs
        if simulation.device.remote:
            from neuroenvs.envs.tensors import encoded

            rows = encoded(self._actions, actions, size, simulation.device)
            results = simulation.step(rows, self.autoreset_mode == AutoresetMode.NEXT_STEP)
        else:
            results = self._step_on_host(actions)
        _, numbers, flags = results
        rewards, terminated, truncated = numbers[0, :size], flags[0, :size], flags[1, :size]
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            results, info = self._restarted(results, terminated | truncated)
        else:
            info = self._info(results)
        if self.render_mode:
            self._show()
        return self._observed(results), rewards, terminated, truncated, info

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
            if waiting.size:
                self._prepare(waiting, {})
            return simulation.step(rows, restarting=True)

    def _restarted(self, results: Results, ended: Any) -> tuple[Results, dict[str, Any]]:
        """The results once the envs that ended have begun again, and an `info` with their last."""
        simulation = self._simulation
        if simulation.device.remote:
            last = self._observed(results)
        elif (rows := ended.nonzero()[0]).size:
            last = np.full(self.num_envs, None, object)
            for i in rows:
                last[i] = self._members(results[0][i])
        else:
            return results, self._info(results)
        extra = {"final_obs": last, "final_info": (info := self._info(results, ended))}
        if not simulation.device.remote:
            self._prepare(rows, {})
        results, masks = simulation.show(simulation.ended), {f"_{k}": ended | ended for k in extra}
        flag = {key: info[key] for key in ("not_finite",) if key in info}  # It is of the step.
        return results, self._info(results) | extra | masks | flag

    def _observed(self, results: Results) -> Any:
        if not self._simulation.device.remote:
            return self._members(results[0])
        from neuroenvs.envs.tensors import decoded

        return decoded(self._observations, results[0])

    def _info(self, results: Results, mask: Any = None) -> dict[str, Any]:
        """Gymnasium's vector form, in which "_key" says which envs have "key"."""
        simulation, size, (_, numbers, flags) = self._simulation, self.num_envs, results
        recipe, info = simulation.recipe, {}
        for k, name in enumerate(recipe.numbers[1:], 1):
            info[name] = numbers[k, :size]
        for k, name in enumerate(recipe.flags[2:], 2):
            info[name] = flags[k, :size]
        if simulation.spec.pairs:
            info["contact"] = flags[len(recipe.flags) :, :size].T
        for name, texts in () if simulation.device.remote else recipe.judge.texts.items():
            info[name] = texts[info[name].astype(int)]
        if rig := simulation.rig:
            info |= {"late": np.array([rig.late]), "late_steps": np.array([rig.late_steps])}
        mask = self._all if mask is None else mask
        copied = mask.clone if simulation.device.remote else mask.copy
        for key in [*info]:
            info["_" + key] = copied()
        return info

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
        draws, generator = self._streams.take(rows), self._streams.generators[rows[0]]
        states, targets = self._simulation.begin(draws, options, generator)
        if self._aims and options.get("target") is None:
            targets[:] = [self._aims.get(i, own) for i, own in zip(rows, targets, strict=True)]
        self._simulation.prepare(rows, draws, states, targets)

    def _show(self) -> None:
        if self.render_mode:
            self._remember()
        if self.render_mode == "human":
            self.render()
