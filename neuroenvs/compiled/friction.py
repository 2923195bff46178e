"""The impulses of points on a flat ground in one substep, by projected Gauss-Seidel.

Friction is Coulomb's, with no smoothing, so a body that sticks does not creep. The normal force is
an implicit spring and damper, f = k (δ + T δ̇) at the depth δ, so it is stable at any stiffness.
The relaxation time T = τ + δ / escape joins the dampers of Kelvin and Voigt and of Hunt and
Crossley: however deep a point starts, the spring cannot push it out faster than `escape`. A hard
bounce comes from Newton's restitution.

Symbols: ν for the n velocities, h for the substep, λ for an impulse.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import casadi
from casadi import fmax, fmin

from neuroenvs.symbolic.code import Generator
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number, both, clip, column, where
from neuroenvs.symbolic.variables import Size, Variable

_MOST_SWEEPS = 40
_FEWEST_SWEEPS = 8  # For a Jacobian, whose tangents settle later than a body at rest does.
_TINY = 1e-30


class Surface(NamedTuple):
    """A link's points.

    Attributes:
        arm: From a point in the link's axes, its place from the base's origin, in the world's.
        jacobian: From that place, the derivative (3, n) of the point's velocity by ν.
    """

    arm: Callable[[Number], Number]
    jacobian: Callable[[Number], Number]


class Ground:
    """The solver. It keeps each substep's impulses as the first guess for the next."""

    def __init__(self, code: Generator, p: Parameters, nu: Variable, h: Number) -> None:
        self.code, self.p, self.nu, self.h = code, p, nu, h
        (links, self._most, _), n = p["points"].shape, nu.shape[0]
        size, self._joints = links * self._most, range(n - links + 1, n)
        self._counts = [code.index(code.plain(p["counts"][k]) + 0.5) for k in range(links)]
        self._arms, self._impulses = code.array(size, 3), code.array(size, 3)
        self._responses = code.array(3 * size, n)  # Of ν, to each part of each impulse.
        self._rows = code.array(size, 6)
        self._brakes = code.array(n, value=0)  # The impulses of the joints' dry friction.
        self._mass = casadi.sum1(p["inertias"][:, 0])
        self._fall = code.array(value=h * casadi.norm_2(p["gravity"].value + _TINY))
        for _, k, _ in self._points():
            self._impulses[k] = 0

    def collide(
        self, surfaces: Sequence[Surface], height: Number, before: Number, mobility: Variable
    ) -> tuple[Number, Number]:
        """Add the impulses to ν, which went from `before` to its present value under other forces.

        `height` is that of the base's origin, and `mobility` is M⁻¹. Returns the shift of the
        positions that puts each impact at its own time, and whether each link touched.
        """
        code, nu = self.code, self.nu
        free, going = nu.value, code.array(value=bool(self._joints), plain=True)
        for link, k, point in self._points():
            arm = surfaces[link].arm(point) - column(0, 0, self.p["radii"][link])
            self._arms[k] = arm
            arm = self._arms[k]
            jacobian, gap = surfaces[link].jacobian(arm), height + arm[2] - self.p["ground"].value
            speed, last = (jacobian[2, :] @ free), self._impulses[k]
            active = gap + self.h * speed < 0
            self._rows[k, 0], self._impulses[k] = 0, 0
            with code.when(active):
                self._prepare(k, active, jacobian, gap, speed, before, last, mobility)
                going.value = fmax(going.value, active)
        for j in self._joints:
            nu.value += mobility[j] * self._brakes[j]
        self._iterate(surfaces, mobility, going)
        return self._concluded(surfaces, free)

    def _points(self) -> Iterator[tuple[int, Size, Number]]:
        for link, count in enumerate(self._counts):
            for k in self.code.range(count):
                yield link, k + link * self._most, self.p["points"][link, k]

    def _prepare(
        self,
        k: Size,
        active: Number,
        jacobian: Number,
        gap: Number,
        speed: Number,
        before: Number,
        last: Number,
        mobility: Variable,
    ) -> None:
        """Work out what the sweeps need of a point, and apply a first guess at its impulse."""
        p, h, fall = self.p, self.h, self._fall.value
        self._responses.rows(3 * k, 3).value = jacobian @ mobility.value
        delassus = self._response(k) @ jacobian.T
        early = where(gap > 0, fmin(gap / fmax(-h * speed, _TINY), 1), 0)  # Of h, before it lands.
        depth, lasting = fmax(-gap, 0), where(active, (1 - early) * h, 0)
        relaxation = (1 - early) * h + p["relaxation"].value + depth / p["escape"].value + _TINY
        spring = lasting * self._mass * p["stiffness"].value
        rebound = p["restitution"].value * (-(jacobian[2, :] @ before) - 2 * fall)
        gain, (xx, yy, xy) = spring * relaxation, (delassus[i] for i in (0, 4, 1))
        sliding = (xx + yy) / 2 + casadi.sqrt((xx - yy) ** 2 / 4 + xy**2 + _TINY)
        escape = depth / relaxation
        gain, target = gain / (1 + gain * delassus[8]), fmax(escape, rebound)
        self._rows[k] = column(gain, delassus[8], target, 1 / sliding, early, escape)
        guess = where(last[2] > 0, last, column(0, 0, spring * depth))
        guess *= where(active, fmin(self._mass * fall / fmax(guess[2], _TINY), 1), 0)
        self._apply(k, guess)

    def _response(self, k: Size) -> Number:
        return self._responses.rows(3 * k, 3).value

    def _apply(self, k: Size, impulse: Number) -> None:
        self.nu.value += self._response(k).T @ (impulse - self._impulses[k])
        self._impulses[k] = impulse

    def _iterate(self, surfaces: Sequence[Surface], mobility: Variable, going: Variable) -> None:
        """Sweep until ν settles. A lane that has settled stands still, whatever the others do."""
        code, nu, p = self.code, self.nu, self.p
        sweeps, n = code.array(value=0, plain=True), nu.shape[0]
        with code.loop(_MOST_SWEEPS):
            code.repeat_while(going.value)
            first = nu.value
            for link, k, _ in self._points():
                with code.when(both(going.value, self._rows[k, 0] > 0)):
                    impulse = self._projected(k, surfaces[link].jacobian(self._arms[k]) @ nu.value)
                    self._apply(k, where(going.value, impulse, self._impulses[k]))
            for j in self._joints:
                limit, old = self.h * p["dry"][j - self._joints[0]], self._brakes[j]
                new = where(going.value, clip(old - nu[j] / mobility[j, j], -limit, limit), old)
                nu.value, self._brakes[j] = nu.value + mobility[j] * (new - old), new
            energy = sum((nu[i] - first[i]) ** 2 / mobility[i, i] for i in range(n))
            moving = energy > self._mass * (p["tolerance"].value * self._fall.value) ** 2
            sweeps.value += 1
            fewest = _FEWEST_SWEEPS * code.controls_tangents
            going.value = both(going.value, moving + (sweeps.value < fewest))

    def _projected(self, k: Size, velocity: Number) -> Number:
        """A point's next impulse, inside the friction cone."""
        (gain, delassus, target, step), old = casadi.vertsplit(self._rows[k, :4]), self._impulses[k]
        normal = fmax(gain * (target - velocity[2] + delassus * old[2]), 0)
        wanted, limit = old[:2] - step * velocity[:2], self.p["friction"].value * normal
        share = fmin(limit / casadi.sqrt(casadi.sumsqr(wanted) + _TINY), 1)
        return where(gain > 0, column(share * wanted, normal), 0)

    def _concluded(self, surfaces: Sequence[Surface], free: Number) -> tuple[Number, Number]:
        """Shorten impulses that would add energy, as restitution with friction can.

        Scaled by a, they add the kinetic energy a λ·v + a² λ·Δv / 2. The springs may give theirs.
        """
        code, nu = self.code, self.nu
        change, shift = nu.value - free, code.array(nu.shape[0], value=0)
        brakes = self._brakes.value
        sums = code.array(2, value=column(casadi.dot(brakes, free), casadi.dot(brakes, change)))
        touched = code.array(len(surfaces), value=0, plain=True)
        for link, k, _ in self._points():
            with code.when(self._impulses[k, 2] > 0):
                impulse, jacobian = self._impulses[k], surfaces[link].jacobian(self._arms[k])
                push = jacobian.T @ impulse
                given = impulse[2] * self._rows[k, 5]
                sums.value += column(casadi.dot(push, free) - given, casadi.dot(push, change))
                shift.value -= self.h * self._rows[k, 4] * (self._response(k).T @ impulse)
                touched[link] = fmax(touched[link], impulse[2] > 0)
        share = clip(-2 * sums[0] / fmax(sums[1], _TINY), 0, 1)
        nu.value = free + share * change
        return share * shift.value, touched.value
