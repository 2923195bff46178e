"""A perspective view of things in space, and the floor beneath them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.render.scene import FRAME, HEIGHT, WIDTH, faded

if TYPE_CHECKING:
    from neuroenvs.render.canvas import Canvas

_ELEVATION = np.radians(20)
_AZIMUTHS = np.radians([-58, 32])  # The second is for things that the first sees nearly edge on.
_EDGE_ON = 0.8  # Of the width that the second sees.
_DISTANCE = 5.0  # Of the eye from the centre, in radii.
_CLEARANCE = 0.05  # Between the floor and the lowest point, in radii.
_WINDOW = np.array([WIDTH - 60.0, HEIGHT - 56.0])  # The pixels that the view may fill.
_IN_VIEW = 0.5  # The share of the floor's radius that is sure to be seen.
_CELLS = 4  # Of the grid, from its middle to its rim.
FLOOR = faded(FRAME, 0.24)
SHADOW = faded(FRAME, 0.02)


def square_to(axis: Array) -> Array:
    """Two unit vectors (2, 3) that make a right-handed frame with a unit axis."""
    first = np.eye(3)[int(abs(axis[0]) > 0.9)]
    first = first - (first @ axis) * axis
    return np.array([first, np.cross(axis, first)]) / np.linalg.norm(first)


def circle(centre: Array, axis: Array, radius: float, turn: float = 2 * np.pi) -> Array:
    """Points (·, 3) on a circle about a unit axis, or on an arc that goes `turn` radians round."""
    angles = np.linspace(0, turn, 49)
    return centre + radius * np.column_stack([np.cos(angles), np.sin(angles)]) @ square_to(axis)


@dataclass(frozen=True, eq=False)
class Camera:
    """Looks down at a sphere from one side. Points are (..., 3), in the world's axes.

    Attributes:
        up: A unit vector.
        ground: The middle of the floor, which is a disc of radius `extent`.
        zoom: Pixels for a unit of length at the centre.
        shift: The pixel of the centre.
    """

    centre: Array
    radius: float
    up: Array
    azimuth: float
    ground: Array
    extent: float
    zoom: float = 1.0
    shift: Array | float = 0.0

    @classmethod
    def framing(cls, points: Array, gravity: Array) -> Self:
        """The view that holds these points (P, 3) and a floor below them. No gravity puts z up."""
        up = -gravity / np.linalg.norm(gravity) if gravity.any() else np.eye(3)[2]
        level = np.vstack([square_to(up), up])
        local = points @ level.T
        centre = (local.min(axis=0) + local.max(axis=0)) / 2 @ level
        radius = float(np.linalg.norm(points - centre, axis=1).max()) or 1.0
        ground = centre - (np.ptp(local[:, 2]) / 2 + _CLEARANCE * radius) * up
        extent = max(np.linalg.norm((points - centre) @ level[:2].T, axis=1).max(), radius / 2)
        views = [cls(centre, radius, up, azimuth, ground, extent) for azimuth in _AZIMUTHS]
        usual, other = (np.ptp(view.pixels(points)[:, 0]) for view in views)
        view = views[int(usual < _EDGE_ON * other)]
        seen = view.pixels(np.vstack([points, circle(ground, up, _IN_VIEW * extent)]))
        zoom = (_WINDOW / np.ptp(seen, axis=0)).min()
        middle = (seen.min(axis=0) + seen.max(axis=0)) / 2
        return replace(view, zoom=zoom, shift=np.array([WIDTH, HEIGHT]) / 2 - zoom * middle)

    @cached_property
    def _axes(self) -> Array:
        """The unit vectors that point right, down, and away from the eye."""
        side = np.array([np.cos(self.azimuth), np.sin(self.azimuth)]) @ square_to(self.up)
        away, right = (
            -np.cos(_ELEVATION) * side - np.sin(_ELEVATION) * self.up,
            np.cross(self.up, side),
        )
        return np.array([right, np.cross(away, right), away])

    @property
    def eye(self) -> Array:
        """Where it looks from."""
        return np.asarray(self.centre - _DISTANCE * self.radius * self._axes[2])

    def nearness(self, points: Array) -> Array:
        """How many times larger things look at these points than at the centre."""
        depth = (points - self.centre) @ self._axes[2] / (_DISTANCE * self.radius)
        return np.asarray(1 / np.maximum(1 + depth, 0.1))

    def pixels(self, points: Array) -> Array:
        """Where the points are seen, (..., 2)."""
        flat = (points - self.centre) @ self._axes[:2].T
        return self.shift + self.zoom * self.nearness(points)[..., None] * flat

    def direction(self, flat: Array) -> Array:
        """The vector in space that goes this far right and down on the screen."""
        return flat @ self._axes[:2]

    def shadow(self, points: Array) -> Array:
        """The points of the floor straight below."""
        return points - ((points - self.ground) @ self.up)[..., None] * self.up

    def draw_floor(self, canvas: "Canvas") -> None:
        """The floor with its grid."""
        rim, grid = self._floor
        canvas.polygon(rim, FLOOR)
        for ends in grid:
            canvas.line(ends, 1, faded(FRAME, 0.42))
        canvas.line(rim, 1, faded(FRAME, 0.55))

    @cached_property
    def _floor(self) -> tuple[Array, list[Array]]:
        level, grid = self.extent * square_to(self.up), []
        for along, across in (level, level[::-1]):
            for place in np.arange(1 - _CELLS, _CELLS) / _CELLS:
                ends = place * across + np.sqrt(1 - place**2) * np.outer([-1, 1], along)
                grid.append(self.pixels(self.ground + ends))
        return self.pixels(circle(self.ground, self.up, self.extent)), grid
