"""A Minari data set as `Trajectories`."""

from typing import Any

import gymnasium as gym
import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.collection import check_spaces
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.tasks.target import TargetTask


def from_minari(dataset: Any, dt: float = 1.0) -> Trajectories:
    """The episodes of a `MinariDataset`, ready for `fit`.

    Those of a neuroenvs env come back as physical states and actions, at the env's own step. For
    any other env the states are the observations, and `dt` is the step.
    """
    check_spaces(dataset.observation_space, dataset.action_space)
    episodes, spec = list(dataset.iterate_episodes()), dataset.spec.env_spec
    signals = {
        "rewards": [e.rewards for e in episodes],
        "terminations": [e.terminations for e in episodes],
    }
    ours = (
        spec is not None
        and spec.id in gym.registry
        and str(gym.spec(spec.id).entry_point).startswith("neuroenvs.")
    )
    env: Any = gym.make(spec.id, **spec.kwargs).unwrapped if ours else None
    if env is None or not isinstance(env.task, TargetTask):
        states, actions = (
            [getattr(e, name).reshape(len(getattr(e, name)), -1) for e in episodes]
            for name in ("observations", "actions")
        )
        return Trajectories.from_arrays(states, actions, dt, **signals)

    model = env.dynamics.spec
    touches = (
        [e.infos["contact"][1:] for e in episodes]
        if "contact" in (episodes[0].infos or {})
        else None
    )
    states = [_decoded(env.task, e.observations)[:, : model.bare] for e in episodes]
    actions = [np.clip(e.actions, -1, 1) * env.max_action for e in episodes]
    return Trajectories.from_arrays(states, actions, model.dt, model.angles, touches, **signals)


def _decoded(task: TargetTask, observations: Array) -> Array:
    states = [task.decode(observations[0].astype(float))[0]]
    for observation in observations[1:]:
        states.append(task.unwrap(task.decode(observation.astype(float))[0], states[-1]))
    return np.array(states)
