"""Which column is a channel's clock, and what its stamps are in seconds."""

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.logs import units
from neuroenvs.data.logs.channels import Channel, Rows, key
from neuroenvs.data.logs.selection import Name, matches

_WORDS = {"t", "ts", "time", "times", "timestamp", "timestamps", "stamp", "tout", "clock", "zeit"}
_DAY = 86_400
_DAY_NUMBERS = ((25_569, 73_051), (719_529, 767_011), (2_440_587, 2_488_070))
"""The years 1970 to 2100, as a spreadsheet, MATLAB and astronomers count days."""
_FRACTIONS = {"ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_OPTION = "time_unit= (--time-unit)"


class Clock(NamedTuple):
    """Each row's seconds after `origin`, with NaN for a row that has no stamp."""

    origin: float
    seconds: Array
    unit: str


def _words(channel: Channel) -> set[str]:
    name = units.split(channel.title)[0]
    return {word.casefold() for word in re.findall(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+|\d+", name)}


def may_be_clock(channel: Channel) -> bool:
    """Whether its name, unit or type allows it to be one."""
    named = bool(_words(channel) & _WORDS) or key(channel.label) == "xvalue"  # LabVIEW's.
    unit = units.parse(channel.unit).kind
    return channel.called_time or channel.timed or unit == "time" or (named and not unit)


def candidates(channels: Sequence[Channel], time: list[Name] | None) -> list[Channel]:
    """The columns that `time` names, or by default those that may be clocks."""
    if time is None:
        return [channel for channel in channels if may_be_clock(channel)]
    found = [channel for name in time for channel in matches(channels, name)]
    if time == ["t"] and not any(channel.label == "t" for channel in found):
        return candidates(channels, None)  # Twins in format 1 keep "t" for the default.
    return found


def advances(channel: Channel, rows: Rows) -> bool:
    """Whether its values rise as a clock's do. A count of the rows is no clock."""
    values = rows.columns[channel.number].values
    steps = np.diff(values[~np.isnan(values)]).astype(float)
    if not len(steps):
        return False
    counts = not channel.unit and values.dtype.kind not in "mM" and np.mean(steps == 1) > 0.5
    return bool(np.mean(steps > 0) > 0.5 and np.mean(steps < 0) < 0.1 and not counts)


def closest(channel: Channel, clocks: list[Channel], named: bool) -> list[Channel]:
    """The clocks that have the best claim to a channel: "motor.time" to "motor.angle"."""

    def claim(clock: Channel) -> tuple[int, bool, bool, int, bool]:
        shared = _words(clock) & _words(channel)
        numbers = sum(map(str.isdigit, shared))
        strangers = not set(clock.path) <= set(channel.path)
        usual = clock.called_time and not named
        return len(shared) - numbers, not strangers, usual, numbers, clock.label != "T"

    claims = [claim(clock) for clock in clocks]
    best = [clock for clock, own in zip(clocks, claims, strict=True) if own == max(claims)]
    before = [clock for clock in best if clock.number < channel.number]
    return [max(before, key=lambda clock: clock.number)] if named and before else best


def contenders(
    channel: Channel, clocks: list[Channel], chosen: list[Channel], rows: Rows
) -> list[Channel]:
    """The closest clocks, and any that begins a stream, as in "time, q, time2, u".

    Of several, only those are kept that fill the same rows as the channel, if some do.
    """
    best = closest(channel, clocks, named=False)
    if len(best) == 1 and (usual := best[0]).called_time:
        served = [c.number for c in chosen if c.table is usual.table and c.number > usual.number]
        between = range(min(served, default=channel.number), channel.number)
        rivals = [c for c in clocks if c.number in between and c.path == usual.path]
        best += [clock for clock in rivals if clock.label != "T"]
    if len(best) < 2:
        return best
    empty = {c: np.isnan(rows.columns[c.number].values) for c in (channel, *best)}
    return [clock for clock in best if np.mean(empty[clock] != empty[channel]) < 0.01] or best


def agreed(clocks: dict[Channel, Clock]) -> Channel:
    """The first of several clocks, if they all measure the same rows alike."""
    (first, model), *others = sorted(clocks.items(), key=lambda item: item[0].label != "t")
    for other, clock in others:
        steps = np.abs(np.diff(model.seconds[~np.isnan(model.seconds)]))
        apart = clock.seconds - model.seconds
        if (np.isnan(clock.seconds) != np.isnan(model.seconds)).mean() > 0.1 or not (
            np.nanmax(apart) - np.nanmin(apart) <= np.median(steps) + 1e-3 * steps.sum()
        ):
            raise ValueError(
                f"{first.table.place} has two clocks that disagree, {first.name!r} and "
                f"{other.name!r}: name one with time= (--time), or one before each stream"
            )
    return first


def read(channel: Channel, rows: Rows, unit: str | None, dt: float | None) -> Clock:
    """The stamps in seconds. `unit` overrules the header, which overrules the values."""
    stamps = channel.values(rows)
    timed = ~np.isnan(stamps)
    known = stamps if timed.all() else stamps[timed]
    if not len(known) or (known == known[0]).all():
        raise ValueError(
            f"{channel.table.place} has too little data: at least 2 rows at different times "
            "are needed"
        )
    if stamps.dtype.kind in "mM":
        if unit and units.parse(unit).size != 1:
            warnings.warn(f"{channel} holds times, so {_OPTION} does not apply", stacklevel=2)
        second, zero = np.timedelta64(1, "s"), np.zeros((), stamps.dtype)
        return Clock(float((known[0] - zero) / second), (stamps - known[0]) / second, "s")
    if channel.leaf == "T" and dt and not unit:
        doubt = "is taken for the clock: if it is none, give time=None (--time none)"
        warnings.warn(f"{channel} {doubt}", stacklevel=2)
    if stamps.dtype.kind == "u":
        stamps, known = stamps.astype(np.int64), known.astype(np.int64)
    unit = unit or (channel.unit if units.parse(channel.unit).kind else None)
    unit = unit or _unit(channel, float(known[0]), np.diff(known[: 10**5]), dt)
    if (parsed := units.parse(unit)).kind != "time":
        raise ValueError(
            f"{channel} is in {unit!r}, which is no known unit of time: give {_OPTION}"
        )
    # Whole nanoseconds are subtracted before they become floats, which would round them.
    seconds = np.asarray(stamps - known[0], float)
    seconds *= parsed.size
    return Clock(float(known[0]) * parsed.size, seconds, unit)


def _is_round(number: float) -> bool:
    return abs(float(f"{number:.2g}") / number - 1) < 1e-3


def _unit(channel: Channel, first: float, steps: Array, dt: float | None) -> str:
    """A clock's unit from its values, where only one is plausible."""
    step = float(np.median(np.abs(steps[steps != 0])) if steps.any() else 1)
    dated = any(low < first < high for low, high in _DAY_NUMBERS)
    if dated and step < 1e-4:
        return "days"
    by_day = _is_round(step * _DAY) and not _is_round(step) and not _is_round(1 / step)
    if by_day and (dated or (step < 1e-4 and first < 1)):
        raise _unsettled(channel, step, "seconds or days")
    if step < 0.5 or (dt and step <= 2 * dt) or _is_since_1970(first):
        return "s"
    for unit, size in _FRACTIONS.items():
        if _is_since_1970(first * size):
            return unit
    for unit, size in _FRACTIONS.items():
        if dt and dt / 100 <= step * size <= 2 * dt:
            if step * size < dt / 2:
                warnings.warn(
                    f"{channel} names no unit, and is taken to be in {unit}: settle it with "
                    f"{_OPTION}, or with time=None (--time none) if it counts rows",
                    stacklevel=2,
                )
            return unit
    raise _unsettled(channel, step, "seconds or milliseconds")


def _is_since_1970(seconds: float) -> bool:
    return 1e9 < seconds < 4e9


def _unsettled(channel: Channel, step: float, choices: str) -> ValueError:
    return ValueError(
        f"{channel} advances by {step:g} a row and names no unit, so it may be {choices}: "
        f"settle it with {_OPTION}"
    )
