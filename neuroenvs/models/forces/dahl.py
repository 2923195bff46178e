"""Friction with memory."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import ClassVar, Self

import casadi

from neuroenvs.models.element import POSITIVE, SIGNED, Element, Joint, Quantity, Site
from neuroenvs.symbolic.graph import Number

_SLIPS = (0.5, 4.0)  # The first guesses, in steps at the joint's usual speed.
_LEVEL = 0.1  # The least first guess, of the force that would give the joint's accelerations.


class Dahl(Element):
    """Dahl's law. Its state is the share of the sliding force that acts."""

    kind, summary, replaces = "dahl", "friction with memory at {q}", "dry"
    law = ("f[{q}] also has -level * z, with z' = ({v} - abs({v}) * z) / slip",)
    constants: ClassVar = {
        "level": Quantity(POSITIVE, force=1),
        "slip": Quantity(POSITIVE, length=1),
    }
    states = (Quantity(SIGNED),)

    @classmethod
    def guesses(cls, site: Site) -> Iterator[Self]:
        level = max(site.dry, _LEVEL * site.mass * site.speed**2 / site.span)
        for steps in _SLIPS:
            yield cls(site.joint).given(1.0, level=level, slip=steps * site.speed * site.dt)

    def force(self, at: Joint, z: Number, c: SimpleNamespace) -> Number:
        return -c.level * z

    def steady_force(self, at: Joint, acceleration: Number, c: SimpleNamespace) -> Number:
        return -c.level * casadi.sign(at.v)

    def rate(self, at: Joint, acceleration: Number, z: Number, c: SimpleNamespace) -> Number:
        return (at.v - casadi.fabs(at.v) * z) / c.slip
