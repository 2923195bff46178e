"""Parts of a mechanism with a state that no sensor shows. Each is a small ODE at one joint.

An element's values are its constants, then the centre and the spread of each entry of its state.
The latent entries of a mechanism's state are those entries, less the centre and over the spread.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import casadi
import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.symbolic.graph import Number, column, where

POSITIVE, NONNEGATIVE, SIGNED = "positive", "nonnegative", "signed"
GIVEN = "given"  # A scale that is taken from the data, and not fitted.

_ROUNDING = 0.05  # Of the play, over which the edges of a dead zone are smoothed.
_TINY = 1e-24  # Keeps the slope of a dead zone with no width finite.
_NEWTON_STEPS = 24  # For a steady deflection.


class Quantity(NamedTuple):
    """A number's sign, and the powers of force, length and action in its unit."""

    sign: str
    force: int = 0
    length: int = 0
    action: int = 0


class Joint(NamedTuple):
    """What an element sees: its joint's position and velocity, and its action."""

    q: Number
    v: Number
    u: Number


@dataclass(frozen=True)
class Element(ABC):
    """It acts on a `joint`, and sees one `entry` of the current action followed by past ones."""

    joint: int = 0
    entry: int = 0

    kind: ClassVar[str]
    title: ClassVar[str]
    where: ClassVar[str]  # In the names of its parameters.
    law: ClassVar[tuple[str, ...]]  # As `equations` prints it.
    constants: ClassVar[dict[str, Quantity]]
    states: ClassVar[tuple[Quantity, ...]]

    @property
    def name(self) -> str:
        """That of its values among a mechanism's parameters."""
        return f"hidden.{self.kind}.{self.joint}.{self.entry}"

    @property
    def quantities(self) -> list[Quantity]:
        """What each of its values is."""
        spreads = [state._replace(sign=POSITIVE) for state in self.states]
        return [*self.constants.values(), *self.states, *spreads]

    def values(
        self, spread: float | Sequence[float], centre: float = 0.0, **constants: float
    ) -> Array:
        """Its values, where any constants that are not given are 0."""
        centres, spreads = np.full(len(self.states), centre), np.resize(spread, len(self.states))
        own = [constants.get(name, 0.0) for name in self.constants]
        return np.concatenate([own, centres, spreads])

    def unpacked(self, values: Any) -> tuple[SimpleNamespace, Any, Any]:
        """The constants by name, the centres and the spreads."""
        count, size = len(self.constants), len(self.states)
        named = SimpleNamespace(**{name: values[k] for k, name in enumerate(self.constants)})
        return named, values[count : count + size], values[count + size :]

    def force(self, at: Joint, z: Number, c: SimpleNamespace) -> Number:
        """Its force on the joint, when its state is z."""
        return 0

    def steady_force(self, at: Joint, acceleration: Number, c: SimpleNamespace) -> Number:
        """That force, once its state has settled to the joint's motion."""
        return 0

    @abstractmethod
    def rate(self, at: Joint, acceleration: Number, z: Number, c: SimpleNamespace) -> Number:
        """ż."""

    @abstractmethod
    def reads(self, values: Array) -> bool:
        """Whether its action makes any difference to it."""

    def repeats(self, values: Array) -> bool:
        """Whether it acts alike after a whole turn of its joint."""
        return True


class Lag(Element):
    """A first-order lag between an action and its effect. Its state is the lagged action."""

    kind, title, where = "lag", "a lag in {u}", "{u}"
    law: ClassVar[tuple[str, ...]] = (
        "a acts in place of {u}, with a' = ({u} - a) / time_constant",
    )
    constants: ClassVar = {"time_constant": Quantity(POSITIVE)}
    states = (Quantity(SIGNED, action=1),)

    def steady_action(self, at: Joint, c: SimpleNamespace) -> Number:
        """The state that it settles to."""
        return at.u

    def acting(self, z: Number, c: SimpleNamespace) -> Number:
        """The action that acts, when its state is z."""
        return z

    def rate(self, at: Joint, acceleration: Number, z: Number, c: SimpleNamespace) -> Number:
        return (self.steady_action(at, c) - z) / c.time_constant

    def reads(self, values: Array) -> bool:
        return True


class SaturatedLag(Lag):
    """A lag whose action is first limited to a range, with smooth knees."""

    kind, title = "saturated-lag", "a lag and a saturation in {u}"
    law = (
        "a acts in place of {u}, with a' = (clip({u}, low, high) - a) / time_constant",
        "the knees of clip have the width rounding",
    )
    constants: ClassVar = Lag.constants | {
        "low": Quantity(SIGNED, action=1),
        "high": Quantity(SIGNED, action=1),
        "rounding": Quantity(POSITIVE, action=1),
    }

    def steady_action(self, at: Joint, c: SimpleNamespace) -> Number:
        return _clipped(at.u, c.low, c.high, c.rounding)


class CurvedLag(Lag):
    """A lag followed by a quadratic law, as a propeller's thrust follows its speed."""

    kind, title = "curved-lag", "a lag and a quadratic law in {u}"
    law = (
        "(1 - bend) * a + bend * s / size acts for {u}, with a' = ({u} - a) / time_constant",
        "s is a^2 for a > 0, and -reverse * a^2 otherwise",
    )
    constants: ClassVar = Lag.constants | {
        "bend": Quantity(SIGNED),
        "reverse": Quantity(NONNEGATIVE),
        "size": Quantity(GIVEN, action=1),
    }

    def acting(self, z: Number, c: SimpleNamespace) -> Number:
        square = casadi.fmax(z, 0) ** 2 - c.reverse * casadi.fmin(z, 0) ** 2
        return (1 - c.bend) * z + c.bend * square / c.size


class Dahl(Element):
    """Dahl's friction with memory. Its state is the share of the sliding force that acts."""

    kind, title, where = "dahl", "friction with memory at {q}", "{q}"
    law = ("f[{q}] also has -level * z, with z' = ({v} - abs({v}) * z) / slip",)
    constants: ClassVar = {
        "level": Quantity(POSITIVE, force=1),
        "slip": Quantity(POSITIVE, length=1),
    }
    states = (Quantity(SIGNED),)

    def force(self, at: Joint, z: Number, c: SimpleNamespace) -> Number:
        return -c.level * z

    def steady_force(self, at: Joint, acceleration: Number, c: SimpleNamespace) -> Number:
        return -c.level * _sign(at.v)

    def rate(self, at: Joint, acceleration: Number, z: Number, c: SimpleNamespace) -> Number:
        return (at.v - casadi.fabs(at.v) * z) / c.slip

    def reads(self, values: Array) -> bool:
        return False


class Elastic(Element):
    """An inertia with no sensor, behind a spring that may harden and may have backlash.

    It may be a load or the motor. Its state is the spring's deflection, and the rate of that.
    """

    kind, title, where = "elastic", "an inertia behind a spring at {q}", "behind {q}"
    law = (
        "f[{q}] also has s = stiffness * e + hardening * e^3 + damping * d'",
        "d = p - {q}, and e is d less a dead zone of +-play",
        "inertia * p'' = gain * {u} - s - viscous * p' - anchor * p - sine * sin(p) "
        "- cosine * cos(p)",
    )
    constants: ClassVar = {
        "inertia": Quantity(POSITIVE, 1, -1),
        "stiffness": Quantity(POSITIVE, 1, -1),
        "hardening": Quantity(NONNEGATIVE, 1, -3),
        "damping": Quantity(NONNEGATIVE, 1, -1),
        "play": Quantity(NONNEGATIVE, length=1),
        "gain": Quantity(SIGNED, force=1, action=-1),
        "viscous": Quantity(NONNEGATIVE, 1, -1),
        "anchor": Quantity(NONNEGATIVE, 1, -1),
        "sine": Quantity(SIGNED, force=1),
        "cosine": Quantity(SIGNED, force=1),
    }
    states = (Quantity(SIGNED, length=1),) * 2

    def force(self, at: Joint, z: Number, c: SimpleNamespace) -> Number:
        slack = _clipped(z[0], -c.play, c.play, _ROUNDING * c.play)
        return _spring(z[0] - slack, c) + c.damping * z[1]

    def steady_force(self, at: Joint, acceleration: Number, c: SimpleNamespace) -> Number:
        """The inertia moves with the joint, and Newton's method finds the deflection."""

        def passed_on(deflection: Number) -> Number:
            return _applied(at.q + deflection, at.v, at.u, c) - c.inertia * acceleration

        gap, stretch = c.play * _sign(passed_on(0)), 0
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

    def reads(self, values: Array) -> bool:
        return bool(self.unpacked(values)[0].gain)

    def repeats(self, values: Array) -> bool:
        return not self.unpacked(values)[0].anchor


def _clipped(x: Number, low: Number, high: Number, rounding: Number) -> Number:
    above, below = (casadi.sqrt((x - edge) ** 2 + rounding**2 + _TINY) for edge in (low, high))
    return (low + high + above - below) / 2


def _sign(x: Number) -> Number:
    return where(x > 0, 1, where(x < 0, -1, 0))


def _spring(stretch: Number, c: SimpleNamespace) -> Number:
    return c.stiffness * stretch + c.hardening * stretch**3


def _applied(p: Number, speed: Number, u: Number, c: SimpleNamespace) -> Number:
    """The force on a hidden inertia, but for that of its spring."""
    weight = c.sine * casadi.sin(p) + c.cosine * casadi.cos(p)
    return c.gain * u - c.viscous * speed - c.anchor * p - weight


_KINDS: tuple[type[Element], ...] = Lag, SaturatedLag, CurvedLag, Dahl, Elastic
ELEMENTS = {each.kind: each for each in _KINDS}
