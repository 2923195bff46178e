"""Spatial vectors and inertias in world axes about the world's origin, as `SX` expressions.

The notation is Featherstone's, in Rigid Body Dynamics Algorithms: the angular part comes first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import casadi
import numpy as np
from casadi import cross

from neuroenvs.symbolic.code import Code
from neuroenvs.symbolic.graph import Number, column
from neuroenvs.symbolic.variables import Variable

_ANGULAR, _LINEAR = slice(0, 3), slice(3, 6)
_ENTRIES = [[4, 7, 8], [7, 5, 9], [8, 9, 6]]  # Of the rotational inertia, among a link's ten.
_PLACES = (0, 0), (1, 1), (2, 2), (1, 0), (2, 0), (2, 1)
LINK = 24


class Link(NamedTuple):
    """A link's pose, its velocity, and its acceleration with that of gravity taken off."""

    rotation: Number
    origin: Number
    velocity: Number
    acceleration: Number

    @classmethod
    def ground(cls, gravity: Number) -> "Link":
        """The base, which accelerates upwards in place of gravity."""
        zero = casadi.SX.zeros(3)
        return cls(
            casadi.densify(casadi.SX.eye(3)), zero, column(zero, zero), column(zero, -gravity)
        )

    def child(
        self, axis: Number, offset: Number, slides: Number, motion: Number
    ) -> tuple["Link", Number]:
        """The link after a joint with `motion` [q, v, v̇], and the joint's screw axis.

        `slides` is 1 for a slide and 0 for a hinge.
        """
        q, v, a = casadi.vertsplit(motion)
        axis, angle = axis / casadi.norm_2(axis), (1 - slides) * q
        along, skew = axis @ axis.T, casadi.skew(axis)
        turn = along + casadi.cos(angle) * (casadi.SX.eye(3) - along) + casadi.sin(angle) * skew
        direction = self.rotation @ axis
        origin = self.origin + self.rotation @ offset + slides * q * direction
        spin = (1 - slides) * direction
        screw = column(spin, cross(origin, spin) + slides * direction)
        w, rate = self.velocity[_ANGULAR], screw * v
        bend = cross(w, rate[_LINEAR]) + cross(self.velocity[_LINEAR], rate[_ANGULAR])
        acceleration = self.acceleration + column(cross(w, rate[_ANGULAR]), bend) + screw * a
        x, y = casadi.horzsplit(self.rotation @ turn[:, :2])
        rotation = (
            self.rotation if casadi.SX(slides).is_one() else casadi.horzcat(x, y, cross(x, y))
        )
        return Link(rotation, origin, self.velocity + rate, acceleration), screw

    @classmethod
    def unpacked(cls, entries: Number) -> "Link":
        """From its `LINK` entries, end to end."""
        rotation, *rest = casadi.vertsplit(entries, [0, 9, 12, 18, LINK])
        return cls(rotation.reshape((3, 3)), *rest)

    def inertia(self, own: Number) -> Number:
        """Its ten numbers about the world's origin, from those about its own."""
        mass, moment, o = own[0], self.rotation @ own[1:4], self.origin
        middle, whole = moment + 0.5 * mass * o, moment + mass * o
        shift = middle @ o.T + o @ middle.T
        # A multiple of the identity needs no turning, and taking it out leaves a zero.
        level = own[_ENTRIES[2][2]]
        turned = self.rotation @ (_rotational(own) - level * casadi.SX.eye(3)) @ self.rotation.T
        rotational = turned + (level + casadi.trace(shift)) * casadi.SX.eye(3) - shift
        return column(mass, whole, *(rotational[place] for place in _PLACES))

    def force(self, inertia: Number) -> Number:
        """The force that its motion takes."""
        own = momentum(inertia, self.velocity)
        w = self.velocity[_ANGULAR]
        v = self.velocity[_LINEAR]
        torque = cross(w, own[_ANGULAR]) + cross(v, own[_LINEAR])
        return momentum(inertia, self.acceleration) + column(torque, cross(w, own[_LINEAR]))


def _rotational(inertia: Number) -> Number:
    return casadi.blockcat([[inertia[k] for k in row] for row in _ENTRIES])


def momentum(inertia: Number, motion: Number) -> Number:
    """The product of an inertia of ten numbers and a motion."""
    mass, moment, w, v = inertia[0], inertia[1:4], motion[_ANGULAR], motion[_LINEAR]
    return column(_rotational(inertia) @ w + cross(moment, v), mass * v + cross(w, moment))


def mass_and_bias(
    code: Code, parents: Sequence[int], screws: Variable, inertias: Variable, forces: Variable
) -> tuple[Number, Number]:
    """M by the composite-rigid-body algorithm, and the joints' forces by Newton and Euler's.

    Joint i has a screw, and carries link i + 1, with its inertia and the force that its motion
    takes at v̇ = 0. Each of those is added to its parent's, and link 0 is the ground.
    """
    n, mounts = len(parents), code.table([parent + 1 for parent in parents])
    mass, bias, carries = code.array(n, n), code.array(n), np.eye(n)
    for i, parent in enumerate(parents):
        carries[i] += carries[parent] * (parent >= 0)
    shares = None if (carries == np.tri(n)).all() else code.constant(carries)
    for back in code.range(n):
        i = n - 1 - back
        inertia, force, screw, mount = inertias[i + 1], forces[i + 1], screws[i], mounts(i)
        own, bias[i] = code.array(6, value=momentum(inertia, screw)), casadi.dot(screw, force)
        for j in code.range(i + 1):
            mass[i, j] = casadi.dot(own.value, screws[j]) * (shares[i, j] if shares else 1)
        inertias[mount] += inertia
        forces[mount] += force
    return casadi.blockcat(
        [[mass[max(i, j), min(i, j)] for j in range(n)] for i in range(n)]
    ), bias.value
