"""The step of any mechanism M(q) v̇ = f(q, v, u), with delays, hidden state and contacts."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import casadi

from neuroenvs.arrays import Array
from neuroenvs.compiled.impacts import Collisions, Contacts
from neuroenvs.compiled.linalg import factorised, solution
from neuroenvs.compiled.ode import Stepper, equal_substeps, integrate
from neuroenvs.mechanics.hidden import Element, Joint, Lag
from neuroenvs.mechanics.network import Architecture
from neuroenvs.symbolic.code import Algebra, Code, Generator
from neuroenvs.symbolic.equation import Equation, Parameters, constants
from neuroenvs.symbolic.graph import Number, column
from neuroenvs.symbolic.variables import Variable


@dataclass(frozen=True)
class Mechanism(Equation):
    """A subclass defines `motion`. Its parameters include "dt" and the integrator's "tolerance"."""

    networks: tuple[Architecture, ...] = field(default=(), kw_only=True)
    hidden: tuple[Element, ...] = field(default=(), kw_only=True)

    @abstractmethod
    def motion(
        self, code: Code, q: Number, v: Number, u: Variable, p: Parameters
    ) -> tuple[Number, Number]:
        """The lower triangle of M, as values or an array, and f. u ends with any past actions."""

    def contacts(self, code: Code, p: Parameters) -> Contacts:
        """The gaps and the restitution of the contact pairs, if the spec has any."""
        raise NotImplementedError

    def acceleration(
        self, code: Code, x: Number, held: Variable, p: Parameters, extra: Number
    ) -> Number:
        """v̇ at x = [q, v], under an `extra` force beside that of `motion`."""
        space = self.spec.space
        mass, force = self.motion(code, x[space.positions], x[space.velocities], held, p)
        return solution(factorised(code, mass), force + extra)

    def rate(self, code: Code, y: Number, held: Variable, p: Parameters, extra: Number) -> Number:
        """ẏ at y = [q, v, latent entries], under an `extra` force."""
        x, first, acting = y[: self.spec.bare], self.spec.bare, self._copy(code, held)
        attached = []
        for element, at, (c, centre, spread) in self._attached(x, held, p):
            z = centre + spread * y[first : (first := first + len(element.states))]
            extra = extra + self._at_joint(element, element.force(at, z, c))
            if isinstance(element, Lag):
                acting[element.entry] = element.acting(z, c)
            attached.append((element, at, z, c, spread))
        a = self.acceleration(code, x, acting, p, extra)
        latent = (each.rate(at, a[each.joint], z, c) / size for each, at, z, c, size in attached)
        return column(x[self.spec.space.velocities], a, *latent)

    def settled(
        self, code: Code, x: Number, a: Number, held: Variable, p: Parameters, extra: Number
    ) -> Number:
        """v̇ at x = [q, v], once the `hidden` elements have settled to the acceleration a."""
        acting = self._copy(code, held)
        for element, at, (c, _, _) in self._attached(x, held, p):
            extra = extra + self._at_joint(element, element.steady_force(at, a[element.joint], c))
            if isinstance(element, Lag):
                acting[element.entry] = element.acting(element.steady_action(at, c), c)
        return self.acceleration(code, x, acting, p, extra)

    def _copy(self, code: Code, held: Variable) -> Variable:
        """The actions, in an array that the `hidden` elements may change."""
        return code.array(self.spec.held, value=held.value) if self.hidden else held

    def _attached(
        self, x: Number, held: Variable, p: Parameters
    ) -> Iterator[tuple[Element, Joint, Any]]:
        q, v = x[self.spec.space.positions], x[self.spec.space.velocities]
        for element in self.hidden:
            u = held[element.entry] if self.spec.actions else 0
            at = Joint(q[element.joint], v[element.joint], u)
            yield element, at, element.unpacked(p[element.name].value)

    def _at_joint(self, element: Element, force: Number) -> Number:
        return column(*(force if i == element.joint else 0 for i in range(self.spec.coordinates)))

    def network_force(self, algebra: Algebra, x: Any, held: Any, p: Parameters) -> Any:
        """The part of f that comes from dense layers, which stay loops or matrix products."""
        forces = (network(algebra, algebra.join(x, held[:]), p) for network in self.networks)
        return sum(forces, 0 * x[self.spec.space.velocities])

    @property
    def branches(self) -> bool:
        return bool(self.spec.pairs)

    def balance(self, code: Code, x: Number, held: Variable, p: Parameters) -> tuple[Any, Any]:
        """M and the whole of f, at x = [q, v]."""
        space = self.spec.space
        mass, force = self.motion(code, x[space.positions], x[space.velocities], held, p)
        return mass, force + self.network_force(code, x, held, p)

    def advance(self, code: Generator, x: Variable, u: Variable, p: Parameters) -> None:
        spec, space = self.spec, self.spec.space
        held = code.array(spec.held, value=column(u.value, x[space.past_actions]))
        x[space.past_actions] = held[: space.past]
        state, dt, tolerance = x.view(space.bare), p["dt"].value, p["tolerance"].value

        def equation(y: Number) -> tuple[Variable, Number]:
            mass, force = self.balance(code, y, held, p)
            return factorised(code, mass), force

        def rate(y: Number) -> Number:
            return self.rate(code, y, held, p, self.network_force(code, y[space.bare], held, p))

        if spec.pairs:
            contacts, flags = self.contacts(code, p), x.view(slice(spec.states, None))
            Collisions(code, space, equation, contacts, state, flags).advance(dt, tolerance)
        elif self.hidden:
            moving = code.array(len(space.unknown), value=column(state.value, x[space.latents]))
            integrate(Stepper(code, rate, moving, dt, tolerance))
            state.value, x[space.latents] = moving[space.bare], moving[spec.bare :]
        else:
            integrate(Stepper(code, rate, state, dt, tolerance))

    def unrolled(
        self, algebra: Algebra, values: Mapping[str, Array], substeps: int
    ) -> Callable[[Parameters, Any, Any], Any]:
        spec, space, code = self.spec, self.spec.space, Code()
        if spec.pairs:
            raise ValueError(
                "it has contacts, so its step is a search for impacts and not one smooth "
                "expression: use its `linearize`, `as_torch` or the C export"
            )
        sizes = len(space.unknown), spec.held, spec.coordinates
        y, held, extra = (casadi.SX.sym("input", size) for size in sizes)
        inputs = y, code.array(spec.held, value=held), constants(code, values), extra
        slope = self.rate(code, *inputs)
        rate = casadi.Function("rate", [column(y, held, extra)], [slope], {"cse": True})

        def step(p: Parameters, x: Any, u: Any) -> Any:
            held = algebra.join(u, x[space.past_actions])

            def slope_at(y: Any) -> Any:
                extra = self.network_force(algebra, y[space.bare], held, p)
                return algebra.call(rate, algebra.join(y, held, extra))

            start = algebra.join(x[space.bare], x[space.latents])
            after = equal_substeps(slope_at, start, spec.dt, substeps)
            return algebra.join(after[space.bare], held[: space.past], after[spec.bare :])

        return step


def mass_matrices(model: Any, states: Array) -> Array | None:
    """M (B, n, n) at states (B, ·), for a model whose equation is a `Mechanism`."""
    if not isinstance(equation := getattr(model, "equation", None), Mechanism):
        return None
    spec, code, x = equation.spec, Code(), casadi.SX.sym("x", equation.spec.bare)
    q, v, held = x[spec.space.positions], x[spec.space.velocities], code.array(spec.held, value=0)
    mass, n = equation.motion(code, q, v, held, constants(code, model.values))[0], spec.coordinates
    entries = column(*(mass[max(i, j), min(i, j)] for i in range(n) for j in range(n)))
    found = casadi.Function("mass", [x], [entries])(states[:, spec.space.bare].T)
    return found.full().T.reshape(-1, n, n)
