"""A user's own cost for `plan` and `MPCAgent`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import Dynamics
from neuroenvs.spaces import Spec, StateSpace
from neuroenvs.tasks.objective import Limited, Objective, Tracking

SERVO_EFFORT = 0.01
"""About this share of a servo's sag and lag is then left."""


@dataclass(frozen=True)
class Cost:
    """A cost for `plan` and `MPCAgent`: weighted squared distances of the bare state.

    A weight is a number, or one for each entry of that state, and units are physical.

    Attributes:
        weights: The weights on the distance from the reference, or else from the target, at every
            step. The default is 1 with a reference. Without one it is 0, and `MPCAgent` keeps its
            usual weights, times `final_weights`.
        final_weights: The weights on the distance from the target at the last step.
        reference: States (steps + 1, n) to track, the first of which is the start's. `MPCAgent`
            takes any number of rows, and stays at the last.
        waypoints: The states to pass through, as {step: state}.
        waypoint_weights: The weights on the distance from each waypoint.
        lower: The lowest state (n,), with −inf for no limit. An angle that has limits is moved by
            whole turns to lie between them, so its reading may wrap.
        upper: The highest state (n,), with inf for no limit.
        limit_weights: The weights on the distance past a soft limit, at every step.
        hard: Whether `lower` and `upper` must hold at every step, by an augmented Lagrangian. A
            plan that cannot keep them has not converged, and says so. They hold for the model, so
            leave room for a twin's error.
    """

    weights: ArrayLike | None = None
    final_weights: ArrayLike = 1.0
    reference: ArrayLike | None = None
    waypoints: Mapping[int, ArrayLike] = field(default_factory=dict)
    waypoint_weights: ArrayLike = 1.0
    lower: ArrayLike | None = None
    upper: ArrayLike | None = None
    limit_weights: ArrayLike = 100.0
    hard: bool = False

    @property
    def replaces_usual(self) -> bool:
        """Whether this takes the place of an agent's usual cost, rather than adding to it."""
        return self.weights is not None or self.reference is not None

    def objective(
        self,
        target: Array | None,
        n: int,
        wrapped: tuple[int, ...],
        effort: Array,
        steps: int,
        elapsed: int | None = None,
        free_base: bool = False,
    ) -> Objective:
        """The cost of the next `steps` steps.

        With `elapsed`, they are a window into an episode, on whose clock the reference and the
        waypoints are. The reference then stays at its last state.
        """
        row, goals = self.on_the_way(n), self.goals(target, n, steps, elapsed)
        tracking = Tracking(goals, np.tile(row, (steps, 1)), wrapped, effort, free_base)
        if target is not None:
            _add(tracking, -1, target, self.on_target(n))
        return self.added_to(tracking, elapsed)

    def on_the_way(self, n: int) -> Array:
        """`weights` as (n,)."""
        usual = float(self.reference is not None)
        return arrays.nonnegative("weights", usual if self.weights is None else self.weights, n)

    def on_target(self, n: int) -> Array:
        """`final_weights` as (n,)."""
        return arrays.nonnegative("final_weights", self.final_weights, n)

    def stops(self, n: int, last: float = np.inf) -> dict[int, Array]:
        """The waypoints, checked."""
        return {
            arrays.count("a waypoint's step", step, 1, last): arrays.vector(
                f"waypoints[{step}]", state, n
            )
            for step, state in self.waypoints.items()
        }

    def added_to(self, tracking: Tracking, elapsed: int | None) -> Objective:
        """The objective with the waypoints, which change it in place, and the soft limits."""
        (steps, n), first = tracking.goals.shape, (elapsed or 0) + 1
        weights = arrays.nonnegative("waypoint_weights", self.waypoint_weights, n)
        for step, state in self.stops(n, steps if elapsed is None else np.inf).items():
            if first <= step < first + steps:
                _add(tracking, step - first, state, weights)
        return self._limited(tracking, n)

    def goals(self, target: Array | None, n: int, steps: int, elapsed: int | None) -> Array:
        """The rows of the reference for the next steps, or else the target for each."""
        if self.reference is None:
            if target is None:
                raise ValueError("target must be given, unless the cost has a reference")
            return np.tile(target, (steps, 1))
        reference = arrays.finite("reference", self.reference)
        rows = steps + 1 if elapsed is None else max(1, len(np.atleast_1d(reference)))
        if reference.shape != (rows, n):
            raise ValueError(f"reference must have shape {(rows, n)}, got {reference.shape}")
        return reference[np.minimum((elapsed or 0) + 1 + np.arange(steps), rows - 1)]

    def limits(self, n: int) -> Array | None:
        """`lower` and `upper` as (2, n), if there are any."""
        if self.lower is None and self.upper is None:
            return None
        limits = np.stack(
            [_limit("lower", self.lower, -np.inf, n), _limit("upper", self.upper, np.inf, n)]
        )
        if ((limits[0] > limits[1]) | (limits * [[1], [-1]] == np.inf).any(axis=0)).any():
            raise ValueError(f"lower must not exceed upper, got {limits[0]} and {limits[1]}")
        return limits

    def _limited(self, objective: Objective, n: int) -> Objective:
        if self.hard or (limits := self.limits(n)) is None:
            return objective
        return Limited(
            objective, limits, arrays.nonnegative("limit_weights", self.limit_weights, n)
        )


def with_servos(
    effort: Array, model: Dynamics, weights: Array, share: float = SERVO_EFFORT
) -> Array:
    """The effort, with that on any target at least a share of the weight on its position.

    With less, a planner throws the targets from end to end for the least gain.
    """
    if not model.targeted.any():
        return effort
    jacobian = model.idle(np.eye(len(weights))) - model.idle(np.zeros(len(weights)))
    own = weights @ np.divide(1, jacobian**2, out=0 * jacobian, where=np.abs(jacobian) > 1e-12)
    return np.maximum(effort, share * own)


def checked(cost: Any, spec: Spec) -> Cost:
    """An argument that must be a `Cost`, with any past actions cut from its states."""
    if not isinstance(cost, Cost):
        raise TypeError(f"cost must be a neuroenvs.agents.Cost, got {cost!r}")

    def bare(name: str, states: ArrayLike) -> Array:
        values = arrays.finite(name, states)
        if values.shape[-1:] == (spec.bare,):
            return spec.space.checked(name, values)
        return values[..., : spec.bare] if values.shape[-1:] == (spec.states,) else values

    if not isinstance(cost.waypoints, Mapping):
        raise TypeError(f"waypoints must be a dict of step: state, got {cost.waypoints!r}")
    return replace(
        cost,
        reference=None if cost.reference is None else bare("reference", cost.reference),
        waypoints={t: bare(f"waypoints[{t}]", state) for t, state in cost.waypoints.items()},
    )


def _add(tracking: Tracking, row: int, goal: Array, weight: Array) -> None:
    """Two weighted squares are one about their weighted mean, plus a constant that is left out."""
    goals, weights = tracking.goals, tracking.weights
    weights[row] += weight
    goal = StateSpace(free_base=tracking.free_base).beside(goal, goals[row])
    goals[row] += (goal - goals[row]) * np.divide(
        weight, weights[row], where=weights[row] > 0, out=0 * weight
    )


def _limit(name: str, value: ArrayLike | None, default: float, n: int) -> Array:
    limit = np.full(n, default) if value is None else arrays.floats(name, value)
    if limit.shape != (n,) or np.isnan(limit).any():
        raise ValueError(
            f"{name} must be {n} limits, one for each entry of the state, got {value!r}"
        )
    return limit
