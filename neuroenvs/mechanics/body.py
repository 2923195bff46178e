"""A free rigid body, or a chain of them, and the ground beneath it, as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from neuroenvs import quaternions
from neuroenvs.arrays import Array
from neuroenvs.mechanics.free_chain import WRENCHES, FreeChain
from neuroenvs.mechanics.tree import GRAVITY, Tree, about_centre, pseudo_inertia
from neuroenvs.spaces import BASE, ORIGIN, QUATERNION, Spec

MOST_JOINTS, MOST_POINTS = 3, 32
_INSTANT = 1e-7  # Seconds, for a finite difference.
_CONTACT = {"ground": 0, "friction": 0.3, "restitution": 0, "stiffness": 1e4, "relaxation": 0.005}
_CONTACT |= {"escape": 0.2, "substeps": 4, "tolerance": 1e-5, "lag": 0}


@dataclass(frozen=True, eq=False)
class Body:
    """Link 0 is the base, and joint i carries link i + 1 on link i. The world's z points up.

    A link's shape is the convex hull of its points, grown by its radius.

    Attributes:
        slides: Whether each joint slides along its axis, or else turns about it.
        values: "gravity", "inertias", "axes" and "offsets" as in a `Tree`. "viscous", on the base's
            motion, on its spin and on each joint, and the joints' "dry" friction. "inputs", the
            gains of the actions on the base's `WRENCHES` and on the joints. Each link's "points"
            (`MOST_POINTS`, 3), the "counts" of those in use, and "radii". The height of the
            "ground", and its "friction", "restitution", "stiffness" for each unit of mass,
            "relaxation" time and "escape" speed, as `compiled.friction` explains them. The
            "substeps" in a step, the "tolerance" of the impulses, and the velocities' "lag".
    """

    slides: tuple[bool, ...]
    values: dict[str, Array]

    @classmethod
    def of(cls, slides: Sequence[bool], actions: int, **values: Any) -> Self:
        """A body with these `values`. It has no points until it is given a `shape`."""
        n = len(slides)
        shapes = {"inertias": (n + 1, 10), "axes": (n, 3), "offsets": (n, 3), "viscous": (n + 2,)}
        shapes |= {"dry": (n,), "inputs": (WRENCHES + n, actions), "radii": (n + 1,)}
        shapes |= {"counts": (n + 1,), "points": (n + 1, MOST_POINTS, 3)}
        usual = {name: np.array(value, float) for name, value in _CONTACT.items()}
        usual |= {"gravity": np.array([0, 0, -GRAVITY])}
        usual |= {name: np.zeros(shape) for name, shape in shapes.items()}
        return cls(tuple(map(bool, slides)), usual).changed(**values)

    def __getitem__(self, name: str) -> Array:
        return self.values[name]

    def changed(self, **values: Any) -> Self:
        """The body with some other `values`."""
        own = {k: np.array(np.broadcast_to(v, self[k].shape), float) for k, v in values.items()}
        return replace(self, values=self.values | own)

    @property
    def shape(self) -> list[Array]:
        """Each link's points (·, 3)."""
        return [rows[: int(n)] for rows, n in zip(self["points"], self["counts"], strict=True)]

    def shaped(self, shape: Sequence[Array]) -> Self:
        """The body with another `shape`."""
        padded = [np.pad(rows, ((0, MOST_POINTS - len(rows)), (0, 0))) for rows in shape]
        return self.changed(points=padded, counts=list(map(len, shape)))

    @property
    def size(self) -> float:
        """The radius of a ball about the base's centre of mass that holds the base."""
        reach = np.linalg.norm(self.shape[0] - about_centre(self["inertias"][0])[1], axis=1)
        return float(reach.max(initial=0) + self["radii"][0])

    def spec(self, dt: float) -> Spec:
        """That of its step. Each link has a contact flag."""
        n = BASE + len(self.slides)
        hinges = (QUATERNION.stop + i for i, slides in enumerate(self.slides) if not slides)
        sizes = 2 * n + 1, self["inputs"].shape[1]
        return Spec(*sizes, dt, n, tuple(hinges), len(self.slides) + 1, free_base=True)

    def equation(self, spec: Spec) -> FreeChain:
        """Its step, whose parameters are its `values` with "dt"."""
        return FreeChain(spec, self.slides)

    def poses(self, q: Array) -> tuple[Array, Array]:
        """The links' rotations (..., links, 3, 3) and origins (..., links, 3) at states."""
        base, n = quaternions.matrices(q[..., None, QUATERNION]), len(self.slides)
        if not n:
            return base, q[..., None, ORIGIN]
        rotations, origins = self._chain.poses(q[..., QUATERNION.stop :][..., :n])
        origins = np.insert((base @ origins[..., None])[..., 0], 0, 0, axis=-2)
        return np.concatenate([base, base @ rotations], axis=-3), q[..., None, ORIGIN] + origins

    def momenta(self, x: Array) -> tuple[Array, Array, Array]:
        """The centre of mass, its velocity, and the angular momentum about it over the mass."""
        space, pseudo = self.spec(1.0).space, pseudo_inertia(self["inertias"])
        pseudo, q = pseudo / self["inertias"][:, 0].sum(), x[..., space.positions]
        moved = space.retract(q, _INSTANT * x[..., space.velocities])
        now, later = (
            np.concatenate([rotations, origins[..., None]], axis=-1)
            for rotations, origins in map(self.poses, (q, moved))
        )
        rates = (later - now) / _INSTANT
        centre, velocity = ((each @ pseudo)[..., 3].sum(axis=-2) for each in (now, rates))
        moments = np.cross(now @ pseudo, rates, axis=-2).sum(axis=(-1, -3))
        return centre, velocity, moments - np.cross(centre, velocity)

    def placed(self, q: Array) -> list[Array]:
        """Each link's points (..., ·, 3) in the world."""
        rotations, origins = self.poses(q)
        return [
            rows @ rotations[..., i, :, :].swapaxes(-1, -2) + origins[..., i, None, :]
            for i, rows in enumerate(self.shape)
        ]

    @cached_property
    def _chain(self) -> Tree:
        n, own = len(self.slides), {name: self[name] for name in ("axes", "offsets")}
        return Tree.of(range(-1, n - 1), self.slides, [-1] * n, **own)
