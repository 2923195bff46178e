"""Any Gymnasium env as a vector env that tells what happened beneath its wrappers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from neuroenvs.arrays import Array
from neuroenvs.data.coding import Coding
from neuroenvs.spaces import Spec


class InnerStep(NamedTuple):
    """A step of a neuroenvs env's dynamics, in physical units."""

    state: Array
    action: Array
    outputs: Array
    diverged: bool


class Beneath(NamedTuple):
    """For each copy, how often one outer step stepped the bare env, and those steps if known."""

    counts: list[int]
    steps: list[list[InnerStep]]


class Stepper:
    """A single or a vector env, with any wrappers, behind one batched interface. It owns nothing.

    Its observations and actions are rows in the boxes of their codings.

    Attributes:
        spec: That of a neuroenvs env's dynamics, and otherwise None.
        dt: The step of the bare env, or None if it does not say.
    """

    def __init__(self, env: Any) -> None:
        self.env, self.core, self.batched = env, env.unwrapped, isinstance(env, VectorEnv)
        self.size: int = env.num_envs if self.batched else 1
        self._remote = isinstance(self.core, AsyncVectorEnv)
        self._copies = self.core.envs if isinstance(self.core, SyncVectorEnv) else [env]
        self.observations = Coding.checked(_space(env, "observation"), "observation")
        self.actions = Coding.checked(self._actions(), "action")
        # Gymnasium 1.2 shares `metadata` between vector envs, so the attribute comes first.
        mode = getattr(self.core, "autoreset_mode", env.metadata.get("autoreset_mode", "NextStep"))
        self.mode = AutoresetMode(mode) if self.batched else AutoresetMode.DISABLED
        specs = [model.spec for model in self._ask("dynamics")] if self._has("_trace") else []
        self.spec: Spec | None = specs[0] if specs else None
        self._timed = self._remote and self._has("_elapsed_steps")
        steps = [spec.dt for spec in specs] or (self._ask("dt") if self._has("dt") else [None])
        self.dt: float | None = getattr(self.core, "dt", None) or steps[0]
        if len(set(steps)) > 1:
            raise ValueError(
                f"the envs differ in dt, {sorted(set(steps))}, and a data set has one: give them "
                "the same, or collect from each on its own"
            )

    def reset(self, seed: int | None = None, rows: Any = None) -> tuple[Any]:
        """The observations after a reset of all copies, or of those that `rows` flags."""
        if not self.batched:
            return (self._rows(self.env.reset(seed=seed)[0]),)
        options = None if rows is None else {"reset_mask": rows}
        return (self._rows(self.env.reset(seed=seed, options=options)[0]),)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any, Beneath]:
        """The results of a step, and what happened beneath the wrappers."""
        watch = self._traced if self.spec else self._clocked if self._remote else self._counted
        with watch(beneath := Beneath([], [])):
            # An env may change its argument.
            own = self.actions.decode(actions.copy() if self.batched else actions[0].copy())
            found, *results, info = self.env.step(own)
        rewards, terminated, truncated = (
            np.array(result if self.batched else [result]) for result in results
        )
        return self._rows(found), rewards, terminated, truncated, info, beneath

    def final_observation(self, info: Any, row: int) -> Any:
        """The observation before a same-step reset."""
        found = info[row]["final_obs"] if isinstance(info, list) else info["final_obs"][row]
        return self.observations.encode(found)

    def _rows(self, observations: Any) -> Any:
        if self.batched:
            return np.array(self.observations.encode(observations, self.size))
        return np.array([self.observations.encode(observations)])

    def _actions(self) -> Any:
        """The action space, with the bounds that `ClipAction` hides."""
        space = _space(self.env, "action")
        for layer in _layers(self.env) + _layers(self._copies[0]):
            if type(layer).__name__ == "ClipAction" and _space(layer, "action") == space:
                space = _space(layer.env, "action")
        return space

    def _has(self, name: str) -> bool:
        if self._remote:  # A worker that is asked for a missing attribute dies.
            return all(self.core.call("has_wrapper_attr", name))
        return all(hasattr(copy.unwrapped, name) for copy in self._copies)

    def _ask(self, name: str, *arguments: Any) -> list[Any]:
        """An attribute of each bare env, or the result of its method if there are arguments."""
        if self._remote:
            return list(self.core.call(name, *arguments))
        found = [getattr(copy.unwrapped, name) for copy in self._copies]
        return [method(*arguments) for method in found] if arguments else found

    @contextmanager
    def _traced(self, beneath: Beneath) -> Iterator[None]:
        """A neuroenvs env reports its own steps."""
        self._ask("_trace", True)
        try:
            yield
        except BaseException:
            with suppress(Exception):  # Its workers may be gone.
                self._ask("_trace", False)
            raise
        for rows in self._ask("_trace", False):
            beneath.steps.extend([InnerStep(*step) for step in row] for row in rows)
        beneath.counts.extend(map(len, beneath.steps))

    @contextmanager
    def _clocked(self, beneath: Beneath) -> Iterator[None]:
        """An env in another process has its steps counted by `TimeLimit`."""
        before = self._ask("_elapsed_steps") if self._timed else 0
        yield
        after = self._ask("_elapsed_steps") if self._timed else [1] * self.size
        beneath.counts.extend(np.subtract(after, before).tolist())

    @contextmanager
    def _counted(self, beneath: Beneath) -> Iterator[None]:
        """Any other env has a counter in front of its `step`, for the length of the block."""
        cores: list[Any] = [copy.unwrapped for copy in self._copies]
        counts, own = [0] * len(cores), [vars(core).get("step") for core in cores]

        def counting(index: int, step: Callable[..., Any], action: Any) -> Any:
            counts[index] += 1
            return step(action)

        for index, core in enumerate(cores):
            core.step = partial(counting, index, core.step)
        try:
            yield
        finally:
            for core, step in zip(cores, own, strict=True):
                del core.step
                vars(core).update({"step": step} if step else {})
        beneath.counts.extend(counts * (self.size // len(cores)))


def _layers(env: Any) -> list[Any]:
    """The wrappers of an env, from the outside in."""
    wrapped = isinstance(env, gym.Wrapper | gym.vector.VectorWrapper)
    return [env, *_layers(env.env)] if wrapped else []


def _space(env: Any, name: str) -> Any:
    return getattr(env, f"single_{name}_space" if isinstance(env, VectorEnv) else f"{name}_space")
