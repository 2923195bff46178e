"""The equations of a `Tree`."""

from dataclasses import dataclass

import casadi
import numpy as np

from neuroenvs.models.bodies.terms import FRICTIONS
from neuroenvs.models.mechanism import Linkage
from neuroenvs.models.spatial import LINK, Link, mass_and_bias
from neuroenvs.spaces import Spec
from neuroenvs.symbolic.code import Code
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number, column
from neuroenvs.symbolic.variables import Variable

_MOST_UNROLLED = 3  # Joints. The code of more would not fit in the processor's cache.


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
        mass, bias = self._links(code, q, v, p)
        mass += casadi.diag(p["rotor"].value)
        for k, way in enumerate(self._shafts(p["ratios"])):
            mass += p["shaft_rotor"][k] * way @ way.T
        return mass, self._applied(spec, q, v, u, p) - bias

    def drive_and_load(
        self, code: Code, spec: Spec, q: Number, v: Number, u: Variable, p: Parameters
    ) -> tuple[Number, Number]:
        drive = self._transmitted(self._motors(spec, u, p), p)
        return drive, self.motion(code, spec, q, v, u, p)[1] - drive

    def _links(self, code: Code, q: Number, v: Number, p: Parameters) -> tuple[Number, Number]:
        """Their own M, and the forces that their motion takes at v̇ = 0."""
        n, code = len(self.parents), code.sized(len(self.parents), _MOST_UNROLLED)
        links, screws = code.array(n + 1, LINK), code.array(n, 6)
        inertias, forces = code.array(n + 1, 10), code.array(n + 1, 6)
        motions = code.array(n, 2, value=casadi.horzcat(q, v))
        slides = code.constant(np.array(self.slides, float))
        links[0], inertias[0], forces[0] = column(*Link.ground(p["gravity"].value)), 0, 0
        mounts = code.table([parent + 1 for parent in self.parents])
        for i in code.range(n):
            joint = p["axes"][i], p["offsets"][i], slides[i] if any(self.slides) else 0.0
            link, screw = Link.unpacked(links[mounts(i)]).child(*joint, column(motions[i], 0))
            links[i + 1], screws[i] = column(*link), screw
        for i in code.range(n):
            link = Link.unpacked(links[i + 1])
            inertias[i + 1] = inertia = link.inertia(p["inertias"][i])
            forces[i + 1] = link.force(inertia)
        return mass_and_bias(code, self.parents, screws, inertias, forces)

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
