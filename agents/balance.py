"""What it takes to stay at a target."""

from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

from neuroenvs.agents.riccati import backward_pass
from neuroenvs.arrays import Array
from neuroenvs.dynamics import Dynamics
from neuroenvs.tasks.target import SUCCESS_DISTANCE, TargetTask

_LONGEST = 200
_SETTLING = 10  # Iterations.


class Balance(NamedTuple):
    """Whether an action in bounds holds the target, whether it is unstable there, and the shortest
    receding horizon that steadies it."""

    holdable: bool = False
    unstable: bool = False
    steps: int = 0


def holding(model: Dynamics, target: Array, bounds: Array, units: Any) -> tuple[Array, bool]:
    """The action that holds a target best, and whether it does, in these units of the state."""
    spec, reach = model.spec, np.abs(bounds).max(axis=0)
    reach[reach == 0] = 1.0

    def drift(share: Array) -> Array:
        after = model.outputs(spec.complete(target, reach * share)[None], reach * share[None, None])
        moved = (after[0, 0, : spec.bare] - target) / units
        return np.nan_to_num(moved, posinf=1e6, neginf=1e6) / spec.dt

    low, high = bounds / reach
    fit = scipy.optimize.least_squares(drift, (low + high) / 2, bounds=(low, high + 1e-12))
    return reach * fit.x, bool(np.linalg.norm(fit.fun) < SUCCESS_DISTANCE)


def equilibrium(
    model: Dynamics, target: Array, bounds: Array, units: Any
) -> tuple[Array, Array, bool]:
    """As `holding`, after the full state whose latent entries have settled, by Gauss-Newton."""
    spec, n, (u, holds) = model.spec, model.spec.states, holding(model, target, bounds, units)
    x, weights = spec.complete(target, u).copy(), 1 / np.r_[units, np.ones(n - spec.bare)]
    for _ in range(_SETTLING * bool(spec.latent)):
        drift = weights * np.nan_to_num(model.outputs(x[None], u[None, None])[0, 0, :n] - x)
        jacobian = np.nan_to_num(model.differentiate(x[None], u[None])[0, :n])
        jacobian -= np.eye(n, n + len(u))
        jacobian[:, model.levels] = 0.0  # No action changes those.
        step = np.linalg.lstsq(weights[:, None] * jacobian[:, spec.bare :], -drift)[0]
        holds = bool(np.linalg.norm(drift) < SUCCESS_DISTANCE * min(spec.dt, 0.1))
        wanted = u + step[-len(u) :]
        x[spec.bare :], u = x[spec.bare :] + step[: -len(u)], wanted.clip(*bounds)
        holds &= bool((u == wanted).all())
    return x, u, holds


def balance(model: Dynamics, task: TargetTask, target: Array, bounds: Array) -> Balance:
    """Find the action that holds the target best, and linearise there."""
    spec = model.spec
    if spec.lands:  # A target is taken to be a pose that it rests in.
        return Balance(holdable=True)
    action, holdable = holding(model, target, bounds, task.units)
    jacobian = model.differentiate(spec.complete(target, action)[None], action[None])[0]
    jacobian = np.nan_to_num(jacobian[: spec.states], posinf=0, neginf=0)
    unstable = bool(_growth(jacobian[:, : spec.states]) > 0.5 * spec.dt)
    steps = _steadying_steps(jacobian, task, bounds) if holdable and unstable else 0
    return Balance(holdable, unstable, steps)


def _growth(matrices: Array) -> Array:
    """The logarithm of the factor by which the worst mode grows in a step."""
    growth: Array = np.log(np.abs(np.linalg.eigvals(matrices)).max(axis=-1))
    return growth


def _steadying_steps(jacobian: Array, task: TargetTask, bounds: Array) -> int:
    """The horizon from which on LQR's first gain damps at least half as fast as a long one's.

    An underactuated system has to move away from the target before it can return, and a short
    horizon never sees the return.
    """
    n, m = len(jacobian), bounds.shape[1]
    origin = np.zeros((_LONGEST, n)), np.zeros((_LONGEST, m))
    expansion = task.objective(np.zeros(task.spec.bare), _LONGEST).expand(*origin)
    boxes = (bounds - bounds.mean(axis=0))[:, None].repeat(_LONGEST, axis=1)
    jacobians = np.tile(jacobian, (_LONGEST, 1, 1))
    gains = backward_pass(jacobians, expansion, boxes, np.zeros(m))[1]
    growth = _growth(np.nan_to_num(jacobian[:, :n] + jacobian[:, n:] @ gains))
    too_short = np.append(growth > growth[0] / 2, True)  # From the longest horizon down.
    return _LONGEST + 1 - int(too_short.argmax()) if growth[0] < 0 else 0
