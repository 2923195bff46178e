"""A sensor whose zero differs from run to run."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import ClassVar, Self

from neuroenvs.models.element import SIGNED, Element, Joint, Quantity, Site
from neuroenvs.symbolic.graph import Number

_SPREAD = 0.05  # The first guess, of the spread of the joint's position.


class SensorZero(Element):
    """Its state is the offset, which is constant within a run. A filter finds it in each."""

    kind, summary = "sensor-zero", "a zero of {q} for each run"
    law = ("the forces see {q} - z, where z is constant within a run",)
    constants: ClassVar = {}
    states = (Quantity(SIGNED, length=1),)

    @classmethod
    def guesses(cls, site: Site) -> Iterator[Self]:
        yield cls(site.joint).given(_SPREAD * site.span)

    def offset(self, z: Number, c: SimpleNamespace) -> Number:
        return z

    def rate(self, at: Joint, acceleration: Number, z: Number, c: SimpleNamespace) -> Number:
        return 0 * z
