"""A ball on a vertical line: ÿ = −g + F/m above the floor, and v⁺ = −e v⁻ on it.

Flight is a parabola and the bounces are a geometric series, so a step is exact and costs the same
however many bounces it holds.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from neuroenvs import arrays
from neuroenvs.arrays import Array
from neuroenvs.compiled.dual import plain
from neuroenvs.compiled.jit import Buffer, Number, kernel
from neuroenvs.dynamics import CompiledDynamics, Spec


class Ball(NamedTuple):
    """The ball's kernel. Its signal is 1 if the ball touched the floor."""

    dt: float
    gravity: float
    mass: float
    restitution: float

    def branches(self) -> None:
        """Marks a kernel that steps one state at a time."""

    def advance(self, x: Buffer, u: Buffer) -> None:
        pull, y, v = self.gravity - u[0] / self.mass, x[0], x[1]
        if plain(y) < 0.0:
            y = 0.0 * y
        time = self.dt + 0.0 * y
        x[2] = 0.0
        square = v * v + 2.0 * pull * y
        if plain(square) >= 0.0 and (plain(pull) > 0.0 or plain(v) < 0.0):
            speed = np.sqrt(square)
            # Of the two forms of the root, the one that does not cancel.
            fall = 2.0 * y / (speed - v) if plain(v) < 0.0 else (speed + v) / pull
            if plain(fall) <= self.dt:
                y, x[2] = 0.0 * y, 1.0
                v, time = _last_takeoff(
                    self.restitution * speed, time - fall, pull, self.restitution
                )
        x[0], x[1] = y + time * (v - 0.5 * pull * time), v - pull * time
        if plain(x[0]) < 0.0:  # By rounding.
            x[0] -= plain(x[0])


@kernel
def _last_takeoff(speed: Number, time: Number, pull: Number, e: float) -> tuple[Number, Number]:
    """For a ball leaving the floor with `time` to go: its last take-off speed and time left."""
    flight = 2.0 * speed / pull
    if plain(pull) <= 0.0 or plain(flight) > plain(time):
        return speed, time
    if plain(flight) <= max(1.0 - e, 1e-12) * plain(time):  # All the bounces fit: it rests.
        return 0.0 * speed, 0.0 * time
    ratio = plain(time) / plain(flight)
    if e == 1.0:
        return speed, time - np.floor(ratio) * flight
    bounces = np.floor(np.log1p(-(1.0 - e) * ratio) / np.log(e))
    return speed * e**bounces, time + flight * (np.expm1(bounces * np.log(e)) / (1.0 - e))


@dataclass(frozen=True)
class BouncingBall(CompiledDynamics):
    """The true ball, with state [height, velocity] and a vertical force as its action."""

    restitution: float
    gravity: float
    mass: float
    period: float

    @classmethod
    def build(
        cls, restitution: float = 0.7, gravity: float = 9.81, mass: float = 1.0, dt: float = 0.02
    ) -> Self:
        """A ball with checked parameters."""
        return cls(
            arrays.between("restitution", restitution, 0.0, 1.0),
            arrays.between("gravity", gravity, 0.0),
            arrays.positive("mass", mass),
            arrays.positive("dt", dt),
        )

    @cached_property
    def spec(self) -> Spec:  # type: ignore[override]
        return Spec(2, 1, self.period, coordinates=1, signals=1)

    @cached_property
    def kernel(self) -> Ball:
        return Ball(self.period, self.gravity, self.mass, self.restitution)

    def energy(self, x: Array) -> Array:
        """The energy in joules of states (..., 2)."""
        return self.mass * (self.gravity * x[..., 0] + 0.5 * x[..., 1] ** 2)
