"""Whether float32 is enough for an env's dynamics."""

import numpy as np

from neuroenvs.compiled.devices import Device
from neuroenvs.envs.setup import Setup

_EPISODES, _STEPS = 32, 16
_AGREEMENT = 1e-4  # Of an entry's range.
_SHARE = 0.9  # Of the steps, which must agree. In the others, a contact may begin in just one.


def check_precision(setup: Setup, device: Device) -> None:
    """Raise a ValueError unless the device steps as float64 does, under random actions."""
    model, task, rng = setup.dynamics, setup.task, np.random.default_rng(0)
    n, m = model.spec.states, model.spec.actions
    starts = task.begin(rng.random((_EPISODES, task.draws)), {})[0]
    low, high = task.limits()
    actions = rng.uniform(low, high, (_EPISODES, _STEPS, m)) * task.max_action
    states = np.concatenate([starts[:, None], model.outputs(starts, actions)[..., :n]], axis=1)
    sound = (np.abs(states[:, 1:]) <= task.max_state).all(axis=2)
    if not sound.any():
        return
    before, after = states[:, :-1][sound], states[:, 1:][sound]
    found = model.outputs(before, actions[sound][:, None], device)[:, 0, :n]
    known = np.ptp(model.domain, axis=0)
    ranges = np.maximum(np.ptp(after, axis=0), np.where((known > 0) & (known < np.inf), known, 1.0))
    errors = np.nan_to_num(np.abs(found - after) / ranges, nan=np.inf)
    if (error := np.quantile(errors.max(axis=1), _SHARE, method="higher")) > _AGREEMENT:
        worst = min(int((errors > _AGREEMENT).sum(axis=0).argmax()), model.spec.bare - 1)
        raise ValueError(
            f"this model is too stiff or too finely scaled for float32: in one step "
            f"{model.state_names[worst]} differs from float64 by {error:.1g} of its range, and "
            f"{_AGREEMENT:g} is the most. Use dtype='float64'"
        )
