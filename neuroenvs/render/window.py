"""The window of `render_mode="human"`. pygame has one, which the envs of a process share."""

import os
import time
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

_users: "weakref.WeakSet[Window]" = weakref.WeakSet()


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
        _users.add(self)
        surface: Any = pygame.surfarray.make_surface(image.swapaxes(0, 1))
        if surface.get_width() > 1280:
            surface = pygame.transform.smoothscale_by(surface, 1280 / surface.get_width())
        screen = pygame.display.get_surface()
        if screen is None or screen.get_size() != surface.get_size():
            screen = pygame.display.set_mode(surface.get_size())
            pygame.display.set_caption("neuroenvs")
        screen.blit(surface, (0, 0))
        time.sleep(max(0.0, min(self._shown_at + 1 / fps - time.monotonic(), 1 / fps)))
        pygame.display.flip()
        self._shown_at = time.monotonic()
        if pygame.event.get(pygame.QUIT):
            self.dismissed = True
            self.close()

    def close(self) -> None:
        """Give up the claim. The window closes with the last one."""
        if self in _users:
            _users.discard(self)
            if not _users:
                import pygame

                pygame.display.quit()
