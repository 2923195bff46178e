"""The step of a tree of rigid links whose base floats above a flat ground.

A substep moves the positions for a share of its length, applies all forces and impulses there, and
moves them for the rest. A share of ½ is Moreau's midpoint rule, and 0 is the semi-implicit Euler
rule. Inside a step, ν holds the velocity of the base's origin and the base's spin, both in the
world's axes, and then the joints' rates.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import casadi
import numpy as np

from neuroenvs import quaternions
from neuroenvs.arrays import Array
from neuroenvs.compiled.ground import Ground, Substep, Surface
from neuroenvs.compiled.linalg import factorised, solution
from neuroenvs.models.spatial import Link, mass_and_bias
from neuroenvs.spaces import BASE, ORIGIN, QUATERNION, TURN
from neuroenvs.symbolic.code import Algebra, Code, Generator
from neuroenvs.symbolic.equation import Equation, Parameters
from neuroenvs.symbolic.graph import Number, column
from neuroenvs.symbolic.variables import Variable

UPRIGHT = (0, 2, 4)
"""Those of a free base's six velocities that an upright one has: along x and z, and about y."""
IN_PLANE = (0, 1, 3, 5)
"""Those of a link's ten numbers that then matter."""


@dataclass(frozen=True)
class Floating(Equation, ABC):
    """Link 0 is the base, and joint i carries link i + 1.

    Unless the spec has a free base, the positions begin with [x, z, pitch], and all the joints
    turn about y.

    Attributes:
        parents: For each joint, the one that carries it, or −1 for the base.
        slides: Whether each joint slides along its axis, or else turns about it.
    """

    parents: tuple[int, ...]
    slides: tuple[bool, ...]

    @abstractmethod
    def applied(self, q: Number, nu: Number, u: Number, p: Parameters) -> Number:
        """The forces on ν, other than gravity's and those of the `Ground`."""

    def unrolled(
        self, algebra: Algebra, values: Mapping[str, Array], substeps: int
    ) -> Callable[[Parameters, Any, Any], Any]:
        raise ValueError(
            "it has contacts with friction, so its step is a search for impulses and not one "
            "smooth expression: use its `linearize`, `as_torch` or the C export"
        )

    def entered(self, code: Generator, x: Variable) -> tuple[Variable, Variable]:
        """The positions and ν of a state."""
        space, n = self.spec.space, self.spec.coordinates
        q = code.array(
            space.positions.stop, value=self.moved(x[space.positions], casadi.SX.zeros(n))
        )
        nu = code.array(n, value=x[space.velocities])
        if space.free_base:
            nu[TURN] = self.rotation(q.value) @ nu[TURN]
        return q, nu

    def leave(self, x: Variable, q: Variable, nu: Variable) -> None:
        """Undo `entered`."""
        if self.spec.free_base:
            nu[TURN] = self.rotation(q.value).T @ nu[TURN]
        x[self.spec.space.bare] = column(q.value, nu.value)

    def substep(self, ground: Ground, q: Variable, u: Number, lead: Number) -> Number:
        """Advance q and ν, with the forces taken at the share `lead`. Returns the contact flags."""
        code, p, nu, h, n = ground.code, ground.p, ground.nu, ground.h, self.spec.coordinates
        q.value = self.moved(q.value, lead * h * nu.value)
        before, here, mobility = nu.value, q.value, code.array(n, n)
        mass, force = self.balance(here, before, u, p)
        factors = factorised(code, mass)
        mobility.value = casadi.horzcat(*(solution(factors, unit) for unit in np.eye(n)))
        change = code.array(n, value=h * (mobility.value @ force))
        if not casadi.SX(lead).is_zero():
            with code.when(lead):  # Forces at the midpoint keep the energy of a spin.
                nu.value = before + lead * change.value
                change.value = h * (mobility.value @ self.balance(here, nu.value, u, p)[1])
        nu.value = before + change.value
        height = here[2 if self.spec.free_base else 1]
        at = Substep(self.surfaces(code, here, p), height, self.joints(here), before, mobility)
        shift, touched = ground.collide(at)
        self.damp(ground, mass, before)
        q.value = self.moved(here, (1 - lead) * h * nu.value + shift)
        return touched

    def damp(self, ground: Ground, mass: Number, before: Number) -> None:
        """Correct ν for any damping that is implicit."""

    def joints(self, column_: Number) -> Number:
        """The joints' part of the positions, or of ν."""
        return column(*casadi.vertsplit(column_)[column_.numel() - len(self.parents) :])

    def rotation(self, q: Number) -> Number:
        """That of the base."""
        if self.spec.free_base:
            return casadi.blockcat(quaternions.matrix(q[QUATERNION]))
        cosine, sine = casadi.cos(q[2]), casadi.sin(q[2])
        return casadi.blockcat([[cosine, 0, sine], [0, 1, 0], [-sine, 0, cosine]])

    def moved(self, q: Number, step: Number) -> Number:
        """The positions after a small step along ν."""
        if not self.spec.free_base:
            return q + step
        half = step[TURN] * (0.5 + casadi.sumsqr(step[TURN]) / 24)  # The tangent of half the angle.
        turned = column(*quaternions.product(column(1, half), q[QUATERNION]))
        joints = self.joints(q) + self.joints(step)
        return column(q[ORIGIN] + step[ORIGIN], turned / casadi.norm_2(turned), joints)

    def balance(self, q: Number, nu: Number, u: Number, p: Parameters) -> tuple[Number, Number]:
        """M and f in M ν̇ = f."""
        (links, screws), own = zip(*self._links(q, nu, p), strict=True), self._kept(IN_PLANE, 10)
        # Each of the base's velocities is a joint, and the last of those carries it.
        code, n, first = Code(), self.spec.coordinates, len(self._base)
        inertias, forces = code.array(n + 1, 10, value=0), code.array(n + 1, 6, value=0)
        for i, link in enumerate(links):
            inertias[first + i] = inertia = link.inertia(own * p["inertias"][i])
            forces[first + i] = link.force(inertia)
        parents = *range(-1, first - 1), *(first + parent for parent in self.parents)
        axes = code.array(n, 6, value=casadi.horzcat(*screws).T)
        mass, bias = mass_and_bias(code, parents, axes, inertias, forces)
        return mass, self.applied(q, nu, u, p) - bias

    def surfaces(self, code: Code, q: Number, p: Parameters) -> list[Surface]:
        """Those of the links, at these positions."""
        still, flat = casadi.SX.zeros(self.spec.coordinates), self._kept((0, 2), 3)
        surfaces, screws = [], {-1: dict[int, Number]()}
        for i, (link, screw) in enumerate(self._links(q, still, p), -1):
            pose = _stored(code, casadi.horzcat(link.rotation, link.origin))
            if i >= 0:
                screws[i] = screws[self.parents[i]] | {i: _stored(code, screw)}

            def jacobian(arm: Number, screws: dict[int, Number] = screws[i]) -> Number:
                base = casadi.horzcat(casadi.SX.eye(3), -casadi.skew(arm))[:, self._base]
                joints = [casadi.SX(3, 1)] * len(self.parents)
                for j, screw in screws.items():
                    joints[j] = screw[3:] + casadi.cross(screw[:3], arm)
                return casadi.horzcat(base, *joints)[:: 1 if self.spec.free_base else 2, :]

            def arm(point: Number, pose: Number = pose) -> Number:
                return pose @ column(flat * point, 1)

            surfaces.append(Surface(arm, jacobian))
        return surfaces

    @property
    def _base(self) -> list[int]:
        return [*(range(BASE) if self.spec.free_base else UPRIGHT)]

    def _kept(self, in_plane: tuple[int, ...], size: int) -> Any:
        """A factor whose zeros drop from the graph what lies outside an upright base's plane."""
        return casadi.DM(np.isin(range(size), in_plane) | self.spec.free_base)

    def _links(self, q: Number, nu: Number, p: Parameters) -> list[tuple[Link, Number]]:
        """Each link and its joint's screw axis, in a frame that moves with the base's origin."""
        still, flat = casadi.SX.zeros(3), self._kept((0, 2), 3)
        screws = casadi.SX.eye(BASE)[[3, 4, 5, 0, 1, 2], self._base]  # ν has its spin last.
        spin = casadi.densify(screws @ nu[: len(self._base)])[:3]
        motion = column(spin, still), column(still, -flat * p["gravity"].value)
        found = [(Link(self.rotation(q), still, *motion), screws)]
        motions = casadi.horzcat(self.joints(q), self.joints(nu), casadi.SX(len(self.parents), 1))
        for i, (parent, slides) in enumerate(zip(self.parents, self.slides, strict=True)):
            axis = p["axes"][i] if self.spec.free_base else column(0, 1, 0)
            joint = axis, flat * p["offsets"][i], float(slides), column(motions[i, :])
            found.append(found[parent + 1][0].child(*joint))
        return found


def _stored(code: Code, matrix: Number) -> Number:
    """The matrix, computed here and once. Its constant entries stay visible."""
    entries = casadi.vertsplit(column(matrix))
    kept = (e if e.is_constant() else code.array(value=e).value for e in entries)
    return column(*kept).reshape(matrix.shape)
