"""A first shape, from the poses alone.

In a step with contact, the lowest point of the body is on the ground, and in no step is it below.
Once it is known which point that is, both conditions are linear in the points.
So, as in k-means, choosing the points alternates with a robust regression. It begins with
many points, and drops those that the data does not need.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neuroenvs.arrays import Array, Flags, Integers
from neuroenvs.mechanics.body import MOST_POINTS, Body
from neuroenvs.mechanics.tree import about_centre
from neuroenvs.training.settings import SETTINGS


class Hull(NamedTuple):
    """Points (K, 3), the link of each, and the ground's height."""

    points: Array
    links: Integers
    ground: float

    def without(self, k: int | Integers) -> "Hull":
        return Hull(np.delete(self.points, k, axis=0), np.delete(self.links, k), self.ground)


@dataclass(frozen=True, eq=False)
class Steps:
    """Recorded steps of a body whose joints are known.

    Attributes:
        states: (N, 2, ·), before and after each.
        touching: (N,).
        weights: (N,), which are small for steps that repeat a pose.
        size: A guess at the body's.
    """

    body: Body
    states: Array
    touching: Flags
    weights: Array
    size: float

    @cached_property
    def _poses(self) -> tuple[Array, Array]:
        """For each link, the world's z in its axes (N, 2, links, 3), and its origin's height."""
        rotations, origins = self.body.poses(self.states)
        return rotations[..., 2, :], origins[..., 2]

    def gaps(self, hull: Hull) -> Array:
        """(N, 2, K)."""
        ups, heights = self._poses
        own = hull.links == np.arange(heights.shape[2])[:, None]
        columns = own[:, None] * np.vstack([hull.points.T, np.ones(len(hull.links))])
        rows = np.concatenate([ups, heights[..., None] - hull.ground], axis=3)
        return (rows.reshape(2 * len(rows), -1) @ np.concatenate(columns)).reshape(len(rows), 2, -1)

    def misses(self, gaps: Array) -> Array:
        """Each step's error, given its least gap."""
        return np.where(self.touching, gaps, np.minimum(gaps, 0))

    def loss(self, gaps: Array) -> float:
        """The mean absolute error, in which a step that was wrongly flagged counts little."""
        limit = SETTINGS.shape_outlier * self.size
        return float(
            np.average(limit * np.log1p(np.abs(self.misses(gaps)) / limit), 0, self.weights)
        )

    def refined(self, hull: Hull, rounds: int) -> tuple[Hull, float]:
        """The hull after some rounds, and its loss."""
        rows, count = np.arange(len(self.states)), len(hull.links)
        for _ in range(rounds):
            gaps = self.gaps(hull).reshape(len(rows), -1)
            ends, nearest = np.divmod(gaps.argmin(axis=1), count)
            misses = self.misses(gaps.min(axis=1)) / self.size
            weights = self.weights * (self.touching | (misses < 0))
            weights /= (np.abs(misses) + SETTINGS.shape_floor) * (
                1 + np.abs(misses) / SETTINGS.shape_outlier
            )
            slopes = np.zeros((len(rows), count, 3))
            slopes[rows, nearest] = self._poses[0][rows, ends, hull.links[nearest]]
            weighted = slopes.reshape(len(rows), -1) * np.sqrt(weights)[:, None]
            normal = weighted.T @ weighted + SETTINGS.shape_damping * np.eye(3 * count)
            change = -self.size * np.linalg.solve(normal, weighted.T @ (np.sqrt(weights) * misses))
            hull = hull._replace(points=hull.points + change.reshape(count, 3))
        return hull, self.loss(self.gaps(hull).min(axis=(1, 2)))

    def ball(self, radius: float) -> Hull:
        """Points all round each link's centre of mass, and the ground below the lowest of those."""
        k, links = np.arange(MOST_POINTS) + 0.5, len(self.body.slides) + 1
        z, turn = 1 - 2 * k / MOST_POINTS, np.pi * (1 + np.sqrt(5)) * k  # A Fibonacci lattice.
        ways = np.column_stack([np.sqrt(1 - z**2) * f(turn) for f in (np.cos, np.sin)] + [z])
        points = np.concatenate(self._centres[:, None] + (radius + self._levels[1] / 2) * ways)
        return Hull(points, np.arange(links).repeat(MOST_POINTS), self._levels[0] - radius)

    @cached_property
    def _centres(self) -> Array:
        return np.array([about_centre(inertia)[1] for inertia in self.body["inertias"]])

    @cached_property
    def _levels(self) -> tuple[float, float]:
        """How low the lowest centre of mass comes in contact, and how much higher it can be."""
        heights = self.gaps(Hull(self._centres, np.arange(len(self._centres)), 0.0))
        ends = np.quantile(heights.min(axis=(1, 2))[self.touching], SETTINGS.level_quantiles)
        return float(ends[0]), float(ends[1] - ends[0])

    def hull(self) -> tuple[Hull, float]:
        """The shape on the highest ground that fits about as well as any, and its loss.

        A lower ground fits the poses too, under a rounded copy of the shape. So the ground's height
        is searched for, and stays fixed in the regression.
        """
        unit, found = self._levels[1] + SETTINGS.shape_floor * self.size, []
        for radius in unit * np.geomspace(*SETTINGS.inner_radii):
            hull = self.refined(self.ball(radius), SETTINGS.shape_rounds[0])[0]
            found.append(self.refined(self.reseeded(hull), SETTINGS.shape_rounds[0]))
        enough = SETTINGS.shape_tie * min(loss for _, loss in found)
        return self.pruned(next(hull for hull, loss in found if loss <= enough))

    def reseeded(self, hull: Hull) -> Hull:
        """With each idle point moved to touch the ground in a step where the body floats."""
        gaps = self.gaps(hull)[:, 1]
        nearest, floats = gaps.argmin(axis=1), gaps.min(axis=1) * self.touching
        odds = self.weights * np.clip(floats / self.size, 0, 3 * SETTINGS.shape_outlier) ** 2
        points, rng = hull.points.copy(), np.random.default_rng(0)
        for k in np.setdiff1d(np.arange(len(points)), nearest):
            if (own := odds * (hull.links[nearest] == hull.links[k])).any():
                row = rng.choice(len(own), p=own / own.sum())
                up, rest = (
                    self._poses[0][row, 1, hull.links[k]],
                    points[hull.links == hull.links[k]],
                )
                low = rest[rest @ up < (rest @ up).min() + SETTINGS.shape_outlier * self.size]
                points[k] = low.mean(axis=0) - floats[row] * up
        return hull._replace(points=points)

    def pruned(self, hull: Hull) -> tuple[Hull, float]:
        """Drop the point that stands out least, for as long as that is within the data's noise."""
        for _ in range(SETTINGS.shape_restarts):
            hull, loss = self.refined(self.reseeded(hull), SETTINGS.shape_rounds[0])
        least = max(SETTINGS.bump[0] * self.size, SETTINGS.bump[1] * loss)
        while len(spare := np.flatnonzero(np.bincount(hull.links)[hull.links] > 1)):
            if (bumps := self._bumps(hull)[spare]).min() > least:
                break
            rounds = SETTINGS.shape_rounds[1] * bool(bumps.min())
            fewer, other = self.refined(hull.without(spare[bumps.argmin()]), rounds)
            if other > SETTINGS.pruning_cost * max(loss, SETTINGS.shape_floor * self.size):
                break
            hull = fewer
        return self.refined(hull, SETTINGS.shape_rounds[0])

    def _bumps(self, hull: Hull) -> Array:
        """How far each point stands out of the others in the steps with contact, but for a few."""
        gaps = self.gaps(hull).min(axis=1)[self.touching]
        (first, second), nearest = np.partition(gaps, 1, axis=1)[:, :2].T, gaps.argmin(axis=1)
        leads = np.where(nearest[:, None] == np.arange(gaps.shape[1]), (second - first)[:, None], 0)
        return np.sort(leads, axis=0)[-min(len(leads), SETTINGS.bump_steps)]

    def shaped(self, hull: Hull) -> Body:
        """The body with this hull."""
        shape = [hull.points[hull.links == i] for i in range(len(self.body.slides) + 1)]
        return self.body.shaped(shape).changed(ground=hull.ground)
