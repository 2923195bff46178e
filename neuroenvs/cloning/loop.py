"""`clone`: a twin of any Gymnasium env, with its reward, termination and starts."""

import math
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from neuroenvs import arrays
from neuroenvs.agents import MPCAgent
from neuroenvs.arrays import Array, spread
from neuroenvs.cloning.outcomes import fit_outcomes, prize_for_ending
from neuroenvs.data.collection import BatchPolicy, Recorder
from neuroenvs.data.splits import lasting_split
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.spaces import REWARD, Spec
from neuroenvs.training.job import Job
from neuroenvs.training.progress import Progress, progress_bar
from neuroenvs.training.record import card_for
from neuroenvs.trust.verdict import with_verdict
from neuroenvs.twins.card import Original, box_limits
from neuroenvs.twins.direct import DirectTwin
from neuroenvs.twins.twin import Twin

_SHARES = (0.3, 0.45, 0.6, 0.8, 1.0)  # Of the budget, spent by the end of each round.
_UPDATES_PER_STEP = (0.2, 0.15, 0.15, 0.15, 0.85)
_LONGEST_EPISODE = 1000
_SLOW_STEP = 1e-3  # Seconds, past which a process for each core pays.
_ENVS = 4


def clone(
    env: gym.Env[Any, Any] | str,
    steps: int = 20_000,
    seed: int = 0,
    *,
    device: str = "cpu",
    progress: bool = True,
) -> Twin:
    """Learn a stand-in for an env with `Box` spaces, for `gym.make("NeuroTwin-v0", twin=...)`.

    It explores at random and fits. Then it alternates acting with `MPCAgent` through the twin,
    which leads to the places where the twin is wrong, and fitting again. After Ctrl-C it warns
    and returns the last twin that it finished.

    Args:
        env: An env, or an id, which is run as a vector env: on every core if its steps are slow.
        steps: The budget of real steps.
        seed: For the env, the exploration and the training.
        device: Where torch trains the network.
        progress: Whether to show a progress bar.

    Raises:
        CollectionError: If the env raises or returns NaN. Its `data` holds the steps so far.
    """
    steps, seed = arrays.count("steps", steps, 200), arrays.count("seed", seed, 0)
    with (
        _opened(env, seed) as (source, spec, probes),
        progress_bar(progress) as bar,
    ):
        recorder = Recorder(source, seed, _LONGEST_EPISODE, physical=False)
        rng = np.random.default_rng(seed)
        starts, report = recorder.starts(min(1000, steps // 20)), Progress(bar)
        twin: DirectTwin | None = None
        try:
            for share, effort in zip(_SHARES, _UPDATES_PER_STEP, strict=True):
                wanted = round(share * (steps - probes)) - recorder.steps
                report.stage("acting through the twin" if twin else "exploring", wanted)
                recorder.run(wanted, _policy(twin, recorder, rng), bar.update)
                data = recorder.data()
                shape = Spec(data.states[0].shape[1], data.actions[0].shape[1], data.dt, signals=2)
                training, validation, test = lasting_split(data)
                job = Job(shape, data, training, validation, rng, report, device=device)
                trained = fit_outcomes(
                    job,
                    box_limits(recorder.env.observation_space),
                    twin,
                    round(effort * steps),
                )
                twin = _described(trained, job, recorder, spec, starts, seed)
                evidence = data, test, training
        except KeyboardInterrupt:
            if twin is None:
                raise
            warnings.warn("cloning was interrupted, so this is the best twin so far", stacklevel=2)
            twin.card.errors["interrupted"] = True
        assert twin is not None
        report.stage("checking the twin")
        twin = with_verdict(twin, *evidence)
    twin.warn_if_unusable()
    return twin


@contextmanager
def _opened(env: Any, seed: int) -> Iterator[tuple[Any, Any, int]]:
    """The env to step, its spec, and how many steps it took to find out how to run it."""
    if isinstance(env, gym.Env):
        yield env, env.spec, 0
        return
    if not isinstance(env, str):
        raise TypeError(f"env must be a Gymnasium env or its id, got {env!r}")
    with gym.make(env) as probe:
        recorder = Recorder(probe, seed, physical=False)
        recorder.run(2)
        began = time.perf_counter()
        recorder.run(3)
        slow = time.perf_counter() - began > 3 * _SLOW_STEP
    size = max(_ENVS, min(os.cpu_count() or 1, 16)) if slow else _ENVS
    vector = gym.make_vec(
        env, size, "async" if slow else "sync", {"autoreset_mode": AutoresetMode.DISABLED}
    )
    try:
        yield vector, probe.spec, 5 + size * len(_SHARES)  # A round's last batch may overshoot.
    finally:
        vector.close(terminate=True)


def _policy(twin: Twin | None, recorder: Recorder, rng: np.random.Generator) -> BatchPolicy:
    """The planner's action, or at first the middle one, blended with a random one by a share that
    is drawn for each episode."""
    if twin and _aimless(twin, recorder.data()):
        return recorder.explore
    agent = twin and MPCAgent(gym.make("NeuroTwin-v0", twin=twin), seed=int(rng.integers(2**31)))
    shares = np.full(recorder.env.size, 0.1)
    options = (0.02, 0.05, 0.15, 0.4) if twin else (0.1, 0.3, 1.0, 1.0)
    middle = (recorder.space.low + recorder.space.high) / 2

    def act(observations: NDArray[Any], starting: NDArray[np.bool_]) -> Any:
        shares[starting] = rng.choice(options, starting.sum())
        planned = agent.predict(observations, episode_start=starting)[0] if agent else middle
        random = recorder.explore(observations, starting)
        return planned + (random - planned) * shares.reshape(-1, *[1] * middle.ndim)

    return act


def _aimless(twin: Twin, data: Trajectories) -> bool:
    """Whether no episode has ended and no state seems better than another, as before a sparse
    reward is found. A planner would then only stand still."""
    states, actions, _ = data.transitions()
    rewards, elsewhere = (
        twin.outputs(x, actions[:, None])[:, 0, REWARD] for x in (states, states[::-1])
    )
    ended = np.concatenate(data.terminations or []).any()
    return bool(not ended and np.std(rewards - elsewhere) <= 0.1 * np.std(rewards))


def _described(
    twin: DirectTwin, job: Job, recorder: Recorder, spec: Any, starts: Array, seed: int
) -> DirectTwin:
    """The twin with a card that holds all that its env needs to know of the original."""
    original = Original(
        getattr(spec, "id", None),
        _time_limit(recorder, spec),
        prize_for_ending(job.data),
        recorder.env.observation_space,
        recorder.space,
        _safe_state(job.data),
    )
    card = card_for(twin, job, job.data, "clone", seed, drifts=True)
    return replace(twin, card=replace(card, starts=starts, original=original))


def _time_limit(recorder: Recorder, spec: Any) -> int | None:
    """The env's stated limit, in its wrappers' steps, or else where it was seen to truncate."""
    limit = getattr(spec, "max_episode_steps", None)
    with suppress(AttributeError):
        limit = limit or recorder.env.env.get_wrapper_attr("_max_episode_steps")
    if not limit or (recorder.repeats > 1 and recorder.truncated_at):
        return recorder.truncated_at
    return math.ceil(int(limit) / recorder.repeats)


def _safe_state(data: Trajectories) -> Array:
    """A state to lean towards, and the weights of that pull, for envs that punish by terminating.

    A reward for staying alive is flat until just before the end, so that a short horizon alone
    would let the state drift there. Elsewhere the weights are zero.
    """
    states, rewards = np.concatenate(data.states), np.concatenate(data.rewards or [])
    ends = np.concatenate(data.terminations or [])
    stake = max(0.0, float(np.median(rewards))) if ends.any() else 0.0
    return np.stack(
        [np.median(states, axis=0), 0.05 * stake / states.shape[1] / spread(states) ** 2]
    )
