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
    """One-step episodes from states in ±`max_state` under actions in ±`max_action`.

    Each limit is a number, or one for each entry. The defaults give the standard test set.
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
