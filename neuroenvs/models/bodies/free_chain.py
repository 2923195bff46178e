"""The step of a free rigid body, or of a chain of them, above a flat ground with friction.

It is Moreau's midpoint rule: half a substep of motion, then all forces and impulses, then the
other half. Inside it, ν holds the velocity of the base's origin and the base's spin, both in the
world's axes, and then the joints' rates.

Recorded velocities often trail their positions by some `lag`. The step then runs from and to the
positions of that earlier time.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import casadi
import numpy as np

from neuroenvs import quaternions
from neuroenvs.arrays import Array
from neuroenvs.compiled.friction import Ground, Surface
from neuroenvs.compiled.linalg import factorised, solution
from neuroenvs.models.spatial import Link
from neuroenvs.spaces import BASE, ORIGIN, QUATERNION, TURN
from neuroenvs.symbolic.code import Algebra, Generator
from neuroenvs.symbolic.equation import Equation, Parameters
from neuroenvs.symbolic.graph import Number, column
from neuroenvs.symbolic.variables import Variable

WRENCHES = 2 * BASE
"""The rows of "inputs" that act on the base: force and torque in the world's axes, then its own."""

_JOINTS, _RATES = slice(QUATERNION.stop, None), slice(BASE, None)


def _rotation(q: Number) -> Number:
    return casadi.blockcat(quaternions.matrix(q[QUATERNION]))


def _moved(q: Number, step: Number) -> Number:
    """The positions after a small step along ν."""
    half = step[TURN] * (0.5 + casadi.sumsqr(step[TURN]) / 24)  # The tangent of half the angle.
    turned = column(*quaternions.product(column(1, half), q[QUATERNION]))
    joints = column(*casadi.vertsplit(q)[_JOINTS]) + column(*casadi.vertsplit(step)[_RATES])
    return column(q[ORIGIN] + step[ORIGIN], turned / casadi.norm_2(turned), joints)


@dataclass(frozen=True)
class FreeChain(Equation):
    """Its parameters are the `values` of a `FreeBody`, with "dt". `slides` flags each joint."""

    slides: tuple[bool, ...] = ()

    def advance(self, code: Generator, x: Variable, u: Variable, p: Parameters) -> None:
        space, n = self.spec.space, self.spec.coordinates
        q = code.array(n + 1, value=_moved(x[space.positions], casadi.SX.zeros(n)))
        nu = code.array(n, value=x[space.velocities])
        nu[TURN] = _rotation(q.value) @ nu[TURN]
        q.value = _moved(q.value, -p["lag"].value * nu.value)
        count = casadi.floor(code.plain(p["substeps"].value) + 0.5)
        h = code.array(value=p["dt"].value / count).value
        ground, flags = Ground(code, p, nu, h), x.view(slice(self.spec.states, None))
        flags.value = 0
        for _ in code.range(code.index(count)):
            q.value = _moved(q.value, h / 2 * nu.value)
            before, mobility = nu.value, code.array(n, n)
            factors = factorised(code, self._balance(q.value, before, u, p)[0])
            mobility.value = casadi.horzcat(*(solution(factors, unit) for unit in np.eye(n)))
            for share in (0.5, 1.0):  # Forces at the midpoint keep the energy of a spin.
                force = self._balance(q.value, nu.value, u, p)[1]
                nu.value = before + share * h * (mobility.value @ force)
            surfaces = self._surfaces(code, q.value, p)
            shift, touched = ground.collide(surfaces, q[2], before, mobility)
            q.value = _moved(q.value, h / 2 * nu.value + shift)
            flags.value = casadi.fmax(flags.value, touched)
        q.value = _moved(q.value, p["lag"].value * nu.value)
        nu[TURN] = _rotation(q.value).T @ nu[TURN]
        x[space.bare] = column(q.value, nu.value)

    def unrolled(
        self, algebra: Algebra, values: Mapping[str, Array], substeps: int
    ) -> Callable[[Parameters, Any, Any], Any]:
        raise ValueError(
            "it has contacts with friction, so its step is a search for impulses and not one "
            "smooth expression: use its `linearize`, `as_torch` or the C export"
        )

    def _links(self, q: Number, nu: Number, a: Number, p: Parameters) -> list[tuple[Link, Number]]:
        """Each link and its joint's screw axis, in a frame that moves with the base's origin."""
        still = casadi.SX.zeros(3)
        acceleration = column(a[TURN], a[ORIGIN] - p["gravity"].value)
        found = [(Link(_rotation(q), still, column(nu[TURN], still), acceleration), None)]
        for i, slides in enumerate(self.slides):
            motion = column(q[QUATERNION.stop + i], nu[BASE + i], a[BASE + i])
            found += [found[-1][0].child(p["axes"][i], p["offsets"][i], float(slides), motion)]
        return found

    def _balance(self, q: Number, nu: Number, u: Variable, p: Parameters) -> tuple[Number, Number]:
        """M and f in M ν̇ = f, by the recursive Newton-Euler algorithm."""
        a, total, joints = casadi.SX.sym("a", self.spec.coordinates), 0, list[Number]()
        for i, (link, screw) in reversed(list(enumerate(self._links(q, nu, a, p)))):
            total = total + link.force(link.inertia(p["inertias"][i]))
            joints = [casadi.dot(screw, total), *joints] if i else joints
        needed = column(*casadi.vertsplit(total, 3)[::-1], *joints)
        bias = casadi.substitute(needed, a, casadi.SX.zeros(a.numel()))
        viscous = p["viscous"].value
        force = -bias - viscous[[0, 0, 0, 1, 1, 1, *range(2, viscous.numel())]] * nu
        if self.spec.actions:
            force += self._applied(_rotation(q), p["inputs"].value @ u.value, p)
        return casadi.densify(casadi.jacobian(needed, a)), force

    def _applied(self, rotation: Number, inputs: Number, p: Parameters) -> Number:
        """The generalised force. Forces on the base act at its centre of mass."""
        force, torque, own_force, own_torque, *joints = casadi.vertsplit(
            inputs, [0, 3, 6, 9, *range(WRENCHES, inputs.numel() + 1)]
        )
        force, centre = force + rotation @ own_force, p["inertias"][0, 1:4] / p["inertias"][0, 0]
        torque += rotation @ own_torque + casadi.cross(rotation @ centre, force)
        return column(force, torque, *joints)

    def _surfaces(self, code: Generator, q: Number, p: Parameters) -> list[Surface]:
        n, still = self.spec.coordinates, casadi.SX.zeros(self.spec.coordinates)
        surfaces, screws = [], list[Number]()
        for i, (link, screw) in enumerate(self._links(q, still, still, p)):
            pose = code.array(3, 4, value=casadi.horzcat(link.rotation, link.origin)).value
            screws = [*screws, code.array(6, value=screw).value] if i else screws

            def jacobian(arm: Number, screws: list[Number] = screws) -> Number:
                joints = (screw[3:] + casadi.cross(screw[:3], arm) for screw in screws)
                beyond = casadi.SX(3, n - BASE - len(screws))
                return casadi.horzcat(casadi.SX.eye(3), -casadi.skew(arm), *joints, beyond)

            def arm(point: Number, pose: Number = pose) -> Number:
                return pose @ column(point, 1)

            surfaces.append(Surface(arm, jacobian))
        return surfaces
