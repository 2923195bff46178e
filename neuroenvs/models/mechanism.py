"""The step of any body in continuous time, with delays, elements, networks and contacts."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import casadi
import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.compiled.impacts import Balance, Collisions, Contacts
from neuroenvs.compiled.linalg import factorised, solution
from neuroenvs.compiled.ode import Stepper, equal_substeps, integrate
from neuroenvs.models.element import Actuator, Element, Joint, Resistance
from neuroenvs.models.part import Body, Part
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Algebra, Code, Generator
from neuroenvs.symbolic.equation import (
    Equation,
    Layout,
    Parameters,
    constants,
    layout_of,
    size_of,
    unpack,
    vector_of,
)
from neuroenvs.symbolic.graph import Number, column
from neuroenvs.symbolic.variables import Variable


@dataclass(frozen=True)
class Force(Part, ABC):
    """A learned force. It is made of dense layers, which stay loops or matrix products."""

    learned = True

    @abstractmethod
    def __call__(self, algebra: Algebra, inputs: Any, p: Parameters) -> Any:
        """The force on each joint, from a column of [q, v] and the current and past actions."""


@dataclass(frozen=True)
class Flow(Body):
    """A body in continuous time. Any `Element` or `Force` attaches to it.

    An *entry* is an index into the current action followed by the past ones.
    """

    @abstractmethod
    def rate(
        self, code: Code, spec: Spec, y: Number, u: Variable, p: Parameters, extra: Number
    ) -> Number:
        """That of its bare state and its own latent entries, under an `extra` force.

        u ends with any past actions.
        """

    def sensed(self, algebra: Algebra, x: Any) -> Any:
        """What a learned force is told of a bare state, in as many entries."""
        return x

    def channels(self, spec: Spec) -> list[list[int]]:
        """The groups of actions that each have a delay of their own."""
        return [[j] for j in range(spec.actions)]

    def entries(self, spec: Spec) -> list[int]:
        """Those that it reads."""
        return [*range(spec.held)]

    def retimed(self, spec: Spec, moved: Callable[[int], int]) -> Self:
        """The body in which the effect of each entry comes from another one."""
        raise NotImplementedError

    def trimmed(self) -> Self:
        """The body without whatever has no effect."""
        return self

    def imitates_lag(self, spec: Spec) -> bool:
        """Whether an action acts after several delays, as if it went through a lag."""
        return False

    def equation(self, spec: Spec, attached: tuple[Part, ...] = ()) -> "Mechanism":
        elements = tuple(part.structure for part in attached if isinstance(part, Element))
        networks = tuple(part.structure for part in attached if isinstance(part, Force))
        return Mechanism(spec, self.structure, elements, networks)


@dataclass(frozen=True)
class Linkage(Flow):
    """A body with joints that obey M(q) v̇ = f(q, v, u).

    One of dense layers can also be called as a `Force` is, and then gives v̇.
    """

    def rate(
        self, code: Code, spec: Spec, y: Number, u: Variable, p: Parameters, extra: Number
    ) -> Number:
        q, v = y[spec.space.positions], y[spec.space.velocities]
        return column(v, self.acceleration(code, spec, q, v, u, p, extra))

    @abstractmethod
    def motion(
        self, code: Code, spec: Spec, q: Number, v: Number, u: Variable, p: Parameters
    ) -> tuple[Any, Number]:
        """The lower triangle of M, as values or an array, and f."""

    def acceleration(
        self, code: Code, spec: Spec, q: Number, v: Number, u: Variable, p: Parameters, extra: Any
    ) -> Number:
        """v̇ under an `extra` force beside that of `motion`."""
        mass, force = self.motion(code, spec, q, v, u, p)
        return solution(factorised(code, mass), force + extra)

    def drive_and_load(
        self, code: Code, spec: Spec, q: Number, v: Number, u: Variable, p: Parameters
    ) -> tuple[Number, Number]:
        """The part of f that the actions give, and the rest."""
        load = self.motion(code, spec, q, v, code.array(spec.held, value=0), p)[1]
        return self.motion(code, spec, q, v, u, p)[1] - load, load

    def contacts(self, code: Code, spec: Spec, p: Parameters) -> Contacts:
        """The gaps and the restitution of the contact pairs, if the spec has any."""
        raise ValueError("this kind of body has no contacts")


class _Driven(NamedTuple):
    """What the body meets once the elements have acted, and their rates given its acceleration."""

    q: Number
    v: Number
    actions: Variable
    force: Number
    rates: Callable[[Number], Number]


@dataclass(frozen=True)
class Mechanism(Equation):
    """Its parameters are its parts' values, "dt" and the integrator's "tolerance".

    Symbols: x = [q, v], and y is x followed by the body's latent entries and then the elements'.
    Contacts and inverse dynamics need a `Linkage`.
    """

    body: Any
    elements: tuple[Element, ...] = ()
    networks: tuple[Force, ...] = ()

    def check(self) -> None:
        """Raise a ValueError unless the parts fill the spec."""
        arrays.count("coordinates", self.spec.coordinates, isinstance(self.body, Linkage))
        resisted = any(isinstance(each, Resistance) for each in self.elements)
        if resisted and not isinstance(self.body, Linkage):
            raise ValueError("friction that sticks needs a body with joints")
        size = self.body.latent(self.spec) + sum(len(each.states) for each in self.elements)
        if size != self.spec.latent:
            raise ValueError(f"the hidden elements have {size} states, and not {self.spec.latent}")

    @property
    def branches(self) -> bool:
        return bool(self.spec.pairs)

    def network_force(self, algebra: Algebra, x: Any, held: Any, p: Parameters) -> Any:
        """The part of f that comes from the `networks`."""
        forces = (
            network(algebra, algebra.join(self.body.sensed(algebra, x), held[:]), p)
            for network in self.networks
        )
        return sum(forces, 0 * x[self.spec.space.driven])

    def rate(self, code: Code, y: Number, held: Variable, p: Parameters, extra: Number) -> Number:
        """ẏ under an `extra` force."""
        q, _, actions, force, rates = self._driven(code, y, held, p)
        own = column(q, y[q.numel() : self.spec.bare + self.body.latent(self.spec)])
        found = self.body.rate(code, self.spec, own, actions, p, extra + force)
        return column(found, rates(found[self.spec.space.driven]))

    def balance(self, code: Code, y: Number, held: Variable, p: Parameters) -> Balance:
        """M, the whole of f, and the elements' rates given v̇."""
        q, v, actions, extra, rates = self._driven(code, y, held, p)
        mass, force = self.body.motion(code, self.spec, q, v, actions, p)
        learned = self.network_force(code, y[self.spec.space.bare], held, p)
        return Balance(mass, force + extra + learned, rates)

    def settled(
        self, code: Code, x: Number, a: Number, held: Variable, p: Parameters, extra: Number
    ) -> Number:
        """v̇ once the elements have settled to the acceleration a."""
        q, v = x[self.spec.space.positions], x[self.spec.space.velocities]
        actions = self._copy(code, held)
        for element in self.elements:
            at, c = self._seen(element, q, v, held), element.unpacked(p[element.name].value)[0]
            extra = extra + self._at_joint(element, element.steady_force(at, a[element.joint], c))
            if isinstance(element, Actuator):
                actions[element.entry] = element.steady_action(at, c)
        extra = extra + self._resistance(code, q, v, actions, p, extra, sliding=True)
        return self.body.acceleration(code, self.spec, q, v, actions, p, extra)

    def _driven(self, code: Code, y: Number, held: Variable, p: Parameters) -> _Driven:
        space = self.spec.space
        q, v = y[space.positions if space.coordinates else space.bare], y[space.driven]
        first = self.spec.bare + self.body.latent(self.spec)
        actions, force, found = self._copy(code, held), 0, []
        for element in self.elements:
            c, centre, spread = element.unpacked(p[element.name].value)
            z = centre + spread * y[first : (first := first + len(element.states))]
            q = q - self._at_joint(element, element.offset(z, c))
            found.append((element, z, c, spread))
        own = [(self._seen(each[0], q, v, held), *each) for each in found]
        for at, element, z, c, _ in own:
            force = force + self._at_joint(element, element.force(at, z, c))
            if isinstance(element, Actuator):
                actions[element.entry] = element.acting(at, z, c)
        force = force + self._resistance(code, q, v, actions, p, force)

        def rates(a: Number) -> Number:
            return column(*(e.rate(at, a[e.joint], z, c) / size for at, e, z, c, size in own))

        return _Driven(q, v, actions, force, rates)

    def _resistance(
        self,
        code: Code,
        q: Number,
        v: Number,
        actions: Variable,
        p: Parameters,
        extra: Number,
        sliding: bool = False,
    ) -> Number:
        """The force of every `Resistance`, beside the body's own and an `extra` one."""
        if not (own := [each for each in self.elements if isinstance(each, Resistance)]):
            return 0
        drive, load = self.body.drive_and_load(code, self.spec, q, v, actions, p)
        load, total = load + extra, 0
        for each in own:
            i, c = each.joint, each.unpacked(p[each.name].value)[0]
            law = each.sliding if sliding else each.resistance
            total += self._at_joint(each, law(Joint(q[i], v[i], 0), drive[i], load[i], c))
        return total

    def _copy(self, code: Code, held: Variable) -> Variable:
        """The actions, in an array that actuators may change."""
        return code.array(self.spec.held, value=held.value) if self.elements else held

    def _seen(self, element: Element, q: Number, v: Number, held: Variable) -> Joint:
        u = held[element.entry] if self.spec.actions else 0
        return Joint(q[element.joint], v[element.joint], u)

    def _at_joint(self, element: Element, value: Number) -> Number:
        return column(*(value if i == element.joint else 0 for i in range(self.spec.forces)))

    def advance(self, code: Generator, x: Variable, u: Variable, p: Parameters) -> None:
        spec, space = self.spec, self.spec.space
        held = code.array(spec.held, value=column(u.value, x[space.past_actions]))
        x[space.past_actions] = held[: space.past]
        y = state = x.view(space.bare)
        if spec.latent:
            y = code.array(len(space.unknown), value=column(state.value, x[space.latents]))

        def balance(y: Number) -> Balance:
            found = self.balance(code, y, held, p)
            return found._replace(mass=factorised(code, found.mass))

        def rate(y: Number) -> Number:
            return self.rate(code, y, held, p, self.network_force(code, y[space.bare], held, p))

        dt, tolerance = p["dt"].value, p["tolerance"].value
        if spec.pairs:
            contacts, flags = self.body.contacts(code, spec, p), x.view(slice(spec.states, None))
            Collisions(code, space, balance, contacts, y, flags).advance(dt, tolerance)
        else:
            integrate(Stepper(code, rate, y, dt, tolerance))
        if spec.latent:
            state.value, x[space.latents] = y[space.bare], y[spec.bare :]

    def unrolled(
        self, algebra: Algebra, values: Mapping[str, Array], substeps: int
    ) -> Callable[[Parameters, Any, Any], Any]:
        spec, space = self.spec, self.spec.space
        if spec.pairs:
            raise ValueError(
                "it has contacts, so its step is a search for impacts and not one smooth "
                "expression: use its `linearize`, `as_torch` or the C export"
            )
        rate = self._rate_in(algebra, values)

        def step(p: Parameters, x: Any, u: Any) -> Any:
            held = algebra.join(u, x[space.past_actions])
            start = algebra.join(x[space.bare], x[space.latents])
            after = equal_substeps(lambda y: rate(p, y, held), start, spec.dt, substeps)
            return algebra.join(after[space.bare], held[: space.past], after[spec.bare :])

        return step

    def _rate_in(self, algebra: Algebra, values: Mapping[str, Array]) -> Callable[..., Any]:
        """(p, y, held) → ẏ. Dense layers stay matrix products, and the rest becomes one graph."""
        spec, space, code, body = self.spec, self.spec.space, Code(), self.body
        if callable(body) and not (self.elements or self.networks):
            return lambda p, y, held: algebra.join(
                y[space.velocities], body(algebra, algebra.join(y, held), p)
            )
        sizes = len(space.unknown), spec.held, spec.forces
        y, held, extra = (casadi.SX.sym("input", size) for size in sizes)
        slope = self.rate(
            code, y, code.array(spec.held, value=held), constants(code, values), extra
        )
        graph = casadi.Function("rate", [column(y, held, extra)], [slope], {"cse": True})
        return lambda p, y, held: algebra.call(
            graph, algebra.join(y, held, self.network_force(algebra, y[space.bare], held, p))
        )


def joint_inertias(model: Any, states: Array) -> Array:
    """The mean of M's diagonal. On a body with no mass matrix, a force adds to a rate as it is."""
    masses = mass_matrices(model, states)
    return np.ones(model.spec.forces) if masses is None else masses.mean(axis=0).diagonal()


def mass_matrices(model: Any, states: Array) -> Array | None:
    """M (B, n, n) at states (B, ·), for a model whose body is a `Linkage`."""
    if not isinstance(body := getattr(model, "body", None), Linkage):
        return None
    n, values = model.spec.coordinates, dict(body.values)
    graph = _mass_graph(body.structure, model.spec, layout_of(values))
    return graph(states[:, : model.spec.bare].T, vector_of(values)).full().T.reshape(-1, n, n)


@functools.lru_cache(64)
def _mass_graph(body: Linkage, spec: Spec, layout: Layout) -> casadi.Function:
    size, n, code = size_of(layout), spec.coordinates, Code()
    x, numbers = casadi.SX.sym("x", spec.bare), casadi.SX.sym("p", size)
    p, held = unpack(code.array(size, value=numbers), layout), code.array(spec.held, value=0)
    mass = body.motion(code, spec, x[spec.space.positions], x[spec.space.velocities], held, p)[0]
    entries = column(*(mass[max(i, j), min(i, j)] for i in range(n) for j in range(n)))
    return casadi.Function("mass", [x, numbers], [entries])
