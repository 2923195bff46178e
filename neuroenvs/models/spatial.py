"""Spatial vectors and inertias in world axes about the world's origin, as `SX` expressions.

The notation is Featherstone's, in Rigid Body Dynamics Algorithms: the angular part comes first.
"""

from typing import NamedTuple

import casadi
from casadi import cross

from neuroenvs.symbolic.graph import Number, column

_ANGULAR, _LINEAR = slice(0, 3), slice(3, 6)
_ENTRIES = [[4, 7, 8], [7, 5, 9], [8, 9, 6]]  # Of the rotational inertia, among a link's ten.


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
        rotation = self.rotation if casadi.SX(slides).is_one() else self.rotation @ turn
        return Link(rotation, origin, self.velocity + rate, acceleration), screw

    def inertia(self, own: Number) -> Number:
        """The 6 × 6 inertia, from the link's ten numbers about its own origin."""
        mass, moment, o = own[0], self.rotation @ own[1:4], self.origin
        turned = self.rotation @ casadi.blockcat([[own[k] for k in row] for row in _ENTRIES])
        middle, whole = moment + 0.5 * mass * o, moment + mass * o
        shift = middle @ o.T + o @ middle.T
        rotational = turned @ self.rotation.T + casadi.trace(shift) * casadi.SX.eye(3) - shift
        skew = casadi.sparsify(casadi.skew(whole))
        return symmetric(casadi.blockcat([[rotational, skew], [skew.T, mass * casadi.SX.eye(3)]]))

    def force(self, inertia: Number) -> Number:
        """The force that its motion takes."""
        momentum, w, v = inertia @ self.velocity, self.velocity[_ANGULAR], self.velocity[_LINEAR]
        torque = cross(w, momentum[_ANGULAR]) + cross(v, momentum[_LINEAR])
        return inertia @ self.acceleration + column(torque, cross(w, momentum[_LINEAR]))


def symmetric(matrix: Number) -> Number:
    """The matrix from its lower triangle, so that the upper one is never computed."""
    return casadi.tril2symm(casadi.tril(matrix))
