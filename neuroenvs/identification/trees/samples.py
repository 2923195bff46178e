"""Positions, velocities, accelerations and actions at the same instants, filtered alike."""

from dataclasses import dataclass, fields
from typing import Self

import casadi
import numpy as np
from scipy.signal import firwin

from neuroenvs.arrays import Array
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import MEMORY, Windows
from neuroenvs.models.bodies.terms import FRICTIONS

LINK_LENGTH = 0.3  # The usual size of a link and of an offset, in metres.
_ACCELERATION_NOISE = 0.03  # Of the signal, which the low-pass filter may leave,
_WIDEST_FILTER = 12  # with at most this many steps in half a period of its cut-off.
_VELOCITY_LAG = 0.15  # Steps. A velocity that lags by more was filtered, and is not used.
_REGRESSION_ROWS = 1500
DRY_WIDTH = 0.03  # The first width of dry friction, as a share of the joint's RMS speed.
_ORDER, _MOST_ROWS = 6, 20_000  # Of the differences that show a sensor's noise, and their rows.
_STILL = 1e-6  # Of the largest motion.
_GAIN = np.sqrt(924)  # Of those differences on white noise.


@dataclass(frozen=True)
class Samples:
    """B instants of n joints.

    Attributes:
        motion: (B, n, 3), each joint's position, velocity and acceleration.
        actions: (B, MEMORY + 1, m), by their delay.
        signs: (B, n), the direction of dry friction of the usual width.
    """

    motion: Array
    actions: Array
    signs: Array

    @classmethod
    def of(cls, data: Trajectories, derived: bool) -> Self:
        """Samples all over the data. If velocities are `derived`, only the positions count."""
        taps, dt, count = _low_pass(data, derived), data.dt, _REGRESSION_ROWS
        derived = derived and len(taps) > 1
        length, steps = len(taps) + 2 * derived, slice(1, -1) if derived else slice(None)
        windows = Windows.of(data, length, max(1, data.steps // (2 * count)), whole=True)
        windows = windows.at_most(count * length)
        q, v = np.split(windows.states, 2, axis=2)
        places, speeds = ((x[:, 1:] + x[:, :-1])[:, steps] / 2 for x in (q, v))
        widths = DRY_WIDTH * np.sqrt(np.square(v).mean(axis=(0, 1))) + 1e-100
        signs = FRICTIONS["dry"].law(0, casadi.DM((speeds / widths).ravel()), 1).full()
        signs = taps @ signs.reshape(speeds.shape)
        if derived:
            speeds, v = np.diff(q, axis=1)[:, steps] / dt, (q[:, 2:] - q[:, :-2]) / (2 * dt)
        motion = np.stack([taps @ x for x in (places, speeds, np.diff(v, axis=1) / dt)], axis=2)
        shape = len(q), MEMORY + 1, windows.actions.shape[2]
        return cls(motion, (taps @ windows.held[:, steps]).reshape(shape), signs)

    def __len__(self) -> int:
        return len(self.motion)

    def thinned(self, count: int) -> Self:
        """At most this many, evenly spread."""
        rows = np.unique(np.linspace(0, len(self) - 1, count).astype(int))
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def sign_of(self, speeds: Array, joint: int) -> Array:
        """The direction of dry friction on a shaft of this joint's motor, as if filtered."""
        return speeds / np.hypot(speeds, 2 * DRY_WIDTH * self.motion[:, joint, 1].std() + 1e-100)

    @property
    def sizes(self) -> Array:
        """The spread (3, n) of the positions, the velocities and the accelerations."""
        return floored(self.motion.std(axis=0).T)


def floored(sizes: Array) -> Array:
    """Sizes (..., n), in which that of a joint that stood still is the usual one."""
    largest = sizes.max(axis=-1, keepdims=True) + 1e-100
    return np.where(sizes > _STILL * largest, sizes, largest / 10)


def _low_pass(data: Trajectories, derived: bool) -> Array:
    """The widest filter that leaves little noise in the accelerations."""
    usual = int(np.median([len(u) for u in data.actions]))
    if usual < 2 * _ORDER:
        return np.ones(1)
    windows = Windows.of(data, min(usual // 2, 4 * _WIDEST_FILTER + 3), whole=True)
    q, v = np.split(windows.at_most(_MOST_ROWS).states, 2, axis=2)
    series, order = (q, 2) if derived else (v, 1)
    noise = np.diff(series, _ORDER, axis=1).std(axis=(0, 1)) / _GAIN
    changes, taps = np.diff(series, order, axis=1), np.ones(1)
    for span in range(2, min(_WIDEST_FILTER, (changes.shape[1] - 1) // 4) + 1):
        taps = firwin(4 * span + 1, 1 / span, window="blackman")
        left = noise * np.linalg.norm(np.diff(np.pad(taps, order), order))
        if (
            np.median(left / ((taps @ changes[:, : len(taps)]).std(axis=0) + 1e-100))
            < _ACCELERATION_NOISE
        ):
            break
    return taps


def velocities_lag(data: Trajectories) -> bool:
    """Whether the logged velocities trail the positions, as those from a causal filter do."""
    if not len(windows := Windows.of(data, 8, 2, whole=True).at_most(8 * _MOST_ROWS)):
        return False
    q, v = np.split(windows.states, 2, axis=2)
    summed, change = np.trapezoid(v, axis=1), v[:, -1] - v[:, 0]
    short = (q[:, -1] - q[:, 0]) / data.dt - summed
    lags = (short * change).sum(axis=0) / (np.square(change).sum(axis=0) + 1e-100)
    return bool(abs(np.median(lags)) > _VELOCITY_LAG)
