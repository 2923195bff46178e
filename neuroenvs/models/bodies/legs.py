"""The step of a `Walker`."""

from dataclasses import dataclass

import casadi

from neuroenvs.compiled.ground import Ground
from neuroenvs.compiled.linalg import factorised, solution
from neuroenvs.compiled.soft import SoftGround
from neuroenvs.models.bodies.floating import Floating
from neuroenvs.symbolic.code import Generator
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number, clip, column
from neuroenvs.symbolic.variables import Variable


@dataclass(frozen=True)
class Legs(Floating):
    """Its parameters are the `values` of a `Walker`, with "dt". `motors` is as in a `Tree`."""

    motors: tuple[int, ...]

    def advance(self, code: Generator, x: Variable, u: Variable, p: Parameters) -> None:
        spec, (q, nu) = self.spec, self.entered(code, x)
        held = code.array(spec.held, value=column(u.value, x[spec.space.past_actions]))
        x[spec.space.past_actions] = held[: spec.space.past]
        count = casadi.floor(code.plain(p["substeps"].value) + 0.5)
        h = code.array(value=p["dt"].value / count).value
        ground = SoftGround(code, p, nu, h, 2 + spec.free_base)
        flags = x.view(slice(spec.states, None))
        flags.value = 0
        for k in code.range(code.index(count)):
            acting = code.array(spec.actions, value=self._acting(held, code.number(k) * h, h, p))
            touched = self.substep(ground, q, acting.value, self._lead(p))
            flags.value = casadi.fmax(flags.value, touched)
        self.leave(x, q, nu)

    def balance(self, q: Number, nu: Number, u: Number, p: Parameters) -> tuple[Number, Number]:
        mass, force = super().balance(q, nu, u, p)
        return mass + casadi.diag(self._padded(p["rotor"].value)), force

    def applied(self, q: Number, nu: Number, u: Number, p: Parameters) -> Number:
        q, v, most = self.joints(q), self.joints(nu), p["efforts"].value
        motor = p["gains"].value * column(*(u[j] if j >= 0 else 0 for j in self.motors))
        motor += p["bias"].value - p["stiffness"].value * q - p["damping"].value * v
        return self._padded(clip(motor, -most, most) - p["viscous"].value * v)

    def damp(self, ground: Ground, mass: Number, before: Number) -> None:
        """Under Euler's rule, damping acts at the end of the substep, and so is always stable."""
        code, p, nu = ground.code, ground.p, ground.nu
        with code.when(share := 1 - 2 * self._lead(p)):
            late = self._padded(share * ground.h * (p["viscous"].value + p["damping"].value))
            factors = factorised(code, mass + casadi.diag(late))
            nu.value -= solution(factors, late * (nu.value - before))

    def _lead(self, p: Parameters) -> Number:
        """A robot's servos are stiff, so a free base always steps by Euler's rule."""
        return 0 if self.spec.free_base else p["lead"].value

    def _padded(self, joints: Number) -> Number:
        return column(casadi.SX.zeros(self.spec.coordinates - len(self.parents)), joints)

    def _acting(self, held: Variable, time: Number, h: Number, p: Parameters) -> Number:
        """The mean of the delayed actions over a substep that begins at this time in the step."""
        m, acting = self.spec.actions, held[: self.spec.actions]
        for lag in range(1, self.spec.held // max(m, 1)):
            older = clip((p["delay"].value - (lag - 1) * p["dt"].value - time) / h, 0, 1)
            acting += older * (held[lag * m : (lag + 1) * m] - held[(lag - 1) * m : lag * m])
        return acting
