"""An even box on a table, pushed along the table at its centre and turned about the vertical."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.models.bodies.free_body import FreeBody
from neuroenvs.models.inertia import body
from neuroenvs.models.model import Model
from neuroenvs.spaces import Spec

_SUBSTEP = 0.005  # Seconds, at most.
_ACTED = [0, 1, 5]  # Of the force and the torque in the world's axes.


@dataclass(frozen=True)
class Block(Model[FreeBody]):
    """The true block. Its origin is its centre, and the table is at z = 0."""

    size: tuple[float, ...]
    mass: float
    friction: float
    restitution: float
    gravity: float
    period: float

    @classmethod
    def build(
        cls,
        size: Any = (0.2, 0.14, 0.06),
        mass: float = 1.0,
        friction: float = 0.3,
        restitution: float = 0.0,
        gravity: float = 9.81,
        dt: float = 0.02,
    ) -> Self:
        """A block with checked parameters."""
        return cls(
            tuple(arrays.positive("size", edge) for edge in arrays.nonnegative("size", size, 3)),
            arrays.positive("mass", mass),
            arrays.between("friction", friction, 0.0),
            arrays.between("restitution", restitution, 0.0, 1.0),
            arrays.positive("gravity", gravity),
            arrays.between("dt", arrays.positive("dt", dt), 0.0, 1.0),
        )

    @cached_property
    def body(self) -> FreeBody:  # type: ignore[override]
        """Its corners, its inertia and its contact."""
        second = self.mass * np.square(self.size) / 12
        return FreeBody.of(
            (),
            len(_ACTED),
            inertias=body(self.mass, np.zeros(3), np.diag(second.sum() - second)),
            inputs=np.eye(12)[:, _ACTED],
            gravity=[0, 0, -self.gravity],
            friction=self.friction,
            restitution=self.restitution,
            substeps=np.ceil(self.period / _SUBSTEP - 1e-9),
        ).shaped([np.array([*product((-0.5, 0.5), repeat=3)]) * self.size])

    @property
    def resting_height(self) -> float:
        """That of its centre, when it lies on the face that is across its own z."""
        return float(self.size[2] / 2 - self.gravity / (4 * self.body["stiffness"]))

    @cached_property
    def spec(self) -> Spec:  # type: ignore[override]
        return self.body.spec(self.period)
