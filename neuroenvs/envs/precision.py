"""Whether float32 is enough for an env's dynamics."""

from dataclasses import replace

import numpy as np

from neuroenvs.compiled.devices import CPU, Device
from neuroenvs.envs.setup import Setup
from neuroenvs.envs.simulation import Simulation

_EPISODES, _STEPS = 32, 16
_AGREEMENT = 1e-4  # Of an entry's range.
_SHARE = 0.9  # Of the steps, which must agree. In the others, a contact may begin in just one.


def check_precision(setup: Setup, shown: str, device: Device) -> None:
    """Raise a ValueError unless the device steps as float64 does, under random actions.

    The episodes have their drawn parameters. None of the user's functions is called.
    """
    options = replace(setup.options, reward=None, terminated=None, starts=None)
    exact, own = (
        Simulation(replace(setup, options=options), shown, _EPISODES, 1, each)
        for each in (CPU, device)
    )
    rng, (low, high), model = np.random.default_rng(0), setup.task.limits(), setup.dynamics
    draws, steps = rng.random((_EPISODES, exact.episodes.draws)), []
    exact.prepare(np.arange(_EPISODES), draws, *exact.begin(draws, {}, rng))
    for actions in rng.uniform(low, high, (_STEPS, _EPISODES, len(low))):
        own.memory[:, :_EPISODES] = device.array(exact.memory[:, :_EPISODES])
        results = exact.step(actions), own.step(device.array(actions))
        lost, lost_too = exact.diverged(results[0]), own.diverged(results[1])
        steps.append([exact.states[~lost], np.where(lost_too[:, None], np.inf, own.states)[~lost]])
    wanted, found = np.concatenate(steps, axis=1)
    if not len(wanted):
        return
    known = np.ptp(model.domain, axis=0)
    ranges = np.maximum(
        np.ptp(wanted, axis=0), np.where((known > 0) & (known < np.inf), known, 1.0)
    )
    errors = np.abs(found - wanted) / ranges
    if np.isinf(errors).any():
        cause = "a step diverges that does not in float64"
    elif (error := np.quantile(errors.max(axis=1), _SHARE)) > _AGREEMENT:
        worst = model.state_names[(errors > _AGREEMENT)[:, : model.spec.bare].sum(axis=0).argmax()]
        cause = f"a step of {worst} differs from float64's by {error:.1g} of its range"
    else:
        return
    raise ValueError(
        f"this model is too stiff or too finely scaled for float32: {cause}. Use dtype='float64', "
        "or in JAX its 64-bit mode"
    )
