"""A Minari data set as `Trajectories`."""

import math
import warnings
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array, Flags
from neuroenvs.data.coding import Coding
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.tasks.target import TargetTask

_FRAME_SKIPS = {"MaxAndSkipObservation": "skip", "RepeatAction": "num_repeats"}
_ROUNDING = 1e-5  # Of a state's scale: what float32 observations can do to a replayed step.
_MOST_MISSED = 0.01  # The share of steps in which an impact may amplify that rounding.


def from_minari(dataset: Any, dt: float | None = None) -> Trajectories:
    """Return the episodes of a Minari data set as `Trajectories`, ready for `fit`.

    Those of a neuroenvs env come back as physical states and actions, less any step that diverged,
    unless a wrapper changed them. Otherwise the states are the observations. Minari drops an env
    spec that is not JSON, so give a twin to the recorded env by its path.

    Args:
        dataset: A `MinariDataset`.
        dt: Seconds in one step, where the states are the observations. The default is the step of a
            neuroenvs env times any frame skip, and 1 for any other env.
    """
    dt = None if dt is None else arrays.positive("dt", dt)
    spec = dataset.spec.env_spec
    wrappers, env = spec.additional_wrappers if spec else (), _our_env(spec)
    step = dt or (env.dynamics.dt * _repeats(spec) if env else 1.0)
    options = env and env.setup.options
    exact = env and not (options.reshaped or options.noisy or options.delays.stop > 1)
    if exact and isinstance(env.task, TargetTask):
        if (data := _physical(env, _episodes(dataset), bool(wrappers))) is not None:
            if not np.isclose(dt or data.dt, data.dt, 1e-6, 0):
                message = f"dt={dt:g} is not used: {spec.id} was recorded at dt={data.dt:g}"
                warnings.warn(message, stacklevel=2)
            return data
        warnings.warn(
            f"the wrappers ({', '.join(w.name for w in wrappers) or 'unknown'}) changed the "
            f"observations or actions of {spec.id}, so these are taken as they are, at dt={step:g}",
            stacklevel=2,
        )
    elif spec is None and dt is None:
        warnings.warn(
            "the data set does not name its env, as Minari drops a spec that is not JSON: "
            "the states are the observations, and the step is 1 unless you give dt",
            stacklevel=2,
        )
    return replace(observed(dataset), dt=step)


def observed(dataset: Any) -> Trajectories:
    """The observations and actions of a data set as rows, with a step of 1."""
    observations = Coding.checked(dataset.observation_space, "observation")
    actions, spec = Coding.checked(dataset.action_space, "action"), dataset.spec.env_spec
    episodes, ours = _episodes(dataset), _our_env(spec)
    # A truncation may cut a repeated action short, or be a divergence of one of our envs.
    lost = [e.truncations[-1] and (_repeats(spec) > 1 or (ours and _diverged(e))) for e in episodes]
    rows = {
        "states": [observations.rows(e.observations)[0] for e in episodes],
        "actions": [actions.rows(e.actions)[0] for e in episodes],
    }
    source = observations.described() | actions.described()
    return replace(_joined(episodes, lost, 1.0, None, **rows), source=source)


def _episodes(dataset: Any) -> list[Any]:
    if not (episodes := list(dataset.iterate_episodes())):
        raise ValueError("the data set has no episodes")
    return episodes


def _repeats(spec: Any) -> int:
    wrappers = spec.additional_wrappers if spec else ()
    return int(math.prod((w.kwargs or {}).get(_FRAME_SKIPS.get(w.name), 1) for w in wrappers))


def _our_env(spec: Any) -> Any:
    """The bare neuroenvs env that a spec names, or None."""
    known = spec is not None and spec.id in gym.registry
    if known and str(gym.spec(spec.id).entry_point).startswith("neuroenvs."):
        return gym.make(spec.id, **spec.kwargs).unwrapped
    return None


def _physical(env: Any, episodes: list[Any], wrapped: bool) -> Trajectories | None:
    """The decoded episodes, or None if the env's own dynamics show that wrappers changed them."""
    model, first = env.dynamics.spec, episodes[0]
    shapes = first.observations.shape[1:], first.actions.shape[1:]
    if shapes != (env.observation_space.shape, env.action_space.shape):
        return None
    states = [_decoded(env.task, e.observations) for e in episodes]
    actions = [np.clip(e.actions, *env.task.limits()) * env.max_action for e in episodes]
    # A step that diverged ends its episode, and leaves the state where it was.
    lost = [
        _stood_still(e) and _missed(env, x[-2:], u[-1:])[0]
        for e, x, u in zip(episodes, states, actions, strict=True)
    ]
    if wrapped:
        missed = sum(_missed(env, x, u).sum() for x, u in zip(states, actions, strict=True))
        if missed - sum(lost) > _MOST_MISSED * sum(map(len, actions)):
            return None
    signals = {"states": [x[:, : model.bare] for x in states], "actions": actions}
    if all("contact" in (e.infos or {}) for e in episodes):
        signals["contacts"] = [e.infos["contact"][1:] for e in episodes]
    return _joined(episodes, lost, model.dt, model.angles, **signals)


def _decoded(task: TargetTask, observations: Array) -> Array:
    states = [task.decode(observations[0].astype(float))[0]]
    for observation in observations[1:]:
        states.append(task.unwrap(task.decode(observation.astype(float))[0], states[-1]))
    return np.array(states)


def _missed(env: Any, states: Array, actions: Array) -> Flags:
    """Whether each step of an episode differs from that of the env's dynamics."""
    spec, task = env.dynamics.spec, env.task
    replayed = env.dynamics.outputs(states[:-1], actions[:, None])[:, 0, : spec.states]
    with np.errstate(invalid="ignore"):
        errors = spec.space.difference(replayed, states[1:], task.circular)[:, : spec.bare]
    allowed = _ROUNDING * (task.scales + np.abs(states[1:, : spec.bare]))
    return np.asarray(~(np.abs(errors) <= allowed).all(axis=1))


def _diverged(episode: Any) -> bool:
    return bool((episode.infos or {}).get("diverged", [_stood_still(episode)])[-1])


def _stood_still(episode: Any) -> bool:
    rows = episode.observations
    return (
        bool(episode.truncations[-1])
        and isinstance(rows, np.ndarray)
        and np.array_equal(*rows[-2:])
    )


def _joined(
    episodes: list[Any], lost: list[Any], dt: float, angles: Any, **signals: list[Any]
) -> Trajectories:
    """The signals with the episodes' rewards and terminations, less each last step that is lost."""
    signals["rewards"] = [e.rewards for e in episodes]
    signals["terminations"] = [e.terminations for e in episodes]
    kept = [i for i, episode in enumerate(episodes) if len(episode.rewards) > bool(lost[i])]
    if not kept:
        raise ValueError("every step of the data set diverged or was cut short")
    cut: Any = {
        name: [rows[i][:-1] if lost[i] else rows[i] for i in kept] for name, rows in signals.items()
    }
    return Trajectories.from_arrays(**cut, dt=dt, angles=angles)
