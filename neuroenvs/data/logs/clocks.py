"""Which column is a channel's clock, and what its stamps are in seconds."""

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data import units
from neuroenvs.data.logs.channels import Channel, Rows, key
from neuroenvs.data.logs.selection import Name, matches

_WORDS = {"time", "times", "timestamp", "timestamps", "stamp", "tout", "clock", "zeit"}
_COUNTS = {"step", "steps", "index", "idx", "count", "frame"}
_FRACTION = re.compile(r"(?i)(?<![a-z])(?:nano|micro|[nu])secs?$")
_DAY = 86_400
_DAY_NUMBERS = ((25_569, 73_051), (719_529, 767_011), (2_440_587, 2_488_070))
"""The years 1970 to 2100, as a spreadsheet, MATLAB and astronomers count days."""
_SIZES = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60, "h": 3600, "days": _DAY}
_COARSEST = 0.1
"""The share of a step by which a clock's number type may round its stamps."""
_OPTION = "time_unit= (--time-unit)"


class Clock(NamedTuple):
    """Each row's seconds after `origin`, with NaN for a row that has no stamp."""

    origin: float
    seconds: Array
    unit: str


def _words(channel: Channel) -> set[str]:
    name = units.split(channel.title)[0]
    return {word.casefold() for word in re.findall(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+|\d+", name)}


def _declared(channel: Channel) -> bool:
    """Whether its name, unit or type says that it holds times."""
    named = bool(_words(channel) & _WORDS) or key(channel.label) == "xvalue"  # LabVIEW's.
    unit = units.parse(channel.unit).kind
    return channel.called_time or channel.timed or unit == "time" or (named and not unit)


def may_be_clock(channel: Channel) -> bool:
    """Whether it holds times, or has a "t" in its name, as a temperature has too."""
    lettered = _words(channel) & {"t", "ts"} and not units.parse(channel.unit).kind
    return _declared(channel) or bool(lettered)


def candidates(channels: Sequence[Channel], time: list[Name] | None) -> list[Channel]:
    """The columns that `time` names, or by default those that may be clocks."""
    if time is None:
        return [channel for channel in channels if may_be_clock(channel)]
    return [channel for name in time for channel in matches(channels, name)]


def running(clocks: list[Channel], rows: Rows, dt: float | None) -> list[Channel]:
    """The candidates that are clocks. If there is none, but one might be, that is refused."""
    found, ambiguous = [], []
    split = any(re.search(r"(?i)(?<![a-z])secs?$", clock.leaf) for clock in clocks)
    for clock in clocks:
        values = rows.columns[clock.number].values
        steps = np.diff(values[~np.isnan(values)]).astype(float)
        rises = steps.any() and np.mean(steps < 0) < min(0.1, np.mean(steps > 0))
        if clock.called_time or not rises or (_words(clock) & _COUNTS and not clock.timed):
            found += [clock] * clock.called_time
            continue
        streams = clock.label.islower() and (len(clocks) > 1 or not (clock.number or dt))
        whole = np.mean(steps > 0) > 0.5 and not (split and _FRACTION.search(clock.leaf))
        if whole and (_declared(clock) or streams or _is_step(np.median(steps), dt)):
            found.append(clock)
        elif whole or _declared(clock):
            ambiguous.append(clock)
    if ambiguous and not found:
        raise ValueError(
            f"{ambiguous[0]} may be a clock, or a part of one: name the clock with time= (--time), "
            "or give time=None and the rows' dt (--time none --dt)"
        )
    return found


def closest(channel: Channel, clocks: list[Channel], named: bool) -> list[Channel]:
    """The clocks that have the best claim to a channel: "motor.time" to "motor.angle"."""

    def claim(clock: Channel) -> tuple[int, bool, bool, int, bool]:
        shared = _words(clock) & _words(channel) - {"t"}
        numbers = sum(map(str.isdigit, shared))
        strangers = not set(clock.path) <= set(channel.path)
        usual = clock.called_time and not named
        return len(shared) - numbers, not strangers, usual, numbers, _declared(clock)

    claims = [claim(clock) for clock in clocks]
    best = [clock for clock, own in zip(clocks, claims, strict=True) if own == max(claims)]
    before = [clock for clock in best if clock.number < channel.number]
    return [max(before, key=lambda clock: clock.number)] if named and before else best


def contenders(
    channel: Channel, clocks: list[Channel], chosen: list[Channel], rows: Rows
) -> list[Channel]:
    """The closest clocks, the usual one, and any that begins a stream, as in "time, q, time2, u".

    Of several, only those are kept that fill the same rows as the channel, if some do.
    """
    best = closest(channel, clocks, named=False)
    if len(best) == 1 and (usual := best[0]).called_time:
        served = [c.number for c in chosen if c.table is usual.table and c.number > usual.number]
        between = range(min(served, default=channel.number), channel.number)
        rivals = [c for c in clocks if c.number in between and c.path == usual.path]
        best += [clock for clock in rivals if _declared(clock) or clock.label.islower()]
    elif best and not any(clock.called_time for clock in best):
        best += [c for c in clocks if c.called_time and c.path == best[0].path]
    if len(best) < 2:
        return best
    empty = {c: np.isnan(rows.columns[c.number].values) for c in (channel, *best)}
    return [clock for clock in best if np.mean(empty[clock] != empty[channel]) < 0.01] or best


def agreed(clocks: dict[Channel, Clock]) -> Channel:
    """The usual one of several clocks, if they all measure the same rows alike.

    Their origins may differ, but not by so little that they could be two streams with a delay.
    """
    first, *others = sorted(clocks, key=lambda clock: (clock.label != "t", not clock.called_time))
    model = clocks[first]
    steps = np.abs(np.diff(model.seconds[~np.isnan(model.seconds)]))
    for other, clock in ((other, clocks[other]) for other in others):
        apart, step = clock.seconds - model.seconds, np.median(steps)
        shifted = not other.called_time and step < abs(clock.origin - model.origin) < steps.sum()
        drifts = not np.nanmax(apart) - np.nanmin(apart) <= step + 1e-3 * steps.sum()
        if shifted or drifts or np.mean(np.isnan(clock.seconds) != np.isnan(model.seconds)) > 0.1:
            raise ValueError(
                f"{first.table.place} has two clocks that disagree, {first.name!r} and "
                f"{other.name!r}: name one with time= (--time), or one before each stream"
            )
    return first


def read(channel: Channel, rows: Rows, own: str, usual: str | None, dt: float | None) -> Clock:
    """The stamps in seconds, by the user's `own` unit, the header's, or the `usual` one."""
    stamps = channel.values(rows)
    timed = ~np.isnan(stamps)
    known = stamps if timed.all() else stamps[timed]
    if not len(known) or (known == known[0]).all():
        raise ValueError(f"{channel} has too little data: it needs at least 2 different times")
    if stamps.dtype.kind in "mM":
        if (unit := own or usual) and units.parse(unit).size != 1:
            warnings.warn(f"{channel} holds times, so {_OPTION} does not apply", stacklevel=2)
        second, zero = np.timedelta64(1, "s"), np.zeros((), stamps.dtype)
        return Clock(float((known[0] - zero) / second), (stamps - known[0]) / second, "s")
    rounding = float(np.spacing(np.abs(known).max())) if stamps.dtype == np.float32 else 0.0
    if rounding:
        stamps, known = stamps.astype(float), known.astype(float)
    header = units.parse(channel.unit)
    if usual and not own and header.kind == "time" and header != units.parse(usual):
        raise ValueError(
            f"{channel} is in {channel.unit} by its header, and {_OPTION} says {usual}: give each "
            "clock's unit with units= (--unit)"
        )
    unit = own or usual or (channel.unit if header.kind else None)
    unit = unit or _unit(channel, float(known[0]), np.diff(known[: 10**5]), dt)
    if (parsed := units.parse(unit)).kind != "time":
        raise ValueError(f"{channel} is in {unit!r}, which is no unit of time: give {_OPTION}")
    if rounding and _is_coarse(known, rounding):
        raise ValueError(
            f"{channel} is float32, which rounds its stamps to {rounding * parsed.size:.2g} s and "
            "makes its steps uneven: give time=None and the rows' dt (--time none --dt), or log "
            "the time as float64"
        )
    # Whole nanoseconds are subtracted before they become floats, which would round them.
    seconds = np.asarray(stamps - known[0], float)
    seconds *= parsed.size
    return Clock(float(known[0]) * parsed.size, seconds, unit)


def _is_coarse(stamps: Array, rounding: float) -> bool:
    """Whether this rounding is a large share of the step, and shows in many of the steps."""
    steps = np.diff(stamps)
    step = np.median(steps)
    return bool(rounding > _COARSEST * step and np.mean(np.abs(steps - step) == rounding) > 0.01)


def _is_round(step: float) -> bool:
    return any(abs(float(f"{number:.2g}") / number - 1) < 1e-3 for number in (step, 1 / step))


def _is_step(seconds: float, dt: float | None) -> bool:
    return bool(dt and abs(seconds / dt - 1) < 0.1)


def _unit(channel: Channel, first: float, steps: Array, dt: float | None) -> str:
    """The unit of a clock that states none, if its values leave only one.

    That is the one in which its rows are `dt` apart, or its stamps are dates of these decades.
    Otherwise, rows that are less than half a unit apart count seconds, as SI has it.
    """
    step = float(np.median(np.abs(steps[steps != 0])) if steps.any() else 1)
    found = {unit for unit, size in _SIZES.items() if _is_step(step * size, dt)}
    recent = (unit for unit, size in _SIZES.items() if size <= 1 and 1e9 < first * size < 4e9)
    found |= {unit for unit in recent if step * _SIZES[unit] < 100}
    dated = any(low < first < high for low, high in _DAY_NUMBERS)
    if dated and step < 1e-4 and (step < 1e-6 or not _is_round(step)):  # Too fast for seconds.
        return "days"
    if not _is_round(step) and (step < 1e-3 if dated else step < 1e-4 and _is_round(step * _DAY)):
        found.add("days")
    if step < 0.5:
        found.add("s")
    if len(found) == 1:
        return found.pop()
    choices = " or ".join(unit for unit in _SIZES if unit in found) or "s or ms"
    raise ValueError(
        f"{channel} advances by {step:g} a row and names no unit, so it may be in {choices}: "
        f"give {_OPTION}, or time=None (--time none) if it counts rows"
    )
