"""Bases that move freely. A body on one sees its motion in its own axes, and nothing of its pose.

So it moves alike at any place and heading, whatever its equations are.
"""

from abc import ABC, abstractmethod
from typing import Literal, TypeAlias

import casadi

from neuroenvs import quaternions
from neuroenvs.spaces import QUATERNION
from neuroenvs.symbolic.graph import Number, column

BaseName: TypeAlias = Literal["", "planar", "free"]


class Base(ABC):
    """Its bare state has `size` entries.

    Attributes:
        names: Those of what a body sees. They end with its `velocities`.
        unlimited: The entries of the state that a turn or a move of the world changes.
    """

    size: int
    velocities: int
    names: tuple[str, ...]
    unlimited: tuple[int, ...]

    @abstractmethod
    def seen(self, x: Number) -> Number:
        """What a body sees of a bare state."""

    @abstractmethod
    def rate(self, x: Number, change: Number) -> Number:
        """That of a bare state, given the rates of the velocities that a body sees."""


class Planar(Base):
    """It moves over the ground. Its state is x, y, the heading, and their rates."""

    size, velocities, unlimited = 6, 3, (0, 1, 2, 3, 4)
    names = ("forward", "left", "yaw_rate")

    def seen(self, x: Number) -> Number:
        return column(self._turn(x).T @ x[3:5], x[5])

    def rate(self, x: Number, change: Number) -> Number:
        return column(x[3:], self._turn(x) @ change[:2] + x[5] * column(-x[4], x[3]), change[2])

    @staticmethod
    def _turn(x: Number) -> Number:
        cosine, sine = casadi.cos(x[2]), casadi.sin(x[2])
        return casadi.blockcat([[cosine, -sine], [sine, cosine]])


class Free(Base):
    """It moves in space, with MuJoCo's state. A body sees the world's z axis, v and ω."""

    size, velocities, unlimited = 13, 6, (*range(9),)
    names = tuple(f"{name}_{axis}" for name in ("up", "v", "w") for axis in "xyz")

    def seen(self, x: Number) -> Number:
        turn = self._turn(x)
        return column(turn[2, :].T, turn.T @ x[7:10], x[10:])

    def rate(self, x: Number, change: Number) -> Number:
        q, spin, turn = x[QUATERNION], x[10:], self._turn(x)
        turning = column(*quaternions.product(q, column(0, spin))) / 2
        turning += (1 - casadi.sumsqr(q)) * q  # Rounding must not build up in its length.
        speeding = turn @ change[:3] + casadi.cross(turn @ spin, x[7:10])
        return column(x[7:10], turning, speeding, change[3:])

    @staticmethod
    def _turn(x: Number) -> Number:
        return casadi.blockcat(quaternions.matrix(x[QUATERNION] / casadi.norm_2(x[QUATERNION])))


BASES: dict[str, Base] = {"planar": Planar(), "free": Free()}
