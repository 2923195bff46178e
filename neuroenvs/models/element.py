"""Parts of a mechanism with a state that no sensor shows. Each is a small ODE at one joint.

An element's values are one vector: its constants, then the centre and the spread of each entry of
its state. The latent entries of a mechanism's state are those, less the centre and over the spread.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, Self

import casadi
import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.parameters import Dimension, Parameter, action_name
from neuroenvs.models.part import Count, Part, Shapes, kinds
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.graph import Number

POSITIVE, NONNEGATIVE, SIGNED = "positive", "nonnegative", "signed"
GIVEN = "given"  # A scale that is taken from the data, and not fitted.
_LEAST = 1e-3  # Of the fitted value of a constant that must be positive.
_TINY = 1e-24  # Keeps the slope of a dead zone with no width finite.


class Quantity(NamedTuple):
    """A number's sign, the powers in its unit, and whether it only applies to an angle.

    A positive time may have a `least` number of steps.
    """

    sign: str
    force: int = 0
    length: int = 0
    action: int = 0
    time: int = 0
    angular: bool = False
    least: float = 0.0

    @property
    def dimension(self) -> Dimension:
        """The powers."""
        return Dimension(self.force, self.length, self.action, self.time)


class Joint(NamedTuple):
    """What an element sees: its joint's position and velocity, and its action."""

    q: Number
    v: Number
    u: Number


class Site(NamedTuple):
    """What the data and the body say about a place where an element might be.

    Attributes:
        actions: The recorded values of the action at its `entry`.
        span: The spread of the joint's position, and `speed` that of its velocity.
        gain: The body's force on the joint for each unit of that action.
        dry: The body's dry friction there.
    """

    entry: int
    actions: Array
    dt: float
    joint: int = 0
    mass: float = 1.0
    span: float = 1.0
    speed: float = 1.0
    gain: float = 0.0
    dry: float = 0.0


@dataclass(frozen=True)
class Element(Part, ABC):
    """It acts on a `joint`, and sees one `entry` of the current action followed by past ones.

    In its texts, {q}, {v} and {u} stand for the names of that joint and that action.
    """

    joint: Count = 0
    entry: Count = 0

    summary: ClassVar[str]
    where: ClassVar[str] = "{q}"  # In the names of its parameters.
    law: ClassVar[tuple[str, ...]]
    constants: ClassVar[dict[str, Quantity]]
    states: ClassVar[tuple[Quantity, ...]]
    linear: ClassVar[bool] = True
    """Whether its state acts about linearly, so that a local search finds a window's start."""
    parts: ClassVar[int] = 1
    """Of a step, in each of which its Jacobian is about constant."""
    searched: ClassVar[bool] = True
    """Whether every fit tries it. Otherwise it belongs to a model that is known by name."""

    @classmethod
    @abstractmethod
    def guesses(cls, site: Site) -> Iterator[Self]:
        """First guesses for a fit, spread over the time scales that it may have."""

    @abstractmethod
    def rate(self, at: Joint, acceleration: Number, z: Number, c: SimpleNamespace) -> Number:
        """The rate of its state z, given its constants c. It must be affine in the acceleration."""

    def force(self, at: Joint, z: Number, c: SimpleNamespace) -> Number:
        """Its force on the joint."""
        return 0

    def steady_force(self, at: Joint, acceleration: Number, c: SimpleNamespace) -> Number:
        """That force, once its state has settled to the joint's motion."""
        return 0

    def offset(self, z: Number, c: SimpleNamespace) -> Number:
        """By how much the joint's reading exceeds its true position."""
        return 0

    @property
    def reads(self) -> bool:
        """Whether its action makes any difference to it."""
        return False

    @property
    def replaces(self) -> str:
        """The kind of the body's parameters at its joint whose work it takes over, if any."""
        return ""

    def idle(self, dt: float) -> bool:
        """Whether its state changes so fast that it holds nothing from step to step."""
        return False

    @property
    def name(self) -> str:
        """That of its vector among a mechanism's values."""
        return f"hidden.{self.kind}.{self.joint}.{self.entry}"

    @property
    def quantities(self) -> list[Quantity]:
        """What each entry of its vector is."""
        spreads = [state._replace(sign=POSITIVE) for state in self.states]
        return [*self.constants.values(), *self.states, *spreads]

    @property
    def known(self) -> SimpleNamespace:
        """Its constants by name."""
        return self.unpacked(self[self.name].tolist())[0]

    def given(self, spread: float | Sequence[float], centre: Any = 0.0, **constants: float) -> Self:
        """The element with these values. Any constants that are not given are 0."""
        centres, spreads = np.full(len(self.states), centre), np.resize(spread, len(self.states))
        own = [constants.get(name, 0.0) for name in self.constants]
        return replace(self, values={self.name: np.concatenate([own, centres, spreads])})

    def reading(self, entry: int) -> Self:
        """The same element on another entry of the actions."""
        other = replace(self, entry=entry)
        return replace(other, values={other.name: self[self.name]})

    def unpacked(self, values: Any) -> tuple[SimpleNamespace, Any, Any]:
        """The constants by name, the centres and the spreads."""
        count, size = len(self.constants), len(self.states)
        named = SimpleNamespace(**{name: values[k] for k, name in enumerate(self.constants)})
        return named, values[count : count + size], values[count + size :]

    def shapes(self, spec: Spec) -> Shapes:
        return {self.name: (len(self.quantities),)}

    def check(self, spec: Spec) -> None:
        arrays.count("joint", self.joint, 0, spec.forces - 1)
        arrays.count("entry", self.entry, 0, max(spec.held, not isinstance(self, Actuator)) - 1)
        if (self[self.name][[each.sign == POSITIVE for each in self.quantities]] <= 0).any():
            raise ValueError(f"{self.name} has a value that must be positive and is not")

    def parameters(self, model: SymbolicDynamics) -> Iterator[Parameter]:
        where, turns = self._worded(self.where, model), self.joint in model.spec.angles
        own = zip(self.constants.items(), self[self.name], model.places[self.name], strict=False)
        for (kind, quantity), value, place in own:
            if quantity.sign != GIVEN and (turns or not quantity.angular):
                lows = {POSITIVE: quantity.least * model.dt or _LEAST * value, NONNEGATIVE: 0.0}
                yield Parameter(
                    f"{kind}[{where}]",
                    int(place),
                    abs(value),
                    lows.get(quantity.sign, -np.inf),
                    unit=quantity.dimension.unit(model, self.joint, self.entry),
                    logarithmic=quantity.sign == POSITIVE and not quantity.least,
                    optional=quantity.sign != POSITIVE,
                    absent=not value,
                )

    def title(self, model: SymbolicDynamics) -> str:
        return self._worded(self.summary, model)

    def laws(self, model: SymbolicDynamics) -> list[str]:
        numbers = ", ".join(f"{name} = {value:.4g}" for name, value in vars(self.known).items())
        lines = [*(self._worded(line, model) for line in self.law), *[numbers] * bool(numbers)]
        return [f"hidden state, for {self.title(model)}:", *(f"  {line}" for line in lines)]

    def _worded(self, text: str, model: SymbolicDynamics) -> str:
        spec, names = model.spec, model.state_names
        action = action_name(self.entry, model) if spec.actions else "0"
        return text.format(q=names[self.joint], v=names[spec.coordinates + self.joint], u=action)


@dataclass(frozen=True)
class Actuator(Element):
    """An element whose output acts on the body in place of its entry of the actions."""

    where = "{u}"

    @abstractmethod
    def acting(self, at: Joint, z: Number, c: SimpleNamespace) -> Number:
        """The action that acts, when its state is z."""

    @abstractmethod
    def steady_action(self, at: Joint, c: SimpleNamespace) -> Number:
        """The action that acts once its state has settled."""

    @property
    def reads(self) -> bool:
        return True


@dataclass(frozen=True)
class Resistance(Element):
    """An element with no state, whose force depends on the others at its joint."""

    states = ()

    @abstractmethod
    def resistance(self, at: Joint, drive: Number, load: Number, c: SimpleNamespace) -> Number:
        """Its force, given that of the actions and the sum of all the others."""

    @abstractmethod
    def sliding(self, at: Joint, drive: Number, load: Number, c: SimpleNamespace) -> Number:
        """The same for inverse dynamics, where it must not cancel a change of the drive."""

    def rate(self, at: Joint, acceleration: Number, z: Number, c: SimpleNamespace) -> Number:
        return z


def soft_clip(x: Number, low: Number, high: Number, rounding: Number) -> Number:
    """x limited to a range, with knees of some width."""
    above, below = (casadi.sqrt((x - edge) ** 2 + rounding**2 + _TINY) for edge in (low, high))
    return (low + high + above - below) / 2


def element_kinds() -> list[type[Element]]:
    """Every kind of element that a fit tries, in a fixed order."""
    found = (kind for _, kind in sorted(kinds().items()))
    return [kind for kind in found if issubclass(kind, Element) and kind.searched]
