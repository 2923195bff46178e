"""Newton's cradle: n equal simple pendulums (1 kg, 1 m) with θ₁ ≤ θ₂ ≤ … ≤ θₙ."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import casadi
import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.compiled.impacts import Contacts
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.mechanism import Linkage, Mechanism
from neuroenvs.models.model import Model
from neuroenvs.models.parameters import Parameter
from neuroenvs.models.part import Part
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Code, Generator
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number, where
from neuroenvs.symbolic.variables import Variable

GRAVITY = 9.81
MOST_BALLS = 16


class Swings(Linkage):
    """The balls. The action is a torque on the first."""

    def motion(
        self, code: Code, spec: Spec, q: Number, v: Number, u: Variable, p: Parameters
    ) -> tuple[Number, Number]:
        identity = casadi.SX.eye(q.numel())
        return identity, u.value * identity[:, 0] - GRAVITY * casadi.sin(q)

    def contacts(self, code: Code, spec: Spec, p: Parameters) -> Contacts:
        """Each gap is the difference of two neighbours' angles."""
        return Contacts(np.diff(np.eye(spec.coordinates), axis=0), 0, p["restitution"].value)

    def parameters(self, model: SymbolicDynamics) -> Iterator[Parameter]:
        yield Parameter("restitution", int(model.places["restitution"]), 0.0, 0.0, 1.0)

    def equation(self, spec: Spec, attached: tuple[Part, ...] = ()) -> Mechanism:
        return _InOrder(**vars(super().equation(spec, attached)))


class _InOrder(Mechanism):
    def advance(self, code: Generator, x: Variable, u: Variable, p: Parameters) -> None:
        super().advance(code, x, u, p)
        for i in range(1, self.spec.coordinates):  # Rounding may leave an overlap of 1e-15.
            x[i] = where(x[i] < x[i - 1], x[i - 1], x[i])


@dataclass(frozen=True)
class Cradle(Model[Swings]):
    """The true cradle. Contact pair i is that of balls i and i + 1."""

    balls: int
    restitution: float
    period: float

    tolerance = 1e-8

    @classmethod
    def build(cls, balls: int = 2, restitution: float = 1.0, dt: float = 0.02) -> Self:
        """A cradle with checked parameters."""
        return cls(
            arrays.count("balls", balls, 2, MOST_BALLS),
            arrays.between("restitution", restitution, 0.0, 1.0),
            arrays.positive("dt", dt),
        )

    @cached_property
    def spec(self) -> Spec:  # type: ignore[override]
        n = self.balls
        return Spec(2 * n, 1, self.period, coordinates=n, angles=tuple(range(n)), signals=n - 1)

    @cached_property
    def body(self) -> Swings:  # type: ignore[override]
        return Swings().changed(restitution=self.restitution)

    def energy(self, x: Array) -> Array:
        """The energy in joules of states (..., 2n), which is zero at rest."""
        q, v = x[..., self.spec.space.positions], x[..., self.spec.space.velocities]
        energy: Array = (0.5 * v**2 + GRAVITY * (1 - np.cos(q))).sum(axis=-1)
        return energy
