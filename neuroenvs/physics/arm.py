"""A six-joint arm with a spherical wrist and 0.9 m of reach, which weighs 12 kg.

At q = 0 the upper arm points up along z, and the forearm points along x. The joints are geared:
rotor inertia and viscous friction are as the link feels them. They have no stops.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.inertia import body
from neuroenvs.models.model import Model
from neuroenvs.spaces import Spec

_X, _Y, _Z = (1, 0, 0), (0, 1, 0), (0, 0, 1)
_TOOL = (0.08, 0.0, 0.0)  # Where a payload is, on the last link.


class _Link(NamedTuple):
    """`radii` are the RMS distances of the mass from its centre, along x, y and z."""

    joint: str
    axis: tuple[float, ...]
    offset: tuple[float, ...]
    mass: float
    centre: tuple[float, ...]
    radii: tuple[float, ...]
    rotor: float
    viscous: float


_LINKS = (
    _Link("waist", _Z, (0, 0, 0), 4.0, (0.01, 0, 0.09), (0.04, 0.04, 0.05), 0.4, 8.0),
    _Link("shoulder", _Y, (0.04, 0, 0.14), 3.6, (0, 0.02, 0.18), (0.03, 0.03, 0.13), 0.5, 10.0),
    _Link("elbow", _Y, (0, 0, 0.4), 2.2, (0.06, -0.01, 0), (0.06, 0.03, 0.03), 0.2, 4.0),
    _Link("forearm", _X, (0.17, 0, 0), 1.2, (0.09, 0, 0.005), (0.06, 0.02, 0.02), 0.05, 1.0),
    _Link("wrist", _Y, (0.19, 0, 0), 0.7, (0.03, 0.005, 0), (0.03, 0.02, 0.02), 0.04, 0.8),
    _Link("flange", _X, (0.09, 0, 0), 0.3, (0.03, 0, 0.005), (0.02, 0.02, 0.015), 0.02, 0.4),
)


@dataclass(frozen=True)
class Arm(Model[Tree]):
    """The true arm, which holds a `payload` in kg as a point mass."""

    payload: float
    gravity: float
    period: float

    tolerance = 2e-6

    @classmethod
    def build(cls, payload: float = 0.0, gravity: float = 9.81, dt: float = 0.02) -> Self:
        """An arm with checked parameters."""
        return cls(
            arrays.between("payload", payload, 0.0),
            arrays.between("gravity", gravity, 0.0),
            arrays.positive("dt", dt),
        )

    @cached_property
    def body(self) -> Tree:  # type: ignore[override]
        """Its links and joints."""
        n, (joints, axes, offsets, *_, rotor, viscous) = len(_LINKS), zip(*_LINKS, strict=True)
        inertias = []
        for link in _LINKS:
            second = link.mass * np.square(link.radii)
            inertias.append(body(link.mass, link.centre, np.diag(second.sum() - second)))
        inertias[-1] += body(self.payload, _TOOL, np.zeros((3, 3)))
        return Tree.of(
            range(-1, n - 1),
            [False] * n,
            range(n),
            joints,
            axes=axes,
            offsets=offsets,
            inertias=inertias,
            rotor=rotor,
            viscous=viscous,
            gravity=[0, 0, -self.gravity],
        )

    @cached_property
    def spec(self) -> Spec:  # type: ignore[override]
        n = len(_LINKS)
        return Spec(2 * n, n, self.period, coordinates=n, angles=tuple(range(n)))
