"""Servos: controllers whose action is a target for their joint's position or velocity.

What acts on the body is an error, so the body's gain is the servo's stiffness. A servo's state is
by how much its own setpoint leads the joint. A bare state therefore holds where it is.
"""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import ClassVar, Self

import numpy as np

from neuroenvs.models.element import (
    NONNEGATIVE,
    POSITIVE,
    SIGNED,
    Actuator,
    Joint,
    Quantity,
    Site,
    soft_clip,
)
from neuroenvs.symbolic.graph import Number, where

_QUICKEST = 0.25  # Steps. The setpoint's lag gives the part of a delay that is no whole step.
_ROUNDING = 0.05  # Of a limit.
_LEAD, _FAR = 0.2, 2.0  # First guesses at the error and at the limits, of the motion's spread.
_LAWS = (
    "the setpoint r has r' = clip((scale * {u} + offset - r) / time_constant, -max_rate, max_rate)",
    "e is r - {own}, less dead_band, and a limit or a max_rate of 0 is none",
)


def _constants(time: int) -> dict[str, Quantity]:
    """Those of a servo whose target is a length times this power of time."""
    return {
        "scale": Quantity(SIGNED, length=1, action=-1, time=time),
        "offset": Quantity(SIGNED, length=1, time=time),
        "time_constant": Quantity(POSITIVE, time=1, least=_QUICKEST),
        "max_rate": Quantity(NONNEGATIVE, length=1, time=time - 1),
        "dead_band": Quantity(NONNEGATIVE, length=1, time=time),
        "limit": Quantity(NONNEGATIVE, length=1, time=time),
    }


def _limited(x: Number, limit: Number) -> Number:
    return where(limit > 0, soft_clip(x, -limit, limit, _ROUNDING * limit), x)


class Servo(Actuator):
    """A PD controller of the position, with the back-EMF of its motor."""

    kind, summary, where = "servo", "a servo at {q}", "{q}"
    searched, parts = False, 4
    law: ClassVar[tuple[str, ...]] = (
        "clip(e - damping * {v}, -limit, limit) - back_emf * {v} acts in place of {u}",
        *(line.replace("{own}", "{q}") for line in _LAWS),
    )
    constants: ClassVar = _constants(0) | dict.fromkeys(
        ("damping", "back_emf"), Quantity(NONNEGATIVE, time=1)
    )
    states: ClassVar = (Quantity(SIGNED, length=1),)

    @classmethod
    def guesses(cls, site: Site) -> Iterator[Self]:
        size, rate = cls._sizes(site)
        own = {"scale": 1.0, "time_constant": site.dt, "damping": site.dt, "back_emf": site.dt}
        own |= {"max_rate": _FAR * rate, "limit": _FAR * _LEAD * size}
        yield cls(site.joint, site.entry).given(_LEAD * size, **own)

    @staticmethod
    def _sizes(site: Site) -> tuple[float, float]:
        return site.span, site.speed

    def _follows(self, at: Joint, acceleration: Number) -> tuple[Number, Number]:
        """What it controls, and the rate of that."""
        return at.q, at.v

    def _losses(self, at: Joint, c: SimpleNamespace) -> tuple[Number, Number]:
        """What it takes off the error, before the limit and after."""
        return c.damping * at.v, c.back_emf * at.v

    def rate(self, at: Joint, acceleration: Number, z: Number, c: SimpleNamespace) -> Number:
        own, rate = self._follows(at, acceleration)
        wanted = (c.scale * at.u + c.offset - own - z) / c.time_constant
        return _limited(wanted, c.max_rate) - rate

    def acting(self, at: Joint, z: Number, c: SimpleNamespace) -> Number:
        error, (before, after) = z - soft_clip(z, -c.dead_band, c.dead_band, 0), self._losses(at, c)
        return _limited(error - before, c.limit) - after

    def steady_action(self, at: Joint, c: SimpleNamespace) -> Number:
        """With no limit and no dead band, which would hide from `inverse` what the target does."""
        own, rate = self._follows(at, 0)
        return c.scale * at.u + c.offset - own - c.time_constant * rate - sum(self._losses(at, c))


class SpeedServo(Servo):
    """A proportional controller of the velocity."""

    kind, summary = "speed-servo", "a velocity servo at {q}"
    law = (
        "clip(e, -limit, limit) acts in place of {u}",
        *(line.replace("{own}", "{v}") for line in _LAWS),
    )
    constants: ClassVar = _constants(-1)
    states: ClassVar = (Quantity(SIGNED, length=1, time=-1),)

    @staticmethod
    def _sizes(site: Site) -> tuple[float, float]:
        return site.speed, site.speed / np.sqrt(site.dt * site.span / site.speed)

    def _follows(self, at: Joint, acceleration: Number) -> tuple[Number, Number]:
        return at.v, acceleration

    def _losses(self, at: Joint, c: SimpleNamespace) -> tuple[Number, Number]:
        return 0, 0
