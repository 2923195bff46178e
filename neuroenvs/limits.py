"""What a machine allows. Plans, the agent, experiments and exported controllers all read this."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import Dynamics

ROUNDING = 1e-9
"""The share of a rate limit that is kept in hand, so that rounding never passes it."""
OVERSHOOT = 0.1
"""Radians by which an angle may be past a limit before it is taken to be a whole turn away."""


@dataclass(frozen=True, eq=False)
class Limits:
    """The user's limits, or else a model's own, and in either case inside its robot file's.

    Attributes:
        actions: The lowest and the highest actions, (2, m).
        states: The lowest and the highest bare states, (2, ·), infinite where there is no limit.
        rate: The most that each action may change in a step, if that is limited.
    """

    model: Dynamics
    actions: Array
    states: Array
    rate: Array | None

    @classmethod
    def of(
        cls,
        model: Dynamics,
        min_action: Any = None,
        max_action: Any = None,
        max_rate: Any = None,
        states: Array | None = None,
        last_action: Array | None = None,
    ) -> Self:
        """Check the user's arguments. Any rate limit is measured from `last_action`, or zero."""
        m, seen = model.spec.actions, model.action_range
        if max_action is not None:
            wanted = action_box(m, min_action, max_action)
        elif seen is None:
            raise ValueError("max_action must be given for a model that is not a twin")
        else:
            wanted = seen if min_action is None else action_box(m, min_action, seen[1])
        if min_action is None:
            wanted = wanted.clip(*model.implied_action_limits)
        actions = _overlap(wanted, model.action_limits, model.action_names)
        states = model.stops if states is None else _overlap(states, model.stops, model.state_names)
        # Where a servo's place is not known yet, it is likely to be inside.
        last = model.targeted * actions.mean(axis=0) if last_action is None else last_action
        rate = checked_rate(max_rate, actions, last, strict=min_action is not None)
        limits = cls(model, actions, states, rate)
        limits.check_servos(last)
        return limits

    def check_servos(self, last: Array) -> None:
        """Raise a ValueError if the user's limits would make a servo jump from its last target."""
        model = self.model
        if self.rate is not None or not model.targeted.any():
            return
        chosen = (self.actions != model.action_range) & (self.actions != model.action_limits)
        passed = np.array([last < self.actions[0], last > self.actions[1]])
        if (model.targeted & chosen & passed).any():
            raise ValueError(
                f"the actions are targets, and the servos would jump from {last} to within "
                "min_action and max_action: widen those, or give max_rate"
            )

    def bounds(self, steps: int, last: Array) -> Array:
        """The bounds (2, T, m) of the actions that follow the last one.

        A machine that idles outside the range comes up to it as fast as the rate limit allows.
        """
        bounds = self.actions[:, None].repeat(steps, axis=1)
        if self.rate is None:
            return bounds
        reach = np.arange(1, steps + 1)[:, None] * self.rate
        np.minimum(bounds[0], last + reach, out=bounds[0])
        np.maximum(bounds[1], last - reach, out=bounds[1])
        return bounds

    @cached_property
    def angles(self) -> list[int]:
        """The angles that have a limit."""
        return [i for i in self.model.spec.angles if np.isfinite(self.states[:, i]).any()]

    def outside(self, states: Array) -> str:
        """In words, an entry of these bare states (..., ·) that passes its limit, if one does."""
        return _outside(states, self.states, self.model.state_names)

    def outside_actions(self, actions: Array, last: Array) -> str:
        """In words, one of the actions (T, m) after the last that passes a limit, if one does."""
        bounds = self.bounds(len(actions), last)
        passes = (actions != actions.clip(*bounds)).any(axis=1)
        names, changes = self.model.action_names, np.diff(actions, axis=0, prepend=last[None])
        if passes.any() or self.rate is None:
            return _outside(actions[passes], self.actions, names)
        rates = np.outer([-1, 1], self.rate / (1 - 2 * ROUNDING))
        return _outside(changes, rates, [f"a change of {name}" for name in names])

    def middles(self, periodic: Collection[int] = ()) -> Array:
        """For each of the `angles`, the middle of the turn that a wrapped reading belongs in.

        A `periodic` angle with a limit on one side belongs in the turn that begins at that limit.
        """
        low, high = self.states[:, self.angles]
        inward = (np.pi - OVERSHOOT) * np.isin(self.angles, list(periodic))
        between = np.nan_to_num(low) / 2 + np.nan_to_num(high) / 2
        return np.select([np.isinf(high), np.isinf(low)], [low + inward, high - inward], between)

    def unwrapped(self, x: Array, periodic: Collection[int] = ()) -> Array:
        """A state in which each of the `angles` is moved by whole turns to where it belongs."""
        (low, high), own = self.states[:, self.angles], x[self.angles]
        one_sided = np.isinf(high - low) & np.isin(self.angles, list(periodic))
        stays = (np.abs(own - own.clip(low, high)) <= OVERSHOOT) & ~one_sided
        turns = np.where(stays, 0, np.round((own - self.middles(periodic)) / (2 * np.pi)))
        x = x.copy()
        x[self.angles] = own - 2 * np.pi * turns
        return x

    def inside(self, x: Array, periodic: Collection[int] = ()) -> Array:
        """As `unwrapped`, but only for angles that are known to be such, and then lie inside."""
        moved, bare = self.unwrapped(x, periodic), self.states.shape[1]
        fits = (self.states[0] <= moved[:bare]) & (moved[:bare] <= self.states[1])
        places = [i for i in self.model.known_angles if fits[i]]
        x = x.copy()
        x[places] = moved[places]
        return x


def action_box(m: int, min_action: Any, max_action: Any) -> Array:
    """The arguments as (2, m). `min_action` defaults to minus `max_action`."""
    if min_action is None:
        return np.outer([-1, 1], arrays.nonnegative("max_action", max_action, m))
    named = {"min_action": min_action, "max_action": max_action}
    box = np.stack([arrays.vector(k, v if np.ndim(v) else [v] * m, m) for k, v in named.items()])
    if (box[0] > box[1]).any():
        raise ValueError(f"min_action must not exceed max_action, got {box[0]} and {box[1]}")
    return box


def checked_rate(
    max_rate: Any, bounds: Array, last: Array | None = None, strict: bool = False
) -> Array | None:
    """The argument as (m,), a little inside what was asked. Infinity becomes the whole range.

    With `strict`, the first action must be able to lie inside the bounds.
    """
    if max_rate is None:
        return None
    rate, last = arrays.floats("max_rate", max_rate), 0 * bounds[0] if last is None else last
    if rate.shape not in ((), last.shape) or not (rate > 0).all():
        raise ValueError(
            f"max_rate must be positive, and one number or {len(last)}, got {max_rate}"
        )
    if np.isinf(rate).all():
        return None
    span = np.ptp(np.vstack([bounds, last]), axis=0)
    rate = np.where(np.isinf(rate), np.where(span > 0, span, 1.0), (1 - ROUNDING) * rate)
    if strict and (np.abs(last.clip(*bounds) - last) > rate).any():
        raise ValueError(
            f"max_rate does not allow a first action between min_action and max_action, "
            f"{bounds[0]} and {bounds[1]}, after a last_action of {last}: widen those limits, or "
            "give the last_action that the machine has"
        )
    return rate


def _overlap(wanted: Array, allowed: Array, names: list[str]) -> Array:
    if (apart := (wanted[0] > allowed[1]) | (wanted[1] < allowed[0])).any():
        i = int(apart.argmax())
        raise ValueError(
            f"the limits of {names[i]}, {wanted[0, i]:.4g} to {wanted[1, i]:.4g}, are outside "
            f"what the machine allows, {allowed[0, i]:.4g} to {allowed[1, i]:.4g}"
        )
    return wanted.clip(*allowed)


def _outside(values: Array, limits: Array, names: list[str]) -> str:
    rows = np.atleast_2d(values)[:, : limits.shape[1]]
    excess = np.abs(rows - rows.clip(*limits))
    if not excess.any():
        return ""
    row, i = np.unravel_index(excess.argmax(), excess.shape)
    low, high = limits[:, i]
    return f"{names[i]} at {rows[row, i]:.4g}, outside its limits of {low:.4g} to {high:.4g}"
