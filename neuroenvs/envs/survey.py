"""Training and test data from the built-in true systems."""

from dataclasses import replace
from typing import Any

import numpy as np

from neuroenvs import arrays
from neuroenvs.data.origin import Origin
from neuroenvs.data.sampling import record
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.envs.assembly import assemble, physics

_EPISODE = 25


def survey(
    system: str, keywords: dict[str, Any], steps: int = 5000, seed: int = 0, length: int = _EPISODE
) -> Trajectories:
    """Episodes of the true system from all over its states, under its whole range of actions.

    Actions are held for one step in some episodes and throughout in others, which reach the
    highest speeds.
    """
    setup, rng = assemble(system, False, keywords), np.random.default_rng(seed)
    assert setup.region is not None
    truth, episodes = setup.dynamics, max(1, arrays.count("samples", steps) // length)
    starts = rng.uniform(setup.region[0], setup.region[1], (episodes, truth.spec.states))
    levels = np.clip(rng.uniform(-1.3, 1.3, (episodes, length, truth.spec.actions)), -1, 1)
    holds = rng.choice([1, 1, 5, length], (episodes, 1))
    actions = (
        levels[np.arange(episodes)[:, None], np.arange(length) // holds] * setup.task.max_action
    )
    return replace(record(truth, starts, actions), source=Origin(system, physics(truth)).source())
