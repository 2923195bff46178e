"""The window of `render_mode="human"`. pygame has one, which the envs of a process share."""

import math
import os
import time
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_users: "weakref.WeakKeyDictionary[Window, NDArray[np.uint8]]" = weakref.WeakKeyDictionary()
"""The latest image of each. They are shown side by side, in the order in which they came."""
_WIDEST = 1280  # Pixels.


def tiled(images: Sequence[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    """The images in a grid that is about square, with black where one is smaller."""
    (height, width, _), side = (
        np.max([each.shape for each in images], 0),
        math.ceil(len(images) ** 0.5),
    )
    grid = np.zeros((math.ceil(len(images) / side) * height, side * width, 3), np.uint8)
    for k, image in enumerate(images):
        grid[k // side * height :, k % side * width :][: len(image), : image.shape[1]] = image
    return grid


class Window:
    """One env's claim on the window. It holds no pygame object, so it can be copied and pickled.

    Attributes:
        dismissed: Whether the user has closed the window, after which nothing more is shown.
    """

    def __init__(self) -> None:
        self.dismissed, self._shown_at = False, 0.0

    def show(self, image: NDArray[np.uint8], fps: float) -> None:
        """Show an RGB image, no sooner than one frame after the last."""
        if self.dismissed:
            return
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # Or SDL swallows SIGTERM.
        import pygame

        pygame.display.init()
        _users[self] = image
        surface: Any = pygame.surfarray.make_surface(tiled([*_users.values()]).swapaxes(0, 1))
        if surface.get_width() > _WIDEST:
            surface = pygame.transform.smoothscale_by(surface, _WIDEST / surface.get_width())
        screen = pygame.display.get_surface()
        if screen is None or screen.get_size() != surface.get_size():
            screen = pygame.display.set_mode(surface.get_size())
            pygame.display.set_caption("neuroenvs")
        screen.blit(surface, (0, 0))
        time.sleep(max(0.0, min(self._shown_at + 1 / fps - time.monotonic(), 1 / fps)))
        pygame.display.flip()
        self._shown_at = time.monotonic()
        if pygame.event.get(pygame.QUIT):
            for window in [*_users]:
                window.dismissed = True
                window.close()

    def close(self) -> None:
        """Give up the claim. The window closes with the last one."""
        if self in _users:
            del _users[self]
            if not _users:
                import pygame

                pygame.display.quit()
