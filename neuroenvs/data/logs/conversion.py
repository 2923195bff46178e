"""Positions and velocities in SI units and radians, or the reason why that cannot be done."""

import math
import warnings

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.ndimage import median_filter

from neuroenvs.arrays import Array
from neuroenvs.data import units
from neuroenvs.data.logs.channels import Channel
from neuroenvs.data.logs.resampling import Signal
from neuroenvs.data.units import Unit

DEGREE, RADIAN = Unit("angle", math.pi / 180), Unit("angle")
_FAR = 4 * np.pi + 1
"""Radians that a swing does not span."""
_MOST_COMPARED = 100_000
_REMEDY = "give its unit with units= (--unit), or leave it out of angles= (--angles) if it is none"


def position_unit(channel: Channel, text: str, angle: bool | None, degrees: bool | None) -> Unit:
    """What to multiply a position by. The kind is "angle", "length", or "" if it stays as it is.

    `text` is its unit, and `angle` whether it is known to be one. `degrees` never overrules a unit.
    """
    unit = units.parse(text)
    if angle is False or (angle is None and unit.kind in ("length", "pixels")):
        return unit if unit.kind == "length" else Unit("")
    if unit.kind == "angle":
        return unit
    doubtful = "?" in text or "grad" in text.lower()
    if degrees is not None and (unit.kind != "other" or doubtful or not degrees):
        return DEGREE if degrees else RADIAN
    if unit.kind not in ("", "length"):
        raise ValueError(
            f"{channel} is in {text!r}, which is no known angle or length: give its unit with "
            "units= (--unit), or leave it out of angles= (--angles) to keep its values"
        )
    return RADIAN


def velocity_unit(channel: Channel, text: str, position: Unit) -> Unit:
    """What to multiply a velocity by: its own unit if it has one, or else its position's."""
    unit = units.parse_rate(text)
    if unit.kind == "other" and position.kind:
        raise ValueError(
            f"{channel} is in {text!r}, which is no known unit of speed: give its unit with units= "
            "(--unit), or leave out velocities to have them derived"
        )
    return unit if unit.kind in (position.kind, "length") else position


def check_radians(channel: Channel, values: Array, said: bool) -> None:
    """Refuse values with no unit that are unlike radians. `said` is whether they are an angle."""
    least, most = _range(values)
    if most - least <= _FAR and (
        said or (max(least, -most) <= _FAR and (values[:99] % 1 > 0).any())
    ):
        return
    values = values[~np.isnan(values)]
    moves = np.diff(values)
    low, high = np.quantile(values, [0.01, 0.99])
    centred = values - (low + high) / 2
    sides = np.sign(centred[np.abs(centred) > (high - low) / 4])
    swings = np.count_nonzero(np.diff(sides)) >= 3
    if high - low > _FAR and (swings or np.median(np.abs(moves)) > 1):
        raise ValueError(
            f"{channel} swings from {low:.3g} to {high:.3g} like degrees, but its header does not "
            "say so: settle it with degrees=True or degrees=False (--degrees or --radians), or "
            + _REMEDY
        )
    spins = abs(moves.sum()) > max(_FAR, 0.9 * np.abs(moves).sum())
    whole = most - least > 1 and (values == np.rint(values)).all()
    if not said and (whole or (max(least, -most) > _FAR and not spins)):
        found = "holds only whole numbers" if whole else f"stays near {np.median(values):.3g}"
        raise ValueError(f"{channel} has no unit, and {found}, unlike an angle: {_REMEDY}")


def _range(values: Array) -> Array:
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])


def check_degrees(channel: Channel, values: Array) -> None:
    """Point out a header that says degrees over values that could be radians."""
    if 0 < np.abs(_range(values)).max() <= 2 * np.pi + 0.01:
        message = (
            f"{channel} is in degrees by its header, but stays within ±2π like radians: settle it "
            "with degrees=True (--degrees) if the header is right, or else with units= (--unit)"
        )
        if np.nanmax(np.abs(np.diff(values)), initial=0) > 1.8 * np.pi:  # It even wraps like them.
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)


def unwrapped(radians: Array, assumed: bool) -> Array:
    """Angles without jumps of a turn, unless they span more than one and so were not wrapped.

    If they are only `assumed` to be angles, the usual such jump has to be close to a whole turn.
    """
    if not len(radians) or not np.ptp(_range(radians)) > np.pi:
        return radians
    values = radians[known := ~np.isnan(radians)]
    jumps = (moves := np.abs(np.diff(values)))[moves > np.pi]
    if not len(jumps) or np.ptp(median_filter(values, 5)) >= 2.1 * np.pi:
        return radians
    if assumed and np.abs(np.median(jumps) - 2 * np.pi) > np.pi / 2:
        return radians
    radians = radians.copy()
    radians[known] = np.unwrap(values)
    return radians


def speed_ratio(positions: list[Signal], velocities: list[Signal]) -> float:
    """The velocity over the position's rate in these runs, or 1 if they are too noisy to tell."""
    moves, sums = [], []
    for position, velocity in zip(positions, velocities, strict=True):
        times, speeds = (part[:_MOST_COMPARED] for part in (velocity.times, velocity.values))
        shared = slice(*np.searchsorted(position.times, [times[0], times[-1]]))
        travel = cumulative_trapezoid(speeds, times, initial=0)
        travel, values = np.interp(position.times[shared], times, travel), position.values[shared]
        moves.append(values[4:] - values[:-4])
        sums.append(travel[4:] - travel[:-4])
    moved, summed = np.concatenate(moves), np.concatenate(sums)
    if not summed.any() and moved[4:] @ moved[:-4] > moved @ moved / 2:  # A field left at zero.
        return 0.0
    agreement, sizes = moved @ summed, np.linalg.norm(moved) * np.linalg.norm(summed)
    return float(agreement / (moved @ moved)) if abs(agreement) > 0.9 * sizes else 1.0
