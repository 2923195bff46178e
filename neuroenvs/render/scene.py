"""What a picture shows, and the colours that all scenes share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from neuroenvs.arrays import Array, Flags

if TYPE_CHECKING:
    from neuroenvs.render.canvas import Canvas

WIDTH, HEIGHT = 640, 480

Colour = tuple[int, int, int]
BACKGROUND: Colour = (17, 22, 33)
FRAME: Colour = (84, 96, 120)
TEXT: Colour = (205, 214, 230)
BODY: Colour = (86, 180, 233)
TARGET: Colour = (64, 210, 150)
ACTION: Colour = (245, 166, 35)
PREDICTION: Colour = (232, 121, 190)
LIGHT: Colour = (240, 245, 252)


def faded(colour: Colour, strength: float, base: Colour = BACKGROUND) -> Colour:
    """The colour at some opacity over `base`."""
    red, green, blue = (round(b + strength * (c - b)) for c, b in zip(colour, base, strict=True))
    return red, green, blue


@dataclass(frozen=True)
class Frame:
    """One instant.

    Attributes:
        history: Recent states [q, v], the current one last.
        target: A state, or empty.
        action: The last action over its limit.
        contacts: The contact flags that go with `history`.
        prediction: States to draw over the scene, or None.
        overlay: Whether to draw what is known of the scene beyond its state.
    """

    history: Array
    target: Array
    action: Array
    contacts: Flags
    time: float
    title: str
    prediction: Array | None = None
    overlay: bool = True

    def glow(self, pair: int) -> float:
        """1 during a contact, and falling to 0 in the few steps after it."""
        recent = self.contacts[::-1, pair : pair + 1][:5].any(axis=1)
        return float(1 - recent.argmax() / 5) if recent.any() else 0.0


class Scene(Protocol):
    """Draws one kind of system. One that needs only the middle of the page says so as `width`."""

    def draw(self, canvas: "Canvas", frame: Frame) -> None:
        """Draw the system, its target and its action."""
