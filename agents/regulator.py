"""A feedback law that needs no planner at run time: LQR along a plan, and then at its end."""

from typing import NamedTuple

import numpy as np

from neuroenvs.agents.balance import equilibrium
from neuroenvs.agents.riccati import backward_pass
from neuroenvs.arrays import Array
from neuroenvs.dynamics import Dynamics
from neuroenvs.limits import Limits
from neuroenvs.tasks.objective import Expansion

# By Bryson's rule, each of these costs as much as the largest action does.
_ERROR = 0.25  # Of an entry's size.
_SETTLING = 0.15  # Seconds. The speed that removes such an error in this time.
_CHANGE = 0.3  # Of the rate limit.
_HELD_STEPS = 2000  # Past the plan's end, in which the last gains settle.


class Regulator(NamedTuple):
    """At step t, the action changes by `changes[t] + gains[t] @ (z − nominal[t])`.

    z is the state followed by the last action. The last row holds for ever.
    """

    nominal: Array
    changes: Array
    gains: Array
    bounds: Array
    max_rate: Array


def tolerated(model: Dynamics) -> Array:
    """The error in each entry of a bare state that costs as much as the largest action."""
    spec, space = model.spec, model.spec.space
    sizes = _ERROR * (np.ones(spec.bare) if model.scales is None else model.scales)
    sizes[space.velocities] = sizes[space.positions] / max(_SETTLING, 3 * spec.dt)
    return sizes


def regulator(limits: Limits, states: Array, actions: Array) -> Regulator:
    """The law that follows T actions through bare states (T + 1, ·), and holds the last."""
    model, bounds, max_rate = limits.model, limits.actions, limits.rate
    spec, m = model.spec, model.spec.actions
    sizes = tolerated(model)
    end, steady, holdable = equilibrium(model, states[-1], bounds, sizes / _ERROR)
    if not holdable:
        raise ValueError(
            f"no action between {bounds[0]} and {bounds[1]} holds the twin at {states[-1]}: "
            "widen the limits on the actions, or choose a target at which it can rest"
        )
    full = _filled(model, states[:-1], actions)
    full, actions = np.vstack([full, end]), np.vstack([actions, steady])
    before = np.vstack([model.idle(states[0]), actions[:-2], steady])[-len(actions) :]

    jacobians, n = model.differentiate(full, actions)[:, : spec.states], spec.states
    jacobians = np.concatenate([jacobians, np.tile(np.eye(n + m)[n:], (len(full), 1, 1))], axis=1)
    jacobians = np.concatenate([jacobians, jacobians[..., n:]], axis=2)
    jacobians = jacobians[np.minimum(np.arange(len(full) + _HELD_STEPS), len(full) - 1)]
    reach = np.where(np.ptp(bounds, axis=0) > 0, np.ptp(bounds, axis=0) / 2, 1.0)
    max_rate = np.ptp(bounds, axis=0) if max_rate is None else max_rate
    largest = np.full(m, np.inf) if limits.rate is None else limits.rate
    weights = np.r_[sizes**-2.0, np.zeros(n - spec.bare), reach**-2.0]
    effort = (_CHANGE * np.where(max_rate > 0, max_rate, 1.0)) ** -2.0
    q, r = (np.tile(row, (len(jacobians), 1)) for row in (weights, effort))
    free = np.multiply.outer([-1.0, 1.0], np.ones_like(r))
    gains = backward_pass(jacobians, Expansion(0 * q, q, 0 * r, r), free, np.zeros(m))[1]
    if not np.isfinite(gains).all():
        raise ValueError(
            "the twin diverges there, so it gives no feedback law: choose a target inside its data"
        )
    return Regulator(
        np.hstack([full, before]), actions - before, gains[: len(full)], bounds, largest
    )


def _filled(model: Dynamics, states: Array, actions: Array) -> Array:
    """Full states, with the hidden entries that these actions lead to."""
    full = model.completed(states).copy()
    for t in range(1, len(full)):
        after = model.outputs(full[t - 1 : t], actions[None, t - 1 : t])[0, 0]
        full[t, model.spec.bare :] = after[model.spec.bare : model.spec.states]
    return full
