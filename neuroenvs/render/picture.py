"""A scene with its captions, as pixels."""

import numpy as np
from numpy.typing import NDArray

from neuroenvs.render.canvas import Canvas
from neuroenvs.render.scene import ACTION, HEIGHT, PREDICTION, TARGET, WIDTH, Frame, Scene


def picture(
    scene: Scene, frame: Frame, size: tuple[int, int] = (WIDTH, HEIGHT), overlay: bool = True
) -> NDArray[np.uint8]:
    """The frame as an RGB image of some width and height.

    With no `overlay` it shows only the state and the target, as a camera would.
    """
    canvas = Canvas(size, WIDTH if overlay else getattr(scene, "width", WIDTH), overlay)
    if not overlay:
        now = frame.history[-1:], frame.target, 0 * frame.action, frame.contacts[-1:] & False
        scene.draw(canvas, Frame(*now, 0.0, "", overlay=False))
        return canvas.pixels()
    scene.draw(canvas, frame)
    canvas.text(frame.title, (16, 14), size=24)
    canvas.text(f"{frame.time:.2f} s", (WIDTH - 16, 14), size=24, anchor="topright")
    legend = [
        ("twin's prediction", PREDICTION, frame.prediction is not None),
        ("action", ACTION, frame.action.size),
        ("target", TARGET, frame.target.size),
    ]
    left = 20
    for name, colour, _ in (item for item in reversed(legend) if item[2]):
        canvas.disc((left, HEIGHT - 16), 4, colour)
        canvas.text(name, (left + 10, HEIGHT - 15), size=18, anchor="midleft")
        left += 72
    return canvas.pixels()
