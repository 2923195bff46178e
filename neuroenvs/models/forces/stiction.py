"""A gearbox's friction, which grows with its load and sticks.

Its size follows Duclusaud and others, in Extended Friction Models for the Physics Simulation of
Servo Actuators. Up to that size it cancels the other forces, as in Karnopp's model. So a joint
that has stopped does not creep, and its equation is not stiff.
"""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import ClassVar, Self

import casadi

from neuroenvs.models.element import (
    GIVEN,
    NONNEGATIVE,
    Joint,
    Quantity,
    Resistance,
    Site,
    soft_clip,
)
from neuroenvs.symbolic.graph import Number

GRIP = 3.0
"""How fast the speed of a joint that sticks dies away, in a step."""
_ROUNDING = 0.05  # Of its size, at the change from sticking to sliding.
_TINY = 1e-24
_LEVEL, _SHARE, _CREEP = 0.05, 0.05, 0.25  # First guesses: of the force, the load and the speed.
_BREAKAWAY = 0.7  # A small gearbox's friction nearly doubles at rest.


class Stiction(Resistance):
    """The load on the gears is a blend of the motor's force and the one that it works against."""

    kind, summary, replaces = "stiction", "friction that sticks at {q}", "dry"
    searched = False
    law = (
        "f[{q}] also has -clip(drive + load + grip * {v}, -size, size)",
        "drive is the motor's force, and load the sum of the others",
        "size = (coulomb + abs(driving * drive - driven * load))"
        " * (1 + breakaway / (1 + ({v} / stribeck)^2))",
    )
    constants: ClassVar = {
        "coulomb": Quantity(NONNEGATIVE, force=1),
        "driving": Quantity(NONNEGATIVE),
        "driven": Quantity(NONNEGATIVE),
        "breakaway": Quantity(NONNEGATIVE),
        "stribeck": Quantity(NONNEGATIVE, length=1, time=-1),
        "grip": Quantity(GIVEN, force=1, length=-1, time=1),
    }

    @classmethod
    def guesses(cls, site: Site) -> Iterator[Self]:
        yield cls(site.joint).given(
            (),
            coulomb=max(site.dry, _LEVEL * site.mass * site.speed**2 / site.span),
            driving=_SHARE,
            driven=_SHARE,
            breakaway=_BREAKAWAY,
            stribeck=_CREEP * site.speed,
            grip=GRIP * site.mass / site.dt,
        )

    def resistance(self, at: Joint, drive: Number, load: Number, c: SimpleNamespace) -> Number:
        size = self._size(at, drive, load, c)
        return -soft_clip(drive + load + c.grip * at.v, -size, size, _ROUNDING * size)

    def sliding(self, at: Joint, drive: Number, load: Number, c: SimpleNamespace) -> Number:
        size = self._size(at, drive, load, c)
        return -soft_clip(c.grip * at.v, -size, size, _ROUNDING * size)

    @staticmethod
    def _size(at: Joint, drive: Number, load: Number, c: SimpleNamespace) -> Number:
        dry = c.coulomb + casadi.fabs(c.driving * drive - c.driven * load)
        return dry * (1 + c.breakaway * c.stribeck**2 / (c.stribeck**2 + at.v**2 + _TINY))
