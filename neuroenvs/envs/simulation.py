"""The state and the step of B copies of an env. The single env is the case B = 1."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from neuroenvs import arrays
from neuroenvs.arrays import Array, Integers
from neuroenvs.compiled.devices import CPU, Device
from neuroenvs.envs.episodes import Episodes, pooled
from neuroenvs.envs.rig import Rig
from neuroenvs.envs.setup import Setup
from neuroenvs.envs.threads import run_parts, shares
from neuroenvs.envs.transition import judged, normals, transition
from neuroenvs.tasks.functions import called, called_on_tensors
from neuroenvs.tasks.target import TargetTask

_PAGE = 1024  # Entries. Rows that lie whole pages apart would all share a few lines of the cache.


Results: TypeAlias = tuple[Any, Any, Any]
"""New arrays: the observations (B, ·), and the numbers and flags (·, P) that the `Recipe` names."""


class Simulation:
    """Its arrays are the device's, and stay in their places, as a captured CUDA graph needs.

    While `trace` is a list, each step adds its states, actions, outputs and `diverged` to it.

    Attributes:
        memory: A column for each copy, padded to P columns.
        ended: (P,), whether each copy's episode is over.
        rig: The plant, if there is one.
    """

    def __init__(self, setup: Setup, shown: str, size: int, threads: int, device: Device) -> None:
        self.episodes, self.options, self.size = Episodes(setup), setup.options, size
        self.device, self.spec, self._threads = device, setup.dynamics.spec, threads
        self.recipe = self.episodes.recipe(shown, device.remote)
        self._width = device.width(size, self.episodes.model.equation)
        batches = math.ceil(size / self._width)
        padded = self._width * (batches + (batches * self._width % _PAGE == 0))
        self._allocators = (
            device.allocator((size, self.recipe.size), shown),
            device.allocator((len(self.recipe.numbers), padded)),
            device.allocator((len(self.recipe.flags) + self.spec.pairs, padded), "bool"),
        )
        draws = np.zeros((1, self.episodes.draws))
        blank = self.episodes.memory(draws, *setup.task.begin(draws[:, : setup.task.draws], {}))
        blank[self.episodes.rows["begun"]] = 0  # Spare lanes stay put.
        self.memory = device.array(blank.repeat(padded, axis=1))
        self.ended, self._none = (device.array(np.zeros(padded), "bool") for _ in range(2))
        self._settings = device.array(self.episodes.limited(None))
        self._showing = [device.array([0, pool, 0, batches]) for pool in (1, 0)]
        self._stepping = [
            device.array([1, 1, *part]) for part in shares(batches, self._width, threads)
        ]
        self._idle = device.array(np.zeros((size, self.spec.actions)))
        self._pools = [
            device.array(rows)
            for rows in (blank.T.repeat(pooled(size), axis=0), np.zeros((2, padded)))
        ] if device.remote else []  # fmt: skip
        self.trace: list[tuple[NDArray[Any], ...]] | None = None
        self._fused = self.options.plant is self.options.reward is self.options.terminated is None
        self.rig = None
        if self.options.plant is not None:
            self.rig = self._attached(setup)

    def _attached(self, setup: Setup) -> Rig:
        if self.size > 1:
            raise ValueError(f"a plant is one machine, so num_envs must be 1, got {self.size}")
        if self.device != CPU:
            raise ValueError("a plant is read on the CPU in float64: leave out device and dtype")
        options = setup.options
        return Rig(options.plant, setup.dynamics, self.episodes.neutral, options.real_time)

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_kernel", "_run")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(arrays.writable(state))

    @cached_property
    def _kernel(self) -> Callable[..., None]:
        device, vector = self.device, self.episodes.model.vector
        table = [device.array(normals())] if self.recipe.draws else []
        fixed = device.array(vector), self._settings, self.memory, self.ended, *table, *self._pools
        return partial(device.kernel(transition, self.recipe, width=self._width), *fixed)

    def __getitem__(self, name: str) -> Any:
        """A view (B, ·) of one of the copies' arrays."""
        rows = self.episodes.rows[name]
        first = int(rows.flat[0]) if rows.size else 0
        return self.memory[first : first + rows.size, : self.size].T

    def read(self, name: str) -> Array:
        """A copy (B, ·) of one of the copies' arrays, on the host and in float64."""
        return np.array(self.device.host(self[name]), float, order="C")

    @property
    def states(self) -> Array:
        """A copy (B, n) of the full states, on the host."""
        return self.read("outputs")[:, : self.spec.states].copy()

    def limit(self, steps: int | None) -> None:
        """Set the time limit."""
        self._settings[:] = self.device.array(self.episodes.limited(steps))

    def variables(self) -> list[Any]:
        """All that changes from step to step, and not copies of it."""
        if self.rig:
            raise ValueError("the state of a plant cannot be taken or restored")
        return [self.memory, self.ended, *self._pools]

    def begin(
        self, draws: Array, options: dict[str, Any], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Starts and targets, a row for each row of draws."""
        states, targets = self.episodes.begin(draws, options, rng)
        if self.rig:
            if options.get("state") is not None:
                raise ValueError("a plant starts where its reset leaves it, so it takes no state")
            states[0] = self.rig.reset()
        return states, targets

    def prepare(self, copies: Integers, draws: Array, states: Array, targets: Array) -> None:
        """Give some copies the memory of new episodes, which begin at the next `step` or `show`."""
        memory = self.device.array(self.episodes.memory(draws, states, targets))
        self.memory[:, slice(self.size) if len(copies) == self.size else copies] = memory
        if self.rig:
            self._sense(self.rig, states[0])

    def refill(self, rng: np.random.Generator) -> None:
        """Draw a remote device's pool of episodes, and each copy's way through it."""
        pool, cursors = self._pools
        pool[:] = self.device.array(self.episodes.pool(self.size, rng))
        cursors[:] = self.device.array(rng.integers(len(pool), size=cursors.shape) | [[0], [1]])

    def show(self, starting: Any, prepared: bool = False) -> Results:
        """What the copies show, once the `starting` ones (P,) have begun an episode.

        On a remote device that is one from the pool, unless they were `prepared`.
        """
        results = self._blank()
        self._kernel(self._showing[prepared], starting, self._idle, *results)
        return results

    def step(self, actions: Any, restarting: bool = False) -> Results:
        """Step by the device's actions (B, m), but if `restarting`, restart any that ended."""
        results, starting = self._blank(), self.ended if restarting else self._none
        if self._fused and self.trace is None:
            self._run(starting, actions, *results)
            return results
        before, live = None if self.trace is None else self.states, ~starting[: self.size]
        if self.rig:
            self._sense(self.rig, self.rig.step(self._physical(actions[0])))
        self._run(starting, actions, *results)
        if before is not None and self.trace is not None:
            now = self.read("acting"), self.read("outputs"), self.diverged(results)
            self.trace.append((before, *now))
        self._apply_functions(results, actions, live)
        return results

    def diverged(self, results: Results) -> NDArray[np.bool_]:
        """Whether each copy diverged in a step, on the host."""
        return self.device.host(results[2][self.recipe.flags.index("diverged"), : self.size]).copy()

    def _physical(self, actions: Array) -> Array:
        return actions.clip(*self.episodes.task.limits()) * self.episodes.task.max_action

    @cached_property
    def _run(self) -> Callable[..., None]:
        """(starting, actions, *results): a step of all the copies, on the threads."""
        run, parts = self._kernel, self._stepping
        if len(parts) == 1:
            return partial(run, parts[0])
        return lambda *given: run_parts(lambda part: run(part, *given), parts, self._threads)

    def _blank(self) -> Results:
        observations, numbers, flags = self._allocators
        return observations(), numbers(), flags()

    def _sense(self, rig: Rig, state: Array) -> None:
        """A plant's reading takes the place of what was estimated from it."""
        self["estimate"][0, : len(state)] = state
        self["sensed"][0] = np.append(rig.reading, state[len(rig.reading) :])

    def _apply_functions(self, results: Results, actions: Any, live: Any) -> None:
        """On a remote device, a reward that is not finite is 0 and truncates its episode."""
        options, size, x = self.options, self.size, self["outputs"][:, : self.spec.bare]
        rewards, flags = results[1][0, :size], results[2][:, :size]
        call = called_on_tensors if self.device.remote else called
        if options.reward:
            # A copy that has just restarted has taken no action, and its reward is not used.
            u = self["action"] if self.device.remote else self._physical(actions).astype(x.dtype)
            given = x, u * (not options.goal_conditioned), self["target"]
            found = call("reward", options.reward, [(size,)], *given)
            if self.device.remote:
                rewards[:] = found * live
                bad = ~rewards.isfinite() & live
                flags[1] |= bad
                flags[self.recipe.flags.index("not_finite")] |= bad
                rewards.nan_to_num_(0.0, 0.0, 0.0)
            else:
                most = np.finfo(rewards.dtype).max
                rewards[:] = found.clip(-most, most) * live
        if options.terminated:
            flags[0] = (call("terminated", options.terminated, [(size,)], x) != 0) & live
        self.ended[:size] = flags[0] | flags[1]

    def exact(self) -> Any:
        """The task's own observations of the current states, which no option changes."""
        return self._judged(self.device, *(self[k] for k in ("outputs", "action", "target")))[0]

    def rewards(self, states: Array, actions: Array, targets: Array) -> Array:
        """The rewards for rows of bare states after a step, physical actions and targets."""
        if (reward := self.options.reward) and self.device.remote:
            given = map(self.device.array, (states, actions, targets))
            return self.device.host(called_on_tensors("reward", reward, [(len(states),)], *given))
        if reward:
            return called("reward", reward, [(len(states),)], states, actions, targets)
        if not isinstance(self.episodes.task, TargetTask):
            raise ValueError("a clone's reward is learned with its step, and is among its outputs")
        outputs = np.pad(states, ((0, 0), (0, self.spec.outputs - states.shape[1])))
        return self._judged(CPU, outputs, actions, targets)[1]

    def _judged(self, device: Device, *given: Any) -> list[Any]:
        recipe, (rows, targets) = self.recipe, given[-1].shape
        run = device.kernel(
            judged, recipe.judge, recipe.settings, targets, width=device.width(rows)
        )
        results = [device.allocator(shape)() for shape in ((rows, recipe.judge.size), (rows,))]
        settings = self._settings if device == self.device else self.episodes.limited(None)
        run(*map(device.array, (settings, *given)), *results)
        return results
