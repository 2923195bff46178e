"""The default twin: a learned Lagrangian with friction, inputs, contacts and force networks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import casadi
import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.mechanics.drag import Drag
from neuroenvs.mechanics.network import Learned, Perceptron
from neuroenvs.mechanics.term_sum import TermSum
from neuroenvs.mechanics.terms import GAP, INELASTICITY, INPUT, MASS, SHAPES_OF, Term
from neuroenvs.spaces import Spec
from neuroenvs.storage import Tensors
from neuroenvs.symbolic.code import Code
from neuroenvs.symbolic.graph import column
from neuroenvs.symbolic.text import formulas
from neuroenvs.twins import perceptrons
from neuroenvs.twins.twin import Twin


@dataclass(frozen=True, eq=False, repr=False)
class LagrangianTwin(Twin, SymbolicDynamics):
    """A mechanism that is a sum of `terms`, integrated to a relative `tolerance`.

    `drag` adds dissipation, and `network` any force from [q, v] and the current and past actions.
    """

    structure = "lagrangian"
    terms: tuple[Term, ...]
    coefficients: Array
    tolerance: float
    drag: Learned[Drag] | None = None
    network: Learned[Perceptron] | None = None

    @property
    def networks(self) -> list[Learned[Any]]:
        """The learned forces beside the terms."""
        return [part for part in (self.drag, self.network) if part]

    @property
    def has_network(self) -> bool:
        return bool(self.networks)

    @property
    def contents(self) -> str:
        extras = ", drag units" * bool(self.drag) + ", a force network" * bool(self.network)
        return f"{len(self.terms)} terms{extras}"

    @property
    def weights(self) -> dict[str, Array]:
        """The weights of the `networks`."""
        return {name: value for part in self.networks for name, value in part.weights.items()}

    @cached_property
    def equation(self) -> TermSum:
        return TermSum(self.spec, self.terms, tuple(part.architecture for part in self.networks))

    @cached_property
    def values(self) -> dict[str, Any]:
        own = {"dt": self.dt, "tolerance": self.tolerance, "coefficients": self.coefficients}
        return own | self.weights

    @property
    def periodic(self) -> tuple[int, ...]:
        growing = [term for term in self.terms if not term.repeats]
        angles = self.network.architecture.angles if self.network else self.spec.angles
        return tuple(i for i in angles if not any(term.direction[i] for term in growing))

    @property
    def gaps(self) -> Array:
        normals, offsets, _ = self.equation.contacts(code := Code(), self._known(code))
        return casadi.evalf(casadi.horzcat(normals, offsets)).full()

    @cached_property
    def coefficient_names(self) -> dict[int, str]:
        def along(term: Term) -> str:
            entries = np.flatnonzero(term.direction).tolist() or sorted({term.i, term.j})
            return " and ".join(self.state_names[i] for i in entries if i < self.spec.bare)

        first = len(self.parameters) - sum(w.size for w in self.weights.values()) - len(self.terms)
        shapes = (f"{term.shape} ".removeprefix("1 ") + term.kind for term in self.terms)
        named = enumerate(zip(shapes, self.terms, strict=True), first)
        return {k: f"the {shape} term of {along(term)}" for k, (shape, term) in named}

    def equations(self) -> str:
        spec, space, code, names = self.spec, self.spec.space, Code(), self.state_names
        symbols, p = casadi.SX.sym("entry", spec.bare + spec.held), self._known(code)
        q, v = symbols[space.positions], symbols[space.velocities]
        held = code.array(spec.held, value=column(symbols[spec.bare :]))
        mass = self.equation.motion(code, q, v, held, p)[0]
        unmoved = {
            "coefficients": code.constant(self.coefficients * [t.kind != MASS for t in self.terms])
        }
        force = self.equation.motion(code, q, v, held, unmoved)[1]

        n, joints = spec.coordinates, names[space.positions]
        sides = {f"M[{joints[i]}, {joints[j]}]": mass[i, j] for i in range(n) for j in range(i + 1)}
        sides = {label: entry for label, entry in sides.items() if not entry.is_zero()}
        sides |= {f"f[{joints[i]}]": force[i] for i in range(n)}
        normals, offsets, restitution = self.equation.contacts(code, p)
        for pair in range(spec.pairs):
            sides[f"gap {pair + 1}"] = normals[pair, :] @ q + offsets[pair]
            sides[f"restitution {pair + 1}"] = restitution[pair]
        lags = range(spec.held // max(spec.actions, 1))
        names = names + [
            name + f"[t-{lag}]" * bool(lag) for lag in lags for name in self.action_names
        ]
        texts = formulas(column(*sides.values()), symbols, names)

        lines = [
            "M(q) q'' + C(q, q') = f, with M symmetric and C the Coriolis force that it implies"
        ]
        lines += [f"{label} = {text}" for label, text in zip(sides, texts, strict=True)]
        if self.drag:
            lines.append(f"f also has drag from {self.drag.architecture.units} learned units")
        if self.network:
            lines.append(f"f also has the force of {perceptrons.describe(self.network)}")
        return "\n".join(lines)

    def parts(self) -> tuple[dict[str, Any], Tensors]:
        drag = self.drag and self.drag.architecture
        architecture = {
            "terms": self.terms,
            "tolerance": self.tolerance,
            "drag": drag and {"directions": drag.directions, "units": drag.units},
            "network": self.network and perceptrons.record(self.network),
        }
        return architecture, {**self.weights, "coefficients": self.coefficients}

    @classmethod
    def from_parts(cls, spec: Spec, architecture: dict[str, Any], tensors: Tensors) -> Self:
        n, drag, network = arrays.count("coordinates", spec.coordinates), None, None
        terms = tuple(_term(spec, *fields) for fields in architecture["terms"])
        coefficients = arrays.vector("coefficients", tensors["coefficients"], len(terms))
        if fields := architecture["drag"]:
            directions = tuple(_direction(direction, n) for direction in fields["directions"])
            drag = Learned(Drag(n, directions, arrays.count("units", fields["units"])), tensors)
        if fields := architecture["network"]:
            network = perceptrons.restore(fields, tensors, spec.states + spec.actions, n)
        tolerance = arrays.positive("tolerance", architecture["tolerance"])
        return cls(spec, terms, coefficients, tolerance, drag, network)

    def _known(self, code: Code) -> dict[str, Any]:
        return {"coefficients": code.constant(self.coefficients)}


def _direction(weights: Any, n: int) -> tuple[int, ...]:
    return tuple(int(w) for w in arrays.vector("direction", weights, n))


def _term(spec: Spec, kind: str, shape: str, direction: Any, i: int, j: int, width: float) -> Term:
    """A term from a file. Every field is checked, since it becomes part of generated code."""
    sizes = {MASS: spec.coordinates, INPUT: spec.held, GAP: spec.pairs, INELASTICITY: spec.pairs}
    return Term(
        arrays.choice("kind", kind, SHAPES_OF),
        arrays.choice("shape", shape, SHAPES_OF[kind]),
        _direction(direction, spec.coordinates),
        arrays.count("i", i, 0, sizes.get(kind, 1) - 1),
        arrays.count("j", j, 0, i),
        arrays.between("width", width, 0.0),
    )
