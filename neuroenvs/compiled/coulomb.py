"""The law of contact for hard things that are tossed.

Friction is Coulomb's, with no smoothing, so a body that sticks does not creep. The normal force is
an implicit spring and damper, f = k (δ + T δ̇) at the depth δ, so it is stable at any stiffness.
The relaxation time T = τ + δ / escape joins the dampers of Kelvin and Voigt and of Hunt and
Crossley: however deep a point starts, the spring cannot push it out faster than `escape`. A hard
bounce comes from Newton's restitution.
"""

import casadi
from casadi import fmax, fmin

from neuroenvs.compiled.ground import TINY, Ground, Substep, Touch
from neuroenvs.symbolic.code import Generator
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number, clip, column, where
from neuroenvs.symbolic.variables import Size, Variable


class CoulombGround(Ground):
    """It shifts the positions so that each impact comes at its own time."""

    def __init__(self, code: Generator, p: Parameters, nu: Variable, h: Number) -> None:
        super().__init__(code, p, nu, h, d=3, terms=6)

    def radius(self, link: int, place: Size) -> Number:
        return self.p["radii"][link]

    def reaches(self, touch: Touch, at: Substep, free: Number) -> Number:
        return touch.gap + self.h * (touch.jacobian[2, :] @ free) < 0

    def prepare(
        self, touch: Touch, at: Substep, free: Number, active: Number, last: Number
    ) -> Number:
        p, h, fall, (_, k, jacobian, gap) = self.p, self.h, self.fall.value, touch
        delassus, speed = self.response(k) @ jacobian.T, jacobian[2, :] @ free
        early = where(gap > 0, fmin(gap / fmax(-h * speed, TINY), 1), 0)  # Of h, before it lands.
        depth, lasting = fmax(-gap, 0), where(active, (1 - early) * h, 0)
        relaxation = (1 - early) * h + p["relaxation"].value + depth / p["escape"].value + TINY
        spring = lasting * self.mass * p["stiffness"].value
        rebound = p["restitution"].value * (-(jacobian[2, :] @ at.before) - 2 * fall)
        gain, (xx, yy, xy) = spring * relaxation, (delassus[i] for i in (0, 4, 1))
        sliding = (xx + yy) / 2 + casadi.sqrt((xx - yy) ** 2 / 4 + xy**2 + TINY)
        escape = depth / relaxation
        gain, target = gain / (1 + gain * delassus[8]), fmax(escape, rebound)
        self.rows[k] = column(gain, delassus[8], target, 1 / sliding, early, escape)
        guess = where(last[2] > 0, last, column(0, 0, spring * depth))
        return guess * where(active, fmin(self.mass * fall / fmax(guess[2], TINY), 1), 0)

    def projected(self, link: Size, k: Size, velocity: Number) -> Number:
        (gain, delassus, target, step), old = casadi.vertsplit(self.rows[k, :4]), self.impulses[k]
        normal = fmax(gain * (target - velocity[2] + delassus * old[2]), 0)
        wanted, limit = old[:2] - step * velocity[:2], self.p["friction"].value * normal
        share = fmin(limit / casadi.sqrt(casadi.sumsqr(wanted) + TINY), 1)
        return where(gain > 0, column(share * wanted, normal), 0)

    def concluded(self, at: Substep, free: Number) -> tuple[Number, Number]:
        """Shorten impulses that would add energy, as restitution with friction can.

        Scaled by a, they add the kinetic energy a λ·v + a² λ·Δv / 2. The springs may give theirs.
        """
        code, nu, brakes = self.code, self.nu, self.brakes.value
        change, shift = nu.value - free, code.array(nu.shape[0], value=0)
        sums = code.array(2, value=column(casadi.dot(brakes, free), casadi.dot(brakes, change)))
        touched = code.array(len(at.surfaces), value=0, plain=True)
        for link, k in self.spheres():
            with code.when(self.impulses[k, 2] > 0):
                impulse, jacobian = self.impulses[k], self.jacobian(k, at)
                push = jacobian.T @ impulse
                given = impulse[2] * self.rows[k, 5]
                sums.value += column(casadi.dot(push, free) - given, casadi.dot(push, change))
                shift.value -= self.h * self.rows[k, 4] * (self.response(k).T @ impulse)
                touched[link] = fmax(touched[link], impulse[2] > 0)
        share = clip(-2 * sums[0] / fmax(sums[1], TINY), 0, 1)
        nu.value = free + share * change
        return share * shift.value, touched.value
