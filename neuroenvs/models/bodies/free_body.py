"""A free rigid body, or a chain of them, and the ground beneath it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from neuroenvs import arrays, quaternions
from neuroenvs.arrays import Array
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.bodies.free_chain import WRENCHES, FreeChain
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.inertia import GRAVITY, about_centre, pseudo_inertia
from neuroenvs.models.parameters import (
    WIDE,
    Parameter,
    Variation,
    entries,
    labelled,
    link_parameters,
)
from neuroenvs.models.part import Body, Part, Shapes
from neuroenvs.spaces import BASE, ORIGIN, QUATERNION, Spec
from neuroenvs.symbolic.text import numbers

MOST_SUBSTEPS = 1000
MOST_JOINTS, MOST_POINTS = 3, 32
_INPUTS = ("force", "torque", "force in its own axes", "torque in its own axes")
_INSTANT = 1e-7  # Seconds, for a finite difference.
_CONTACT = {"ground": 0, "friction": 0.3, "restitution": 0, "stiffness": 1e4, "relaxation": 0.005}
_CONTACT |= {"escape": 0.2, "substeps": 4, "tolerance": 1e-5, "lag": 0}


def check_contacts(body: Body, most: int) -> None:
    """Refuse too many substeps, or more than `most` contacts on one link."""
    arrays.between("substeps", body["substeps"], 1, MOST_SUBSTEPS)
    for count in body["counts"]:
        arrays.between("each of counts", count, 0, most)


@dataclass(frozen=True)
class FreeBody(Body):
    """Link 0 is the base, and joint i carries link i + 1 on link i. The world's z points up.

    A link's shape is the convex hull of its points, grown by its radius.

    Attributes:
        slides: Whether each joint slides along its axis, or else turns about it.
        values: "gravity", "inertias", "axes" and "offsets" as in a `Tree`. "viscous", on the base's
            motion, on its spin and on each joint, and the joints' "dry" friction. "inputs", the
            gains of the actions on the base's `WRENCHES` and on the joints. Each link's "points"
            (`MOST_POINTS`, 3), the "counts" of those in use, and "radii". The height of the
            "ground", and its "friction", "restitution", "stiffness" for each unit of mass,
            "relaxation" time and "escape" speed, as `compiled.coulomb` explains them. The
            "substeps" in a step, the "tolerance" of the impulses, and the velocities' "lag".
    """

    kind = "free-body"

    slides: tuple[bool, ...]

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
        return cls(tuple(map(bool, slides)), values=usual).changed(**values)

    def changed(self, **values: Any) -> Self:
        return super().changed(**{k: np.broadcast_to(v, self[k].shape) for k, v in values.items()})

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

    def equation(self, spec: Spec, attached: tuple[Part, ...] = ()) -> FreeChain:
        return FreeChain(spec, self._chain.parents, self.slides)

    def poses(self, q: Array) -> tuple[Array, Array]:
        """The links' rotations (..., links, 3, 3) and origins (..., links, 3) at states."""
        base, joints = quaternions.matrices(q[..., QUATERNION]), q[..., QUATERNION.stop :]
        return self._chain.carried(base, q[..., ORIGIN], joints)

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

    def shapes(self, spec: Spec) -> Shapes:
        arrays.count("the number of joints", len(self.slides), 0, MOST_JOINTS)
        return {name: v.shape for name, v in self.of(self.slides, spec.actions).values.items()}

    def check(self, spec: Spec) -> None:
        check_contacts(self, MOST_POINTS)
        if self.spec(spec.dt) != spec:
            raise ValueError(
                f"its spec is not that of a free body with {len(self.slides)} joint(s)"
            )

    def title(self, model: SymbolicDynamics) -> str:
        joints, points = len(self.slides), int(self["counts"].sum())
        return f"a free body with {f'{joints} joint(s) and ' * bool(joints)}{points} contact points"

    def variations(self, model: SymbolicDynamics) -> dict[str, Variation]:
        return {
            "inputs": Variation(WIDE * self["inputs"].ravel()),
            "viscous": Variation(WIDE * self["viscous"], (entries(self["viscous"]),)),
        }

    def parameters(self, model: SymbolicDynamics) -> Iterator[Parameter]:
        """The shape and the inertias are taken as given."""
        places, joints = model.places, model.state_names[QUATERNION.stop :][: len(self.slides)]
        yield from link_parameters(places["inertias"], ["base", *joints], 0 * self["inertias"])
        gravity = places["gravity"][2], "z", WIDE * self["gravity"][2]
        yield from labelled("gravity", *gravity, unit="m/s^2")
        for name, unit in {"friction": "", "stiffness": "1/s^2", "relaxation": "s"}.items():
            yield from labelled(name, places[name], [""], WIDE * self[name], 0.0, unit)
        yield Parameter("restitution", int(places["restitution"]), WIDE, 0.0, 1.0)
        for name, labels in {"viscous": ["motion", "spin", *joints], "dry": joints}.items():
            yield from labelled(name, places[name], labels, self[name], 0.0)
        wrenches = [f"{kind} {axis}" for kind in _INPUTS for axis in "xyz"] + joints
        labels = [f"{wrench},{action}" for wrench in wrenches for action in model.action_names]
        yield from labelled("gain", places["inputs"], labels, self["inputs"].ravel())

    def laws(self, model: SymbolicDynamics) -> list[str]:
        names = model.state_names[QUATERNION.stop :]
        lines = [
            f"gravity {numbers(self['gravity'])}, and the ground at z = {self['ground']:.4g}",
            f"friction {self['friction']:.4g}, restitution {self['restitution']:.4g}",
            f"a point at the depth d is pushed by mass * {self['stiffness']:.4g} * "
            f"(d + ({self['relaxation']:.4g} + d / {self['escape']:.4g}) * d')",
            f"viscous drag {self['viscous'][0]:.4g} on the motion, "
            f"{self['viscous'][1]:.4g} on the spin",
            f"the velocities trail the positions by {self['lag']:.4g}",
        ]
        for i, points in enumerate(self.shape):
            mass, centre, inertia = about_centre(self["inertias"][i])
            if i:
                lines += [
                    f"{names[i - 1]} {'slides along' if self.slides[i - 1] else 'turns about'} "
                    f"{numbers(self['axes'][i - 1])} at {numbers(self['offsets'][i - 1])}, with "
                    f"friction {self['viscous'][i + 1]:.4g} viscous, {self['dry'][i - 1]:.4g} dry"
                ]
            lines += [
                f"link {i}: mass {mass:.4g} at {numbers(centre)}, with principal inertias "
                f"{numbers(np.linalg.eigvalsh(inertia))}",
                f"  its shape is within {self['radii'][i]:.4g} of the hull of:",
                *(f"    {numbers(point)}" for point in points),
            ]
        for name, gains in zip(model.action_names, self["inputs"].T, strict=True):
            *wrenches, joints = np.split(gains, [3, 6, 9, 12])
            parts = zip((*_INPUTS, "joint forces"), (*wrenches, joints), strict=True)
            text = ", ".join(f"{kind} {numbers(part)}" for kind, part in parts if part.any())
            lines.append(f"{name} gives: {text or 'nothing'}")
        return lines
