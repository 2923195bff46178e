"""First-order lags between an action and its effect, with or without a static nonlinearity."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import ClassVar, Self

import casadi
import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.models.element import (
    GIVEN,
    NONNEGATIVE,
    POSITIVE,
    SIGNED,
    Actuator,
    Joint,
    Quantity,
    Site,
    soft_clip,
)
from neuroenvs.symbolic.graph import Number

_TIME_CONSTANTS = (2.0, 10.0)  # The first guesses, in steps.
_SHORTEST = 0.2  # In steps.
_SATURATED, _ROUNDING = 0.2, 0.1  # The share of actions past each limit, and of their spread.


class Lag(Actuator):
    """Its state is the lagged action."""

    kind, summary = "lag", "a lag in {u}"
    law: ClassVar[tuple[str, ...]] = (
        "a acts in place of {u}, with a' = ({u} - a) / time_constant",
    )
    constants: ClassVar = {"time_constant": Quantity(POSITIVE, time=1)}
    states = (Quantity(SIGNED, action=1),)

    @classmethod
    def guesses(cls, site: Site) -> Iterator[Self]:
        return (cls.lasting(steps * site.dt, site) for steps in _TIME_CONSTANTS)

    @classmethod
    def lasting(cls, seconds: float, site: Site) -> Self:
        """The first guess with this time constant."""
        u, lag = site.actions, cls(entry=site.entry)
        return lag.given(u.std(), u.mean(), time_constant=seconds, **lag._first_law(u))

    def _first_law(self, actions: Array) -> dict[str, float]:
        return {}

    def steady_state(self, at: Joint, c: SimpleNamespace) -> Number:
        """The state that it settles to."""
        return at.u

    def steady_action(self, at: Joint, c: SimpleNamespace) -> Number:
        return self.acting(at, self.steady_state(at, c), c)

    def acting(self, at: Joint, z: Number, c: SimpleNamespace) -> Number:
        return z

    def rate(self, at: Joint, acceleration: Number, z: Number, c: SimpleNamespace) -> Number:
        return (self.steady_state(at, c) - z) / c.time_constant

    def idle(self, dt: float) -> bool:
        return bool(self.known.time_constant < _SHORTEST * dt)


class SaturatedLag(Lag):
    """A lag whose action is first limited to a range, with smooth knees."""

    kind, summary = "saturated-lag", "a lag and a saturation in {u}"
    law = (
        "a acts in place of {u}, with a' = (clip({u}, low, high) - a) / time_constant",
        "the knees of clip have the width rounding",
    )
    constants: ClassVar = Lag.constants | {
        "low": Quantity(SIGNED, action=1),
        "high": Quantity(SIGNED, action=1),
        "rounding": Quantity(POSITIVE, action=1),
    }

    def _first_law(self, actions: Array) -> dict[str, float]:
        low, high = np.quantile(actions, [_SATURATED, 1 - _SATURATED])
        return {"low": low, "high": high, "rounding": _ROUNDING * actions.std()}

    def steady_state(self, at: Joint, c: SimpleNamespace) -> Number:
        return soft_clip(at.u, c.low, c.high, c.rounding)


class CurvedLag(Lag):
    """A lag followed by a quadratic law, as a propeller's thrust follows its speed."""

    kind, summary = "curved-lag", "a lag and a quadratic law in {u}"
    law = (
        "(1 - bend) * a + bend * s / size acts for {u}, with a' = ({u} - a) / time_constant",
        "s is a^2 for a > 0, and -reverse * a^2 otherwise",
    )
    constants: ClassVar = Lag.constants | {
        "bend": Quantity(SIGNED),
        "reverse": Quantity(NONNEGATIVE),
        "size": Quantity(GIVEN, action=1),
    }

    def _first_law(self, actions: Array) -> dict[str, float]:
        return {"bend": 0.5, "reverse": 0.5, "size": np.sqrt(np.square(actions).mean())}

    def acting(self, at: Joint, z: Number, c: SimpleNamespace) -> Number:
        square = casadi.fmax(z, 0) ** 2 - c.reverse * casadi.fmin(z, 0) ** 2
        return (1 - c.bend) * z + c.bend * square / c.size
