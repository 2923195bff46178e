"""The law of contact for feet and for the stops of joints: Todorov's soft constraints.

See his Convex and Analytically-Invertible Dynamics with Contacts and Constraints. A constraint at
the depth δ asks for the acceleration a = stiffness · impedance · δ − damping · v, and pushes by
(a − v̇) / R where that is positive. R is its compliance times (1 − impedance) / impedance, and the
impedance rises smoothly over a width of depths. Friction is a pyramid of such constraints.

A law is the array [stiffness, damping, first impedance, last impedance, width]. A constraint that
begins within a substep comes in over the share "onset" of it, which keeps the step continuous.
"""

import casadi
from casadi import fmax, fmin

from neuroenvs.compiled.ground import TINY, Ground, Substep, Touch
from neuroenvs.symbolic.code import Generator
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number, both, clip, column, where
from neuroenvs.symbolic.variables import Size, Variable

_ACTIVE_SETS = 3  # Steps of Newton's method on one sphere's edges.
_SLOWEST = 1e-9  # A change of a gap in a substep.


class SoftGround(Ground):
    """Its parameters are those of a `Walker`."""

    flattening = 0.5

    def __init__(self, code: Generator, p: Parameters, nu: Variable, h: Number, d: int) -> None:
        super().__init__(code, p, nu, h, d, terms=1 + d + d * d)
        self._pushes = code.array(nu.shape[0], value=0)  # The impulses of the stops.
        self._stops = code.array(nu.shape[0], 3)  # The gain, the side and the wanted speed of each.

    def radius(self, link: int, place: Size) -> Number:
        return self.p["radii"][link, place]

    def reaches(self, touch: Touch, at: Substep, free: Number) -> Number:
        return 2 * touch.gap < self._travel(touch.jacobian[-1, :] @ at.before)

    def prepare(
        self, touch: Touch, at: Substep, free: Number, active: Number, last: Number
    ) -> Number:
        link, k, jacobian, gap = touch
        delassus, wanted = self.response(k) @ jacobian.T, jacobian @ at.before
        own = self.p["compliance"][link], delassus[-1, -1]
        gain, kept, push = self._constraint(self.p["contact"], gap, wanted[-1], *own)
        wanted = kept * wanted + column(*[0] * (self.d - 1), push)
        self.rows[k] = column(where(active, gain, 0), wanted, delassus)
        return where(active, last, 0)

    def projected(self, link: Size, k: Size, velocity: Number) -> Number:
        """The impulse is C s for the velocity's shortfall s, and C sums the edges that push."""
        row, d, unit = self.rows[k], self.d, casadi.SX.eye(self.d)
        gain, delassus = row[0], row[1 + d :].reshape((d, d))
        short = row[1 : 1 + d] - velocity + delassus @ self.impulses[k]
        sideways = [side * unit[:, i] for i in range(d - 1) for side in (1, -1)]
        edges = [unit[:, -1] + self.p["friction"][link] * way for way in sideways]
        # In a plane, the two edges that lean out of it both act along the normal.
        edges, gains = edges + [unit[:, -1]] * (d == 2), [gain] * len(edges) + [2 * gain] * (d == 2)
        used, left = gains, None
        for _ in range(_ACTIVE_SETS):
            if left is not None:
                used = [
                    where(casadi.dot(e, left) > 0, g, 0) for e, g in zip(edges, gains, strict=True)
                ]
            spring = sum(g * (e @ e.T) for e, g in zip(edges, used, strict=True))
            left = casadi.solve(casadi.densify(unit + delassus @ spring), short)
        return sum(g * fmax(casadi.dot(e, left), 0) * e for e, g in zip(edges, used, strict=True))

    def prepare_joints(self, at: Substep) -> Number:
        code, p, going = self.code, self.p, self.code.array(value=0, plain=True)
        for i, j in enumerate(self.joints):
            below, above = at.joints[i] - p["lower"][i], p["upper"][i] - at.joints[i]
            gap, side = fmin(below, above), where(below < above, 1, -1)
            speed, own = side * at.before[j], at.mobility[j, j]
            active, rubs, last = 2 * gap < self._travel(speed), p["dry"][i] > 0, self._pushes[j]
            self._stops[j, 0], self._pushes[j] = 0, 0
            with code.when(active + rubs):
                gain, kept, push = self._constraint(
                    p["stop"], gap, speed, p["stop_compliance"][i], own
                )
                gain = where(active, gain / (1 + gain * own), 0)
                self._stops[j] = column(gain, side, kept * speed + push)
                self._pushes[j] = where(active, last, 0)
                self.nu.value += at.mobility[j] * (self.brakes[j] + side * self._pushes[j])
                going.value = fmax(going.value, active + rubs > 0)
        return going.value

    def sweep_joint(self, j: int, at: Substep, going: Variable) -> None:
        with self.code.when(self.p["dry"][j - self.joints[0]] > 0):
            super().sweep_joint(j, at, going)
        with self.code.when(both(going.value, self._stops[j, 0] > 0)):
            (gain, side, wanted), old = casadi.vertsplit(self._stops[j]), self._pushes[j]
            new = fmax(gain * (wanted - side * self.nu[j] + at.mobility[j, j] * old), 0)
            self._pushes[j] = where(going.value, new, old)
            self.nu.value += at.mobility[j] * (side * (self._pushes[j] - old))

    def concluded(self, at: Substep, free: Number) -> tuple[Number, Number]:
        touched = self.code.array(len(at.surfaces), value=0, plain=True)
        for link, k in self.spheres():
            touched[link] = fmax(touched[link], self.impulses[k, self.d - 1] > 0)
        return 0, touched.value

    def _travel(self, speed: Number) -> Number:
        return self.p["onset"].value * self.h * casadi.fabs(speed) + _SLOWEST

    def _constraint(
        self, law: Variable, gap: Number, speed: Number, compliance: Number, mobility: Number
    ) -> tuple[Number, Number, Number]:
        """1 / R, the share of its velocity that it wants to keep, and the speed that it adds."""
        stiffness, damping, first, last, width = casadi.vertsplit(law.value)
        depth, share = fmax(-gap, 0), clip(0.5 - gap / self._travel(speed), 0, 1)
        x = fmin(depth / width, 1)
        impedance = first + (last - first) * where(x < 0.5, 2 * x**2, 1 - 2 * (1 - x) ** 2)
        resistance = compliance * (1 - impedance) + (1 - share) * mobility * impedance
        push = self.h * stiffness * impedance * depth
        return share * impedance / (resistance + TINY), 1 - self.h * damping, push
