"""The picture of a chain of links."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.render.scene import (
    ACTION,
    BACKGROUND,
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

_PIVOT = np.array([WIDTH / 2, HEIGHT / 2 - 4])
_REACH = 208.0
_TRAIL = 30


@dataclass(frozen=True)
class ChainScene:
    """Angles are from hanging straight down, or if `relative` from the link before."""

    lengths: tuple[float, ...]
    relative: bool = False

    width = HEIGHT

    def joints(self, states: Array) -> Array:
        """The pixels (..., links + 1, 2) of the pivot and of each link's end."""
        angles = states[..., : len(self.lengths)]
        angles = angles.cumsum(axis=-1) if self.relative else angles
        lengths = _REACH * np.array(self.lengths)[:, None] / (sum(self.lengths) or 1.0)
        links = lengths * np.stack([np.sin(angles), np.cos(angles)], axis=-1)
        ends: Array = _PIVOT + np.insert(links, 0, 0.0, axis=-2).cumsum(axis=-2)
        return ends

    def draw(self, canvas: "Canvas", frame: Frame) -> None:
        width = min(10.0, 70 / len(self.lengths))
        canvas.disc(_PIVOT, _REACH, faded(FRAME, 0.3), outline=1)
        if frame.target.size:
            ghost = self.joints(frame.target)
            canvas.line(ghost, width + 7, faded(TARGET, 0.3))
            canvas.disc(ghost[-1], width + 6, TARGET, outline=1.5)

        recent = frame.history[-_TRAIL:]
        times = np.linspace(0, len(recent) - 1, 4 * len(recent) - 3)
        smooth = np.column_stack([np.interp(times, np.arange(len(recent)), q) for q in recent.T])
        canvas.trail(self.joints(smooth)[:, -1], 3, BODY)
        if frame.prediction is not None:
            canvas.dots(self.joints(frame.prediction)[:, -1], PREDICTION)

        joints = self.joints(frame.history[-1])
        canvas.line(joints, width + 2, BACKGROUND)
        canvas.line(joints, width, BODY)
        if frame.prediction is not None:
            canvas.line(self.joints(frame.prediction[0]), width / 4, PREDICTION)
        for joint in joints[:-1]:
            canvas.disc(joint, 0.8 * width, LIGHT)
            canvas.disc(joint, 0.35 * width, BACKGROUND)
        canvas.ball(joints[-1], 1.1 * width, BODY)
        for joint, amount in zip(joints, frame.action, strict=False):
            canvas.torque(joint, 1.9 * width, amount, ACTION)
