"""The step of a `Walker`."""

from collections.abc import Iterator
from dataclasses import dataclass

import casadi
import numpy as np

from neuroenvs.compiled.ground import Ground
from neuroenvs.compiled.linalg import factorised, solution
from neuroenvs.compiled.soft import SoftGround
from neuroenvs.models.bodies.floating import Floating
from neuroenvs.symbolic.code import Generator
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number, clip, column
from neuroenvs.symbolic.variables import Variable

_RUNGE_KUTTA = np.array([[1 / 6, 0.5, 0], [1 / 3, 0.5, 0], [1 / 3, 1, 0], [1 / 6, 0, 1]])
"""A stage's share of the total, and how much of its own change and of the total moves the state."""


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
            for _ in self._stages(ground, q):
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
        with code.when(self.spec.free_base or p["order"].value == 1):
            late = self._padded(ground.h * (p["viscous"].value + p["damping"].value))
            factors = factorised(code, mass + casadi.diag(late))
            nu.value -= solution(factors, late * (nu.value - before))

    def _lead(self, p: Parameters) -> Number:
        """A robot's servos are stiff, so a free base always steps by Euler's rule."""
        return 0 if self.spec.free_base else 0.5 * (p["order"].value == 2)

    def _stages(self, ground: Ground, q: Variable) -> Iterator[None]:
        """One turn, or four that the classical Runge-Kutta rule joins into one substep."""
        if self.spec.free_base:
            yield
            return
        code, nu, h, n = ground.code, ground.nu, ground.h, self.spec.coordinates
        staged, rule = code.plain(ground.p["order"].value == 4), code.constant(_RUNGE_KUTTA)
        start, total = column(q.value, nu.value), code.array(2 * n, value=0)
        for stage in code.range(code.index(1 + 3 * staged)):
            before = nu.value
            yield
            with code.when(staged):
                change = column(h * before, nu.value - before)
                total.value += rule[stage, 0] * change
                after = start + rule[stage, 1] * change + rule[stage, 2] * total.value
                q.value, nu.value = after[:n], after[n:]

    def _padded(self, joints: Number) -> Number:
        return column(casadi.SX.zeros(self.spec.coordinates - len(self.parents)), joints)

    def _acting(self, held: Variable, time: Number, h: Number, p: Parameters) -> Number:
        """The mean of the delayed actions over a substep that begins at this time in the step."""
        m, acting = self.spec.actions, held[: self.spec.actions]
        for lag in range(1, self.spec.held // max(m, 1)):
            older = clip((p["delay"].value - (lag - 1) * p["dt"].value - time) / h, 0, 1)
            acting += older * (held[lag * m : (lag + 1) * m] - held[(lag - 1) * m : lag * m])
        return acting
