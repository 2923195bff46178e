"""The impulses of spheres on a flat ground in one substep, by projected Gauss-Seidel.

The solver is the same for every law of contact. A law says when a sphere takes part, and which
impulse it would have if all the others kept theirs.

Symbols: ν for the n velocities, h for the substep, λ for an impulse. A vector at a point has d
entries, of which the last is along the ground's normal.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import casadi
from casadi import fmax

from neuroenvs.symbolic.code import Generator
from neuroenvs.symbolic.equation import Parameters
from neuroenvs.symbolic.graph import Number, both, clip, column, where
from neuroenvs.symbolic.variables import Size, Variable

_MOST_SWEEPS = 40
_FEWEST_SWEEPS = 8  # For a Jacobian, whose tangents settle later than a body at rest does.
TINY = 1e-30


class Surface(NamedTuple):
    """A link's points.

    Attributes:
        arm: From a point in the link's axes, its place from the base's origin, in the world's.
        jacobian: From that place, the derivative (d, n) of the point's velocity by ν.
    """

    arm: Callable[[Number], Number]
    jacobian: Callable[[Number], Number]


class Substep(NamedTuple):
    """The base's `height`, the joints' positions, ν before any force acted, and M⁻¹."""

    surfaces: Sequence[Surface]
    height: Number
    joints: Number
    before: Number
    mobility: Variable


class Touch(NamedTuple):
    """Sphere k, which is on a link, with its Jacobian and its height above the ground."""

    link: Size
    k: Size
    jacobian: Number
    gap: Number


class Ground(ABC):
    """It keeps each substep's impulses as the first guess for the next.

    A law keeps so many `terms` for each sphere in `rows`. The first is positive if it takes part.
    """

    flattening = 0.0
    """The share of an overlap by which a sphere gives way, which shortens friction's lever."""

    def __init__(
        self, code: Generator, p: Parameters, nu: Variable, h: Number, d: int, terms: int
    ) -> None:
        self.code, self.p, self.nu, self.h, self.d = code, p, nu, h, d
        (links, self.most, _), n = p["points"].shape, nu.shape[0]
        size, self.joints = links * self.most, range(n - links + 1, n)
        self.impulses, self._arms = code.array(size, d), code.array(size, 3)
        self._reached = code.array(size, 2)  # Whether each takes part, and its gap.
        self._jacobians = code.array(d * size, n) if links > 1 else None
        self._responses = code.array(d * size, n)  # Of ν, to each part of each impulse.
        self.rows = code.array(size, terms)
        self.brakes = code.array(n, value=0)  # The impulses of the joints' dry friction.
        self.mass = casadi.sum1(p["inertias"][:, 0])
        self.fall = code.array(value=h * casadi.norm_2(p["gravity"].value + TINY))
        for _, k in self.spheres():
            self.impulses[k] = 0

    def collide(self, at: Substep) -> tuple[Number, Number]:
        """Add the impulses to ν, which other forces have brought to its present value.

        Returns a shift of the positions, and whether each link touched.
        """
        code, free, going = self.code, self.nu.value, self.code.array(value=0, plain=True)
        for link in range(len(at.surfaces)):
            for place in code.range(self._count(link)):
                self._locate(link, place, at, free)
        for link, k in self.spheres():
            (active, gap), last = casadi.vertsplit(self._reached[k]), self.impulses[k]
            self.rows[k, 0], self.impulses[k] = 0, 0
            with code.when(active):
                touch = Touch(link, k, self.jacobian(k, at), gap)
                self._responses.rows(self.d * k, self.d).value = touch.jacobian @ at.mobility.value
                self.apply(k, self.prepare(touch, at, free, active, last))
                going.value = fmax(going.value, active)
        going.value = fmax(going.value, self.prepare_joints(at))
        self._iterate(at, going)
        return self.concluded(at, free)

    @abstractmethod
    def radius(self, link: int, place: Size) -> Number:
        """That of one of a link's spheres."""

    @abstractmethod
    def reaches(self, touch: Touch, at: Substep, free: Number) -> Number:
        """Whether a sphere takes part, if ν would be `free` without the ground."""

    @abstractmethod
    def prepare(
        self, touch: Touch, at: Substep, free: Number, active: Number, last: Number
    ) -> Number:
        """Fill in a sphere's `rows`, and return a first guess at its impulse."""

    @abstractmethod
    def projected(self, link: Size, k: Size, velocity: Number) -> Number:
        """A sphere's next impulse, inside the friction cone."""

    @abstractmethod
    def concluded(self, at: Substep, free: Number) -> tuple[Number, Number]:
        """What `collide` returns."""

    def prepare_joints(self, at: Substep) -> Number:
        """Apply a first guess at the joints' impulses, and say whether they need any sweep."""
        for j in self.joints:
            self.nu.value += at.mobility[j] * self.brakes[j]
        return bool(self.joints)

    def sweep_joint(self, j: int, at: Substep, going: Variable) -> None:
        """Update the impulses on entry j of ν."""
        nu, limit, old = self.nu, self.h * self.p["dry"][j - self.joints[0]], self.brakes[j]
        new = where(going.value, clip(old - nu[j] / at.mobility[j, j], -limit, limit), old)
        nu.value, self.brakes[j] = nu.value + at.mobility[j] * (new - old), new

    def spheres(self) -> Iterator[tuple[Size, Size]]:
        """The link and the number of each. All the links share the code of one loop."""
        links = self.p["counts"].shape[0]
        for link in self.code.range(links, rolled=links > 1):
            for k in self.code.range(self._count(link)):
                yield link, k + link * self.most

    def jacobian(self, k: Size, at: Substep) -> Number:
        """That (d, n) of a sphere that takes part. A lone body's is quicker to compute again."""
        if self._jacobians is None:
            return at.surfaces[0].jacobian(self._arms[k])
        return self._jacobians.rows(self.d * k, self.d).value

    def response(self, k: Size) -> Number:
        """The change (d, n) of ν for each part of a sphere's impulse."""
        return self._responses.rows(self.d * k, self.d).value

    def apply(self, k: Size, impulse: Number) -> None:
        """Give a sphere this impulse in place of its last."""
        self.nu.value += self.response(k).T @ (impulse - self.impulses[k])
        self.impulses[k] = impulse

    def _count(self, link: Size) -> Size:
        return self.code.index(self.code.plain(self.p["counts"][link]) + 0.5)

    def _locate(self, link: int, place: Size, at: Substep, free: Number) -> None:
        k, surface = place + link * self.most, at.surfaces[link]
        centre = surface.arm(self.p["points"][link, place])
        lowest = centre - column(0, 0, self.radius(link, place))
        gap = at.height + lowest[2] - self.p["ground"].value
        self._arms[k] = lowest + column(0, 0, self.flattening * fmax(-gap, 0))
        touch = Touch(link, k, surface.jacobian(self._arms[k]), gap)
        self._reached[k] = column(self.reaches(touch, at, free), touch.gap)
        if self._jacobians is not None:
            with self.code.when(self._reached[k, 0]):
                self._jacobians.rows(self.d * k, self.d).value = touch.jacobian

    def _iterate(self, at: Substep, going: Variable) -> None:
        """Sweep until ν settles. A lane that has settled stands still, whatever the others do."""
        code, nu = self.code, self.nu
        sweeps, n = code.array(value=0, plain=True), nu.shape[0]
        weights = code.array(
            n, value=column(*(1 / at.mobility[i, i] for i in range(n))), plain=True
        )
        with code.loop(_MOST_SWEEPS):
            code.repeat_while(going.value)
            first = nu.value
            for link, k in self.spheres():
                with code.when(both(going.value, self.rows[k, 0] > 0)):
                    velocity = self.jacobian(k, at) @ nu.value
                    impulse = self.projected(link, k, velocity)
                    self.apply(k, where(going.value, impulse, self.impulses[k]))
            for j in self.joints:
                self.sweep_joint(j, at, going)
            energy = casadi.dot((nu.value - first) ** 2, weights.value)
            moving = energy > self.mass * (self.p["tolerance"].value * self.fall.value) ** 2
            sweeps.value += 1
            fewest = _FEWEST_SWEEPS * code.controls_tangents
            going.value = both(going.value, moving + (sweeps.value < fewest))
