"""A floating tree with motors, stops and feet."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, Self

import casadi
import numpy as np

from neuroenvs import arrays, quaternions
from neuroenvs.arrays import Array, Integers
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.bodies.floating import IN_PLANE, UPRIGHT
from neuroenvs.models.bodies.free_body import check_contacts
from neuroenvs.models.bodies.legs import Legs
from neuroenvs.models.bodies.tree import MOST_JOINTS, Tree
from neuroenvs.models.inertia import (
    GRAVITY,
    about_centre,
    change_covariance,
    nearest_real,
    real_bodies,
)
from neuroenvs.models.parameters import (
    NARROW,
    WIDE,
    Parameter,
    Variation,
    entries,
    labelled,
    link_parameters,
)
from neuroenvs.models.part import Body, Part, Shapes
from neuroenvs.spaces import BASE, ORIGIN, QUATERNION, Spec
from neuroenvs.symbolic.code import Code
from neuroenvs.symbolic.equation import constants
from neuroenvs.symbolic.graph import column
from neuroenvs.symbolic.text import numbers

MOST_SPHERES = 8
FAR = 1e6
"""A stop or an effort that is not there."""
USUAL_LAW = (2770.0, 105.0, 0.9, 0.95, 0.001)
"""That of `compiled.soft`: critically damped, with a time constant of 20 ms."""

_PER_JOINT = dict.fromkeys(("rotor", "viscous", "dry", "stiffness", "damping", "bias"), 0.0)
_PER_JOINT |= {"gains": 1.0, "efforts": FAR, "lower": -FAR, "upper": FAR}
_SHARED = {"gravity": (0, 0, -GRAVITY), "ground": 0, "contact": USUAL_LAW, "stop": USUAL_LAW}
_SHARED |= {"delay": 0, "substeps": 4, "order": 1, "onset": 1, "tolerance": 1e-2}
_LAW = {"stiffness": "1/s^2", "damping": "1/s", "first_impedance": "", "impedance": "", "width": ""}
_KINDS = {"gains": "gain", "efforts": "effort"}
_IMPEDANCES = 1e-4, 0.999


@dataclass(frozen=True)
class Walker(Body):
    """Link 0 is the base, and joint i carries link i + 1. The world's z points up.

    A joint is pushed by clip(gain u + bias − stiffness q − damping v, ±effort) − viscous v, and has
    dry friction. So a motor has only a gain, and a servo has its gain as its stiffness too.

    Attributes:
        parents: With `slides` and `motors`, as in a `Tree`.
        upright: Whether it moves in the plane of x and z, and all its joints turn about y.
        values: "gravity", "axes", "offsets" and "inertias" as in a `Tree`, with the base's inertia
            first. Those of the joints' forces, the "lower" and "upper" stops with their
            "stop_compliance", and the "delay" of the actions
            in seconds. The "points" (links, `MOST_SPHERES`, 3) and "radii" of spheres,
            the "counts" of those in use, and each link's "friction" and "compliance". The height
            of the "ground". The laws of "contact" and of a "stop", and their "onset", as
            `compiled.soft` has them. The "substeps", the solver's "tolerance", and the "order"
            of an upright one's rule: 1 for Euler's, 2 for the midpoint's and 4 for Runge-Kutta's.
        names: The joints' names, if they have any.
    """

    kind = "walker"

    parents: tuple[int, ...]
    slides: tuple[bool, ...]
    motors: tuple[int, ...]
    upright: bool = False
    names: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def of(
        cls, parents: Any, motors: Any, slides: Any = False, upright: bool = False, **values: Any
    ) -> Self:
        """A walker with these `values`. It has no spheres until it is `shaped`."""
        n, slides = len(parents), np.resize(slides, len(parents)).tolist()
        shapes = {"offsets": (n, 3), "inertias": (n + 1, 10), "counts": (n + 1,)}
        shapes |= {"points": (n + 1, MOST_SPHERES, 3), "radii": (n + 1, MOST_SPHERES)}
        usual = {name: np.zeros(shape) for name, shape in shapes.items()}
        usual |= {
            "axes": np.eye(3)[[1] * n],
            "friction": np.ones(n + 1),
            "compliance": np.ones(n + 1),
        }
        usual["stop_compliance"] = np.ones(n)
        usual |= {name: np.full(n, value) for name, value in _PER_JOINT.items()}
        usual |= {name: np.array(value, float) for name, value in _SHARED.items()}
        form = tuple(map(int, parents)), tuple(map(bool, slides)), tuple(map(int, motors))
        return cls(*form, upright, values=usual).changed(**values)

    def changed(self, **values: Any) -> Self:
        return super().changed(**{k: np.broadcast_to(v, self[k].shape) for k, v in values.items()})

    @property
    def shape(self) -> list[Array]:
        """Each link's spheres (·, 4), as a centre and a radius."""
        rows = np.concatenate([self["points"], self["radii"][..., None]], axis=2)
        return [own[: int(count)] for own, count in zip(rows, self["counts"], strict=True)]

    def shaped(self, shape: Sequence[Array]) -> Self:
        """The walker with another `shape`."""
        rows = np.array([np.pad(own, ((0, MOST_SPHERES - len(own)), (0, 0))) for own in shape])
        return self.changed(points=rows[..., :3], radii=rows[..., 3], counts=[*map(len, shape)])

    def spec(self, dt: float, actions: int, memory: int = 0) -> Spec:
        """That of its step, with so many past actions. Each link has a contact flag."""
        n, free = len(self.parents), not self.upright
        size, first = n + (BASE if free else len(UPRIGHT)), QUATERNION.stop if free else 3
        angles = [2] * self.upright + [first + i for i in range(n) if not self.slides[i]]
        states = 2 * size + free + memory * actions
        return Spec(states, actions, dt, size, tuple(angles), n + 1, free_base=free)

    def equation(self, spec: Spec, attached: tuple[Part, ...] = ()) -> Legs:
        return Legs(spec, self.parents, self.slides, self.motors)

    @cached_property
    def tree(self) -> Tree:
        """Its limbs, on a base that is held still."""
        shared = ("gravity", "axes", "offsets", "rotor", "viscous", "dry", "gains")
        own = {name: self[name] for name in shared} | {"inertias": self["inertias"][1:]}
        stops = np.array([self["lower"], self["upper"]])
        limits = np.where(np.abs(stops) < FAR, stops, stops * np.inf)
        return Tree.of(self.parents, self.slides, self.motors, self.names, limits, **own)

    @cached_property
    def size(self) -> float:
        """The distance from the base's origin to the furthest joint or centre of mass, at q = 0."""
        origins = self.poses(self._rest)[1]
        centres = origins + [about_centre(inertia)[1] for inertia in self["inertias"]]
        return float(np.linalg.norm([origins, centres], axis=2).max())

    def poses(self, q: Array) -> tuple[Array, Array]:
        """The links' rotations (..., links, 3, 3) and origins (..., links, 3) at states."""
        if self.upright:
            x, z, half, zero = q[..., :1], q[..., 1:2], q[..., 2:3] / 2, 0 * q[..., :1]
            q = np.concatenate([x, zero, z, np.cos(half), zero, np.sin(half), zero, q[..., 3:]], -1)
        base, joints = quaternions.matrices(q[..., QUATERNION]), q[..., QUATERNION.stop :]
        return self.tree.carried(base, q[..., ORIGIN], joints)

    def gaps(self, q: Array) -> list[Array]:
        """How far each link's spheres (..., ·) are above the ground."""
        rotations, origins = self.poses(q)
        return [
            rotations[..., i, 2, :] @ own[:, :3].T
            + origins[..., i, 2:]
            - own[:, 3]
            - self["ground"]
            for i, own in enumerate(self.shape)
        ]

    def mobilities(self) -> tuple[Array, Array]:
        """At q = 0, the diagonal of M⁻¹ for the joints, and its mean at each centre of mass."""
        code, n = Code(), len(self.parents)
        legs = self.equation(self.spec(1.0, max(*self.motors, 0) + 1))
        p = constants(code, {name: v for name, v in self.values.items() if name != "points"})
        q, still = column(self._rest), casadi.SX.zeros(legs.spec.coordinates)
        mass = legs.balance(q, still, casadi.SX.zeros(legs.spec.actions), p)[0]
        inverse, links = np.linalg.inv(casadi.evalf(mass).full()), []
        for surface, inertia in zip(legs.surfaces(code, q, p), self["inertias"], strict=True):
            arm = surface.arm(column(about_centre(inertia)[1]))
            jacobian = casadi.evalf(surface.jacobian(arm)).full()
            links.append(np.trace(jacobian @ inverse @ jacobian.T) / 3)
        return inverse.diagonal()[-n:], np.array(links)

    def with_usual_stops(self) -> Self:
        """With the compliance that gives each stop its impedance at q = 0."""
        return self.changed(stop_compliance=np.abs(self.mobilities()[0]))

    def usual_compliance(self) -> Array:
        """That which gives a link's contact its impedance, whatever the friction."""
        squares = self["friction"] ** 2
        return 2 * squares * (1 + squares) * self.mobilities()[1]

    @property
    def _rest(self) -> Array:
        base = np.zeros(3) if self.upright else np.eye(QUATERNION.stop)[QUATERNION.start]
        return np.append(base, np.zeros(len(self.parents)))

    def unlimited(self, spec: Spec) -> tuple[int, ...]:
        return (0,) if self.upright else super().unlimited(spec)

    def repeats(self, angle: int) -> bool:
        return self.upright and angle == 2

    def shapes(self, spec: Spec) -> Shapes:
        arrays.count("the number of joints", len(self.parents), 1, MOST_JOINTS)
        return {name: v.shape for name, v in self.of(self.parents, self.motors).values.items()}

    def check(self, spec: Spec) -> None:
        check_contacts(self, MOST_SPHERES)
        joints = zip(self.parents, self.motors, self.slides, strict=True)
        for i, (parent, motor, _) in enumerate(joints):
            arrays.count("parent", parent, -1, i - 1)
            arrays.count("motor", motor, -1, spec.actions - 1)
        if self.spec(spec.dt, spec.actions, spec.space.past // max(1, spec.actions)) != spec:
            raise ValueError(f"its spec is not that of a walker with {len(self.parents)} joint(s)")

    def feasible(self) -> Self:
        """An upright one may have other masses that make it so, with the same motion."""
        return self if self.upright else self.changed(inertias=nearest_real(self["inertias"]))

    def correlated(self, model: SymbolicDynamics) -> Iterator[tuple[Integers, Array]]:
        for places, inertia in zip(model.places["inertias"], self["inertias"], strict=True):
            yield places, change_covariance(inertia, WIDE)

    def variations(self, model: SymbolicDynamics) -> dict[str, Variation]:
        found = {
            name: Variation(share * self[name], (entries(self[name]),))
            for name, share in {"friction": WIDE, "viscous": NARROW, "dry": NARROW}.items()
        }
        if not self.upright:
            own = np.array([covariance for _, covariance in self.correlated(model)])
            blocks = np.einsum("ij,iab->iajb", np.eye(len(own)), own)
            found["inertias"] = real_bodies(blocks.reshape(10 * len(own), -1))
        return found

    def parameters(self, model: SymbolicDynamics) -> Iterator[Parameter]:
        """The geometry is taken as given."""
        places, joints = model.places, self.joint_names
        links, size = ["base", *joints], self.size
        sizes = np.sqrt([change_covariance(own, WIDE).diagonal() for own in self["inertias"]])
        for k, parameter in enumerate(link_parameters(places["inertias"], links, sizes)):
            if not self.upright or k % 10 in IN_PLANE:
                yield parameter._replace(logarithmic=not k % 10)
        for name in _PER_JOINT:
            low = -np.inf if name in ("bias", "gains", "lower", "upper") else 0.0
            sizes = WIDE * self[name] * (name not in ("lower", "upper"))
            own = labelled(_KINDS.get(name, name), places[name], joints, sizes, low)
            for parameter, value, motor in zip(own, self[name], self.motors, strict=True):
                absent = abs(value) >= FAR or not value or (name == "gains" and motor < 0)
                yield parameter._replace(
                    absent=absent, deviation=parameter.deviation * (not absent)
                )
        if most := model.spec.space.past * model.dt / max(1, model.spec.actions):
            yield Parameter("delay", int(places["delay"]), model.dt, 0.0, most, "s")
        yield Parameter("ground", int(places["ground"]), NARROW * size, unit="m")
        yield Parameter("onset", int(places["onset"]), 0.0, 0.0, 1.0)
        yield Parameter("gravity[z]", int(places["gravity"][2]), 0.0, unit="m/s^2")
        for name in ("friction", "compliance"):
            own = labelled(name, places[name], links, WIDE * self[name], 0.0)
            yield from (parameter._replace(logarithmic=True) for parameter in own)
        for i, count in enumerate(self["counts"].astype(int)):
            labels = [f"{links[i]},{k + 1}" for k in range(count)]
            yield from labelled("radius", places["radii"][i, :count], labels, 0.0, 0.0, "m")
        for law, (k, (name, unit)) in product(("contact", "stop"), enumerate(_LAW.items())):
            own_name, place = f"{law}_{name}", int(places[law][k])
            if name.endswith("impedance"):
                yield Parameter(own_name, place, NARROW, *_IMPEDANCES)
            else:
                yield Parameter(own_name, place, WIDE * self[law][k], 0.0, np.inf, unit, True)

    @property
    def joint_names(self) -> list[str]:
        """Its `names`, or else q1, …"""
        return [*self.names] or [f"q{i + 1}" for i in range(len(self.parents))]

    def title(self, model: SymbolicDynamics) -> str:
        kind, spheres = "an upright" if self.upright else "a floating", int(self["counts"].sum())
        return f"{kind} tree with {len(self.parents)} joint(s) and {spheres} contact spheres"

    def laws(self, model: SymbolicDynamics) -> list[str]:
        joints = self.joint_names
        lines = [
            f"gravity {numbers(self['gravity'])}, and the ground at z = {self['ground']:.4g}",
            "f = clip(gain * u + bias - stiffness * q - damping * q', -effort, effort) "
            "- viscous * q' - dry * sign(q'), on each joint",
        ]
        for i, (spheres, inertia) in enumerate(zip(self.shape, self["inertias"], strict=True), -1):
            mass, centre, rotational = about_centre(inertia)
            if i < 0:
                lines.append(
                    "the base " + ("moves in the plane of x and z" if self.upright else "is free")
                )
            else:
                mount = joints[self.parents[i]] if self.parents[i] >= 0 else "the base"
                drive = model.action_names[self.motors[i]] if self.motors[i] >= 0 else "nothing"
                lines.append(
                    f"{joints[i]} {'slides along' if self.slides[i] else 'turns about'} "
                    f"{numbers(self['axes'][i])}, at {numbers(self['offsets'][i])} from {mount}, "
                    f"within {numbers(self.tree.limits[:, i])}, driven by {drive}"
                )
            own = rotational[1, 1:2] if self.upright else np.linalg.eigvalsh(rotational)
            lines.append(f"  mass {mass:.4g} at {numbers(centre)}, inertia {numbers(own)}")
            lines += [f"  a sphere of radius {r:.3g} at {numbers(at)}" for *at, r in spheres]
        return lines
