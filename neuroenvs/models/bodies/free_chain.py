"""The step of a tossed body, or of a chain of them, by Moreau's midpoint rule.

Recorded velocities often trail their positions by some `lag`. The step then runs from and to the
positions of that earlier time.
"""

from dataclasses import dataclass

import casadi

from neuroenvs.compiled.coulomb import CoulombGround
from neuroenvs.models.bodies.floating import Floating
from neuroenvs.spaces import BASE
from neuroenvs.symbolic.code import Generator
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number, column
from neuroenvs.symbolic.variables import Variable

WRENCHES = 2 * BASE
"""The rows of "inputs" that act on the base: force and torque in the world's axes, then its own."""


@dataclass(frozen=True)
class FreeChain(Floating):
    """Its parameters are the `values` of a `FreeBody`, with "dt"."""

    def advance(self, code: Generator, x: Variable, u: Variable, p: Parameters) -> None:
        q, nu = self.entered(code, x)
        q.value = self.moved(q.value, -p["lag"].value * nu.value)
        count = casadi.floor(code.plain(p["substeps"].value) + 0.5)
        h = code.array(value=p["dt"].value / count).value
        ground, flags = CoulombGround(code, p, nu, h), x.view(slice(self.spec.states, None))
        flags.value = 0
        for _ in code.range(code.index(count)):
            touched = self.substep(ground, q, u.value, 0.5)
            flags.value = casadi.fmax(flags.value, touched)
        q.value = self.moved(q.value, p["lag"].value * nu.value)
        self.leave(x, q, nu)

    def applied(self, q: Number, nu: Number, u: Number, p: Parameters) -> Number:
        """Forces on the base act at its centre of mass."""
        viscous, rotation = p["viscous"].value, self.rotation(q)
        drag = viscous[[0, 0, 0, 1, 1, 1, *range(2, viscous.numel())]] * nu
        if not self.spec.actions:
            return -drag
        inputs = p["inputs"].value @ u
        force, torque, own_force, own_torque, *joints = casadi.vertsplit(
            inputs, [0, 3, 6, 9, *range(WRENCHES, inputs.numel() + 1)]
        )
        force, centre = force + rotation @ own_force, p["inertias"][0, 1:4] / p["inertias"][0, 0]
        torque += rotation @ own_torque + casadi.cross(rotation @ centre, force)
        return column(force, torque, *joints) - drag
