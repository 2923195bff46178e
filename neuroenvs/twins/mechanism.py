"""The kernel of a Lagrangian twin.

With L = ½ vᵀ M(q) v − V(q), the equation of motion is

    M v̇ = −Ṁ v + ½ ∇(vᵀ M v) − ∇V + friction + inputs + flow(q, v) + network(q, v, u)
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neuroenvs.arrays import Array, Integers
from neuroenvs.compiled.batch import gather, scatter
from neuroenvs.compiled.buffers import copy, numbers, scratch, tail, width
from neuroenvs.compiled.functions import sincos
from neuroenvs.compiled.impacts import Colliding, collide
from neuroenvs.compiled.jit import Buffer, Number, kernel
from neuroenvs.compiled.ode import free_rate, integrate
from neuroenvs.dynamics import Spec
from neuroenvs.twins.dissipation import Flow, resist
from neuroenvs.twins.network import Layers, forward
from neuroenvs.twins.terms import FRICTION, INPUT, KINDS, MASS, POTENTIAL, SHAPES, Term

_MASS, _POTENTIAL, _FRICTION = (KINDS.index(kind) for kind in (MASS, POTENTIAL, FRICTION))
_COS, _SIN, _VISCOUS, _DRAG = (SHAPES.index(shape) for shape in ("cos", "sin", "viscous", "drag"))


class Lagrangian(NamedTuple):
    """Terms grouped by direction, so that z, ż and the sine and cosine are found once for each."""

    coordinates: int
    dt: float
    tolerance: float
    actions: int
    past: int  # How many entries of past actions follow [q, v] in the state.
    groups: Integers  # For each direction: the ends of its entries and terms, and if it has waves.
    entries: Integers  # The directions' non-zero entries: coordinate and weight.
    terms: Integers  # Kind, shape, i and j.
    values: Array  # Coefficient and squared width.
    flow: Flow
    layers: Layers

    def equation(self, x: Buffer, u: Buffer, mass: Buffer, force: Buffer) -> None:
        n, v = self.coordinates, tail(x, self.coordinates)
        for i in range(n):
            force[i] = 0.0
            for j in range(i + 1):
                mass[i * n + j] = 0.0
        if len(self.layers.widths):
            forward(self.layers, x, 2 * n, u, force)
        if len(self.flow.linear):
            resist(self.flow, x, force)
        first_entry, first_term = 0, 0
        for group in range(len(self.groups)):
            last_entry, last_term = self.groups[group, 0], self.groups[group, 1]
            z, speed, pull, sine, cosine = 0.0, 0.0, 0.0, 0.0, 1.0
            for entry in range(first_entry, last_entry):
                z += self.entries[entry, 1] * x[self.entries[entry, 0]]
                speed += self.entries[entry, 1] * v[self.entries[entry, 0]]
            if self.groups[group, 2]:
                sine, cosine = sincos(z)
            for term in range(first_term, last_term):
                kind, shape = self.terms[term, 0], self.terms[term, 1]
                i, j, c = self.terms[term, 2], self.terms[term, 3], self.values[term, 0]
                if kind == _MASS and shape == 0:
                    mass[i * n + j] += c
                elif kind == _MASS:
                    value, slope = _ridge(shape, z, sine, cosine)
                    mass[i * n + j] += c * value
                    slope = c * slope if i != j else 0.5 * c * slope
                    force[i] -= slope * speed * v[j]
                    force[j] -= slope * speed * v[i]
                    pull += slope * (v[i] * v[j])
                elif kind == _POTENTIAL:
                    pull -= c * _ridge(shape, z, sine, cosine)[1]
                elif kind == _FRICTION:
                    pull -= c * _friction(shape, speed, self.values[term, 1])
                else:
                    pull += c * u[i]
            for entry in range(first_entry, last_entry):
                force[self.entries[entry, 0]] += self.entries[entry, 1] * pull
            first_entry, first_term = last_entry, last_term

    def rate(self, x: Buffer, u: Buffer, rate: Buffer) -> None:
        free_rate(self, x, u, rate)

    def advance(self, x: Buffer, u: Buffer) -> None:
        held = scratch(x, self.actions + self.past)
        _hold(self, x, u, held)
        integrate(self, x, held)


class CollidingLagrangian(Colliding):
    """The kernel of a Lagrangian twin with contacts."""

    def advance(self, x: Buffer, u: Buffer) -> None:
        held = scratch(x, self.mechanism.actions + self.mechanism.past)
        _hold(self.mechanism, x, u, held)
        collide(self, x, held)


@kernel
def _hold(model: Lagrangian, x: Buffer, u: Buffer, held: Buffer) -> None:
    """Put the action and the past ones into `held`, and shift the action into the state."""
    past = tail(x, 2 * model.coordinates)
    copy(u, held, model.actions)
    copy(past, tail(held, model.actions), model.past)
    copy(held, past, model.past)


@kernel
def _ridge(shape: int, z: Number, sine: Number, cosine: Number) -> tuple[Number, Number]:
    """A shape's value and slope. The index of a power in `SHAPES` is its exponent."""
    if shape == _COS:
        return cosine, -sine
    if shape == _SIN:
        return sine, cosine
    power = 1.0
    for _ in range(shape - 1):
        power *= z
    return power * z, shape * power


@kernel
def _friction(shape: int, speed: Number, squared_width: float) -> Number:
    if shape == _VISCOUS:
        return speed
    if shape == _DRAG:
        return abs(speed) * speed
    return speed / np.sqrt(speed * speed + squared_width)


def assemble(
    spec: Spec,
    terms: Sequence[Term],
    coefficients: Array,
    flow: Flow,
    layers: Layers,
    tolerance: float,
) -> Lagrangian:
    """The kernel for the terms that act between contacts."""
    grouped: dict[tuple[int, ...], list[tuple[Term, float]]] = {}
    for term, coefficient in zip(terms, coefficients.tolist(), strict=True):
        if term.kind in (MASS, POTENTIAL, FRICTION, INPUT):
            grouped.setdefault(term.direction, []).append((term, coefficient))
    groups, entries, codes, values = [], [], [], []
    for direction, members in grouped.items():
        entries += [(i, weight) for i, weight in enumerate(direction) if weight]
        codes += [(KINDS.index(t.kind), SHAPES.index(t.shape), t.i, t.j) for t, _ in members]
        values += [(coefficient, term.width**2) for term, coefficient in members]
        waves = any(term.shape in ("cos", "sin") for term, _ in members)
        groups.append((len(entries), len(codes), waves))
    return Lagrangian(
        spec.coordinates,
        spec.dt,
        tolerance,
        spec.actions,
        spec.states - spec.bare,
        np.array(groups, np.int64).reshape(-1, 3),
        np.array(entries, np.int64).reshape(-1, 2),
        np.array(codes, np.int64).reshape(-1, 4),
        np.array(values, np.float64).reshape(-1, 2),
        flow,
        layers,
    )


def equations(model: Any, states: Array, held: Array, masses: Array, forces: Array) -> None:
    """A driver: at rows of [q, v] and held actions, fill M's lower triangle (B, n²) and f."""
    lanes, n = width(model), model.coordinates
    x, u = numbers(model, 2 * n), numbers(model, held.shape[1])
    mass, force = numbers(model, n * n), numbers(model, n)
    for i in range(n * n):
        mass[i] = 0.0
    for first in range(0, len(states), lanes):
        gather(states, first, lanes, x)
        gather(held, first, lanes, u)
        model.equation(x, u, mass, force)
        scatter(mass, first, lanes, masses)
        scatter(force, first, lanes, forces)
