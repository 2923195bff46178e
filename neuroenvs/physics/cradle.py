"""Newton's cradle: n equal simple pendulums (1 kg, 1 m) with θ₁ ≤ θ₂ ≤ … ≤ θₙ."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.compiled.dual import plain
from neuroenvs.compiled.functions import sincos
from neuroenvs.compiled.impacts import Colliding, collide
from neuroenvs.compiled.jit import Buffer
from neuroenvs.dynamics import CompiledDynamics, Spec

GRAVITY = 9.81
MOST_BALLS = 16


class Swings(NamedTuple):
    """The balls between impacts. The action is a torque on the first."""

    coordinates: int
    dt: float
    tolerance: float

    def equation(self, x: Buffer, u: Buffer, mass: Buffer, force: Buffer) -> None:
        n = self.coordinates
        for i in range(n):
            force[i] = -GRAVITY * sincos(x[i])[0]
            for j in range(i + 1):
                mass[i * n + j] = 1.0 if i == j else 0.0
        force[0] += u[0]


class CollidingSwings(Colliding):
    """The cradle's kernel."""

    def advance(self, x: Buffer, u: Buffer) -> None:
        collide(self, x, u)
        for i in range(1, self.mechanism.coordinates):  # Rounding may leave an overlap of 1e-15.
            if plain(x[i]) < plain(x[i - 1]):
                x[i] = x[i - 1]


@dataclass(frozen=True)
class Cradle(CompiledDynamics):
    """The true cradle. Contact pair i is that of balls i and i + 1."""

    balls: int
    restitution: float
    period: float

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
    def kernel(self) -> CollidingSwings:
        n, swings = self.balls, Swings(self.balls, self.period, 1e-8)
        normals = np.diff(np.eye(n), axis=0)
        return CollidingSwings(
            swings, normals, np.zeros(n - 1), np.full(n - 1, self.restitution), 2 * n
        )

    def energy(self, x: Array) -> Array:
        """The energy in joules of states (..., 2n), which is zero at rest."""
        q, v = np.split(x, 2, axis=-1)
        energy: Array = (0.5 * v**2 + GRAVITY * (1 - np.cos(q))).sum(axis=-1)
        return energy
