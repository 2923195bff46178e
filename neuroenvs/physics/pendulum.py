"""A planar chain of n rigid links, with θᵢ the absolute angle from hanging straight down.

    Σⱼ Aᵢⱼ cos(θᵢ − θⱼ) θ̈ⱼ = Qᵢ − Σⱼ Aᵢⱼ sin(θᵢ − θⱼ) θ̇ⱼ² − bᵢ sin θᵢ

A = Wᵀ diag(m) W + diag(I) and b = g Wᵀ m, where W[k, i] is the lever of angle i on link k's centre
of mass. Q holds the torques and the damping.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

import casadi
import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array, Integers
from neuroenvs.models.mechanism import Linkage
from neuroenvs.models.model import Model
from neuroenvs.models.parameters import Parameter
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Code
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number
from neuroenvs.symbolic.variables import Variable

MOST_LINKS = 32
_PER_LINK = {"mass": "kg", "length": "m", "com": "m", "inertia": "kg m^2", "damping": "N m s/rad"}
_CARRIED = {"mass": {"inertia": 1}, "length": {"com": 1, "inertia": 2}}  # A link keeps its shape.
PRESETS = {"uniform": (1.0, 1.0, 1.0), "nonuniform": (1.0, 1.5, 2.0)}
"""The masses, which are also the lengths."""


@dataclass(frozen=True)
class Chain(Linkage):
    """Torque and damping act against the link before if it is `jointed`, else against the world."""

    jointed: bool

    def motion(
        self, code: Code, spec: Spec, q: Number, v: Number, u: Variable, p: Parameters
    ) -> tuple[Number, Number]:
        n = spec.coordinates
        code, relative = code.sized(n), casadi.sparsify(np.eye(n) - self.jointed * np.eye(n, k=-1))
        torques = relative.T @ (u.value - p["damping"].value * (relative @ v))
        force = code.array(n, value=torques - p["weight"].value * casadi.sin(q))
        sine, cosine, square = (
            code.array(n, value=x) for x in (casadi.sin(q), casadi.cos(q), v**2)
        )
        mass, inertia = code.array(n, n), p["inertia"]
        for i in code.range(n):
            mass[i, i], own = inertia[i, i], code.array(value=force[i])
            sin, cos, squared = sine[i], cosine[i], square[i]
            for j in code.range(i):
                mass[i, j] = inertia[i, j] * (cos * cosine[j] + sin * sine[j])
                lever = inertia[i, j] * (sin * cosine[j] - cos * sine[j])
                own.value -= lever * square[j]
                force[j] += lever * squared
            force[i] = own.value
        return mass, force.value


@dataclass(frozen=True)
class Pendulum(Model[Chain]):
    """The true pendulum. `Pendulum.build` checks parameters and fills them in from a preset."""

    mass: tuple[float, ...]
    length: tuple[float, ...]
    com: tuple[float, ...]
    inertia: tuple[float, ...]
    damping: tuple[float, ...]
    gravity: float
    coupling: str
    period: float

    tolerance = 2e-6

    @classmethod
    def build(
        cls,
        preset: str = "uniform",
        *,
        mass: Any = None,
        length: Any = None,
        com: Any = None,
        inertia: Any = None,
        damping: Any = None,
        gravity: float = 10.0,
        coupling: str = "link",
        dt: float = 0.05,
    ) -> Self:
        """A pendulum with one entry per link in each list; a single number serves every link.

        What is not given follows the preset: point masses at the links' ends for "uniform", and
        even rods for "nonuniform".
        """
        rods = arrays.choice("preset", preset, PRESETS) == "nonuniform"
        n = _links(mass=mass, length=length, com=com, inertia=inertia, damping=damping)
        usual = PRESETS[preset] if n == len(PRESETS[preset]) else np.linspace(1, 1 + rods, n)

        def per_link(name: str, value: Any, default: Any) -> Array:
            return arrays.nonnegative(name, default if value is None else value, n)

        mass, length = per_link("mass", mass, usual), per_link("length", length, usual)
        arrays.positive("mass", mass.min())
        arrays.positive("length", length.min())
        pendulum = cls(
            mass=tuple(mass.tolist()),
            length=tuple(length.tolist()),
            com=tuple(per_link("com", com, length / 2 if rods else length).tolist()),
            inertia=tuple(per_link("inertia", inertia, rods * mass * length**2 / 12).tolist()),
            damping=tuple(per_link("damping", damping, 1.0).tolist()),
            gravity=arrays.between("gravity", gravity, 0.0),
            coupling=arrays.choice("coupling", coupling, ("link", "joint")),
            period=arrays.positive("dt", dt),
        )
        if np.linalg.matrix_rank(pendulum.values["inertia"]) < n:
            raise ValueError("a link with com = 0 needs a positive inertia, or nothing resists it")
        return pendulum

    @cached_property
    def spec(self) -> Spec:  # type: ignore[override]
        n = len(self.mass)
        return Spec(2 * n, n, self.period, coordinates=n, angles=tuple(range(n)))

    @cached_property
    def body(self) -> Chain:  # type: ignore[override]
        own = self._inertias(*(np.array(getattr(self, name)) for name in (*_PER_LINK, "gravity")))
        return Chain(self.coupling == "joint").changed(**own)

    @staticmethod
    def _inertias(
        mass: Array, length: Array, com: Array, inertia: Array, damping: Array, gravity: Array
    ) -> dict[str, Array]:
        """The values of the `Chain`, for any leading batch shape."""
        unit = np.eye(mass.shape[-1])
        levers = np.tri(len(unit), k=-1) * length[..., None, :] + unit * com[..., None, :]
        return {
            "inertia": levers.mT @ (mass[..., None] * levers) + unit * inertia[..., None, :],
            "weight": (gravity[..., None, None] * levers.mT @ mass[..., None])[..., 0],
            "damping": damping,
        }

    @cached_property
    def declared(self) -> tuple[Parameter, ...]:
        """Its keywords. Their places count through these, since `vector` is derived from them."""
        joints, found = self.state_names[: len(self.mass)], list[Parameter]()
        for (kind, unit), joint in product(_PER_LINK.items(), joints):
            carries = tuple((f"{other}[{joint}]", k) for other, k in _CARRIED.get(kind, {}).items())
            found.append(
                Parameter(f"{kind}[{joint}]", len(found), 0, 0, unit=unit, carries=carries)
            )
        return (*found, Parameter("gravity", len(found), 0, 0, unit="m/s^2"))

    @property
    def parameters(self) -> dict[str, float]:
        values = [value for name in _PER_LINK for value in getattr(self, name)] + [self.gravity]
        return dict(zip((parameter.name for parameter in self.declared), values, strict=True))

    def entries(self, values: Array) -> tuple[Integers, Array]:
        own = self._inertias(*np.split(values[:, :-1], len(_PER_LINK), axis=1), values[:, -1])  # type: ignore[call-arg]
        places = np.concatenate([self.places[name].ravel() for name in own])
        return places, np.hstack([rows.reshape(len(values), -1) for rows in own.values()])

    @property
    def holding_torque(self) -> Array:
        """The torques in N·m that hold the chain horizontal."""
        weight = self.values["weight"]
        return np.cumsum(weight[::-1])[::-1] if self.body.jointed else weight

    def energy(self, x: Array) -> Array:
        """The energy in joules of states (..., 2n), which is zero when hanging at rest."""
        q, v = x[..., self.spec.space.positions], x[..., self.spec.space.velocities]
        mass = self.values["inertia"] * np.cos(q[..., :, None] - q[..., None, :])
        kinetic: Array = 0.5 * np.einsum("...i,...ij,...j", v, mass, v)
        return kinetic + (1 - np.cos(q)) @ self.values["weight"]


def _links(**lists: Any) -> int:
    given = {name: arrays.finite(name, value) for name, value in lists.items() if value is not None}
    sizes = {name: len(value) for name, value in given.items() if value.ndim}
    if len(set(sizes.values())) > 1:
        found = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise ValueError(f"the link lists must have one entry per link, but {found}")
    name, size = next(iter(sizes.items()), ("mass", 3))
    return arrays.count(f"the number of links in {name}", size, 1, MOST_LINKS)
