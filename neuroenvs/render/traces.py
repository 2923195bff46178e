"""The picture of a system whose shape is unknown: each entry of the state against time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.render.scene import (
    ACTION,
    BODY,
    FRAME,
    HEIGHT,
    PREDICTION,
    TARGET,
    WIDTH,
    Frame,
    faded,
)

if TYPE_CHECKING:
    from neuroenvs.render.canvas import Canvas

_LEFT, _NOW, _RIGHT, _TOP, _BOTTOM = 110.0, 500.0, WIDTH - 20.0, 46.0, HEIGHT - 52.0
_SPACING = 2.6
_MOST_ROWS = 12


@dataclass(frozen=True, eq=False)
class TraceScene:
    """One strip for each of the first entries, which spans at least its `ranges` (2, n)."""

    names: tuple[str, ...]
    ranges: Array

    def draw(self, canvas: "Canvas", frame: Frame) -> None:
        edges = np.linspace(_TOP, _BOTTOM, min(len(self.names), _MOST_ROWS) + 1)
        for i in range(len(edges) - 1):
            self._strip(canvas, frame, i, edges[i] + 3, edges[i + 1] - 3)
        slots = np.linspace(_LEFT, _RIGHT, 2 * len(frame.action) + 1)
        for middle, amount in zip(slots[1::2], frame.action, strict=True):
            reach, y = min(0.8 * (slots[1] - slots[0]), 80), _BOTTOM + 10
            canvas.line([(middle - reach, y), (middle + reach, y)], 6, faded(FRAME, 0.3))
            canvas.line([(middle, y), (middle + reach * amount, y)], 6, ACTION)

    def _strip(self, canvas: "Canvas", frame: Frame, i: int, top: float, bottom: float) -> None:
        past = frame.history[:, i]
        shown = np.concatenate([self.ranges[:, i], past, frame.target[i : i + 1]])
        low, high = shown.min() - 1e-9, shown.max() + 1e-9

        def points(values: Array, first_step: int) -> Array:
            x = _NOW + _SPACING * (first_step + np.arange(len(values)))
            return np.column_stack([x, np.interp(values, [low, high], [bottom - 3, top + 3])])

        canvas.polygon(
            [(_LEFT, top), (_RIGHT, top), (_RIGHT, bottom), (_LEFT, bottom)], faded(FRAME, 0.15)
        )
        middle = (top + bottom) / 2
        canvas.text(self.names[i][:12], (_LEFT - 10, middle), size=18, anchor="bottomright")
        canvas.text(f"{past[-1]:.3g}", (_LEFT - 10, middle), BODY, size=18, anchor="topright")
        for _, y in points(frame.target[i : i + 1], 0):
            canvas.line([(_LEFT, y), (_RIGHT, y)], 1.2, TARGET)
        if frame.prediction is not None:
            canvas.dots(points(frame.prediction[:45, i], 0), PREDICTION)
        path = points(past, 1 - len(past))
        canvas.line(path, 2, BODY)
        canvas.disc(path[-1], 3.5, BODY)
