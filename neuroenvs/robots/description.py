"""What the files of both formats say of a tree twin."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.models.actuators.servo import Servo
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.forces.stiction import Stiction
from neuroenvs.models.inertia import about_centre
from neuroenvs.robots.elements import UNLIMITED
from neuroenvs.robots.inertia import Principal
from neuroenvs.twins.twin import Twin

_THICKNESS = 0.08  # The radius of a drawn link, over the length of the longest.


class Description:
    """A twin's names, inertias and shapes, and `notes` on how a file differs from it."""

    def __init__(self, twin: Twin[Tree]) -> None:
        self.twin, self.tree, n = twin, _with_losses(twin), len(twin.tree)
        self.servos = {each.joint: each for each in twin.elements if isinstance(each, Servo)}
        self.notes: list[str] = []
        self.names = unique(self.tree.names or twin.state_names[:n])
        self.axes = self.tree["axes"] / np.linalg.norm(self.tree["axes"], axis=1, keepdims=True)
        self.inertias = [Principal.of(*about_centre(row)) for row in self.tree["inertias"]]
        self.limits = self.tree.limits.clip(-UNLIMITED, UNLIMITED)
        self.limited = [bool(np.isfinite(ends).any()) for ends in self.tree.limits.T]
        self.motors = np.array(self.tree.motors)
        self.gains = self.tree["gains"] * self.tree["lags"].sum() * (self.motors >= 0)
        self.action_limits = twin.action_limits.clip(-UNLIMITED, UNLIMITED)
        reach = np.append(np.abs(twin.action_limits).min(axis=0), np.inf)[self.motors]
        self.efforts = np.minimum(reach * np.where(self.gains, np.abs(self.gains), 1), UNLIMITED)
        for i, servo in self.servos.items():
            self.efforts[i] = abs(self.gains[i]) * servo.known.limit or UNLIMITED
        self.rods = [self._rods(i) for i in range(n)]
        lengths = [np.linalg.norm(rod) for rods in self.rods for rod in rods]
        self.radius = _THICKNESS * max(lengths, default=0.25)
        self.note("load-dependent friction is left out", self.tree["load"] * self.gains)
        self.note("dry friction is not smoothed near zero speed", self.tree["dry"])
        self.note("a simulator stops at the limits, which the twin does not", self.limited)
        impossible = [not inertia.possible for inertia in self.inertias]
        self.note("an impossible inertia is replaced by the nearest real one", impossible)
        if self.tree["lags"][1:].any():
            self.notes.append("the delay of the actions is left out")
        sticking = [each.joint for each in twin.elements if isinstance(each, Stiction)]
        self.note("friction does not grow with the load", np.isin(range(n), sticking))
        others = (part for part in twin.attached if not isinstance(part, Servo | Stiction))
        self.notes += [f"this is left out: {part.title(twin)}" for part in others]
        if (order := self._depth_first(-1)) != list(range(n)):
            joints = ", ".join(self.names[i] for i in order)
            self.notes.append(f"a simulator orders the joints by branch, such as {joints}")

    def note(self, text: str, where: Any) -> None:
        """Note something of the joints `where` is not zero, if there are any."""
        if joints := [self.names[i] for i in np.flatnonzero(where)]:
            self.notes.append(f"{text}: {', '.join(joints)}")

    def _children(self, parent: int) -> list[int]:
        return [i for i, other in enumerate(self.tree.parents) if other == parent]

    def _depth_first(self, parent: int) -> list[int]:
        return [k for i in self._children(parent) for k in (i, *self._depth_first(i))]

    def _rods(self, i: int) -> list[Array]:
        """From a joint to each of the next ones, or else through the centre of mass."""
        ends = [self.tree["offsets"][k] for k in self._children(i)] or [2 * self.inertias[i].centre]
        return [end for end in ends if np.linalg.norm(end) > 1e-4]


def _with_losses(twin: Twin[Tree]) -> Tree:
    """The tree with the plain friction that its servos and their gears have."""
    viscous, dry = twin.tree["viscous"].copy(), twin.tree["dry"].copy()
    for each in twin.elements:
        if isinstance(each, Servo):
            viscous[each.joint] += twin.tree["gains"][each.joint] * vars(each.known).get(
                "back_emf", 0
            )
        elif isinstance(each, Stiction):
            dry[each.joint] += each.known.coulomb
    return twin.tree.changed(viscous=viscous, dry=dry)


def unique(names: Iterable[str]) -> list[str]:
    """Names that XML can hold, none twice, and none that Pinocchio keeps for the base."""
    found = ["universe"]
    for name in names:
        name = "".join(letter if letter.isprintable() else "_" for letter in name).strip() or "_"
        while name in found:
            name += "_"
        found.append(name)
    return found[1:]
