"""A first shape, by regression on single steps.

In a step with contact, the lowest point of the body is on the ground, and the push passes through
it. In no step is a point below the ground. Once it is known which point is lowest, all that is
linear in the points. So, as in k-means, choosing the points alternates with a robust regression.

The poses alone would also fit a rounded copy of the shape on a lower ground. It is the lever of
the friction that tells the two apart. Lengths are over the body's size.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse

from neuroenvs.arrays import Array, Flags, Integers, thinned
from neuroenvs.models.bodies.free_body import MOST_POINTS

BORNE = 0.6  # Of the weight. A step with a larger push beyond flight has a contact.
_FLOOR = 0.002  # Over the size. Smaller gaps count by their square,
_OUTLIER = 0.1  # and larger ones than this less and less.
_DAMPING = 0.5  # Keeps a point that is seldom the lowest in its place.
_DENT_WEIGHT = 0.3  # Of a point below the ground, in a step with contact.
_LEVER_WEIGHT = 0.3  # Of a push's moment, beside a gap.
_RESTARTS = 4  # At each, points are added
_CANDIDATES = 150  # from this many steps,
_GAIN = 0.002  # while each takes this share off the error.
_ROUNDS = (10, 3)  # After a restart, and after a point is dropped.
_BUMP = (0.02, 4.0)  # Of the size and of the error: how far a point must
_BUMP_STEPS = 3  # stand out, in this many steps.
_GENTLE = 3.0  # Of the weight. Harder pushes come with dents, and count less.
_UP = np.eye(3)[2]


class Hull(NamedTuple):
    """Points (K, 3) and the link of each.

    Attributes:
        level: The height of a point that touches, which is `radius` above the ground.
        gyration: The factor on the inertia, whose size free flight does not tell.
    """

    points: Array
    links: Integers
    level: float
    radius: float = 0.0
    gyration: float = 1.0

    def without(self, k: int | Integers) -> "Hull":
        return self._replace(points=np.delete(self.points, k, 0), links=np.delete(self.links, k))


@dataclass(frozen=True, eq=False)
class Steps:
    """Recorded steps, each with two rows: before and after.

    Attributes:
        rotations: (N, 2, links, 3, 3).
        origins: (N, 2, links, 3), from the ground's plane z = 0 beneath the centre of mass.
        heights: (N,), of the centre of mass.
        pushes: (N, 3), the forces beyond those of flight, over the weight.
        torques: (N, 3), theirs about the centre of mass.
        weights: (N,), which are small for steps that repeat a pose.
    """

    rotations: Array
    origins: Array
    heights: Array
    pushes: Array
    torques: Array
    weights: Array

    @cached_property
    def loads(self) -> Array:
        return np.asarray(np.linalg.norm(self.pushes, axis=1))

    @cached_property
    def touching(self) -> Flags:
        return self.pushes[:, 2] > BORNE

    @cached_property
    def _gentle(self) -> Array:
        return self.weights / (1 + np.square(self.loads / _GENTLE))

    @cached_property
    def _rows(self) -> Array:
        rows = np.concatenate([self.rotations[..., 2, :], self.origins[..., 2:]], axis=3)
        return rows.reshape(2 * len(rows), -1)

    def gaps(self, hull: Hull) -> Array:
        """(N, 2, K)."""
        own = hull.links == np.arange(self.origins.shape[2])[:, None]
        columns = np.concatenate(own[:, None] * np.vstack([hull.points.T, 0 * hull.links + 1]))
        return (self._rows @ columns).reshape(len(self.loads), 2, -1) - hull.level

    def loss(self, gaps: Array) -> Array:
        """The mean error of least gaps (N, ...). A step that was wrongly flagged counts little."""
        limit = _OUTLIER
        terms = limit * np.log1p(np.abs(gaps.T) / limit) * self._sides(gaps.T)
        return np.asarray(terms @ self._gentle / self._gentle.sum())

    def _sides(self, gaps: Array) -> Array:
        """A soft contact explains a point below the ground, and flight one above it."""
        return np.where(gaps < 0, np.where(self.touching, _DENT_WEIGHT, 1), self.touching)

    def refined(self, hull: Hull, rounds: int) -> Hull:
        """The hull after some rounds of reweighted least squares."""
        for _ in range(rounds):
            design, errors = self._linearised(hull)
            unit = np.eye(design.shape[1])
            normal = (design.T @ design).toarray() + _DAMPING * unit
            gradient = design.T @ errors
            if np.linalg.solve(normal, gradient)[-2] > hull.radius:  # It stops at 0.
                normal[-2], gradient[-2] = unit[-2], hull.radius
            moves, others = np.split(np.linalg.solve(normal, gradient), [hull.points.size])
            hull = Hull(hull.points - moves.reshape(-1, 3), hull.links, *(hull[2:] - others))
        return hull

    def _linearised(self, hull: Hull) -> tuple[scipy.sparse.csr_array, Array]:
        """The weighted errors' Jacobian by the hull's numbers, and those errors.

        A step has four: the gap of its lowest point, and the moment of its push that is left over.
        """
        rows, gaps = np.arange(len(self.loads)), self.gaps(hull).reshape(len(self.loads), -1)
        (ends, nearest), gaps = np.divmod(gaps.argmin(axis=1), len(hull.links)), gaps.min(axis=1)
        turns, origins = (x[rows, :, hull.links[nearest]] for x in (self.rotations, self.origins))
        loads = np.maximum(self.loads, BORNE)[:, None]
        moments = np.cross(np.eye(3), (self.pushes / loads)[:, None]).swapaxes(1, 2)  # By place.
        jacobian = np.zeros((len(rows), 4, 6))  # By the point, level, radius and gyration.
        jacobian[:, 0, :3], jacobian[:, 0, 3] = turns[rows, ends, 2], -1
        jacobian[:, 1:, :3] = moments @ turns.mean(axis=1)
        jacobian[:, 1:, 4], jacobian[:, 1:, 5] = -moments[..., 2], -self.torques / loads
        values = np.hstack([hull.points[nearest], np.tile(hull[2:], (len(rows), 1))])
        arms = origins.mean(axis=1) - self.heights[:, None] * _UP
        twists = (jacobian[:, 1:] @ values[..., None] + moments @ arms[..., None])[..., 0]
        hard = _LEVER_WEIGHT * self.touching * (self.weights - self._gentle)
        weights = np.column_stack(
            [self._gentle * self._sides(gaps) * _robust(np.abs(gaps))]
            + [hard * _robust(np.linalg.norm(twists, axis=1))] * 3
        )
        owners = np.column_stack([nearest, np.full(len(rows), len(hull.links))])
        columns = (3 * owners[..., None] + np.arange(3)).repeat(4, axis=0).ravel()
        entries = (np.sqrt(weights)[..., None] * jacobian).ravel()
        design = scipy.sparse.csr_array(
            (entries, columns, 6 * np.arange(weights.size + 1)),
            shape=(weights.size, hull.points.size + 3),
        )
        return design, (np.sqrt(weights) * np.column_stack([gaps, twists])).ravel()

    def hull(self, centres: Array) -> Hull:
        """The shape, from a first ball about each link's centre of mass."""
        k, links = np.arange(MOST_POINTS) + 0.5, np.arange(len(centres))
        z, turn = 1 - 2 * k / MOST_POINTS, np.pi * (1 + np.sqrt(5)) * k  # A Fibonacci lattice.
        ways = np.column_stack([np.sqrt(1 - z**2) * f(turn) for f in (np.cos, np.sin)] + [z])
        low = np.median(self.gaps(Hull(centres, links, 0.0)).min(axis=(1, 2))[self.touching])
        hull = Hull(np.concatenate(centres[:, None] + ways), links.repeat(MOST_POINTS), low - 1)
        rounds = _ROUNDS[0]
        hull = self.pruned(self.refined(hull, rounds))
        for _ in range(_RESTARTS):
            hull = self.pruned(self.refined(self.grown(hull), rounds))
        return self.refined(hull, rounds)

    def grown(self, hull: Hull) -> Hull:
        """With more points, from among those where a push passed through the ground."""
        gaps = self.gaps(hull).min(axis=(1, 2))
        if not len(rows := np.flatnonzero(self.touching & (gaps > _BUMP[0]))):
            return hull
        rows = thinned(rows, _CANDIDATES)
        pushes, drop = self.pushes[rows], hull.level - hull.radius - self.heights[rows, None]
        places = (np.cross(_UP, hull.gyration * self.torques[rows]) + drop * pushes) / pushes[:, 2:]
        places[:, 2] = hull.level
        turns, origins = self.rotations[rows, 1], self.origins[rows, 1]
        points = np.concatenate(((places[:, None] - origins)[:, :, None] @ turns)[:, :, 0])
        links = np.tile(np.arange(turns.shape[1]), len(rows))
        theirs = self.gaps(Hull(points, links, hull.level)).min(axis=1)
        while (room := np.bincount(hull.links)[links] < MOST_POINTS).any():
            losses = np.where(room, self.loss(np.minimum(theirs, gaps[:, None])), np.inf)
            if not losses[best := losses.argmin()] < (1 - _GAIN) * self.loss(gaps):
                break
            gaps, more = np.minimum(gaps, theirs[:, best]), np.vstack([hull.points, points[best]])
            hull = hull._replace(points=more, links=np.append(hull.links, links[best]))
        return hull

    def pruned(self, hull: Hull) -> Hull:
        """Drop the point that stands out least, for as long as that is within the data's noise."""
        loss = self.loss(self.gaps(hull).min(axis=(1, 2)))
        least = max(_BUMP[0], _BUMP[1] * loss)
        while len(spare := np.flatnonzero(np.bincount(hull.links)[hull.links] > 1)):
            if (bumps := self._bumps(hull)[spare]).min() > least:
                break
            rounds = _ROUNDS[1] if bumps.min() else 0
            hull = self.refined(hull.without(spare[bumps.argmin()]), rounds)
        return hull

    def _bumps(self, hull: Hull) -> Array:
        """How far each point stands out of the others in the steps with contact, but for a few."""
        gaps = self.gaps(hull).min(axis=1)[self.touching]
        (first, second), nearest = np.partition(gaps, 1, axis=1)[:, :2].T, gaps.argmin(axis=1)
        leads = np.eye(gaps.shape[1])[nearest] * (second - first)[:, None]
        return np.sort(leads, axis=0)[-min(len(leads), _BUMP_STEPS)]


def _robust(errors: Array) -> Array:
    """The weights that turn least squares into the `loss`."""
    return 1 / (errors + _FLOOR) / (1 + errors / _OUTLIER)
