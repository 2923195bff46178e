"""The picture of Newton's cradle."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.render.scene import (
    ACTION,
    BODY,
    FRAME,
    LIGHT,
    PREDICTION,
    TARGET,
    TEXT,
    WIDTH,
    Frame,
    faded,
)

if TYPE_CHECKING:
    from neuroenvs.render.canvas import Canvas

_BAR, _STRING = 110.0, 250.0


@dataclass(frozen=True)
class CradleScene:
    """The pivots are one diameter apart, so that balls at equal angles touch."""

    balls: int

    def draw(self, canvas: "Canvas", frame: Frame) -> None:
        n, radius = self.balls, min(26.0, 150 / self.balls)
        pivots = np.column_stack(
            [WIDTH / 2 + radius * (2 * np.arange(n) + 1 - n), np.full(n, _BAR)]
        )

        def centres(states: Array) -> Array:
            return pivots + _STRING * np.stack(
                [np.sin(states[..., :n]), np.cos(states[..., :n])], -1
            )

        for pivot, ghost in zip(pivots, centres(frame.target), strict=True):
            canvas.line([pivot, ghost], 1, faded(TARGET, 0.35))
            canvas.disc(ghost, radius + 3, faded(TARGET, 0.25))
            canvas.disc(ghost, radius + 3, TARGET, outline=1.5)
        for path in centres(frame.history[-20:]).swapaxes(0, 1):
            canvas.trail(path, 4, BODY)
        if frame.prediction is not None:
            for path in centres(frame.prediction[:30]).swapaxes(0, 1):
                canvas.dots(path, PREDICTION)

        canvas.line([pivots[0] - (60, 0), pivots[-1] + (60, 0)], 9, FRAME)
        balls = centres(frame.history[-1])
        for pivot, ball in zip(pivots, balls, strict=True):
            canvas.line([pivot, ball], 1.5, faded(TEXT, 0.8))
            canvas.disc(pivot, 3, LIGHT)
            canvas.ball(ball, radius, BODY)
        for pair in range(n - 1):
            if glow := frame.glow(pair):
                for ball in balls[pair : pair + 2]:
                    canvas.disc(ball, radius, faded(LIGHT, glow, BODY), outline=2)
        canvas.torque(pivots[0], 20, frame.action[0], ACTION)
