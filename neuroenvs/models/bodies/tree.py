"""A tree of rigid links on hinges and slides."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array, Integers, unbounded
from neuroenvs.dynamics import SymbolicDynamics
from neuroenvs.models.bodies.rigid_tree import RigidTree
from neuroenvs.models.inertia import (
    GRAVITY,
    about_centre,
    change_covariance,
    inertia_entries,
    nearest_real,
    pseudo_inertia,
    real_bodies,
)
from neuroenvs.models.parameters import (
    NARROW,
    RIDGE,
    WIDE,
    Dimension,
    Parameter,
    Variation,
    entries,
    link_parameters,
)
from neuroenvs.models.part import Shapes
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.text import numbers

MOST_JOINTS = 16
_PER_JOINT = {"rotor": 0, "viscous": 0, "dry": 0, "load": 0, "stiffness": 0, "bias": 0}
_PER_JOINT |= {"widths": 1, "gains": 1}
_LOSSES = {"rotor": Dimension(1, -1, time=2), "viscous": Dimension(1, -1, time=1)}
_LOSSES |= {"dry": Dimension(1), "load": Dimension()}  # Each is positive, or absent.
_SIGNED = {"stiffness": Dimension(1, -1), "bias": Dimension(1), "gains": Dimension(1, action=-1)}
SHAFT_LOSSES = {f"shaft_{name}": name for name in ("rotor", "viscous", "dry")}
"""Each is like a joint's loss of the other name."""
PER_COUPLING = ("ratios", "shares", *SHAFT_LOSSES)
_PAYLOAD = 0.1  # Its likely mass and size, of the whole tree's.


@dataclass(frozen=True)
class Tree(RigidTree):
    """Joint i carries link i. At q = 0, a link has the world's axes, and its joint as origin.

    A joint is pushed by motor + bias − stiffness q − viscous v − (dry + load |motor|) s, where
    motor = gain Σₖ lags[k] u[t − k] and s = v / √(v² + width²).

    The shaft of a coupling (i, j) turns by q[i] + ratio q[j], with an inertia and friction of its
    own. Joint j gets a share of motor i's force. That equals the ratio if the actions are the
    motors' torques, and is 0 if they were already converted to the joints'.

    Attributes:
        values: "axes" (n, 3); "offsets" (n, 3) from the parent's origin; "inertias" (n, 10);
            "gravity" (3,); "lags"; and "rotor", "viscous", "dry", "widths", "load", "stiffness",
            "bias" and "gains", each (n,); and those that are `PER_COUPLING`.
        names: The joints' names in a robot file, if there was one.
        limits: Their lowest and highest positions (2, n) there. The motion does not stop at them.
    """

    kind = "tree"

    names: tuple[str, ...] = field(default=(), compare=False)
    limits: Any = field(default=None, compare=False)

    @classmethod
    def of(
        cls,
        parents: Any,
        slides: Any,
        motors: Any,
        names: Any = (),
        limits: Array | None = None,
        couplings: Any = (),
        **values: Any,
    ) -> Self:
        """A tree with these `values`. Others are zero, or 1 for gains, widths and the one lag."""
        n = len(parents)
        usual = {"axes": np.eye(3)[[2] * n], "offsets": np.zeros((n, 3))}
        usual |= {"inertias": np.zeros((n, 10)), "gravity": np.array([0, 0, -GRAVITY])}
        usual |= {name: np.full(n, value) for name, value in _PER_JOINT.items()}
        usual |= {name: np.zeros(len(couplings)) for name in PER_COUPLING}
        own = {
            k: np.broadcast_to(values.pop(k, v), v.shape).astype(float) for k, v in usual.items()
        }
        own["lags"] = np.array(values.pop("lags", [1.0]), float)
        if values:
            raise TypeError(f"a tree has no {', '.join(values)}")
        structure = tuple(map(int, parents)), tuple(map(bool, slides)), tuple(map(int, motors))
        ends = unbounded(n) if limits is None else limits
        pairs = tuple((int(i), int(j)) for i, j in couplings)
        return cls(*structure, couplings=pairs, names=tuple(names), limits=ends, values=own)

    def coupled(self, ratios: Mapping[tuple[int, int], float]) -> Self:
        """The tree with these couplings, which have no effect yet."""
        blank = {name: np.zeros(len(ratios)) for name in PER_COUPLING}
        return replace(self, couplings=(*ratios,)).changed(**blank | {"ratios": [*ratios.values()]})

    def transmission(self, name: str = "ratios") -> Array:
        """The matrix (n, n) from joints to shafts, or with "shares", from motors to joints."""
        matrix = np.eye(len(self))
        for pair, value in zip(self.couplings, self[name], strict=True):
            matrix[pair] = value
        return matrix

    def __post_init__(self) -> None:
        object.__setattr__(self, "limits", np.asarray(self.limits, float))

    def __len__(self) -> int:
        return len(self.parents)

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

    def with_unit_axes(self) -> Self:
        """The tree with each axis scaled to length 1."""
        return self.changed(axes=self["axes"] / np.linalg.norm(self["axes"], axis=1, keepdims=True))

    @property
    def structure(self) -> Self:
        rubs = bool(self["dry"].any() or self["load"].any()) if self.values else self.rubs
        return replace(self, rubs=rubs, values={})

    def poses(self, q: Array) -> tuple[Array, Array]:
        """The links' rotations (..., n, 3, 3) and origins (..., n, 3) at positions (..., n)."""
        rotations = {-1: np.broadcast_to(np.eye(3), (*q.shape[:-1], 3, 3))}
        origins = {-1: np.zeros((*q.shape[:-1], 3))}
        axes = self.with_unit_axes()["axes"]
        skews = np.cross(np.eye(3), axes[:, None])
        for i, (parent, axis, skew) in enumerate(zip(self.parents, axes, skews, strict=True)):
            shift = self["offsets"][i] + self.slides[i] * q[..., i, None] * axis
            origins[i] = origins[parent] + (rotations[parent] @ shift[..., None])[..., 0]
            angle = q[..., i, None, None] * (not self.slides[i])
            turn = np.eye(3) + np.sin(angle) * skew + (1 - np.cos(angle)) * skew @ skew
            rotations[i] = rotations[parent] @ turn
        links = range(len(self))
        return np.stack([rotations[i] for i in links], -3), np.stack(
            [origins[i] for i in links], -2
        )

    def carried(self, rotation: Array, origin: Array, q: Array) -> tuple[Array, Array]:
        """The `poses` on a base that has this pose, with that base as the first link."""
        rotation, origin = rotation[..., None, :, :], origin[..., None, :]
        if not len(self):
            return rotation, origin
        rotations, origins = self.poses(q)
        origins = np.insert((rotation @ origins[..., None])[..., 0], 0, 0, axis=-2)
        return np.concatenate([rotation, rotation @ rotations], axis=-3), origin + origins

    def channels(self, spec: Spec) -> list[list[int]]:
        return [driven] if (driven := sorted(set(self.motors) - {-1})) else []

    def entries(self, spec: Spec) -> list[int]:
        lags = np.flatnonzero(self["lags"]).tolist()
        return [lag * spec.actions + j for lag in lags for j in self.motors if j >= 0]

    def retimed(self, spec: Spec, moved: Callable[[int], int]) -> Self:
        m, used = spec.actions, np.flatnonzero(self["lags"])
        later = [moved(int(lag) * m + max(self.motors)) // m for lag in used]
        return self.changed(lags=np.bincount(later, self["lags"][used]))

    def stops(self, spec: Spec) -> Array:
        return np.hstack([self.limits, unbounded(len(self))])

    def shapes(self, spec: Spec) -> Shapes:
        blank = self.of(self.parents, self.slides, self.motors, couplings=self.couplings)
        return {name: value.shape for name, value in blank.values.items()} | {"lags": (-1,)}

    def check(self, spec: Spec) -> None:
        n = arrays.count("coordinates", spec.coordinates, 1, MOST_JOINTS)
        arrays.count(
            "the number of lags", len(self["lags"]), 1, spec.held // (spec.actions or 1) or 1
        )
        if (
            self.limits.shape != (2, n)
            or {len(self.parents), len(self.slides)} != {n}
            or spec.pairs
        ):
            raise ValueError(f"its tree does not have {n} joints and no contacts")
        for i, (parent, motor) in enumerate(zip(self.parents, self.motors, strict=True)):
            arrays.count("parent", parent, -1, i - 1)
            arrays.count("motor", motor, -1, spec.actions - 1)
        for joint in np.ravel(self.couplings).tolist():
            arrays.count("each coupled joint", joint, 0, n - 1)

    def repeats(self, angle: int) -> bool:
        limited = np.isfinite(self.limits[:, angle]).any()
        return not (self.slides[angle] or self["stiffness"][angle] or limited)

    def feasible(self) -> Self:
        inertias = nearest_real(self["inertias"])
        return self if inertias is self["inertias"] else self.changed(inertias=inertias)

    def variations(self, model: SymbolicDynamics) -> dict[str, Variation]:
        return {"inertias": real_bodies(self._covariance())} | {
            name: Variation(NARROW * self[name], (entries(self[name]),))
            for name in ("rotor", "viscous", "dry")
        }

    def correlated(self, model: SymbolicDynamics) -> Iterator[tuple[Integers, Array]]:
        yield model.places["inertias"].ravel(), self._covariance()

    def _covariance(self) -> Array:
        """That of a change of the inertias. A link at a tip may take up a payload."""
        pseudo, n = pseudo_inertia(self["inertias"]), len(self)
        length, mass = np.linalg.norm(self["offsets"], axis=1).sum(), pseudo[:, 3, 3].sum()
        payload = _PAYLOAD * mass * np.diag([(_PAYLOAD * length) ** 2] * 3 + [1])
        links = np.zeros((n, 10, n, 10))
        for i in range(n):
            share, own = (NARROW, pseudo[i]) if i in self.parents else (WIDE, pseudo[i] + payload)
            links[i, :, i] = change_covariance(
                inertia_entries(own + RIDGE * mass * np.eye(4)), share
            )
        return links.reshape(10 * n, -1)

    def parameters(self, model: SymbolicDynamics) -> Iterator[Parameter]:
        """The geometry is taken as given, and so is the first gain, which sets the scale."""
        joints, sizes = model.state_names[: len(self)], np.sqrt(self._covariance().diagonal())
        yield from link_parameters(model.places["inertias"], joints, sizes.reshape(-1, 10))
        driven = [i for i, motor in enumerate(self.motors) if motor >= 0]
        delay = int(np.argmax(self["lags"])) * model.spec.actions
        for name, dimension in (_LOSSES | _SIGNED).items():
            for i in driven if (gain := name == "gains") else range(len(self)):
                value, motor = self[name][i], max(self.motors[i], 0)
                yield Parameter(
                    f"{'gain' if gain else name}[{joints[i]}]",
                    int(model.places[name][i]),
                    abs(value) * (WIDE * (i != driven[0]) if gain else 1),
                    0.0 if name in _LOSSES else -np.inf,
                    unit=dimension.unit(model, i, motor),
                    optional=not gain,
                    absent=not value and name not in ("rotor", "viscous", "gains"),
                    joint=i,
                    entry=gain * (delay + motor),
                )
        for (k, (i, j)), name in product(enumerate(self.couplings), PER_COUPLING):
            value, loss = self[name][k], SHAFT_LOSSES.get(name)
            yield Parameter(
                f"{name if loss else name[:-1]}[{joints[i]},{joints[j]}]",
                int(model.places[name][k]),
                abs(value),
                0.0 if loss else -np.inf,
                unit=_LOSSES[loss].unit(model, i) if loss else "",
                absent=not value,
            )

    def title(self, model: SymbolicDynamics) -> str:
        links = f"{len(self)} rigid links" if len(self) > 1 else "a rigid link"
        return links + " with a transmission" * bool(self.couplings)

    def laws(self, model: SymbolicDynamics) -> list[str]:
        joints = model.state_names
        lines = [
            "M(q) q'' + C(q, q') + G(q) = f, for rigid links as they lie at q = 0, "
            f"with gravity {numbers(self['gravity'])}"
        ]
        axes = self.with_unit_axes()["axes"]
        for i, (parent, axis) in enumerate(zip(self.parents, axes, strict=True)):
            mass, centre, rotational = about_centre(self["inertias"][i])
            mount = joints[parent] if parent >= 0 else "the base"
            lines += [
                f"{joints[i]} {'slides along' if self.slides[i] else 'turns about'} "
                f"{numbers(axis)}, at {numbers(self['offsets'][i])} from {mount}",
                f"  mass {mass:.4g} at {numbers(centre)}, principal inertias "
                f"{numbers(np.linalg.eigvalsh(rotational))}, rotor inertia {self['rotor'][i]:.4g}",
                f"  f[{joints[i]}] = {self._force(model, i)}",
            ]
        for k, (i, j) in enumerate(self.couplings):
            ratio, share, rotor, viscous, dry = (f"{self[name][k]:.4g}" for name in PER_COUPLING)
            lines += [
                f"a shaft turns by {joints[i]} + {ratio} * {joints[j]}, with inertia {rotor}, "
                f"viscous friction {viscous} and dry friction {dry}",
                f"  f[{joints[j]}] also has {share} times the force of the motor at {joints[i]}",
            ]
        return lines

    def _force(self, model: SymbolicDynamics, i: int) -> str:
        q, v = model.state_names[i], model.state_names[len(self) + i]
        action = model.action_names[self.motors[i]] if self.motors[i] >= 0 else ""
        lags = enumerate(self["gains"][i] * self["lags"] * bool(action))
        motor = [(gain, f" * {action}" + f"[t-{lag}]" * bool(lag)) for lag, gain in lags]
        sign = f" * {v} / sqrt({v}^2 + {self['widths'][i] ** 2:.4g})"
        laws = {"bias": "", "stiffness": f" * {q}", "viscous": f" * {v}", "dry": sign}
        laws["load"] = f" * abs({_sum(motor)}){sign}"
        own = [(self[name][i] * (-1 if law else 1), law) for name, law in laws.items()]
        return _sum(motor + own)


def _sum(terms: list[tuple[float, str]]) -> str:
    text = "".join(f" {'-+'[int(c > 0)]} {abs(c):.4g}{factor}" for c, factor in terms if c)
    return text.removeprefix(" + ").strip() or "0"
