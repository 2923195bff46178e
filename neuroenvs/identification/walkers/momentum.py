"""A planar creature's tree, from the momentum that it keeps in flight.

With places as x + i z, the centre of mass is at the base's origin plus Σ cₖ exp(−i φₖ), where φₖ is
the angle of link k. In flight it falls freely, whatever the joints do. That is linear in the cₖ, so
a tree is scored by one regression, and needs no simulation.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from itertools import combinations
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from neuroenvs.arrays import Array, Integers
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.walkers.observations import clipping

FLYING = 0.3
"""The share of the steps that is taken to be in flight, at least."""
_REWEIGHTINGS = 15
_OLD = 10  # The age of a stretch that begins far from where episodes do, as after a gap.

Path: TypeAlias = tuple[tuple[int, int], ...]
"""The joints from the base to a link, each with its sign."""


class Joints(NamedTuple):
    """Each joint's parent, or −1 for the base, and the sign of its angle. Any order will do."""

    parents: tuple[int, ...]
    signs: tuple[int, ...]

    @classmethod
    def of(cls, paths: Iterable[Path]) -> Self:
        """From the path to each link."""
        ends = sorted((path[-1], path[-2][0] if path[1:] else -1) for path in paths if path)
        return cls(tuple(parent for _, parent in ends), tuple(sign for (_, sign), _ in ends))

    def path(self, joint: int) -> tuple[int, ...]:
        """The joints from the base to this one."""
        path = list[int]()
        while joint >= 0:
            path, joint = [joint, *path], self.parents[joint]
        return tuple(path)

    def neighbours(self) -> Iterator["Joints"]:
        """With one joint moved or turned round, or with two in each other's place."""
        n, (parents, signs) = len(self.parents), self
        for i in range(n):
            for parent in (k for k in range(-1, n) if i not in self.path(k)):
                for sign in (1, -1):
                    moved = (*parents[:i], parent, *parents[i + 1 :])
                    yield Joints(moved, (*signs[:i], sign, *signs[i + 1 :]))
        for i, j in combinations(range(n), 2):
            other = {k: k for k in range(-1, n)} | {i: j, j: i}
            yield Joints(tuple(other[parents[other[k]]] for k in range(n)), signs)


@dataclass(frozen=True)
class Equations:
    """R balances of momentum, each over up to three instants of one episode.

    A row says change = Re Σₖ cₖ Σₜ (places[t] + speeds[t] φ̇ₖ) exp(−i φₖ) − falls g.

    Attributes:
        angles: The pitch and the joints (R, 3, 1 + n), with their `rates`.
        steps: The step that each begins with, which has a height and an age in its episode.
    """

    angles: Array
    rates: Array
    places: Any
    speeds: Any
    falls: Array
    changes: Array
    heights: Array
    ages: Integers
    steps: Integers

    @classmethod
    def of(cls, data: Trajectories, positions: Integers, velocities: Integers, mirror: int) -> Self:
        """Those of each step's velocities, or of three heights where one is clipped."""
        lengths, bounds = [len(u) for u in data.actions], clipping(data, [*velocities])
        episodes = np.repeat(np.arange(len(lengths)), lengths)
        windows = Windows.at(data, episodes, ages := np.concatenate([*map(np.arange, lengths)]), 2)
        x, dt, firsts = windows.states, data.dt, np.array([x[0] for x in data.states])
        apart = np.linalg.norm(firsts - np.median(firsts, axis=0), axis=1)
        ages = ages + _OLD * (apart > 3 * np.median(apart))[episodes]
        whole = ((bounds[0] < x) & (x < bounds[1]))[:, :2].all(axis=(1, 2))
        q, v, still = x[..., positions], x[..., velocities], np.zeros(3)
        step, bend = np.array([-1, 1, 0]), np.array([1, -2, 1]) / dt
        kinds = [
            (whole, still, 1j * step, 0, mirror * v[..., 0] @ step),
            (whole, still, step, dt, v[..., 1] @ step),
            (~whole & windows.valid[:, 2], 1j * bend, still, dt, q[..., 1] @ bend),
        ]
        parts = []
        for used, places, speeds, fall, changes in kinds:
            factors = (
                np.tile(places, (len(x), 1)),
                np.tile(speeds, (len(x), 1)),
                np.full(len(x), fall),
            )
            own = q[..., 2:], v[..., 2:], *factors, changes
            parts.append(
                [each[used] for each in (*own, q[:, :2, 1].min(axis=1), ages, np.arange(len(x)))]
            )
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def __getitem__(self, rows: Integers) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def trusted(self) -> tuple[Any, Any]:
        """Two first guesses at the weights: for the steps that begin an episode, and high ones."""
        return (1.0 + self.ages) ** -4, np.argsort(np.argsort(self.heights)) ** 4.0

    def lagged(self, lag: float) -> Self:
        """Euler's rule keeps the momentum of the velocities at the pose a substep earlier."""
        return replace(
            self, angles=self.angles - lag * self.rates * self.speeds.any(axis=1)[:, None, None]
        )

    @functools.cached_property
    def _known(self) -> dict[Any, Array]:
        return {}

    def link(self, path: Path) -> Array:
        """The regressors (2, R) of the real and the imaginary part of the c at a path's end."""
        if (key := frozenset(path)) not in self._known:
            signs = np.r_[1, [dict(path).get(i, 0) for i in range(self.angles.shape[2] - 1)]]
            terms = (self.places + self.speeds * (self.rates @ signs)) * np.exp(
                -1j * (self.angles @ signs)
            )
            self._known[key] = np.array([terms.real.sum(axis=1), -terms.imag.sum(axis=1)])
        return self._known[key]

    def columns(self, joints: Joints) -> Array:
        """Those of all the links, and then that of g."""
        paths = map(joints.path, range(-1, len(joints.parents)))
        return np.vstack(
            [*(self.link(tuple((i, joints.signs[i]) for i in path)) for path in paths), -self.falls]
        )

    def linear(self) -> Array:
        """What those come to for small angles, whatever the tree."""
        terms = (
            self.speeds[..., None] * self.rates - 1j * self.places[..., None] * self.angles
        ).sum(axis=1)
        return np.vstack([terms.real.T, terms.imag.T])

    def fitted(self, joints: Joints, weights: Array) -> tuple[Array, Array]:
        """The coefficients by weighted least squares, and the squared residuals."""
        columns = self.columns(joints)
        weighted = columns * weights
        found = solved(weighted @ columns.T, weighted @ self.changes)
        return found, np.square(found @ columns - self.changes)

    def robust(self, joints: Joints, weights: Array) -> tuple[float, Array]:
        """The mean logarithm of the steps' squared residuals, and the weights that minimise it.

        So a tree gains by each step that it explains, and loses little by one with a contact.
        """
        for _ in range(_REWEIGHTINGS):
            squares = np.bincount(self.steps, self.fitted(joints, weights)[1])[self.steps]
            usual = np.partition(squares, k := int(FLYING * len(squares)))[k]
            weights = 1 / (squares + usual + 1e-30)
        return float(np.log(squares + 1e-30).mean()), weights


def solved(gram: Array, effects: Array) -> Any:
    """The solution of normal equations, which may be singular."""
    return np.linalg.solve(
        gram + 1e-13 * np.diag(gram.diagonal()) + 1e-100 * np.eye(len(gram)), effects
    )
