"""Deciding the units of a log's clock and angles, or saying that they cannot be decided."""

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.ndimage import median_filter

from neuroenvs.arrays import Array, Flags
from neuroenvs.data.logs.resampling import Signal

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0}
_SPELLINGS = {
    "sec": "s",
    "seconds": "s",
    "msec": "ms",
    "milliseconds": "ms",
    "μs": "us",
    "usec": "us",
    "microseconds": "us",
}
_METRES = {"mm": 1e-3, "cm": 1e-2}
_LENGTHS = ("m", "cm", "mm", "in", "px", "pixels", "meters", "metres")
_SURE_CODE, _LEAST_CODE, _CODE_FACTOR = 1e30, 999.0, 300.0
_ANGLE_NAMES = ("theta", "phi", "ang", "θ", "φ")  # With these, "_m" means a motor.


def is_length(name: str, header: str) -> bool:
    """Whether a column with this name and unit is no angle."""
    return header in _LENGTHS and not (header == "m" and name.casefold().startswith(_ANGLE_NAMES))


def metres(header: str) -> float:
    """The size of a unit of length or of speed. Those that are not metric stay as they are."""
    return _METRES.get(header[:2], 1.0)


def time_unit(times: Array, header: str, dt: float | None, place: str) -> str:
    """The clock's unit: from the header, else from the size of its values and steps."""
    if (unit := _SPELLINGS.get(header, header)) in SECONDS:
        return unit
    steps = np.diff(times)
    step = float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0
    if step < 0.5 or (dt and step <= 2 * dt):
        return "s"
    for unit in ("ms", "us", "ns"):
        since_1970 = 1e9 < times[0] * SECONDS[unit] < 4e9
        if since_1970 or (dt and dt / 100 <= step * SECONDS[unit] <= 2 * dt):
            return unit
    raise ValueError(
        f"{place} advances by {step:g} a row and names no unit, so it may be seconds or "
        "milliseconds: settle it with time_unit='s' or 'ms' (--time-unit)"
    )


def in_degrees(angles: Array, header: str, place: str) -> bool:
    """Whether angles are in degrees, if the header and the values agree on it."""
    angles = angles[~np.isnan(angles)]
    remedy = "settle it with degrees=True or degrees=False (--degrees or --radians)"
    remedy += ", or with angles= (--angles) if it is no angle"
    if header.startswith(("deg", "°")):
        if 0 < np.abs(angles).max() <= 2 * np.pi + 0.01:
            raise ValueError(
                f"{place} is in degrees by its header, but stays within ±2π like radians: {remedy}"
            )
        return True
    # In radians, this would be swings of several turns, or most of a turn in each row.
    low, high = np.quantile(angles, [0.01, 0.99])
    sides = np.sign(angles - (low + high) / 2)[np.abs(angles - (low + high) / 2) > (high - low) / 4]
    swings = np.count_nonzero(np.diff(sides)) >= 3 or np.median(np.abs(np.diff(angles))) > 1
    if high - low > 4 * np.pi + 1 and swings and not header.startswith("rad"):
        raise ValueError(
            f"{place} swings from {low:.3g} to {high:.3g} like degrees, "
            f"but its header does not say so: {remedy}"
        )
    return False


def radians_per_second(header: str, angle_in_degrees: bool, degrees: bool | None) -> float:
    """The size of an angular velocity's unit: its own if it names one, or else its angle's."""
    if header == "rpm":
        return np.pi / 30
    if header.startswith("rad") or (degrees is None and header.startswith(("deg", "°"))):
        angle_in_degrees = not header.startswith("rad")
    return np.pi / 180 if angle_in_degrees else 1.0


def unwrapped(radians: Array) -> Array:
    """Angles without jumps of a turn, unless they span more than one and so were not wrapped."""
    return np.unwrap(radians) if np.ptp(median_filter(radians, 5)) < 2.1 * np.pi else radians


def speed_ratio(position: Signal, velocity: Signal) -> float:
    """The velocity over the position's rate, or 1 if the two are too noisy to tell."""
    travel = np.interp(
        position.times,
        velocity.times,
        cumulative_trapezoid(velocity.values, velocity.times, initial=0),
    )
    moved, summed = (values[4:] - values[:-4] for values in (position.values, travel))
    agreement, sizes = moved @ summed, np.linalg.norm(moved) * np.linalg.norm(summed)
    return float(agreement / (moved @ moved)) if abs(agreement) > 0.9 * sizes else 1.0


def overloads(values: Array) -> Flags:
    """Where a column has a code such as 9.9e37 or −9999: one huge size, far from all the others."""
    sizes = np.nan_to_num(np.abs(values))
    largest = sizes.max(initial=0)
    others = sizes[sizes < largest].max(initial=0)
    alone = largest > _CODE_FACTOR * others > 0 and np.mean(sizes == largest) < 0.5
    return (sizes == largest) & (largest >= _SURE_CODE or (alone and largest >= _LEAST_CODE))
