"""A mechanism that is a sum of terms. With L = ½ vᵀ M(q) v − V(q), its equation of motion is

M v̇ = −Ṁ v + ½ ∇(vᵀ M v) − ∇V + friction + inputs + networks(q, v, u)
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, Self

import casadi
import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.compiled.impacts import Contacts
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.bodies.terms import (
    FRICTION,
    FRICTIONS,
    GAP,
    INELASTICITY,
    INPUT,
    MASS,
    POTENTIAL,
    SHAPES,
    SHAPES_OF,
    Term,
)
from neuroenvs.models.mechanism import Linkage
from neuroenvs.models.parameters import (
    NARROW,
    WIDE,
    Dimension,
    Parameter,
    Variation,
    action_name,
    entries,
    whitened,
)
from neuroenvs.models.part import Shapes
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Code
from neuroenvs.symbolic.equation import Parameters, constants
from neuroenvs.symbolic.graph import Number, column
from neuroenvs.symbolic.text import formulas
from neuroenvs.symbolic.variables import Size, Variable

_MOTION, _CONTACT = (MASS, POTENTIAL, FRICTION, INPUT), (GAP, INELASTICITY)
_STIFFEST = 15.0  # The fastest decay that dry friction may cause, in a step.
_POSES = 48  # At which an adapted mass matrix is checked.


class Row(NamedTuple):
    """A term as code sees it. `variants` enters the block of each kind and shape that it may be."""

    variants: Callable[[], Iterable[tuple[str, str]]]
    direction: Callable[[], Iterable[tuple[Size, Number]]]  # Its coordinates, with their weights.
    coefficient: Number
    i: Size
    j: Size
    width: Number


def _ridge(shape: str, z: Number) -> tuple[Number, Number]:
    """A shape's value and slope."""
    symbol = casadi.SX.sym("z")
    value = SHAPES[shape](symbol)
    return casadi.Function("ridge", [symbol], [value, casadi.gradient(value, symbol)])(z)


@dataclass(frozen=True)
class TermSum(Linkage):
    """Its values are the "coefficients" and the "widths" of its terms."""

    kind = "terms"

    terms: tuple[Term, ...]

    @classmethod
    def of(cls, terms: Iterable[Term], coefficients: Any) -> Self:
        """The sum with these coefficients."""
        own = tuple(terms)
        return cls(own).changed(coefficients=coefficients, widths=[term.width for term in own])

    def __post_init__(self) -> None:
        if "widths" in self.values:  # A fit may have moved them.
            own = zip(self.terms, self["widths"].tolist(), strict=True)
            terms = tuple(t if t.width == w else t._replace(width=w) for t, w in own)
            object.__setattr__(self, "terms", terms)

    @property
    def structure(self) -> Self:
        return type(self)(tuple(t._replace(width=0.0) if t.width else t for t in self.terms))

    @property
    def coefficients(self) -> Array:
        """One for each term."""
        return self["coefficients"]

    @property
    def pairs(self) -> dict[Term, float]:
        """The coefficients by their terms."""
        return dict(zip(self.terms, self.coefficients.tolist(), strict=True))

    @property
    def gauge(self) -> set[Term]:
        """The terms that set a free scale: the inertias, and the largest entry of each normal."""
        by_size = sorted(zip(np.abs(self.coefficients), self.terms, strict=True))
        normals = {term.i: term for _, term in by_size if (term.kind, term.shape) == (GAP, "z")}
        return {term for term in self.terms if term.is_inertia} | set(normals.values())

    def motion(
        self, code: Code, spec: Spec, q: Number, v: Number, u: Variable, p: Parameters
    ) -> tuple[Number, Number]:
        code, n = self._working(code), spec.coordinates
        mass, force = code.array(n, n, value=0), code.array(n, value=0)
        q, v = code.array(n, value=q), code.array(n, value=v)
        for row in self._rows(code, p, _MOTION):
            along, pull, c, i, j = code.array(2, value=0), code.array(value=0), *row[2:5]
            for k, weight in row.direction():
                along.value += weight * column(q[k], v[k])
            z, speed = along[0], along[1]
            for kind, shape in row.variants():
                if kind == MASS:
                    value, slope = _ridge(shape, z)
                    mass[i, j] += c * value
                    slope *= c * (1 - 0.5 * (code.number(i) == code.number(j)))
                    if not slope.is_zero():
                        force[i] -= slope * (speed * v[j])
                        force[j] -= slope * (speed * v[i])
                        pull.value = slope * (v[i] * v[j])
                elif kind == POTENTIAL:
                    pull.value = -c * _ridge(shape, z)[1]
                elif kind == FRICTION:
                    pull.value = -c * FRICTIONS[shape].law(z, speed, row.width)
                else:
                    pull.value = c * u[i]
            for k, weight in row.direction():
                force[k] += weight * pull.value
        return mass, force.value

    def contacts(self, code: Code, spec: Spec, p: Parameters) -> Contacts:
        code, pairs = self._working(code), spec.pairs
        normals = code.array(pairs, spec.coordinates, value=0)
        offsets, restitution = code.array(pairs, value=0), code.array(pairs, value=1)
        for row in self._rows(code, p, _CONTACT):
            for kind, shape in row.variants():
                if kind == INELASTICITY:
                    restitution[row.i] -= row.coefficient
                elif shape == "1":
                    offsets[row.i] += row.coefficient
                else:
                    for k, weight in row.direction():
                        normals[row.i, k] += weight * row.coefficient
        return Contacts(normals.value, offsets.value, restitution.value)

    def _working(self, code: Code) -> Code:
        """Known terms are added up on the spot, into one graph."""
        return Code()

    def _rows(self, code: Any, p: Parameters, kinds: Sequence[str]) -> Iterator[Row]:
        for k, term in enumerate(self.terms):
            if term.kind in kinds:
                entries = [(i, weight) for i, weight in enumerate(term.direction) if weight]
                numbers = p["coefficients"][k], term.i, term.j, p["widths"][k]
                yield Row([term[:2]].copy, entries.copy, *numbers)

    def entries(self, spec: Spec) -> list[int]:
        return [term.i for term, value in self.pairs.items() if value and term.kind == INPUT]

    def retimed(self, spec: Spec, moved: Callable[[int], int]) -> Self:
        found: dict[Term, float] = {}
        for term, value in self.pairs.items():
            term = term._replace(i=moved(term.i)) if term.kind == INPUT else term
            found[term] = found.get(term, 0.0) + value
        return self.of(found, [*found.values()])

    def trimmed(self) -> Self:
        found = {term: value for term, value in self.pairs.items() if value}
        return self.of(found, [*found.values()])

    def imitates_lag(self, spec: Spec) -> bool:
        m, inputs = spec.actions, [term for term in self.terms if term.kind == INPUT]
        pairs = ((a.i - b.i) for a, b in product(inputs, inputs) if a.direction == b.direction)
        return any(apart > m and not apart % m for apart in pairs)

    def shapes(self, spec: Spec) -> Shapes:
        return dict.fromkeys(("coefficients", "widths"), (len(self.terms),))

    def check(self, spec: Spec) -> None:
        sizes = {
            MASS: spec.coordinates,
            INPUT: spec.held,
            GAP: spec.pairs,
            INELASTICITY: spec.pairs,
        }
        for term in self.terms:
            arrays.choice(
                "shape", term.shape, SHAPES_OF[arrays.choice("kind", term.kind, SHAPES_OF)]
            )
            arrays.vector("direction", term.direction, spec.coordinates)
            arrays.count("j", term.j, 0, arrays.count("i", term.i, 0, sizes.get(term.kind, 1) - 1))
            arrays.between("width", term.width, 0.0)

    def repeats(self, angle: int) -> bool:
        return all(term.repeats or not term.direction[angle] for term in self.terms)

    def parameters(self, model: SymbolicDynamics) -> Iterator[Parameter]:
        """The motion only fixes ratios, so a mass or a normal of exactly 1 is taken as given."""
        names = [
            term.name(model.state_names, action_name(term.i, model) if term.kind == INPUT else "")
            for term in self.terms
        ]
        own = zip(self.terms, self.coefficients, model.places["coefficients"], names, strict=True)
        counts, gauge = Counter(names), self.gauge
        for term, value, place, name in own:
            joints = [i for i, weight in enumerate(term.direction) if weight] or [term.j]
            size = 1.0 if term.kind in _CONTACT else abs(value)
            yield Parameter(
                name + f"#{place}" * (counts[name] > 1),
                int(place),
                0.0 if term in gauge and abs(abs(value) - 1) < 1e-8 else size,
                0.0 if term.one_sided or term.is_inertia else -np.inf,
                1.0 if term.kind == INELASTICITY else np.inf,
                term.dimension.unit(model, joints[0], term.i),
                optional=term not in gauge,
                gauge=term in gauge,
                joint=joints[0] if len(joints) == 1 else None,
                entry=term.i * (term.kind == INPUT),
            )
        yield from self._widths(model, names)

    def _widths(self, model: SymbolicDynamics, names: list[str]) -> Iterator[Parameter]:
        """None becomes so narrow that the integrator would crawl through it."""
        masses = {term.i: value for term, value in self.pairs.items() if term.is_inertia}
        own = zip(self.terms, self.coefficients, model.places["widths"], names, strict=True)
        for term, value, place, name in own:
            if term.width and value:
                joint = int(np.flatnonzero(term.direction)[0])
                low = min(term.width, abs(value / masses.get(joint, 1.0)) * model.dt / _STIFFEST)
                name = (
                    "width" + name.removeprefix(term.shape) + f"#{place}" * (names.count(name) > 1)
                )
                unit = Dimension(length=1, time=-1).unit(model, joint)
                yield Parameter(name, int(place), term.width, low, unit=unit, logarithmic=True)

    def variations(self, model: SymbolicDynamics) -> dict[str, Variation]:
        """Friction only takes energy out, and M stays positive definite in every pose."""
        shares, n = {INPUT: NARROW, INELASTICITY: 0, GAP: 0}, model.spec.coordinates
        low, high = np.nan_to_num(model.domain[:, :n], posinf=np.pi, neginf=-np.pi)
        poses = np.random.default_rng(0).uniform(low, high, (_POSES, n))
        masses = np.zeros((_POSES, n, n, len(self.terms)))
        for k, term in enumerate(self.terms):
            if term.kind == MASS:
                entry = SHAPES[term.shape](casadi.DM(poses @ term.direction)).nonzeros()
                masses[:, term.i, term.j, k] = masses[:, term.j, term.i, k] = entry
        sizes = [shares.get(term.kind, WIDE) for term in self.terms] * self.coefficients
        losses = entries([term.one_sided for term in self.terms] * sizes)
        # M changes by a share of itself along every direction, however small it is there.
        relative = whitened(masses, self.coefficients).reshape(-1, len(sizes)) / WIDE
        curvature = sizes[:, None] ** 2 * (relative.T @ relative) / _POSES
        covariance = np.linalg.solve(np.eye(len(sizes)) + curvature, np.diag(sizes**2))
        return {"coefficients": Variation((covariance + covariance.T) / 2, (masses, losses))}

    def title(self, model: SymbolicDynamics) -> str:
        return f"{len(self.terms)} terms"

    def laws(self, model: SymbolicDynamics) -> list[str]:
        spec, space, code, names = model.spec, model.spec.space, Code(), model.state_names
        symbols, p = casadi.SX.sym("entry", spec.bare + spec.held), constants(code, self.values)
        q, v = symbols[space.positions], symbols[space.velocities]
        held = code.array(spec.held, value=column(symbols[spec.bare :]))
        unmoved = self.changed(
            coefficients=self.coefficients * [t.kind != MASS for t in self.terms]
        )
        mass = self.motion(code, spec, q, v, held, p)[0]
        force = self.motion(code, spec, q, v, held, constants(code, unmoved.values))[1]
        n, joints = spec.coordinates, names[space.positions]
        sides = {f"M[{joints[i]}, {joints[j]}]": mass[i, j] for i in range(n) for j in range(i + 1)}
        sides = {label: entry for label, entry in sides.items() if not entry.is_zero()}
        sides |= {f"f[{joints[i]}]": force[i] for i in range(n)}
        normals, offsets, restitution = self.contacts(code, spec, p)
        for pair in range(spec.pairs):
            sides[f"gap {pair + 1}"] = normals[pair, :] @ q + offsets[pair]
            sides[f"restitution {pair + 1}"] = restitution[pair]
        actions = [action_name(entry, model) for entry in range(spec.held)]
        texts = formulas(column(*sides.values()), symbols, names + actions)
        return [
            "M(q) q'' + C(q, q') = f, with M symmetric and C the Coriolis force that it implies",
            *(f"{label} = {text}" for label, text in zip(sides, texts, strict=True)),
        ]
