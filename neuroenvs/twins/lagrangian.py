"""A twin that is a learned Lagrangian with friction, inputs, contacts and force networks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import casadi
import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.mechanics.mechanism import mass_matrices
from neuroenvs.mechanics.term_sum import TermSum
from neuroenvs.mechanics.terms import (
    FRICTION,
    GAP,
    INELASTICITY,
    INPUT,
    MASS,
    POTENTIAL,
    SHAPES_OF,
    WAVES,
    Term,
)
from neuroenvs.spaces import Spec
from neuroenvs.storage import Tensors
from neuroenvs.symbolic.code import Code
from neuroenvs.symbolic.graph import column
from neuroenvs.symbolic.text import formulas
from neuroenvs.twins import elements
from neuroenvs.twins.adaptation import NARROW, WIDE, Leeway, entries, whitened
from neuroenvs.twins.mechanical import MechanicalTwin, checked_direction
from neuroenvs.twins.parameters import Parameter

_POSES = 48  # At which an adapted mass matrix is checked.


@dataclass(frozen=True, eq=False, repr=False)
class LagrangianTwin(MechanicalTwin):
    """A mechanism that is a sum of `terms`."""

    structure = "lagrangian"
    terms: tuple[Term, ...]
    coefficients: Array

    @property
    def spreads_actions(self) -> bool:
        """Whether an action reaches a joint after delays that are more than a step apart.

        That is how a sum of terms imitates a lag, or an output of the first order.
        """
        m, inputs = self.spec.actions, [term for term in self.terms if term.kind == INPUT]
        pairs = ((a.i - b.i) for a, b in product(inputs, inputs) if a.direction == b.direction)
        return any(apart > m and not apart % m for apart in pairs)

    @property
    def contents(self) -> str:
        return f"{len(self.terms)} terms{self.extras}"

    @cached_property
    def equation(self) -> TermSum:
        return TermSum(self.spec, self.terms, networks=self.architectures, hidden=(*self.hidden,))

    @cached_property
    def values(self) -> dict[str, Any]:
        own = {"dt": self.dt, "tolerance": self.tolerance, "coefficients": self.coefficients}
        return own | self.weights

    def repeats(self, angle: int) -> bool:
        return all(term.repeats or not term.direction[angle] for term in self.terms)

    @property
    def gaps(self) -> Array:
        normals, offsets, _ = self.equation.contacts(code := Code(), self._known(code))
        return casadi.evalf(casadi.horzcat(normals, offsets)).full()

    def leeway(self) -> dict[str, Leeway]:
        """Friction only takes energy out, and M stays positive definite in every pose."""
        shares, (low, high) = {INPUT: NARROW, INELASTICITY: 0, GAP: 0}, self.card.state_range.copy()
        low[list(self.repeating)], high[list(self.repeating)] = -np.pi, np.pi
        poses, n = (
            np.random.default_rng(0).uniform(low, high, (_POSES, len(low))),
            self.spec.coordinates,
        )
        masses = np.zeros((_POSES, n, n, len(self.terms)))
        for k, term in enumerate(self.terms):
            if term.kind == MASS:
                masses[..., k] = mass_matrices(
                    replace(self, terms=(term,), coefficients=np.ones(1)), poses
                )
        doubt = [shares.get(term.kind, WIDE) for term in self.terms] * self.coefficients
        losses = entries([term.one_sided for term in self.terms] * doubt)
        # M changes by a share of itself along every direction, however small it is there.
        relative = whitened(masses, self.coefficients).reshape(-1, len(doubt)) / WIDE
        curvature = doubt[:, None] ** 2 * (relative.T @ relative) / _POSES
        covariance = np.linalg.solve(np.eye(len(doubt)) + curvature, np.diag(doubt**2))
        return {"coefficients": Leeway((covariance + covariance.T) / 2, (masses, losses))}

    def physical(self) -> Iterator[Parameter]:
        """The motion only fixes ratios, so a mass or a normal of exactly 1 is taken as given."""
        names = [self._name(term) for term in self.terms]
        own = zip(self.terms, self.coefficients, self.places["coefficients"], names, strict=True)
        for term, value, place, name in own:
            unit = (term.is_inertia or term[:2] == (GAP, "z")) and np.isclose(abs(value), 1, 1e-12)
            repeat = f"#{place}" * (names.count(name) > 1)
            low = 0.0 if term.one_sided or term.is_inertia else -np.inf
            high = 1.0 if term.kind == INELASTICITY else np.inf
            size = 1.0 if term.kind in (GAP, INELASTICITY) else abs(value)
            yield Parameter(name + repeat, int(place), 0.0 if unit else size, low, high)
        yield from super().physical()

    def _name(self, term: Term) -> str:
        joints, weights = self.state_names, term.direction
        parts = (
            f"{w:+d}*{joints[i]}".replace("1*", "", abs(w) == 1) for i, w in enumerate(weights)
        )
        along = "".join(p for p, w in zip(parts, weights, strict=True) if w).removeprefix("+")
        whole = along if sum(map(abs, weights)) == 1 else f"({along})"
        shape = f"{term.shape}({along})" if term.shape in WAVES else term.shape.replace("z", whole)
        varied = f",{shape}" * (shape != "1")
        if term.kind == MASS:
            pair = ",".join(joints[i] for i in sorted({term.i, term.j}))
            return f"mass[{pair}{varied}]"
        if term.kind == INPUT:
            return f"gain[{along},{elements.action_name(term.i, self)}]"
        if term.kind == FRICTION:
            return f"{term.shape}[{along}]"
        return f"{term.kind}[{shape if term.kind == POTENTIAL else f'{term.i + 1}{varied}'}]"

    def laws(self) -> str:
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
        return "\n".join([*lines, *self.network_lines()])

    def parts(self) -> tuple[dict[str, Any], Tensors]:
        architecture, weights = super().parts()
        return architecture | {"terms": self.terms}, weights | {"coefficients": self.coefficients}

    @classmethod
    def from_parts(cls, spec: Spec, architecture: dict[str, Any], tensors: Tensors) -> Self:
        shared = cls.shared_fields(spec, architecture, tensors)
        terms = tuple(_term(spec, *fields) for fields in architecture["terms"])
        coefficients = arrays.vector("coefficients", tensors["coefficients"], len(terms))
        return cls(spec, terms, coefficients, **shared)

    def _known(self, code: Code) -> dict[str, Any]:
        return {"coefficients": code.constant(self.coefficients)}


def _term(spec: Spec, kind: str, shape: str, direction: Any, i: int, j: int, width: float) -> Term:
    """A term from a file. Every field is checked, since it becomes part of generated code."""
    sizes = {MASS: spec.coordinates, INPUT: spec.held, GAP: spec.pairs, INELASTICITY: spec.pairs}
    return Term(
        arrays.choice("kind", kind, SHAPES_OF),
        arrays.choice("shape", shape, SHAPES_OF[kind]),
        checked_direction(direction, spec.coordinates),
        arrays.count("i", i, 0, sizes.get(kind, 1) - 1),
        arrays.count("j", j, 0, i),
        arrays.between("width", width, 0.0),
    )
