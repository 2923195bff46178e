"""The pictures of vehicles: one on the ground from above, and a multirotor in space."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from neuroenvs import quaternions
from neuroenvs.arrays import Array
from neuroenvs.render.camera import SHADOW, Camera, circle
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
from neuroenvs.spaces import ORIGIN, QUATERNION

if TYPE_CHECKING:
    from neuroenvs.render.canvas import Canvas

_OUTLINE = np.array([-16 - 8j, 11 - 8j, 18 - 3j, 18 + 3j, 11 + 8j, -16 + 8j])  # In pixels.
_WHEELS = np.array([-11, 8])[:, None, None] + np.array([-9j, 9j])[:, None] + np.array([-3, 3])
_LINES = 5  # Of the grid, on each side of the middle.
_ARM, _ROTOR = 0.16, 0.4  # A multirotor's radius over the view's, and a rotor's over that.


@dataclass(frozen=True, eq=False)
class CarScene:
    """The view follows a planar base, and reaches `reach` to each side. The car is not to scale."""

    reach: float

    def draw(self, canvas: "Canvas", frame: Frame) -> None:
        state, zoom = frame.history[-1], WIDTH / 2 / self.reach

        def pixels(states: Array, shape: Array | None = None) -> Array:
            z = zoom * ((states[..., :2] - state[:2]) @ [1, 1j])
            z = z if shape is None else z + np.exp(1j * states[2]) * shape
            return np.stack([WIDTH / 2 + z.real, HEIGHT / 2 - z.imag], axis=-1)

        cell = float(f"{self.reach / (_LINES - 1):.1g}")
        middle, ends = cell * np.round(state[:2] / cell), np.outer([-2, 2], [self.reach] * 2)
        for k, across in product(range(-2 * _LINES, 2 * _LINES + 1), np.eye(2)):
            line = middle + k * cell * across + ends * (1 - across)
            canvas.line(pixels(line), 1, faded(FRAME, 0.3))
        canvas.text(f"grid {cell:g}", (WIDTH - 16, HEIGHT - 15), size=18, anchor="midright")
        if frame.target.size:
            canvas.line(pixels(frame.target, np.append(_OUTLINE, _OUTLINE[0])), 1.5, TARGET)
        canvas.trail(pixels(frame.history), 3, BODY)
        if frame.prediction is not None:
            canvas.dots(pixels(frame.prediction), PREDICTION)
        for wheel in _WHEELS.reshape(4, 2):
            canvas.line(pixels(state, wheel), 4, LIGHT)
        canvas.polygon(pixels(state, _OUTLINE), BODY)
        for j, amount in enumerate(frame.action if frame.overlay else ()):
            canvas.line([[60, 50 + 12 * j], [60 + 40 * amount, 50 + 12 * j]], 6, ACTION)


@dataclass(frozen=True, eq=False)
class RotorScene:
    """The view holds the box of `places` (2, 3). The multirotor is not to scale.

    Attributes:
        axis: That of its thrust, in its own axes.
        torques: (rotors, 3), which tell on which side each rotor is.
    """

    places: Array
    axis: Array
    torques: Array

    def draw(self, canvas: "Canvas", frame: Frame) -> None:
        camera, state = self._camera, frame.history[-1]
        camera.draw_floor(canvas)
        for ring in self._rings(state):
            canvas.polygon(camera.pixels(camera.shadow(ring)), SHADOW)
        for ring in self._rings(frame.target) if frame.target.size else ():
            canvas.line(camera.pixels(ring), 1.5, TARGET)
        canvas.trail(camera.pixels(frame.history[:, ORIGIN]), 3, BODY)
        if frame.prediction is not None:
            canvas.dots(camera.pixels(frame.prediction[:, ORIGIN]), PREDICTION)
        up = quaternions.matrices(state[QUATERNION]) @ self.axis * _ARM * camera.radius
        for ring, amount in zip(self._rings(state), frame.action, strict=True):
            hub = ring[1:].mean(axis=0)
            canvas.line(camera.pixels(np.array([state[ORIGIN], hub])), 3, BODY)
            canvas.line(camera.pixels(ring), 2, LIGHT)
            if abs(amount) > 0.05:
                canvas.arrow(camera.pixels(np.array([hub, hub + amount * up])), 2, ACTION)
        canvas.ball(camera.pixels(state[ORIGIN]), 6, BODY)

    @cached_property
    def _camera(self) -> Camera:
        margin = _ARM * (np.ptp(self.places, axis=0).max() or 1.0)
        corners = product(*(self.places + np.array([[-margin], [margin]])).T)
        return Camera.framing(np.array([*corners]), -np.eye(3)[2])

    def _rings(self, state: Array) -> list[Array]:
        turn, sides = quaternions.matrices(state[QUATERNION]), np.cross(self.axis, self.torques)
        size = _ARM * self._camera.radius
        arms = size * sides / (np.linalg.norm(sides, axis=1, keepdims=True) + 1e-300)
        radius = size * min(_ROTOR, 2.5 / len(arms))
        return [circle(state[ORIGIN] + turn @ arm, turn @ self.axis, radius) for arm in arms]
