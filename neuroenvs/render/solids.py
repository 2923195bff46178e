"""Rods and cylinders in space, drawn from the farthest to the nearest."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.render.camera import SHADOW, Camera, circle
from neuroenvs.render.scene import LIGHT, Colour, faded

if TYPE_CHECKING:
    from neuroenvs.render.canvas import Canvas

_BANDS = ((1.0, 0.55, 0.0), (0.78, 0.8, 0.0), (0.52, 1.0, 0.0), (0.2, 1.0, 0.3))
"""The width, the brightness and the gloss of the strokes that make a solid look round."""

_SHADED = 0.25  # Of its radius. A solid is plain unless that fills a pixel.
_GLINT = np.array([-0.4, -0.5])  # Where the brightest stroke lies, in radii on the screen.


class Solid(NamedTuple):
    """A rod with round ends (2, 3), or a cylinder if its flat ends have a `cap` colour."""

    ends: Array
    radius: float
    colour: Colour
    cap: Colour | None = None


def draw_shadows(canvas: "Canvas", camera: Camera, solids: Iterable[Solid]) -> None:
    """Draw the solids' shadows on the floor."""
    for solid in solids:
        ends = camera.shadow(solid.ends)
        canvas.line(camera.pixels(ends), 1.2 * solid.radius * camera.zoom, SHADOW)


def draw_solids(canvas: "Canvas", camera: Camera, solids: Iterable[Solid]) -> None:
    """Draw the solids by the painter's algorithm."""
    placed = [(camera.nearness(solid.ends), solid) for solid in solids]
    for nearness, solid in sorted(placed, key=lambda pair: pair[0].sum()):
        radius = solid.radius
        if not canvas.resolves(_SHADED * radius * camera.zoom):
            canvas.line(camera.pixels(solid.ends), 2 * radius * camera.zoom, solid.colour)
            continue
        far, near = ends = solid.ends[nearness.argsort()]
        axis = (near - far) / (np.linalg.norm(near - far) or 1.0)
        glint = camera.direction(_GLINT)
        for width, brightness, gloss in _BANDS:
            shade = faded(LIGHT, gloss, faded(solid.colour, brightness))
            path = ends + (1 - width) * radius * (glint - (glint @ axis) * axis)
            if solid.cap is None:
                size = 2 * width * radius * camera.zoom * nearness.mean()
                canvas.line(camera.pixels(path), size, shade)
            else:
                rims = np.vstack([circle(end, axis, width * radius) for end in path])
                canvas.hull(camera.pixels(rims), shade)
        if solid.cap is not None:
            for size, colour in ((radius, solid.cap), (0.4 * radius, faded(solid.cap, 0.4))):
                canvas.polygon(camera.pixels(circle(near, axis, size)), colour)
