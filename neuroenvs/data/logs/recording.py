"""One recording's signals in SI units, split into runs, with notes on what was understood."""

import functools
import operator
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data import poses, units
from neuroenvs.data.logs import conversion, missing, resampling
from neuroenvs.data.logs.channels import Channel
from neuroenvs.data.logs.conversion import RADIAN
from neuroenvs.data.logs.resampling import Signal
from neuroenvs.data.logs.selection import MEASURED, Slot
from neuroenvs.data.logs.streams import Stream, Timing
from neuroenvs.data.units import Stated, Unit
from neuroenvs.spaces import QUATERNION, TURN

Run = dict[Slot, Signal]
_COARSE = 0.05
"""Rows with one stamp are not one sample if they scatter by this share of the whole motion."""


@dataclass
class Converter:
    """Turns each recording into runs. The first decides which positions are angles.

    Attributes:
        given: Which positions and outputs the user says are angles.
        codes: The numbers that the user says stand for no reading.
        angles: Which positions and outputs are angles.
        assumed: Those of them for which there is no evidence.
        stated: The unit of each column, once it is converted.
        bare: Whether `degrees` has applied to a column.
        overruled: A column whose own unit is not what `degrees` says.
        notes: What was understood and dropped, each line once and in order.
    """

    timing: Timing
    given: list[Slot] | None
    degrees: bool | None
    codes: Sequence[float] | None
    free_base: bool = False
    angles: list[Slot] = field(default_factory=list)
    assumed: set[Slot] = field(default_factory=set)
    stated: dict[Slot, Stated] = field(default_factory=dict)
    bare: bool = False
    overruled: Channel | None = None
    notes: dict[str, None] = field(default_factory=dict)

    def note(self, channel: Channel, text: str) -> None:
        self.notes[f"{channel.table.place}: {text}"] = None

    def runs(self, streams: list[Stream]) -> list[Run]:
        """The runs of one recording, with times from the start of its first stream."""
        channels = {slot: c for stream in streams for slot, c in stream.channels.items()}
        scales = self._scales(channels)
        parts = [self._signals(stream, scales, streams[0].clock.origin) for stream in streams]
        if len({len(part) for part in parts}) > 1:
            counts = (f"{len(p)} in {s.first}" for p, s in zip(parts, streams, strict=True))
            raise ValueError(f"the streams have different numbers of runs: {', '.join(counts)}")
        merged = [functools.reduce(operator.or_, run) for run in zip(*parts, strict=True)]
        runs = [run for run in merged if all(len(signal.times) > 1 for signal in run.values())]
        if len(runs) < len(merged):
            short = next(s for run in merged for s, x in run.items() if len(x.times) < 2)
            if not runs:
                raise ValueError(f"{channels[short]} has too little data: it needs at least 2 rows")
            self.note(channels[short], f"dropped {len(merged) - len(runs)} run(s) with no motion")
        for position in (slot for slot in channels if slot[0] == "positions"):
            if (slot := self._rate_of(position)) in channels:
                _check_rate(channels[slot], [r[position] for r in runs], [r[slot] for r in runs])
        return runs

    def _rate_of(self, position: Slot) -> Slot:
        """The slot of a position's own velocity. A quaternion's is one that no column has."""
        k = position[1]
        if self.free_base and k >= QUATERNION.start:
            k = -1 if k < QUATERNION.stop else k - 1
        return "velocities", k

    def _unit(self, channel: Channel) -> str:
        return self.timing.unit_of(channel) or channel.unit

    def _scales(self, channels: dict[Slot, Channel]) -> dict[Slot, Unit]:
        scales, first = {}, not self.stated
        for slot, channel in channels.items():
            (role, k), rate = slot, self._rate_of(slot)
            if role not in MEASURED:
                continue
            text, plain = self._unit(channel), role == "outputs"
            velocity = None if plain else channels.get(rate)
            angle = slot in (self.given or []) if plain or self.given is not None else None
            angle = False if self.free_base and k < QUATERNION.stop else angle
            if angle is None and not units.parse(text).kind:
                slides = velocity and units.parse_rate(self._unit(velocity)).kind == "length"
                angle = (False if slides else None) if first else slot in self.angles
            unit = scales[slot] = conversion.position_unit(channel, text, angle, self.degrees)
            if unit.kind == "angle":
                self._record_angle(slot, channel, unit, velocity, first)
            if velocity:
                scales[rate] = conversion.velocity_unit(velocity, self._unit(velocity), unit)
        for slot in (("velocities", k) for k in range(TURN.start, TURN.stop) if self.free_base):
            if spin := channels.get(slot):
                scales[slot] = conversion.velocity_unit(spin, self._unit(spin), RADIAN)
        for slot, channel in channels.items():
            self._check_like_first(slot, channel, scales.get(slot, Unit("")))
        return scales

    def _record_angle(
        self, slot: Slot, angle: Channel, unit: Unit, velocity: Channel | None, first: bool
    ) -> None:
        """Take note of an angle, and of what shows it to be one."""
        stated = units.parse(self._unit(angle)).kind == "angle"
        self.angles, self.bare = self.angles + [slot] * first, self.bare or not stated
        if stated and self.degrees not in (None, bool(np.isclose(unit.size, np.pi / 180))):
            self.overruled = self.overruled if self.timing.unit_of(angle) else angle
        turns = velocity and units.parse_rate(self._unit(velocity)).kind == "angle"
        self.assumed |= {slot} if first else set()
        if stated or turns or self.given is not None or self.degrees is not None:
            self.assumed.discard(slot)

    def _check_like_first(self, slot: Slot, channel: Channel, scale: Unit) -> None:
        """Refuse a column that would not be in the same unit in every run."""
        text = self._unit(channel) if units.parse(self._unit(channel)).kind else ""
        si = {"angle": "rad", "length": "m"}.get(scale.kind, "") + "/s" * (slot[0] == "velocities")
        rescaled = scale.kind == "length" and scale.size != 1 and slot[0] in MEASURED
        own = si if text and scale.kind else text, rescaled
        known = self.stated.setdefault(slot, own)
        turns = slot[0] in MEASURED and (scale.kind == "angle") != (slot in self.angles)
        if turns or not units.agree(known, own):
            raise ValueError(
                f"{channel} is in {text or 'no unit'}, but an earlier one is in "
                f"{known[0] or 'no unit'}: if they are the same, say so with units= (--unit)"
            )
        self.stated[slot] = known if known[0] else own

    def _signals(self, stream: Stream, scales: dict[Slot, Unit], origin: float) -> list[Run]:
        clock, columns = stream.clock, {s: self._values(stream, s) for s in stream.channels}
        spans = stream.split([values for slot, values in columns.items() if slot[0] in MEASURED])
        times = clock.seconds if clock.origin == origin else clock.seconds + (clock.origin - origin)
        longest = max(spans, key=lambda span: len(times[span]))
        for slot in (slot for slot in columns if slot[0] in MEASURED):
            self._explain(stream.channels[slot], slot[0], columns[slot][longest], scales[slot])
        for slot in (slot for slot in columns if slot in scales and scales[slot].size != 1):
            columns[slot] = columns[slot] * scales[slot].size
        turning = [slot for slot in columns if slot in self.angles]
        runs = []
        for span in spans:
            parts = {slot: values[span] for slot, values in columns.items()}
            for slot in turning:
                straight = conversion.unwrapped(parts[slot], slot in self.assumed)
                if straight is not parts[slot]:
                    self.assumed.discard(slot)
                    self.note(stream.channels[slot], f"unwrapped {stream.channels[slot].label}")
                    parts[slot] = straight
            parts |= self._oriented(stream, span, parts)
            signals = resampling.signals(times[span], list(parts.values()))
            runs.append(dict(zip(parts, signals, strict=True)))
            for slot, values in parts.items():
                self._check_repeats(stream, slot, times[span], values, runs[-1][slot])
        self._note_rows(stream)
        return runs

    def _oriented(self, stream: Stream, span: Any, parts: dict[Slot, Array]) -> dict[Slot, Array]:
        """A free base's quaternions, with no change of sign for a spline to pass through."""
        slots = [("positions", k) for k in range(QUATERNION.start, QUATERNION.stop)]
        if not self.free_base or not all(slot in parts for slot in slots):
            return {}
        rows, table = np.column_stack([parts[s] for s in slots]), stream.channels[slots[0]].table
        rows = poses.continuous(rows, f"{table.place}, {table.row}", stream.rows.lines[span])
        return dict(zip(slots, rows.T.copy(), strict=True))

    def _note_rows(self, stream: Stream) -> None:
        channel, lines = stream.first, stream.rows.lines
        for text in stream.rows.notes:
            self.note(channel, text)
        if stream.source:
            self.note(channel, f"time is {stream.source.label}, in {stream.clock.unit}")
        else:
            self.note(channel, f"no time column, so rows are {self.timing.dt or 0:g} s apart")
        if channel.run:
            return
        if (untimed := np.isnan(stream.clock.seconds)).any():
            self.note(channel, f"dropped {untimed.sum()} rows with no time")
            lines = lines[~untimed]
        extent = f"from {channel.table.row} {lines[0]} to {lines[-1]}"
        self.note(channel, f"used {len(lines)} rows, {extent}")

    def _values(self, stream: Stream, slot: Slot) -> Array:
        """A column without its codes for no reading."""
        channel, rows = stream.channels[slot], stream.rows
        values, text = missing.without_codes(channel, channel.numbers(rows), rows.lines, self.codes)
        if text:
            self.note(channel, text)
        if text and self.codes is None:
            warnings.warn(f"{channel.table.place}: {text}", stacklevel=2)
        if np.isnan(values.sum()):
            self._note_empty(stream, slot, values)
        return values

    def _note_empty(self, stream: Stream, slot: Slot, values: Array) -> None:
        channel, timed = stream.channels[slot], ~np.isnan(stream.clock.seconds)
        if len(known := np.flatnonzero(timed & ~np.isnan(values))) < 2:
            return
        label = channel.label
        if empty := timed[known[0] : known[-1] + 1].sum() - len(known):
            measured = slot[0] in (*MEASURED, "velocities")
            how = "bridged" if measured else "held the last value over"
            self.note(channel, f"{how} {empty} empty cells in {label}")
        if outside := timed[: known[0]].sum() + timed[known[-1] + 2 :].sum():
            self.note(channel, f"left out {outside} rows before {label} starts or after it ends")

    def _explain(self, channel: Channel, role: str, values: Array, scale: Unit) -> None:
        """Note what a measured column is taken for, once its values are known to allow that."""
        text, label = self._unit(channel), channel.label
        if scale.kind != "angle":
            kept = f", kept in {text}" if text and not scale.kind else ""
            metres = f", converted from {text} to metres" * (scale.size != 1)
            what = "a plain measurement" if role == "outputs" else "no angle"
            self.note(channel, f"{label} is {what}{metres}{kept}")
            return
        stated, free = units.parse(text).kind, self.degrees is None and not np.isnan(values).all()
        if free and stated != "angle":
            conversion.check_radians(channel, values, self.given is not None)
        if free and np.isclose(scale.size, conversion.DEGREE.size) and text == channel.unit:
            conversion.check_degrees(channel, values)
        words = {1: "radians", round(conversion.DEGREE.size, 9): "degrees"}
        self.note(channel, f"{label} is an angle in {words.get(round(scale.size, 9), text)}")
        if stated == "length" or (not stated and self.given is None):
            self.note(
                channel, f"{label} states no unit of angle: settle it with angles= (--angles)"
            )

    def _check_repeats(
        self, stream: Stream, slot: Slot, times: Array, values: Array, signal: Signal
    ) -> None:
        """Rows with the same stamp are averaged, unless the clock is too coarse for them."""
        if len(signal.times) == len(values):
            return
        known, channel = ~np.isnan(values), stream.channels[slot]
        if not (repeats := known.sum() - len(signal.times)):
            return
        if slot[0] in MEASURED and repeats >= len(signal.times) - 1:
            scatter = values[known] - np.interp(times[known], signal.times, signal.values)
            if scatter.std() > _COARSE * values[known].std() or (
                (self.timing.dt or np.inf) < 0.9 * signal.step
            ):
                raise ValueError(
                    f"{channel} has {known.sum()} values at only {len(signal.times)} different "
                    "times: if the clock is too coarse, give time=None and the rows' dt (--time "
                    "none --dt), and if runs are mixed, name their column with runs= (--runs)"
                )
        self.note(channel, "averaged rows that repeat a time")


def _check_rate(channel: Channel, positions: list[Signal], velocities: list[Signal]) -> None:
    if not 0.5 < (ratio := conversion.speed_ratio(positions, velocities)) < 2:
        raise ValueError(
            f"{channel} is {ratio:.3g} times the rate of its position: give its unit with units= "
            "(--unit), check the order of the columns and that they are not in the body's own "
            "axes, or leave out velocities to have them derived"
        )
