"""A tree of rigid links on hinges and slides, as numbers."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from neuroenvs.arrays import Array, unbounded
from neuroenvs.mechanics.rigid_tree import RigidTree
from neuroenvs.spaces import Spec

MOST_JOINTS = 16
GRAVITY = 9.81
_PER_JOINT = {"rotor": 0, "viscous": 0, "dry": 0, "load": 0, "stiffness": 0, "bias": 0}
_PER_JOINT |= {"widths": 1, "gains": 1}
_ROWS, _COLUMNS = [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]


@dataclass(frozen=True, eq=False)
class Tree:
    """Joint i carries link i. At q = 0, a link has the world's axes, and its joint as origin.

    A joint is pushed by motor + bias − stiffness q − viscous v − (dry + load |motor|) s, where
    motor = gain Σₖ lags[k] u[t − k] and s = v / √(v² + width²).

    Attributes:
        parents: The link that each joint is mounted on, which comes before it, or −1 for the base.
        slides: Whether each joint slides along its axis, or else turns about it.
        motors: The action that drives each joint, or −1 for none.
        values: "axes" (n, 3); "offsets" (n, 3) from the parent's origin; "inertias" (n, 10), which
            are the mass, the mass times its centre, and xx, yy, zz, xy, xz, yz about the origin;
            "gravity" (3,); "lags"; and "rotor", "viscous", "dry", "widths", "load", "stiffness",
            "bias" and "gains", each (n,).
        names: The joints' names in a robot file, if there was one.
        limits: Their lowest and highest positions (2, n) there. The motion does not stop at them.
    """

    parents: tuple[int, ...]
    slides: tuple[bool, ...]
    motors: tuple[int, ...]
    values: dict[str, Array]
    names: tuple[str, ...]
    limits: Array

    @classmethod
    def of(
        cls,
        parents: Any,
        slides: Any,
        motors: Any,
        names: Any = (),
        limits: Array | None = None,
        **values: Any,
    ) -> Self:
        """A tree with these `values`. Others are zero, or 1 for gains, widths and the one lag."""
        n = len(parents)
        usual = {"axes": np.eye(3)[[2] * n], "offsets": np.zeros((n, 3))}
        usual |= {"inertias": np.zeros((n, 10)), "gravity": np.array([0, 0, -GRAVITY])}
        usual |= {name: np.full(n, value) for name, value in _PER_JOINT.items()}
        own = {
            k: np.broadcast_to(values.pop(k, v), v.shape).astype(float) for k, v in usual.items()
        }
        own["lags"] = np.array(values.pop("lags", [1.0]), float)
        if values:
            raise TypeError(f"a tree has no {', '.join(values)}")
        structure = tuple(map(int, parents)), tuple(map(bool, slides)), tuple(map(int, motors))
        return cls(*structure, own, tuple(names), unbounded(n) if limits is None else limits)

    def __getitem__(self, name: str) -> Array:
        return self.values[name]

    def __len__(self) -> int:
        return len(self.parents)

    def changed(self, **values: Any) -> Self:
        """The tree with some other `values`."""
        return replace(
            self, values=self.values | {k: np.array(v, float) for k, v in values.items()}
        )

    @property
    def vector(self) -> Array:
        """Its values, end to end."""
        return np.concatenate([value.ravel() for value in self.values.values()])

    def unpacked(self, vectors: Any) -> dict[str, Any]:
        """Arrays shaped like its values, from vectors (..., P)."""
        ends = np.cumsum([value.size for value in self.values.values()])
        parts = zip(self.values.items(), np.split(vectors, ends[:-1], axis=-1), strict=True)
        return {name: part.reshape(*part.shape[:-1], *value.shape) for (name, value), part in parts}

    def moved(self, change: Array) -> Self:
        """The tree with this added to its `vector`."""
        return self.changed(**self.unpacked(self.vector + change))

    def equation(self, spec: Spec, **networks: Any) -> RigidTree:
        """Its step, whose parameters are its `values` with "dt" and "tolerance"."""
        dry = bool(self["dry"].any() or self["load"].any())
        return RigidTree(spec, self.parents, self.slides, self.motors, dry, **networks)

    def poses(self, q: Array) -> tuple[Array, Array]:
        """The links' rotations (..., n, 3, 3) and origins (..., n, 3) at positions (..., n)."""
        rotations = {-1: np.broadcast_to(np.eye(3), (*q.shape[:-1], 3, 3))}
        origins = {-1: np.zeros((*q.shape[:-1], 3))}
        axes = self["axes"] / np.linalg.norm(self["axes"], axis=1, keepdims=True)
        for i, (parent, axis) in enumerate(zip(self.parents, axes, strict=True)):
            shift = self["offsets"][i] + self.slides[i] * q[..., i, None] * axis
            origins[i] = origins[parent] + (rotations[parent] @ shift[..., None])[..., 0]
            angle, skew = q[..., i, None, None] * (not self.slides[i]), np.cross(np.eye(3), axis)
            turn = np.eye(3) + np.sin(angle) * skew + (1 - np.cos(angle)) * skew @ skew
            rotations[i] = rotations[parent] @ turn
        links = range(len(self))
        return np.stack([rotations[i] for i in links], -3), np.stack(
            [origins[i] for i in links], -2
        )


def pseudo_inertia(inertias: Array) -> Array:
    """∫ [x, 1] [x, 1]ᵀ dm (..., 4, 4), which is positive definite for any real body.

    See Wensing, Kim and Slotine, Linear Matrix Inequalities for Physically Consistent Inertial
    Parameter Identification.
    """
    matrix = np.zeros((*inertias.shape[:-1], 4, 4))
    matrix[..., _ROWS, _COLUMNS] = matrix[..., _COLUMNS, _ROWS] = -inertias[..., 4:]
    matrix[..., range(3), range(3)] += inertias[..., 4:7].sum(axis=-1, keepdims=True) / 2
    matrix[..., 3, :3] = matrix[..., :3, 3] = inertias[..., 1:4]
    matrix[..., 3, 3] = inertias[..., 0]
    return matrix


def inertia_entries(pseudo: Array) -> Array:
    """Undo `pseudo_inertia`."""
    second = pseudo[..., :3, :3]
    rotational = np.trace(second, axis1=-2, axis2=-1)[..., None, None] * np.eye(3) - second
    return np.concatenate([pseudo[..., 3, [3, 0, 1, 2]], rotational[..., _ROWS, _COLUMNS]], axis=-1)


def body(mass: float, centre: Any, rotational: Any) -> Array:
    """The ten numbers of a body, from its 3 × 3 inertia about its centre of mass."""
    point, rotational = np.append(centre, 1.0), np.asarray(rotational, float)
    pseudo = mass * np.outer(point, point)
    pseudo[:3, :3] += np.trace(rotational) / 2 * np.eye(3) - rotational
    return inertia_entries(pseudo)


def about_centre(inertia: Array) -> tuple[float, Array, Array]:
    """Undo `body`."""
    pseudo = pseudo_inertia(inertia)
    mass, centre = float(inertia[0]), inertia[1:4] / (inertia[0] or 1.0)
    second = pseudo[:3, :3] - mass * np.outer(centre, centre)
    return mass, centre, np.trace(second) * np.eye(3) - second
