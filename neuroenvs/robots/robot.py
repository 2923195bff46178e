"""What a robot file says: a tree of all its hinges and slides, and what a tree cannot hold."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, Self

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.models.bodies.tree import PER_COUPLING, Tree
from neuroenvs.models.inertia import inertia_entries, pseudo_inertia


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
        welded: The free, planar and ball joints, which are locked in the file's own pose.
        closures: Its loops and couplings.
    """

    efforts: Array = field(kw_only=True)
    servos: Array = field(kw_only=True)
    commands: Array = field(kw_only=True)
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
        return replace(self, **vars(tree), **own)

    @property
    def tree(self) -> Tree:
        """The tree alone."""
        return Tree(**{own.name: getattr(self, own.name) for own in fields(Tree)})
