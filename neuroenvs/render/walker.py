"""The picture of a walker, from its own geometry. The view follows its base."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, product
from typing import TYPE_CHECKING

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.models.bodies.observed import Arrangement
from neuroenvs.models.bodies.walker import Walker
from neuroenvs.render.camera import FLOOR, Camera, circle
from neuroenvs.render.scene import ACTION, BODY, FRAME, LIGHT, PREDICTION, TARGET, Frame, faded
from neuroenvs.render.solids import Solid, draw_shadows, draw_solids

if TYPE_CHECKING:
    from neuroenvs.render.canvas import Canvas

_VIEW = 1.3  # Sizes of the walker to each side.
_MARKS = 0.2  # Seconds between the marks that the base leaves on the ground.
_APART, _ROD = 0.12, 0.03  # Of its size: the limbs of an upright one, and the thinnest rod.
_BOX = 7  # A base with this many spheres is drawn as their hull.
_TOUCHING = 0.01  # Of its size.


@dataclass(frozen=True, eq=False)
class WalkerScene:
    """The base reaches a height of `highest`. A clone's states have an `arrangement`."""

    walker: Walker
    dt: float
    highest: float
    arrangement: Arrangement | None = None

    def draw(self, canvas: "Canvas", frame: Frame) -> None:
        camera, states = self._camera, self._followed(frame.history)
        path = self.walker.poses(states)[1][:, 0]
        canvas.polygon(camera.pixels(circle(camera.ground, camera.up, camera.extent)), FLOOR)
        every = max(1, round(_MARKS / self.dt))
        for place in path[::-1][round(frame.time / self.dt) % every :: every]:
            if np.linalg.norm(place[:2]) < camera.extent:
                mark = circle(camera.shadow(place), camera.up, _ROD * self.walker.size)
                canvas.polygon(camera.pixels(mark), FRAME)
        solids = list(self._solids(states[-1], frame.action))
        draw_shadows(canvas, camera, solids)
        near = np.linalg.norm(path[:, :2], axis=1) < camera.extent
        canvas.trail(camera.pixels(path[near[::-1].cumprod()[::-1] > 0]), 3, BODY)
        rotation, origin = (each[0] for each in self.walker.poses(states[-1]))
        behind = [camera.nearness(solid.ends).mean() < camera.nearness(origin) for solid in solids]
        draw_solids(canvas, camera, compress(solids, behind))
        if len(corners := self.walker.shape[0][:, :3]) >= _BOX:
            canvas.hull(camera.pixels(origin + corners @ rotation.T), faded(BODY, 0.5))
        draw_solids(canvas, camera, compress(solids, np.logical_not(behind)))
        if frame.target.size:
            goal = np.append(frame.target[:2] - frame.history[-1, :2], camera.ground[2])
            canvas.line(
                camera.pixels(circle(goal, camera.up, 3 * _ROD * self.walker.size)), 2, TARGET
            )
        if frame.prediction is not None:
            later = self._followed(
                np.vstack([frame.history[-1], frame.prediction[:, : frame.history.shape[1]]]), 0
            )
            canvas.dots(camera.pixels(self.walker.poses(later)[1][:, 0]), PREDICTION)

    def _followed(self, rows: Array, centred: int = -1) -> Array:
        """The walker's states, moved so that the base of one of them is above the origin."""
        states = self.arrangement.states(rows) if self.arrangement else rows.copy()
        if self.arrangement and self.arrangement.entries[0] < 0:
            states[:, 0] = self.dt * states[:, states.shape[1] // 2].cumsum()
        level = slice(1 if self.walker.upright else 2)
        states[:, level] -= states[centred, level]
        return states

    @cached_property
    def _camera(self) -> Camera:
        size, ground = self.walker.size, float(self.walker["ground"])
        sides = [-_VIEW * size, _VIEW * size]
        corners = np.array(
            [*product(sides, np.divide(sides, 2), [ground, self.highest + size / 3])]
        )
        camera = Camera.framing(corners, self.walker["gravity"])
        camera = replace(camera, ground=np.array([0, 0, ground]))
        return replace(camera, azimuth=-np.pi / 2) if self.walker.upright else camera

    @cached_property
    def _sides(self) -> Array:
        """How far to the side each link is drawn, so that an upright one's limbs stand apart."""
        walker, sides = self.walker, [0.0]
        for i, parent in enumerate(walker.parents):
            siblings = [k for k, other in enumerate(walker.parents) if other == parent]
            turn = siblings.index(i) - (len(siblings) - 1) / 2
            sides.append(sides[parent + 1] + _APART * walker.size * turn * walker.upright)
        return np.outer(sides, [0, 1, 0])

    def _solids(self, state: Array, action: Array) -> Iterator[Solid]:
        """The shortest rods that join each link's spheres and joints. Contacts glow."""
        from scipy.sparse.csgraph import minimum_spanning_tree  # Slow to import.
        from scipy.spatial.distance import cdist

        walker, size = self.walker, self.walker.size
        rotations, origins = walker.poses(state)
        for i, (spheres, gaps) in enumerate(zip(walker.shape, walker.gaps(state), strict=True)):
            origin, own = (
                origins[i] + self._sides[i],
                walker["offsets"][np.array(walker.parents) == i - 1],
            )
            colour = faded(BODY, 1.0 if i else 0.7)
            radius = (
                max(spheres[:, 3].min(initial=size), _ROD * size) if len(spheres) else _ROD * size
            )
            points = np.vstack([np.zeros(3), spheres[:, :3], own])
            rods = minimum_spanning_tree(cdist(points, points) + 1e-9).nonzero()
            for ends in zip(*rods, strict=True) if i or len(spheres) < _BOX else ():
                yield Solid(origin + points[list(ends)] @ rotations[i].T, radius, colour)
            for (*centre, own_radius), gap in zip(spheres, gaps, strict=True):
                if gap < _TOUCHING * size:
                    place = origin + rotations[i] @ centre
                    yield Solid(np.array([place, place]), 1.1 * max(own_radius, radius), LIGHT)
            if i and walker.motors[i - 1] >= 0:
                effort = min(abs(action[walker.motors[i - 1]]), 1)
                place = origin + radius * (self._camera.eye - origin) / np.linalg.norm(
                    self._camera.eye - origin
                )
                yield Solid(np.array([place, place]), 0.6 * radius, faded(ACTION, effort, colour))
