"""The chosen channels of a recording, loaded, with their clocks and their runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neuroenvs.arrays import Integers
from neuroenvs.data.logs import clocks, runs
from neuroenvs.data.logs.channels import Channel, Rows, Table
from neuroenvs.data.logs.clocks import Clock
from neuroenvs.data.logs.selection import Name, Recording, Slot, matches


class Timing(NamedTuple):
    """The arguments of `read_log` that say when each row was taken, and in which run.

    `time` is None to look for clocks, and empty if there are none. With `untimed`, rows need
    neither a clock nor `dt`.
    """

    time: list[Name] | None = None
    unit: str | None = None
    dt: float | None = None
    runs: Name | None = None
    units: dict[Name, str] | None = None
    untimed: bool = False

    def unit_of(self, channel: Channel) -> str | None:
        """The unit that the user gives a column, if any."""
        given = (self.units or {}).items()
        return next((unit for name, unit in given if matches([channel], name)), None)


@dataclass
class Stream:
    """Channels that share rows and a clock. `source` is None if the rows are just `dt` apart."""

    channels: dict[Slot, Channel]
    rows: Rows
    source: Channel | None
    clock: Clock
    markers: list[Channel]

    def split(self) -> list[slice | Integers]:
        """The rows of each run."""
        positions = [c.numbers(self.rows) for s, c in self.channels.items() if s[0] == "positions"]
        clock = None if self.source is None else (self.source, self.clock.seconds)
        return runs.split(self.rows, clock, self.markers, positions)


def streams(recordings: list[Recording], timing: Timing) -> Iterator[list[Stream]]:
    """The streams of each recording. A table is loaded once, and dropped after its last use."""
    aids = [_aids(recording, timing) for recording in recordings]
    wanted: dict[Table, set[int]] = {}
    last: dict[Table, Recording] = {}
    for recording, found in zip(recordings, aids, strict=True):
        for slot, channel in recording.channels.items():
            numbers = (c.number for c in (channel, *found[slot][0], *found[slot][1]))
            wanted.setdefault(channel.table, set()).update(numbers)
            last[channel.table] = recording
    loaded: dict[Table, Rows] = {}
    for recording, found in zip(recordings, aids, strict=True):
        for table in {c.table for c in recording.channels.values()} - loaded.keys():
            loaded[table] = table.load(sorted(wanted[table]))
        result = _streams(recording, found, loaded, timing)
        loaded = {table: rows for table, rows in loaded.items() if last[table] is not recording}
        yield result


_Aids = dict[Slot, tuple[list[Channel], list[Channel]]]


def _aids(recording: Recording, timing: Timing) -> _Aids:
    """For each channel, the columns that may be its clock, and those that mark its runs."""
    used, aids = set(recording.channels.values()), {}
    found: dict[tuple[Table, str], tuple[list[Channel], list[Channel]]] = {}
    for slot, channel in recording.channels.items():
        if (rows := (channel.table, channel.run)) not in found:
            beside = recording.files[slot].beside(channel)
            others = [c for c in beside if c not in used]
            marks = [] if timing.runs == "none" else runs.markers(others, timing.runs)
            named = timing.time not in (None, ["t"])
            found[rows] = clocks.candidates(beside if named else others, timing.time), marks
            if named and timing.time and not found[rows][0]:
                raise ValueError(
                    f"no clock of {channel}: {recording.files[slot].lacks(timing.time[0])}"
                )
        aids[slot] = found[rows]
    grouped = any(channel.part for channel in used)
    if timing.runs not in (None, "none") and not grouped and not any(m for _, m in found.values()):
        raise ValueError(f"runs= (--runs): {recording.files[slot].lacks(timing.runs or 0)}")
    return aids


def _streams(
    recording: Recording, aids: _Aids, loaded: dict[Table, Rows], timing: Timing
) -> list[Stream]:
    found: dict[object, Stream] = {}
    read: dict[Channel, Clock] = {}
    named = timing.time not in (None, ["t"])
    plausible = {
        clock
        for clock in {clock for candidates, _ in aids.values() for clock in candidates}
        if named or clock.called_time or clocks.advances(clock, loaded[clock.table])
    }
    for slot, channel in recording.channels.items():
        rows, (candidates, markers) = loaded[channel.table], aids[slot]
        best = clocks.closest(channel, [c for c in candidates if c in plausible], named)
        for clock in (clock for clock in best if clock not in read):
            read[clock] = clocks.read(clock, rows, timing.unit_of(clock) or timing.unit, timing.dt)
        source = clocks.agreed({clock: read[clock] for clock in best}) if best else None
        if (shared := source or channel.table) not in found:
            found[shared] = Stream(
                {},
                rows,
                source,
                read[source] if source else _counted(channel, rows, timing),
                markers,
            )
        found[shared].channels[slot] = channel

    first, *others = found.values()
    for other in others:
        pair = sorted((first, other), key=lambda stream: stream.source is not None)
        if pair[0].source is None and (
            pair[1].source or abs(len(first.rows.lines) - len(other.rows.lines)) > 1
        ):
            lone, peer = (next(iter(stream.channels.values())) for stream in pair)
            raise ValueError(
                f"{lone} has {len(pair[0].rows.lines)} rows and no clock of its own, so it cannot "
                f"be lined up with the {len(pair[1].rows.lines)} of {peer.name}: name a clock for "
                "each with time= (--time)"
            )
    return [first, *others]


def _counted(channel: Channel, rows: Rows, timing: Timing) -> Clock:
    if timing.dt is None and not timing.untimed:
        raise ValueError(
            f"{channel} has no clock among the columns of its {len(rows.lines)} rows: name the "
            "time column with time= (--time), or give dt (--dt) if there is none"
        )
    return Clock(0.0, (timing.dt or 1) * np.arange(len(rows.lines), dtype=float), "s")
