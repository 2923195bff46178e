"""Flexibility and backlash."""

from collections.abc import Iterator
from itertools import product
from types import SimpleNamespace
from typing import ClassVar, Self

import casadi

from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.element import (
    NONNEGATIVE,
    POSITIVE,
    SIGNED,
    Element,
    Joint,
    Quantity,
    Site,
    soft_clip,
)
from neuroenvs.models.parameters import Parameter
from neuroenvs.symbolic.graph import Number, column

_FREQUENCIES = (0.12, 0.3, 0.75)  # The first guesses, in rad a step.
_PLAYS = (1.0, 4.0)  # For the last of them, in steps at the joint's usual speed.
_WIDEST_PLAY = 10.0  # In spreads of the deflection.
_DAMPING_RATIO = 0.1
_ROUNDING = 0.05  # Of the play, over which the edges of the dead zone are smoothed.
_NEWTON_STEPS = 24  # For a steady deflection.


class Elastic(Element):
    """An inertia with no sensor, behind a spring that may harden and may have backlash.

    It may be a load or the motor. Its state is the spring's deflection, and the rate of that.
    """

    kind, summary, where = "elastic", "an inertia behind a spring at {q}", "behind {q}"
    law = (
        "f[{q}] also has s = stiffness * e + hardening * e^3 + damping * d'",
        "d = p - {q}, and e is d less a dead zone of +-play",
        "inertia * p'' = gain * {u} - s - viscous * p' - anchor * p - sine * sin(p) "
        "- cosine * cos(p)",
    )
    constants: ClassVar = {
        "inertia": Quantity(POSITIVE, 1, -1, time=2),
        "stiffness": Quantity(POSITIVE, 1, -1),
        "hardening": Quantity(NONNEGATIVE, 1, -3),
        "damping": Quantity(NONNEGATIVE, 1, -1, time=1),
        "play": Quantity(NONNEGATIVE, length=1),
        "gain": Quantity(SIGNED, force=1, action=-1),
        "viscous": Quantity(NONNEGATIVE, 1, -1, time=1),
        "anchor": Quantity(NONNEGATIVE, 1, -1),
        "sine": Quantity(SIGNED, force=1, angular=True),
        "cosine": Quantity(SIGNED, force=1, angular=True),
    }
    states = (Quantity(SIGNED, length=1),) * 2
    linear = False

    @classmethod
    def guesses(cls, site: Site) -> Iterator[Self]:
        """Another such inertia as the joint's, as a load and as the motor."""
        springs = [(turn, 0.0) for turn in _FREQUENCIES]
        springs += [(_FREQUENCIES[-1], steps * site.speed * site.dt) for steps in _PLAYS]
        for (turn, play), gain in product(springs, sorted({0.0, 2 * site.gain}, key=abs)):
            rate = turn / site.dt
            yield cls(site.joint, site.entry).given(
                [play + site.speed / rate, site.speed],
                inertia=site.mass,
                stiffness=site.mass * rate**2 / 2,
                damping=_DAMPING_RATIO * site.mass * rate,
                play=play,
                gain=gain,
            )

    def parameters(self, model: SymbolicDynamics) -> Iterator[Parameter]:
        """A fit keeps the play near the deflection, or rounding errors stall the integration."""
        known, _, spreads = self.unpacked(self[self.name])
        widest = max(known.play, _WIDEST_PLAY * spreads[0])
        for each in super().parameters(model):
            yield each._replace(ceiling=widest) if each.kind == "play" else each

    def force(self, at: Joint, z: Number, c: SimpleNamespace) -> Number:
        slack = soft_clip(z[0], -c.play, c.play, _ROUNDING * c.play)
        return _spring(z[0] - slack, c) + c.damping * z[1]

    def steady_force(self, at: Joint, acceleration: Number, c: SimpleNamespace) -> Number:
        """The inertia moves with the joint, and Newton's method finds the deflection."""

        def passed_on(deflection: Number) -> Number:
            return _applied(at.q + deflection, at.v, at.u, c) - c.inertia * acceleration

        gap, stretch = c.play * casadi.sign(passed_on(0)), 0
        for _ in range(_NEWTON_STEPS):
            p = at.q + gap + stretch
            ground = c.anchor + c.sine * casadi.cos(p) - c.cosine * casadi.sin(p)
            slope = c.stiffness + 3 * c.hardening * stretch**2
            miss = passed_on(gap + stretch) - _spring(stretch, c)
            stretch += miss / casadi.fmax(slope + ground, slope / 2)
        return _spring(stretch, c)

    def rate(self, at: Joint, acceleration: Number, z: Number, c: SimpleNamespace) -> Number:
        net = _applied(at.q + z[0], at.v + z[1], at.u, c) - self.force(at, z, c)
        return column(z[1], net / c.inertia - acceleration)

    @property
    def reads(self) -> bool:
        return bool(self.known.gain)

    @property
    def replaces(self) -> str:
        return "gain" * self.reads

    def repeats(self, angle: int) -> bool:
        return angle != self.joint or not self.known.anchor


def _spring(stretch: Number, c: SimpleNamespace) -> Number:
    return c.stiffness * stretch + c.hardening * stretch**3


def _applied(p: Number, speed: Number, u: Number, c: SimpleNamespace) -> Number:
    """The force on a hidden inertia, but for that of its spring."""
    weight = c.sine * casadi.sin(p) + c.cosine * casadi.cos(p)
    return c.gain * u - c.viscous * speed - c.anchor * p - weight
