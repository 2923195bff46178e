"""Anti-aliased shapes on an offscreen pygame surface. Neither display nor audio is started."""

import functools
import os
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuroenvs.arrays import Array
from neuroenvs.render.scene import BACKGROUND, HEIGHT, LIGHT, TEXT, WIDTH, Colour, faded

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

_ZOOM = 3  # Shapes are drawn this much larger, and the image is then averaged down.


@functools.lru_cache(256)
def _lettering(text: str, size: int, colour: Colour) -> pygame.Surface:
    # No font is kept, because another library's `pygame.quit` would leave it dangling.
    pygame.font.init()
    return pygame.font.Font(None, size).render(text.replace("\0", ""), True, colour)


class Canvas:
    """Positions are (x, y) with y down, on a page of `WIDTH` by `HEIGHT` whatever the image's size.

    The image holds the page's whole height, and as much of its middle as `needed` of its width.
    """

    def __init__(
        self, size: tuple[int, int] = (WIDTH, HEIGHT), needed: int = WIDTH, lettered: bool = True
    ) -> None:
        self._size, self._lettered = size, lettered
        self._zoom = _ZOOM * min(size[0] / needed, size[1] / HEIGHT)
        self._origin = (_ZOOM * np.array(size) - self._zoom * np.array([WIDTH, HEIGHT])) / 2
        self._surface = pygame.Surface((size[0] * _ZOOM, size[1] * _ZOOM), depth=32)
        self._surface.fill(BACKGROUND)

    def resolves(self, length: float) -> bool:
        """Whether a detail of this size fills a pixel of the image."""
        return length * self._zoom >= _ZOOM

    def _zoomed(self, points: Any) -> Any:
        return (self._origin + np.asarray(points).clip(-2000, 2000) * self._zoom).tolist()

    def disc(self, centre: Any, radius: float, colour: Colour, outline: float = 0) -> None:
        """A filled circle, or a ring of some thickness."""
        width = max(round(outline * self._zoom), outline > 0)
        pygame.draw.circle(self._surface, colour, self._zoomed(centre), radius * self._zoom, width)

    def ball(self, centre: Array, radius: float, colour: Colour) -> None:
        """A disc that is lit from the upper left."""
        for depth in np.linspace(0, 1, 12):
            shade = faded(LIGHT, 0.7 * depth**3, faded(colour, 0.7 + 0.3 * min(1, 3 * depth)))
            self.disc(centre - 0.35 * radius * depth, radius * (1 - 0.85 * depth), shade)

    def polygon(self, corners: Any, colour: Colour) -> None:
        """A filled polygon."""
        pygame.draw.polygon(self._surface, colour, self._zoomed(corners))

    def hull(self, points: Array, colour: Colour) -> None:
        """The filled convex hull of some points."""
        angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
        self.polygon(points[(points @ [np.cos(angles), np.sin(angles)]).argmax(axis=0)], colour)

    def line(self, points: Any, width: float, colour: Colour) -> None:
        """A path with round joints."""
        points = np.asarray(points, float)
        if len(points) > 1 and not self.resolves(max(1, width / 3)):  # Its joints would not show.
            thickness = max(1, round(width * self._zoom))
            pygame.draw.lines(self._surface, colour, False, self._zoomed(points), thickness)
            return
        for start, end in pairwise(points):
            side = _across(end - start) * width / 2
            self.polygon([start + side, end + side, end - side, start - side], colour)
        for point in points:
            self.disc(point, width / 2, colour)

    def trail(self, points: Array, width: float, colour: Colour) -> None:
        """A path that fades towards its beginning."""
        for k in range(1, len(points)):
            recency = k / (len(points) - 1)
            self.line(
                points[k - 1 : k + 1], width * (0.4 + 0.6 * recency), faded(colour, 0.8 * recency)
            )

    def dots(self, points: Array, colour: Colour) -> None:
        """A dotted path that fades towards its end."""
        for k, point in reversed(list(enumerate(points))):
            self.disc(point, 1.8, faded(colour, 1 - 0.7 * k / len(points)))

    def arrow(self, points: Any, width: float, colour: Colour) -> None:
        """A path with a head on its end."""
        points = np.asarray(points, float)
        side = _across(points[-1] - points[-2]) * 1.7 * width
        self.line(points, width, colour)
        self.polygon(
            [points[-1] + side, points[-1] - side, points[-1] + 1.7 * side[::-1] * (1, -1)], colour
        )

    def torque(self, centre: Array, radius: float, amount: float, colour: Colour) -> None:
        """An arrow that curls anticlockwise for a positive amount, most of the way round at 1."""
        if abs(amount) > 0.02:
            angles = np.linspace(0, 5.2 * amount, 24)
            self.arrow(
                centre + radius * np.column_stack([np.sin(angles), np.cos(angles)]), 2.5, colour
            )

    def text(
        self,
        text: str,
        place: tuple[float, float],
        colour: Colour = TEXT,
        size: int = 20,
        anchor: str = "topleft",
    ) -> None:
        """Lettering whose `anchor`, a corner or side of a pygame Rect, is at `place`."""
        if self._lettered:
            image = _lettering(text, max(1, round(size * self._zoom)), colour)
            corner = tuple(map(round, self._zoomed(place)))
            self._surface.blit(image, image.get_rect(**{anchor: corner}))

    def pixels(self) -> NDArray[np.uint8]:
        """The image, (height, width, 3)."""
        small = pygame.transform.smoothscale(self._surface, self._size)
        return (
            np.frombuffer(pygame.image.tobytes(small, "RGB"), np.uint8)
            .reshape(*self._size[::-1], 3)
            .copy()
        )


def _across(direction: Array) -> Array:
    unit: Array = direction[::-1] * (-1, 1) / (np.hypot(*direction) or 1.0)
    return unit
