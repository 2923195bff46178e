"""The equations of a `Tree`. Its forward and inverse dynamics are both linear in the joints."""

from dataclasses import dataclass
from typing import Any

import casadi

from neuroenvs.models.bodies.terms import FRICTIONS
from neuroenvs.models.mechanism import Linkage
from neuroenvs.models.spatial import Link, symmetric
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Code
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number, column
from neuroenvs.symbolic.variables import Variable


@dataclass(frozen=True)
class RigidTree(Linkage):
    """The structure of a `Tree`.

    Attributes:
        parents: The link that each joint is mounted on, which comes before it, or −1 for the base.
        slides: Whether each joint slides along its axis, or else turns about it.
        motors: The action that drives each joint, or −1 for none.
        rubs: Whether any joint has dry friction.
    """

    parents: tuple[int, ...]
    slides: tuple[bool, ...]
    motors: tuple[int, ...]
    rubs: bool = False

    def motion(
        self, code: Code, spec: Spec, q: Number, v: Number, u: Variable, p: Parameters
    ) -> tuple[Number, Number]:
        """By the recursive Newton-Euler algorithm, whose derivative by v̇ is M."""
        a = casadi.SX.sym("a", len(self.parents))
        screws, _, forces = self._outward(q, v, a, p)
        for i, parent in reversed(list(enumerate(self.parents))):
            if parent >= 0:
                forces[parent] += forces[i]
        needed = column(*map(casadi.dot, screws, forces)) + p["rotor"].value * a
        bias = casadi.substitute(needed, a, casadi.SX.zeros(a.numel()))
        return casadi.densify(casadi.jacobian(needed, a)), self._applied(spec, q, v, u, p) - bias

    def acceleration(
        self, code: Code, spec: Spec, q: Number, v: Number, u: Variable, p: Parameters, extra: Any
    ) -> Number:
        """By the articulated-body algorithm, on the accelerations beyond those of v̇ = 0."""
        n = len(self.parents)
        screws, inertias, forces = self._outward(q, v, casadi.SX.zeros(n), p)
        applied, steps = self._applied(spec, q, v, u, p) + extra, {}
        for i, parent in reversed(list(enumerate(self.parents))):
            momentum = inertias[i] @ screws[i]
            mobility = 1 / (casadi.dot(screws[i], momentum) + p["rotor"][i])
            free, share = (
                (applied[i] - casadi.dot(screws[i], forces[i])) * mobility,
                momentum * mobility,
            )
            steps[i] = free, share
            if parent >= 0:
                inertias[parent] = symmetric(inertias[parent] + inertias[i] - share @ momentum.T)
                forces[parent] = forces[parent] + forces[i] + momentum * free
        links, joints = {-1: casadi.SX.zeros(6)}, []
        for i, parent in enumerate(self.parents):
            joints.append(steps[i][0] - casadi.dot(steps[i][1], links[parent]))
            links[i] = links[parent] + screws[i] * joints[i]
        return column(*joints)

    def _outward(self, q: Number, v: Number, a: Number, p: Parameters) -> list[list[Any]]:
        """Each joint's screw axis, and each link's inertia and the force that its motion takes."""
        links, found = {-1: Link.ground(p["gravity"].value)}, []
        for i, parent in enumerate(self.parents):
            joint = p["axes"][i], p["offsets"][i], float(self.slides[i]), column(q[i], v[i], a[i])
            links[i], screw = links[parent].child(*joint)
            inertia = links[i].inertia(p["inertias"][i])
            found.append((screw, inertia, links[i].force(inertia)))
        return [list(part) for part in zip(*found, strict=True)]

    def _applied(self, spec: Spec, q: Number, v: Number, held: Variable, p: Parameters) -> Number:
        """The forces of the motors, the springs and friction."""
        m, lags = spec.actions, p["lags"]
        actions = [
            sum(lags[lag] * held[lag * m + j] for lag in range(lags.shape[0])) if j >= 0 else 0
            for j in self.motors
        ]
        motor = p["gains"].value * column(*actions)
        force = motor + p["bias"].value - p["stiffness"].value * q - p["viscous"].value * v
        if not self.rubs:
            return force
        size = p["dry"].value + p["load"].value * casadi.fabs(motor)
        return force - size * FRICTIONS["dry"].law(q, v, p["widths"].value)
