"""A twin of a body that flies, tumbles, slides and rolls on the ground."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.data import poses
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.mechanics.body import MOST_JOINTS, MOST_POINTS, Body
from neuroenvs.mechanics.free_chain import FreeChain
from neuroenvs.mechanics.tree import about_centre
from neuroenvs.spaces import QUATERNION, Spec
from neuroenvs.storage import Tensors
from neuroenvs.symbolic.text import numbers
from neuroenvs.twins.adaptation import WIDE, Leeway, entries
from neuroenvs.twins.parameters import Parameter, labelled, link_parameters
from neuroenvs.twins.twin import Twin

MOST_SUBSTEPS = 1000
_INPUTS = ("force", "torque", "force in its own axes", "torque in its own axes")


@dataclass(frozen=True, eq=False, repr=False)
class FreeBodyTwin(Twin, SymbolicDynamics):
    """A `Body`, whose base has the mass 1."""

    structure = "free-body"
    body: Body

    @cached_property
    def equation(self) -> FreeChain:
        return self.body.equation(self.spec)

    @cached_property
    def values(self) -> dict[str, Any]:
        return {"dt": self.dt} | self.body.values

    @property
    def has_network(self) -> bool:
        return False

    @cached_property
    def domain(self) -> Array:
        """The ground is the same everywhere, and a quaternion's sign means nothing."""
        limits = super().domain
        limits[:, : QUATERNION.stop] = arrays.unbounded(QUATERNION.stop)
        return limits

    @cached_property
    def scales(self) -> Array | None:
        if (scales := super().scales) is not None:
            scales[QUATERNION] = 1.0
        return scales

    def _latest(self, rows: Array, actions: Array) -> Array:
        """An impact defeats a filter, so a missing velocity is the slope of the last poses."""
        rows = self.spec.space.checked("measured", rows[-3:])
        if rows.shape[1] == self.spec.bare:
            return np.array(rows[-1])
        rows[:, QUATERNION] = poses.continuous(
            rows[:, QUATERNION], "measured, row", range(len(rows))
        )
        order: Any = len(rows) - 1
        rates = np.gradient(rows, self.dt, axis=0, edge_order=order) if order else 0 * rows
        return self.spec.space.join(rows, poses.velocities(rows, rates))[-1]

    @property
    def repeating(self) -> tuple[int, ...]:
        return self.spec.angles

    @property
    def contents(self) -> str:
        joints, points = len(self.body.slides), int(self.body["counts"].sum())
        return f"a free body with {f'{joints} joint(s) and ' * bool(joints)}{points} contact points"

    def leeway(self) -> dict[str, Leeway]:
        inputs, viscous = self.body["inputs"].ravel(), self.body["viscous"]
        return {
            "inputs": Leeway(WIDE * inputs),
            "viscous": Leeway(WIDE * viscous, (entries(viscous),)),
        }

    def physical(self) -> Iterator[Parameter]:
        """The shape and the inertias are taken as given."""
        body, joints = self.body, self.state_names[QUATERNION.stop : self.spec.space.positions.stop]
        links = ["base", *joints]
        yield from link_parameters(self.places["inertias"], links, 0 * body["inertias"])
        yield from labelled("gravity", self.places["gravity"][2], "z", WIDE * body["gravity"][2])
        for name in ("friction", "stiffness", "relaxation"):
            yield from labelled(name, self.places[name], [""], WIDE * body[name], 0.0)
        yield Parameter("restitution", int(self.places["restitution"]), WIDE, 0.0, 1.0)
        for name, labels in {"viscous": ["motion", "spin", *joints], "dry": joints}.items():
            yield from labelled(name, self.places[name], labels, body[name], 0.0)
        wrenches = [f"{kind} {axis}" for kind in _INPUTS for axis in "xyz"] + joints
        labels = [f"{wrench},{action}" for wrench in wrenches for action in self.action_names]
        yield from labelled("gain", self.places["inputs"], labels, body["inputs"].ravel())

    def laws(self) -> str:
        body, names = self.body, self.state_names[QUATERNION.stop :]
        lines = [
            f"gravity {numbers(body['gravity'])}, and the ground at z = {body['ground']:.4g}",
            f"friction {body['friction']:.4g}, restitution {body['restitution']:.4g}",
            f"a point at the depth d is pushed by mass * {body['stiffness']:.4g} * "
            f"(d + ({body['relaxation']:.4g} + d / {body['escape']:.4g}) * d')",
            f"viscous drag {body['viscous'][0]:.4g} on the motion, "
            f"{body['viscous'][1]:.4g} on the spin",
            f"the velocities trail the positions by {body['lag']:.4g}",
        ]
        for i, points in enumerate(body.shape):
            mass, centre, inertia = about_centre(body["inertias"][i])
            if i:
                lines += [
                    f"{names[i - 1]} {'slides along' if body.slides[i - 1] else 'turns about'} "
                    f"{numbers(body['axes'][i - 1])} at {numbers(body['offsets'][i - 1])}, with "
                    f"friction {body['viscous'][i + 1]:.4g} viscous, {body['dry'][i - 1]:.4g} dry"
                ]
            lines += [
                f"link {i}: mass {mass:.4g} at {numbers(centre)}, with principal inertias "
                f"{numbers(np.linalg.eigvalsh(inertia))}",
                f"  its shape is within {body['radii'][i]:.4g} of the hull of:",
                *(f"    {numbers(point)}" for point in points),
            ]
        for name, gains in zip(self.action_names, body["inputs"].T, strict=True):
            *wrenches, joints = np.split(gains, [3, 6, 9, 12])
            parts = zip((*_INPUTS, "joint forces"), (*wrenches, joints), strict=True)
            text = ", ".join(f"{kind} {numbers(part)}" for kind, part in parts if part.any())
            lines.append(f"{name} gives: {text or 'nothing'}")
        return "\n".join(lines)

    def parts(self) -> tuple[dict[str, Any], Tensors]:
        tensors = {f"body.{name}": np.ravel(value) for name, value in self.body.values.items()}
        return {"slides": self.body.slides}, tensors

    @classmethod
    def from_parts(cls, spec: Spec, architecture: dict[str, Any], tensors: Tensors) -> Self:
        slides = architecture["slides"]
        arrays.count("the number of joints", len(slides), 0, MOST_JOINTS)
        blank = Body.of(slides, spec.actions)
        body = blank.changed(
            **{
                name: arrays.vector(name, tensors[f"body.{name}"], value.size).reshape(value.shape)
                for name, value in blank.values.items()
            }
        )
        # The kernels trust these as the lengths of their loops.
        arrays.between("substeps", body["substeps"], 1, MOST_SUBSTEPS)
        for count in body["counts"]:
            arrays.between("each of counts", count, 0, MOST_POINTS)
        if body.spec(spec.dt) != spec:
            raise ValueError(f"its spec is not that of a free body with {len(slides)} joint(s)")
        return cls(spec, body)
