"""A twin that is a tree of rigid links."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement as pairs_of
from itertools import compress
from typing import Any, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.mechanics.rigid_tree import RigidTree
from neuroenvs.mechanics.tree import (
    MOST_JOINTS,
    Tree,
    about_centre,
    inertia_entries,
    pseudo_inertia,
)
from neuroenvs.spaces import Spec
from neuroenvs.storage import Tensors
from neuroenvs.symbolic.text import numbers
from neuroenvs.twins.adaptation import NARROW, RIDGE, WIDE, Leeway, entries
from neuroenvs.twins.mechanical import MechanicalTwin
from neuroenvs.twins.parameters import Parameter, labelled, link_parameters

_PAYLOAD = 0.1  # Its likely mass and size, of the whole tree's.
_SYMMETRIC = np.array([np.outer(a, b) + np.outer(b, a) for a, b in pairs_of(np.eye(4), 2)]) / 2
_FORCES = ("rotor", "viscous", "dry", "load")  # Each is positive, or absent.


@dataclass(frozen=True, eq=False, repr=False)
class TreeTwin(MechanicalTwin):
    """Hinges and slides in three dimensions.

    `doubts` are changes of the tree's values, end to end, that its data would allow as well. They
    serve the verdict of a fit, and are not saved.
    """

    structure = "tree"
    FIRST = 2  # Of its `vector` that is its tree's, after dt and the tolerance.
    tree: Tree
    doubts: Array | None = None

    @property
    def contents(self) -> str:
        return f"{len(self.tree)} rigid links{self.extras}"

    @cached_property
    def equation(self) -> RigidTree:
        return self.tree.equation(self.spec, networks=self.architectures, hidden=(*self.hidden,))

    @cached_property
    def values(self) -> dict[str, Any]:
        return {"dt": self.dt, "tolerance": self.tolerance} | self.tree.values | self.weights

    def repeats(self, angle: int) -> bool:
        limited = np.isfinite(self.tree.limits[:, angle]).any()
        return not (self.tree.slides[angle] or self.tree["stiffness"][angle] or limited)

    @cached_property
    def stops(self) -> Array:
        stops = super().stops.copy()
        stops[:, : len(self.tree)] = stops[:, : len(self.tree)].clip(*self.tree.limits)
        return stops

    def leeway(self) -> dict[str, Leeway]:
        """A link at a tip may take up a payload, and each stays a body that could be built."""
        tree, n = self.tree, len(self.tree)
        pseudo, links = pseudo_inertia(tree["inertias"]), np.zeros((n, 10, n, 10))
        length, mass = np.linalg.norm(tree["offsets"], axis=1).sum(), pseudo[:, 3, 3].sum()
        payload = _PAYLOAD * mass * np.diag([(_PAYLOAD * length) ** 2] * 3 + [1])
        for i in range(n):
            share, own = (NARROW, pseudo[i]) if i in tree.parents else (WIDE, pseudo[i] + payload)
            root = np.linalg.cholesky(own + RIDGE * mass * np.eye(4))
            changes = share * inertia_entries(root @ _SYMMETRIC @ root.T)
            links[i, :, i] = changes.T @ changes
        bodies = np.moveaxis(pseudo_inertia(np.eye(10 * n).reshape(-1, n, 10)), 0, -1)
        return {"inertias": Leeway(links.reshape(10 * n, -1), (bodies,))} | {
            name: Leeway(NARROW * tree[name], (entries(tree[name]),))
            for name in ("rotor", "viscous", "dry")
        }

    def physical(self) -> Iterator[Parameter]:
        """The geometry is taken as given, and so is the first gain, which sets the scale."""
        tree, joints = self.tree, self.state_names[: len(self.tree)]
        sizes = np.sqrt(self.leeway()["inertias"].doubt.diagonal())
        yield from link_parameters(self.places["inertias"], joints, sizes.reshape(-1, 10))
        driven = np.greater_equal(tree.motors, 0)
        for name in (*_FORCES, "stiffness", "bias", "gains"):
            present = driven if name == "gains" else (tree[name] != 0) | (name in _FORCES[:2])
            sizes = tree[name] * np.where(name == "gains", WIDE * (driven.cumsum() > 1), 1)
            own = self.places[name][present], compress(joints, present), sizes[present]
            kind = "gain" if name == "gains" else name
            yield from labelled(kind, *own, 0.0 if name in _FORCES else -np.inf)
        yield from super().physical()

    def prior(self) -> Array:
        """The entries of a link's inertia change together."""
        covariance, places = super().prior(), [parameter.place for parameter in self.declared]
        own = np.searchsorted(places, self.places["inertias"].ravel())
        covariance[np.ix_(own, own)] = self.leeway()["inertias"].doubt
        return covariance

    def laws(self) -> str:
        tree, joints = self.tree, self.state_names
        lines = [
            "M(q) q'' + C(q, q') + G(q) = f, for rigid links as they lie at q = 0, "
            f"with gravity {numbers(tree['gravity'])}"
        ]
        for i, parent in enumerate(tree.parents):
            mass, centre, rotational = about_centre(tree["inertias"][i])
            axis = tree["axes"][i] / np.linalg.norm(tree["axes"][i])
            mount = joints[parent] if parent >= 0 else "the base"
            lines += [
                f"{joints[i]} {'slides along' if tree.slides[i] else 'turns about'} "
                f"{numbers(axis)}, at {numbers(tree['offsets'][i])} from {mount}",
                f"  mass {mass:.4g} at {numbers(centre)}, principal inertias "
                f"{numbers(np.linalg.eigvalsh(rotational))}, rotor inertia {tree['rotor'][i]:.4g}",
                f"  f[{joints[i]}] = {self._force(i)}",
            ]
        return "\n".join([*lines, *self.network_lines()])

    def _force(self, i: int) -> str:
        tree, q, v = self.tree, self.state_names[i], self.state_names[len(self.tree) + i]
        action = self.action_names[tree.motors[i]] if tree.motors[i] >= 0 else ""
        lags = enumerate(tree["gains"][i] * tree["lags"] * bool(action))
        motor = [(gain, f" * {action}" + f"[t-{lag}]" * bool(lag)) for lag, gain in lags]
        sign = f" * {v} / sqrt({v}^2 + {tree['widths'][i] ** 2:.4g})"
        laws = {"bias": "", "stiffness": f" * {q}", "viscous": f" * {v}", "dry": sign}
        laws["load"] = f" * abs({_sum(motor)}){sign}"
        own = [(tree[name][i] * (-1 if law else 1), law) for name, law in laws.items()]
        return _sum(motor + own)

    def parts(self) -> tuple[dict[str, Any], Tensors]:
        (architecture, weights), tree = super().parts(), self.tree
        fields = {name: getattr(tree, name) for name in ("parents", "slides", "motors", "names")}
        values = {f"tree.{k}": v for k, v in (tree.values | {"limits": tree.limits}).items()}
        return architecture | fields, weights | values

    @classmethod
    def from_parts(cls, spec: Spec, architecture: dict[str, Any], tensors: Tensors) -> Self:
        n = arrays.count("coordinates", spec.coordinates, 1, MOST_JOINTS)
        values = {k.removeprefix("tree."): v for k, v in tensors.items() if k.startswith("tree.")}
        limits = arrays.floats("limits", values.pop("limits")).reshape(2, n)
        lags = spec.held // spec.actions if spec.actions else 1
        tree = Tree.of(
            [arrays.count("parent", architecture["parents"][i], -1, i - 1) for i in range(n)],
            arrays.vector("slides", np.array(architecture["slides"], float), n),
            [
                arrays.count("motor", architecture["motors"][i], -1, spec.actions - 1)
                for i in range(n)
            ],
            map(str, architecture["names"]),
            limits,
            lags=arrays.vector("lags", values.pop("lags"), lags),
            **{name: arrays.finite(name, value) for name, value in values.items()},
        )
        return cls(spec, tree, **cls.shared_fields(spec, architecture, tensors))


def _sum(terms: list[tuple[float, str]]) -> str:
    text = "".join(f" {'-+'[int(c > 0)]} {abs(c):.4g}{factor}" for c, factor in terms if c)
    return text.removeprefix(" + ").strip() or "0"
