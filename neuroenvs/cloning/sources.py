"""Where a clone's steps come from: an env that is stepped, or a data set."""

import math
import os
import sys
import timeit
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
from neuroenvs.cloning.checkpoint import fingerprint
from neuroenvs.cloning.learner import Experience
from neuroenvs.cloning.retasking import OwnTask
from neuroenvs.cloning.settings import SETTINGS
from neuroenvs.cloning.truncation import Truncation, explained
from neuroenvs.data.coding import Coding
from neuroenvs.data.collection import Recorder
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.walkers.observations import paired
from neuroenvs.integrations.minari import observed
from neuroenvs.models.bodies.ensemble import Cloned
from neuroenvs.twins.card import Original
from neuroenvs.twins.policy import Policy
from neuroenvs.twins.twin import Twin

_SLOW_STEP = 1e-3  # Seconds, past which a process for each core pays.
_PROBES = 5
_SHORTEST_EPISODE = 4
_MOST_STARTS = 1000


def check_start(start: Twin[Cloned] | None, observations: Coding, actions: Coding) -> None:
    """Refuse to go on from a clone with other spaces."""
    pairs = (
        ((start.policy.observations, observations), (start.policy.actions, actions))
        if start and start.policy
        else ()
    )
    for old, new in pairs:
        if old.space != new.space:
            spaces = (" ".join(repr(coding.space).split())[:80] for coding in (old, new))
            raise ValueError(f"start has another {old.name} space: {', and not '.join(spaces)}")


def _after(start: Twin[Cloned] | None, known: Experience) -> Experience:
    """With the steps of an earlier clone first, so that each keeps its side of the split."""
    data, original, starts = known
    codings = {"states": original.observations, "actions": original.actions}
    named: Any = {key: coding.names for key, coding in codings.items() if not coding.plain}
    data = data.with_origin(report=[], **named)  # The report names the user's files.
    if start:
        old = Experience.of(start)
        data, starts = old.data + replace(data, dt=start.dt), np.vstack([old.starts, starts])
        unknown = (name for name, value in vars(original).items() if value is None)
        original = replace(original, **{name: getattr(old.original, name) for name in unknown})
    return Experience(data, original, thinned(starts, _MOST_STARTS))


def recorded(source: Any, task: OwnTask, start: Twin[Cloned] | None) -> Experience:
    """What `Trajectories` or a Minari data set tell of the env that they came from."""
    data = task.relabelled(source if isinstance(source, Trajectories) else observed(source))
    if data.rewards is None:
        raise ValueError("the data set has no rewards, which a clone needs: give them, or use fit")
    if not data.actions[0].size:
        raise ValueError("the data set has no actions, which a clone needs: give them, or use fit")
    ends = data.terminations or [np.zeros(len(u), bool) for u in data.actions]
    data = replace(data, terminations=ends, contacts=None, angles=(), free_base=False)
    spec = getattr(getattr(source, "spec", None), "env_spec", None)
    # The last episode was most likely cut short by the end of the recording.
    cut = [e for e, own in enumerate(ends[:-1] or ends) if not own[-1]]
    limit, extent = explained(data, cut, getattr(spec, "max_episode_steps", None))
    codings = _codings(data, start)
    check_start(start, *codings)
    original = Original(getattr(spec, "id", None), limit, *codings, extent=extent)
    return _after(start, Experience(data, original, np.array([x[0] for x in data.states])))


def _codings(data: Trajectories, start: Twin[Cloned] | None) -> tuple[Coding, Coding]:
    """Those that it was recorded with, or of an earlier clone, or else as wide as its actions."""
    n, actions = data.states[0].shape[1], np.concatenate(data.actions)
    sizes = start and (start.spec.states, start.spec.actions)
    if start and start.policy and sizes == (n, actions.shape[1]) and "action" not in data.source:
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
    """An env that is being stepped, alone or as a vector of its like."""

    def __init__(
        self,
        env: Any,
        single: gym.Env[Any, Any],
        start: Twin[Cloned] | None,
        seed: int,
        steps: int,
    ) -> None:
        seed += start.card.steps if start else 0  # Or it would repeat that one's episodes.
        self.recorder = Recorder(env, seed, physical=False)
        self._single, self._start, self._rng = single, start, np.random.default_rng([seed, 1])
        self.fingerprint = fingerprint(single)
        check_start(start, self.recorder.env.observations, self.recorder.env.actions)
        self._starts = self.recorder.starts(min(_MOST_STARTS, steps // 20))

    def known(self) -> Experience:
        """All the steps so far."""
        codings = self.recorder.env.observations, self.recorder.env.actions
        data, fps = self.recorder.data(), self._single.metadata.get("render_fps")
        limit, extent = self._truncation(data)
        original = Original(
            getattr(self._single.spec, "id", None),
            limit,
            *codings,
            render_fps=np.array(fps).tolist(),
            fingerprint=self.fingerprint,
            extent=extent,
        )
        return _after(self._start, Experience(data, original, self._starts))

    def survey(self, steps: int, count: Callable[[int], Any]) -> None:
        """If the env may be a walker, take steps in short episodes, under actions of many sizes.

        They show its flight, and small actions leave its velocities unclipped.
        """
        recorder, env = self.recorder, self.recorder.env
        if not (
            steps > 0
            and env.observations.plain
            and env.actions.plain
            and paired(data := recorder.data())
        ):
            return
        middle, sizes = (recorder.space.low + recorder.space.high) / 2, np.ones(env.size)

        def act(observations: NDArray[Any], starting: NDArray[np.bool_]) -> Any:
            sizes[starting] = self._rng.uniform(0.1, 1, starting.sum()) ** 2
            if starting.any():
                seconds = np.exp(self._rng.uniform(*np.log(SETTINGS.survey_seconds)))
                recorder.longest = max(_SHORTEST_EPISODE, seconds / data.dt)
            return middle + ((recorder.explore(observations, starting) - middle).T * sizes).T

        recorder.restart()
        recorder.run(steps, act, count)

    def trial(self, steps: int, policy: Policy, count: Callable[[int], Any]) -> Trajectories:
        """New episodes of the policy without its noise."""
        recorder, first = self.recorder, len(self.recorder.episodes)
        recorder.restart()
        self.run(steps, replace(policy, deviation=0 * policy.deviation), np.inf, count)
        data = recorder.data()
        return data.stretches((e, 0, len(u)) for e, u in enumerate(data.actions) if e >= first)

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
        seen = before or (self.recorder.steps and self._truncation(self.recorder.data()).steps)
        seen = seen or self._stated_limit()
        return bool(seen or longest >= SETTINGS.longest_search)

    def _truncation(self, data: Trajectories) -> Truncation:
        return explained(data, self.recorder.truncated, self._stated_limit())

    def _stated_limit(self) -> int | None:
        """That of its spec or its `TimeLimit`, in its outermost wrapper's steps."""
        limit = getattr(self._single.spec, "max_episode_steps", None)
        with suppress(AttributeError):
            limit = limit or self._single.get_wrapper_attr("_max_episode_steps")
        return limit and math.ceil(int(limit) / self.recorder.repeats)


@contextmanager
def opened(
    env: gym.Env[Any, Any] | str, seed: int, task: OwnTask
) -> Iterator[tuple[Any, Any, int]]:
    """The env to step, a single one of it, and the steps that it took to find how to run it.

    Workers are only ever forked, since any other kind would run the caller's script again.
    """
    if isinstance(env, gym.Env):
        yield (own := task.wrapped(env)), own, 0
        return
    with task.wrapped(gym.make(env)) as probe:
        recorder = Recorder(probe, seed, physical=False)
        fastest = min(timeit.repeat(lambda: recorder.run(1), number=1, repeat=_PROBES))
        size = min(os.cpu_count() or 1, 16) if sys.platform == "linux" else 1
        if fastest < _SLOW_STEP or size == 1:
            yield probe, probe, _PROBES
            return
    vector = gym.make_vec(
        env,
        size,
        "async",
        {"autoreset_mode": AutoresetMode.DISABLED, "context": "fork"},
        [task.wrapped],
    )
    try:
        yield vector, probe, _PROBES
    finally:
        vector.close(terminate=True)
