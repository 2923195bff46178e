"""What a robot file says: a tree of all its hinges and slides, and what a tree cannot hold."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, Self

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.models.bodies.tree import PER_COUPLING, Tree
from neuroenvs.models.bodies.walker import FAR, MOST_SPHERES, Walker
from neuroenvs.models.inertia import body, inertia_entries, pseudo_inertia

_LIGHTEST = 1e-5  # Of the base's mass, which is added to every link.
_DAMPING = 0.02  # Seconds. A first guess at a servo's, over its stiffness.
_DIRECTIONS = np.random.default_rng(0).normal(size=(500, 3))  # In which the ground may lie.


class Closure(NamedTuple):
    """A loop through the named joints, or one of them that `follows` the other."""

    element: str
    joints: frozenset[str]
    follows: bool


@dataclass(frozen=True, eq=False)
class Robot(Tree):
    """A tree with any number of joints.

    Attributes:
        efforts: The lowest and the highest force (2, n) that each joint's motor may give.
        servos: The stiffness (n,) of each joint's <position> actuator, or 0.
        commands: The lowest and the highest targets (2, n) that those take.
        base: The ten numbers of what no joint moves.
        spheres: Rows of a joint or −1 for the base, a centre on its link, a radius and a friction.
        welded: The free, planar and ball joints, which are locked in the file's own pose.
        closures: Its loops and couplings.
    """

    efforts: Array = field(kw_only=True)
    servos: Array = field(kw_only=True)
    commands: Array = field(kw_only=True)
    base: Array = field(default_factory=lambda: np.zeros(10))
    spheres: Array = field(default_factory=lambda: np.zeros((0, 6)))
    welded: tuple[str, ...] = ()
    closures: tuple[Closure, ...] = ()

    def selected(self, kept: Sequence[int]) -> Self:
        """The robot of the `kept` joints, with parents first. The rest are locked at zero."""
        kept, origins = list(kept), np.vstack([self.poses(np.zeros(len(self)))[1], np.zeros(3)])
        carriers, inertias = {-1: -1}, np.zeros((len(self) + 1, 10))
        for i, parent in enumerate(self.parents):
            carriers[i] = i if i in kept else carriers[parent]
            shift = np.eye(4)
            shift[:3, 3] = origins[i] - origins[carriers[i]]
            moved = shift @ pseudo_inertia(self["inertias"][i]) @ shift.T
            inertias[carriers[i]] += inertia_entries(moved)
        parents = [carriers[self.parents[i]] for i in kept]
        whole = [k for k, pair in enumerate(self.couplings) if set(pair) <= set(kept)]
        rows = dict.fromkeys(PER_COUPLING, whole) | dict.fromkeys(("gravity", "lags"), slice(None))
        values = {name: value[rows.get(name, kept)] for name, value in self.values.items()}
        tree = Tree.of(
            [kept.index(parent) if parent >= 0 else -1 for parent in parents],
            [self.slides[i] for i in kept],
            [self.motors[i] for i in kept],
            [self.names[i] for i in kept],
            self.limits[:, kept],
            [[*map(kept.index, self.couplings[k])] for k in whole],
            **values | {"offsets": origins[kept] - origins[parents], "inertias": inertias[kept]},
        )
        own = {name: getattr(self, name)[..., kept] for name in ("efforts", "servos", "commands")}
        spheres = self.spheres.copy()
        for row, i in zip(spheres, spheres[:, 0].astype(int), strict=True):
            row[0] = kept.index(carriers[i]) if carriers[i] >= 0 else -1
            row[1:4] += origins[i] - origins[carriers[i]]
        return replace(self, **vars(tree), **own, base=self.base + inertias[-1], spheres=spheres)

    @property
    def tree(self) -> Tree:
        """The tree alone."""
        return Tree(**{own.name: getattr(self, own.name) for own in fields(Tree)})

    @property
    def walker(self) -> Walker:
        """The robot on a free base. A link with many spheres keeps those that reach furthest."""
        if self.couplings:
            raise ValueError("a walker cannot have a transmission between its joints")
        if self.base[0] <= 0:
            raise ValueError("its base has no mass, so it cannot move freely")
        shared = ("gravity", "axes", "offsets", "rotor", "viscous", "dry", "bias")
        links = [self.spheres[self.spheres[:, 0] == i, 1:] for i in range(-1, len(self))]
        least = _LIGHTEST * self.base[0] * body(1.0, np.zeros(3), _LIGHTEST * np.eye(3))
        found = Walker.of(
            self.parents,
            self.motors,
            self.slides,
            upright=False,
            **{name: self[name] for name in shared},
            inertias=np.vstack([self.base, self["inertias"]]) + least,
            stiffness=self["stiffness"] + self.servos,
            damping=_DAMPING * self.servos,
            gains=np.where(self.servos, self.servos, self["gains"]),
            efforts=np.abs(self.efforts).min(axis=0).clip(max=FAR),
            lower=self.limits[0].clip(-FAR),
            upper=self.limits[1].clip(max=FAR),
            friction=[own[:, 4].max(initial=0) or 1.0 for own in links],
        )
        return replace(found, names=self.names).shaped([_outermost(own[:, :4]) for own in links])


def _outermost(spheres: Array) -> Array:
    """Keep as many spheres as a link holds: those that are lowest in the most orientations."""
    if not len(spheres):
        return spheres
    depths = spheres[:, :3] @ _DIRECTIONS.T + spheres[:, 3:] * np.linalg.norm(_DIRECTIONS, axis=1)
    counts = np.bincount(depths.argmax(axis=0))
    return spheres[
        np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MOST_SPHERES)]
    ]
