"""The default twin: a learned Lagrangian with friction, inputs, contacts and a force network."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.compiled.batch import driver
from neuroenvs.dynamics import CompiledDynamics, Spec
from neuroenvs.storage import Tensors
from neuroenvs.twins.dissipation import NO_FLOW, Flow
from neuroenvs.twins.mechanism import CollidingLagrangian, Lagrangian, assemble, equations
from neuroenvs.twins.network import NO_LAYERS, Network
from neuroenvs.twins.terms import GAP, LOSS, SHAPES, Term
from neuroenvs.twins.twin import Twin


@dataclass(frozen=True, eq=False, repr=False)
class LagrangianTwin(Twin, CompiledDynamics):
    """A mechanism that is a sum of `terms`, integrated to a relative `tolerance`.

    `flow` adds dissipation, and `network` any force from [q, v] and the current and past actions.
    """

    family = "lagrangian"
    terms: tuple[Term, ...]
    coefficients: Array
    tolerance: float
    flow: Flow | None = None
    network: Network | None = None

    @cached_property
    def mechanism(self) -> Lagrangian:
        """The kernel without the contacts."""
        layers = self.network.kernel if self.network else NO_LAYERS
        return assemble(
            self.spec, self.terms, self.coefficients, self.flow or NO_FLOW, layers, self.tolerance
        )

    @cached_property
    def kernel(self) -> Lagrangian | CollidingLagrangian:
        pairs = self.spec.signals
        if not pairs:
            return self.mechanism
        normals, offsets = np.zeros((pairs, self.spec.coordinates)), np.zeros(pairs)
        restitution = np.ones(pairs)
        for term, coefficient in zip(self.terms, self.coefficients, strict=True):
            if term.kind == LOSS:
                restitution[term.i] -= coefficient
            elif term.kind == GAP and term.shape == "1":
                offsets[term.i] += coefficient
            elif term.kind == GAP:
                normals[term.i] += coefficient * np.array(term.direction)
        return CollidingLagrangian(self.mechanism, normals, offsets, restitution, self.spec.states)

    @property
    def periodic(self) -> tuple[int, ...]:
        # A potential that is linear in z is a constant force, which repeats like any other.
        powers = [
            t
            for t in self.terms
            if t.shape in SHAPES[2:5] or (t.shape == "z" and t.kind != "potential")
        ]
        angles = self.network.angles if self.network else self.spec.angles
        return tuple(i for i in angles if not any(term.direction[i] for term in powers))

    def equation(self, states: Array, held: Array) -> tuple[Array, Array]:
        """M (B, n, n) and f (B, n) at rows of [q, v] and of the current and past actions."""
        rows, n = len(states), self.spec.coordinates
        lower, force = np.empty((rows, n, n)), np.empty((rows, n))
        inputs = np.ascontiguousarray(states), np.ascontiguousarray(held)
        driver(equations, Lagrangian)(self.mechanism, *inputs, lower.reshape(rows, n * n), force)
        return lower + np.tril(lower, -1).swapaxes(1, 2), force

    def parts(self) -> tuple[dict[str, Any], Tensors]:
        network, tensors = self.network.parts("network") if self.network else (None, {})
        architecture = {"terms": self.terms, "tolerance": self.tolerance, "network": network}
        tensors |= self.flow.parts() if self.flow else {}
        return architecture, tensors | {"coefficients": self.coefficients}

    @classmethod
    def from_parts(cls, spec: Spec, architecture: dict[str, Any], tensors: Tensors) -> Self:
        arrays.count("coordinates", spec.coordinates)
        terms = tuple(Term.checked(fields, spec) for fields in architecture["terms"])
        coefficients = arrays.vector("coefficients", tensors["coefficients"], len(terms))
        tolerance, network = arrays.positive("tolerance", architecture["tolerance"]), None
        if architecture["network"]:
            sizes = spec.states + spec.actions, spec.coordinates
            network = Network.from_parts("network", architecture["network"], tensors, *sizes)
        flow = Flow.from_parts(tensors, spec.coordinates) if "flow.weights" in tensors else None
        return cls(spec, terms, coefficients, tolerance, flow, network)
