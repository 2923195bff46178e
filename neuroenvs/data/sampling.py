"""Data straight from a `Dynamics`, at uniformly drawn states and actions."""

import numpy as np
from numpy.typing import ArrayLike

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.dynamics import Dynamics


def sample(
    model: Dynamics,
    samples: int = 5000,
    *,
    max_state: ArrayLike = 2 * np.pi,
    max_action: ArrayLike = 10.0,
    seed: int = 0,
) -> Trajectories:
    """Step a model once from each of many uniformly drawn states and actions.

    The default limits give the standard test set.

    Args:
        model: A true system or a twin, such as `env.unwrapped.dynamics`.
        samples: The number of steps.
        max_state: States are drawn from ±`max_state`, which is a number or one for each measured
            entry.
        max_action: Actions are drawn from ±`max_action`, which is a number or one for each action.
        seed: The seed of the draws.

    Returns:
        A data set with an episode of one step for each sample, and any contact flags.
    """
    spec, samples = model.spec, arrays.count("samples", samples)
    rng = np.random.default_rng(seed)
    starts = rng.uniform(-1, 1, (samples, spec.bare))
    actions = rng.uniform(-1, 1, (samples, 1, spec.actions))
    starts *= arrays.nonnegative("max_state", max_state, spec.bare)
    actions *= arrays.nonnegative("max_action", max_action, spec.actions)
    return record(model, starts, actions)


def record(model: Dynamics, starts: Array, actions: Array) -> Trajectories:
    """The episodes from bare starts (B, n) under actions (B, T, m), with any contact flags."""
    spec = model.spec
    starts = spec.space.beside(starts, starts)
    outputs = model.outputs(spec.complete(starts, actions[:, 0]), actions)
    states = np.concatenate([starts[:, None], outputs[..., : spec.bare]], axis=1)
    contacts = spec.contacts(outputs) if spec.pairs else None
    given = states, actions, spec.dt, spec.angles, contacts
    return Trajectories.from_arrays(*given, free_base=spec.free_base)
