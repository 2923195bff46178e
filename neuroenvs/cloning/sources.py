"""Where a clone's steps come from: an env that is stepped, or a data set."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from neuroenvs.arrays import thinned
from neuroenvs.cloning.learner import Experience
from neuroenvs.cloning.settings import SETTINGS
from neuroenvs.data.coding import Coding
from neuroenvs.data.collection import Recorder
from neuroenvs.data.origin import Origin
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.integrations.minari import observed
from neuroenvs.twins.card import Original
from neuroenvs.twins.ensemble import EnsembleTwin
from neuroenvs.twins.policy import Policy

_SLOW_STEP = 1e-3  # Seconds, past which a process for each core pays.
_PROBES = 5
_MOST_STARTS = 1000


def check_start(start: EnsembleTwin | None, observations: Coding, actions: Coding) -> None:
    """Refuse to go on from a clone with other spaces."""
    pairs = (
        ((start.policy.observations, observations), (start.policy.actions, actions))
        if start
        else ()
    )
    for old, new in pairs:
        if old.space != new.space:
            spaces = (" ".join(repr(coding.space).split())[:80] for coding in (old, new))
            raise ValueError(f"start has another {old.name} space: {', and not '.join(spaces)}")


def _after(start: EnsembleTwin | None, known: Experience) -> Experience:
    """With the steps of an earlier clone first, so that each keeps its side of the split."""
    data, original, starts = known
    codings = {"states": original.observations, "actions": original.actions}
    named: Any = {key: coding.names for key, coding in codings.items() if not coding.plain}
    data = replace(data, source=data.source | Origin(**named).source())
    if start:
        old = Experience.of(start)
        data, starts = old.data + replace(data, dt=start.dt), np.vstack([old.starts, starts])
        limit = original.episode_steps or old.original.episode_steps
        original = replace(original, id=original.id or old.original.id, episode_steps=limit)
    return Experience(data, original, thinned(starts, _MOST_STARTS))


def recorded(source: Any, start: EnsembleTwin | None) -> Experience:
    """What `Trajectories` or a Minari data set tell of the env that they came from."""
    data = source if isinstance(source, Trajectories) else observed(source)
    if data.rewards is None:
        raise ValueError("the data set has no rewards, which a clone needs: give them, or use fit")
    if not data.actions[0].size:
        raise ValueError("the data set has no actions, which a clone needs: give them, or use fit")
    ends = data.terminations or [np.zeros(len(u), bool) for u in data.actions]
    data = replace(data, terminations=ends, contacts=None, angles=(), free_base=False)
    spec = getattr(getattr(source, "spec", None), "env_spec", None)
    lengths = [len(own) for own in ends if not own[-1]]
    limit = getattr(spec, "max_episode_steps", None) or max(lengths, default=None)
    codings = _codings(data, start)
    check_start(start, *codings)
    original = Original(getattr(spec, "id", None), limit, *codings)
    return _after(start, Experience(data, original, np.array([x[0] for x in data.states])))


def _codings(data: Trajectories, start: EnsembleTwin | None) -> tuple[Coding, Coding]:
    """Those that it was recorded with, or of an earlier clone, or else as wide as its actions."""
    n, actions = data.states[0].shape[1], np.concatenate(data.actions)
    sizes = start and (start.spec.states, start.spec.actions)
    if start and sizes == (n, actions.shape[1]) and "action" not in data.source:
        return start.policy.observations, start.policy.actions
    low, high = actions.min(axis=0).astype(np.float32), actions.max(axis=0).astype(np.float32)
    usual: dict[str, Any] = {
        "observation": Box(-np.inf, np.inf, (n,), np.float64),
        "action": Box(low, high),
    }
    observations, commands = (
        Coding.parse(data.source[name], name)
        if name in data.source
        else Coding.checked(space, name)
        for name, space in usual.items()
    )
    return observations, commands


class Live:
    """An env that is being stepped."""

    def __init__(
        self, env: Any, spec: Any, start: EnsembleTwin | None, seed: int, steps: int
    ) -> None:
        seed += start.data.steps if start else 0  # Or it would repeat that one's episodes.
        self.recorder = Recorder(env, seed, physical=False)
        self._spec, self._start, self._rng = spec, start, np.random.default_rng([seed, 1])
        check_start(start, self.recorder.env.observations, self.recorder.env.actions)
        self._starts = self.recorder.starts(min(_MOST_STARTS, steps // 20))

    def known(self) -> Experience:
        """All the steps so far."""
        codings = self.recorder.env.observations, self.recorder.env.actions
        original = Original(getattr(self._spec, "id", None), self._time_limit(), *codings)
        return _after(self._start, Experience(self.recorder.data(), original, self._starts))

    def run(
        self, steps: int, policy: Policy | None, longest: float, count: Callable[[int], Any]
    ) -> None:
        """Take steps under the policy with its noise, or at random if there is none."""

        def act(observations: NDArray[Any], _: Any) -> Any:
            assert policy
            states = observations.reshape(len(observations), -1).astype(float)
            noise = policy.deviation * self._rng.standard_normal(
                (len(states), len(policy.deviation))
            )
            return policy.evaluate(states, noise)[0].reshape(-1, *self.recorder.space.shape)

        self.recorder.longest = longest
        self.recorder.run(steps, act if policy else None, count)

    @property
    def limit_known(self) -> bool:
        """Whether the time limit has been found, or sought for as long as is worth while."""
        before = (
            self._start and self._start.card.original and self._start.card.original.episode_steps
        )
        longest = max((len(each["actions"]) for each in self.recorder.episodes), default=0)
        return bool(self._time_limit() or before or longest >= SETTINGS.longest_search)

    def _time_limit(self) -> int | None:
        """The env's stated limit, in its wrappers' steps, or else where it was seen to truncate."""
        recorder, limit = self.recorder, getattr(self._spec, "max_episode_steps", None)
        with suppress(AttributeError):
            limit = limit or recorder.env.env.get_wrapper_attr("_max_episode_steps")
        if not limit or (recorder.repeats > 1 and recorder.truncated_at):
            return recorder.truncated_at
        return math.ceil(int(limit) / recorder.repeats)


@contextmanager
def opened(env: gym.Env[Any, Any] | str, seed: int) -> Iterator[tuple[Any, Any, int]]:
    """The env to step, its spec, and how many steps it took to find out how to run it."""
    if isinstance(env, gym.Env):
        yield env, env.spec, 0
        return
    with gym.make(env) as probe:
        recorder = Recorder(probe, seed, physical=False)
        recorder.run(2)
        began = time.perf_counter()
        recorder.run(_PROBES - 2)
        size = min(os.cpu_count() or 1, 16)
        if time.perf_counter() - began < (_PROBES - 2) * _SLOW_STEP or size == 1:
            yield probe, probe.spec, _PROBES
            return
    vector = gym.make_vec(env, size, "async", {"autoreset_mode": AutoresetMode.DISABLED})
    try:
        yield vector, probe.spec, _PROBES
    finally:
        vector.close(terminate=True)
