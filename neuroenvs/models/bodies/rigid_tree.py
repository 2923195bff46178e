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
        couplings: The entries (i, j) of the transmission's matrix beside its diagonal. The motor of
            joint i has a shaft that joint j turns too, as in a coupled or a differential wrist.
    """

    parents: tuple[int, ...]
    slides: tuple[bool, ...]
    motors: tuple[int, ...]
    rubs: bool = False
    couplings: tuple[tuple[int, int], ...] = ()

    def motion(
        self, code: Code, spec: Spec, q: Number, v: Number, u: Variable, p: Parameters
    ) -> tuple[Number, Number]:
        """By the recursive Newton-Euler algorithm, whose derivative by v̇ is M."""
        a = casadi.SX.sym("a", len(self.parents))
        screws, _, forces = self._outward(q, v, a, p)
        needed = self._inward(screws, forces) + p["rotor"].value * a
        for k, way in enumerate(self._shafts(p["ratios"])):
            needed += way * p["shaft_rotor"][k] * casadi.dot(way, a)
        bias = casadi.substitute(needed, a, casadi.SX.zeros(a.numel()))
        return casadi.densify(casadi.jacobian(needed, a)), self._applied(spec, q, v, u, p) - bias

    def acceleration(
        self, code: Code, spec: Spec, q: Number, v: Number, u: Variable, p: Parameters, extra: Any
    ) -> Number:
        """By the articulated-body algorithm, on the accelerations beyond those of v̇ = 0."""
        if self.couplings:  # That algorithm has no place for an inertia between two joints.
            return super().acceleration(code, spec, q, v, u, p, extra)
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

    def drive_and_load(
        self, code: Code, spec: Spec, q: Number, v: Number, u: Variable, p: Parameters
    ) -> tuple[Number, Number]:
        screws, _, forces = self._outward(q, v, casadi.SX.zeros(len(self.parents)), p)
        drive = self._transmitted(self._motors(spec, u, p), p)
        return drive, self._applied(spec, q, v, u, p) - drive - self._inward(screws, forces)

    def _inward(self, screws: list[Number], forces: list[Number]) -> Number:
        """The force that each joint must give its links."""
        for i, parent in reversed(list(enumerate(self.parents))):
            if parent >= 0:
                forces[parent] += forces[i]
        return column(*map(casadi.dot, screws, forces))

    def _outward(self, q: Number, v: Number, a: Number, p: Parameters) -> list[list[Any]]:
        """Each joint's screw axis, and each link's inertia and the force that its motion takes."""
        links, found = {-1: Link.ground(p["gravity"].value)}, []
        for i, parent in enumerate(self.parents):
            joint = p["axes"][i], p["offsets"][i], float(self.slides[i]), column(q[i], v[i], a[i])
            links[i], screw = links[parent].child(*joint)
            inertia = links[i].inertia(p["inertias"][i])
            found.append((screw, inertia, links[i].force(inertia)))
        return [list(part) for part in zip(*found, strict=True)]

    def _motors(self, spec: Spec, held: Variable, p: Parameters) -> Number:
        m, lags = spec.actions, p["lags"]
        actions = [
            sum(lags[lag] * held[lag * m + j] for lag in range(lags.shape[0])) if j >= 0 else 0
            for j in self.motors
        ]
        return p["gains"].value * column(*actions)

    def _shafts(self, ratios: Variable) -> list[Number]:
        """By how much each coupling's shaft turns with each joint."""
        unit = casadi.SX.eye(len(self.parents))
        return [unit[:, i] + ratios[k] * unit[:, j] for k, (i, j) in enumerate(self.couplings)]

    def _transmitted(self, motor: Number, p: Parameters) -> Number:
        """The forces on the joints, from those of the motors."""
        unit, own = casadi.SX.eye(len(self.parents)), enumerate(self.couplings)
        return sum((p["shares"][k] * motor[i] * unit[:, j] for k, (i, j) in own), motor)

    def _applied(self, spec: Spec, q: Number, v: Number, held: Variable, p: Parameters) -> Number:
        """The forces of the motors, the springs and friction."""
        motor, law = self._motors(spec, held, p), FRICTIONS["dry"].law
        force = self._transmitted(motor, p) + p["bias"].value
        force = force - p["stiffness"].value * q - p["viscous"].value * v
        for k, way in enumerate(self._shafts(p["ratios"])):
            speed, width = casadi.dot(way, v), p["widths"][self.couplings[k][0]]
            dry = p["shaft_dry"][k] * law(0, speed, width)
            force = force - way * (p["shaft_viscous"][k] * speed + dry)
        if not self.rubs:
            return force
        size = p["dry"].value + p["load"].value * casadi.fabs(motor)
        return force - size * law(q, v, p["widths"].value)
