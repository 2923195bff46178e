"""A user's own cost for `plan` and `MPCAgent`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from neuroenvs import arrays
from neuroenvs.arrays import Array, Flags
from neuroenvs.tasks.objective import Limited, Objective, Tracking


@dataclass(frozen=True)
class Cost:
    """Weighted squared distances of the state [q, v]. A weight is a number, or one for each entry.

    Attributes:
        weights: On the distance from the target, or from the reference, at every step. The
            default is 1 with a reference and 0 without.
        final_weights: On the distance from the target at the last step.
        reference: States (steps + 1, n) to track, the first of which is the start's.
        waypoints: {step: state}, to pass through.
        waypoint_weights: On the distance from each waypoint.
        lower: Soft limits (n,) on the state, with −inf for none.
        upper: Soft limits (n,) on the state, with inf for none.
        limit_weights: On the distance past a soft limit, at every step.
    """

    weights: ArrayLike | None = None
    final_weights: ArrayLike = 1.0
    reference: ArrayLike | None = None
    waypoints: Mapping[int, ArrayLike] = field(default_factory=dict)
    waypoint_weights: ArrayLike = 1.0
    lower: ArrayLike | None = None
    upper: ArrayLike | None = None
    limit_weights: ArrayLike = 100.0

    def objective(
        self,
        target: Array | None,
        wraps: Flags,
        effort: Array,
        steps: int,
        elapsed: int | None = None,
    ) -> Objective:
        """The cost of the next `steps` steps.

        With `elapsed`, they are a window into an episode, on whose clock the reference and the
        waypoints are. The reference then stays at its last state.
        """
        n, first = len(wraps), (elapsed or 0) + 1
        usual = float(self.reference is not None)
        weights = np.tile(
            arrays.nonnegative("weights", usual if self.weights is None else self.weights, n),
            (steps, 1),
        )
        if self.reference is not None:
            reference = arrays.finite("reference", self.reference)
            rows = steps + 1 if elapsed is None else max(1, len(np.atleast_1d(reference)))
            if reference.shape != (rows, n):
                raise ValueError(f"reference must have shape {(rows, n)}, got {reference.shape}")
            goals = reference[np.minimum(np.arange(first, first + steps), rows - 1)]
        elif target is not None:
            goals = np.tile(target, (steps, 1))
        else:
            raise ValueError("target must be given, unless the cost has a reference")
        if target is not None and (elapsed is None or self.reference is None):
            _add(
                goals,
                weights,
                -1,
                target,
                arrays.nonnegative("final_weights", self.final_weights, n),
            )
        for step, state in self.waypoints.items():
            step = arrays.count("a waypoint's step", step, 1, steps if elapsed is None else np.inf)
            state = arrays.vector(f"waypoints[{step}]", state, n)
            if first <= step < first + steps:
                _add(
                    goals,
                    weights,
                    step - first,
                    state,
                    arrays.nonnegative("waypoint_weights", self.waypoint_weights, n),
                )
        return self.limited(Tracking(goals, weights, wraps, effort), n)

    def limited(self, objective: Objective, n: int) -> Objective:
        """The objective with this cost's soft limits, if it has any."""
        if self.lower is None and self.upper is None:
            return objective
        limits = np.stack(
            [_limit("lower", self.lower, -np.inf, n), _limit("upper", self.upper, np.inf, n)]
        )
        if (limits[0] > limits[1]).any():
            raise ValueError(f"lower must not exceed upper, got {limits[0]} and {limits[1]}")
        return Limited(
            objective, limits, arrays.nonnegative("limit_weights", self.limit_weights, n)
        )


def _add(goals: Array, weights: Array, row: int, goal: Array, weight: Array) -> None:
    """Two weighted squares are one about their weighted mean, plus a constant that is left out."""
    weights[row] += weight
    goals[row] += (goal - goals[row]) * np.divide(
        weight, weights[row], where=weights[row] > 0, out=0 * weight
    )


def _limit(name: str, value: ArrayLike | None, default: float, n: int) -> Array:
    limit = np.full(n, default) if value is None else arrays.floats(name, value)
    if limit.shape != (n,) or np.isnan(limit).any():
        raise ValueError(
            f"{name} must be {n} soft limits, one for each entry of the state, got {value!r}"
        )
    return limit
