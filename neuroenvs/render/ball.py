"""The picture of the ball. Its past trails off to the left, and a prediction to the right."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.render.scene import (
    ACTION,
    BODY,
    FRAME,
    HEIGHT,
    LIGHT,
    PREDICTION,
    TARGET,
    WIDTH,
    Frame,
    faded,
)

if TYPE_CHECKING:
    from neuroenvs.render.canvas import Canvas

_FLOOR, _MIDDLE, _RADIUS = HEIGHT - 52.0, WIDTH / 2, 16.0
_SPACING, _SPAN = 3.4, 76  # Pixels for each step, and steps to either side.


@dataclass(frozen=True)
class BallScene:
    """The view grows when the ball or the target would leave it."""

    def draw(self, canvas: "Canvas", frame: Frame) -> None:
        top = max(2.0, 1.1 * frame.history[:, 0].max(), 1.1 * frame.target[0])

        def centres(heights: Array, first_step: int) -> Array:
            x = _MIDDLE + _SPACING * (first_step + np.arange(len(heights)))
            return np.column_stack([x, _FLOOR - _RADIUS - heights * (_FLOOR - 80) / top])

        marks = np.arange(0, top + 1e-9, 0.5 * 2.0 ** np.floor(np.log2(top / 2)))
        for height, (_, y) in zip(marks, centres(marks, 0), strict=True):
            canvas.line([(58, y), (WIDTH - 20, y)], 1, faded(FRAME, 0.25))
            canvas.text(f"{height:g} m", (52, y), FRAME, size=17, anchor="midright")
        canvas.polygon(
            [(20, _FLOOR), (WIDTH - 20, _FLOOR), (WIDTH - 20, _FLOOR + 12), (20, _FLOOR + 12)],
            faded(FRAME, 0.6),
        )
        if glow := frame.glow(0):
            canvas.line(
                [(_MIDDLE - 44, _FLOOR + 2), (_MIDDLE + 44, _FLOOR + 2)],
                4,
                faded(LIGHT, glow, FRAME),
            )

        ghost = centres(frame.target[:1], 0)[0]
        canvas.disc(ghost, _RADIUS + 5, faded(TARGET, 0.25))
        canvas.disc(ghost, _RADIUS + 5, TARGET, outline=1.5)
        past = frame.history[-_SPAN:, 0]
        path = centres(past, 1 - len(past))
        canvas.trail(path, 3, BODY)
        if frame.prediction is not None:
            canvas.dots(centres(np.minimum(frame.prediction[:_SPAN, 0], top), 0), PREDICTION)
        canvas.ball(path[-1], _RADIUS, BODY)
        if abs(push := frame.action[0]) > 0.02:
            canvas.arrow([path[-1], path[-1] - (0, 44 * push)], 3.5, ACTION)
