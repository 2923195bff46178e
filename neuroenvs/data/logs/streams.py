"""The chosen channels of a recording, loaded, with their clocks and their runs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neuroenvs.arrays import Array, Integers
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

    def unit_of(self, channel: Channel) -> str:
        """The unit that the user gives a column, or ""."""
        given = (self.units or {}).items()
        return next((unit for name, unit in given if matches([channel], name)), "")


class Aids(NamedTuple):
    """The columns beside a channel that may be its clock, mark its runs, or number its rows.

    `machines` may say which of several a row is from. It is None if the user has settled the runs.
    """

    clocks: list[Channel]
    markers: list[Channel]
    counters: list[Channel]
    machines: list[Channel] | None


@dataclass
class Stream:
    """Channels that share rows and a clock. `source` is None if the rows are just `dt` apart."""

    channels: dict[Slot, Channel]
    rows: Rows
    source: Channel | None
    clock: Clock
    aids: Aids

    @property
    def first(self) -> Channel:
        return next(iter(self.channels.values()))

    def split(self, measured: list[Array]) -> list[slice | Integers]:
        """The rows of each run, given the values of the positions and the outputs."""
        clock = None if self.source is None else (self.source, self.clock.seconds)
        spans = runs.split(self.rows, clock, self.aids.markers, self.aids.counters, measured)
        if self.aids.machines is not None:
            runs.check_unmixed(self.first, self.rows, spans, self.aids.machines, measured)
        return spans


def streams(recordings: list[Recording], timing: Timing) -> Iterator[list[Stream]]:
    """The streams of each recording. A table is loaded once, and dropped after its last use."""
    aids = [_aids(recording, timing) for recording in recordings]
    wanted: dict[Table, set[int]] = {}
    last: dict[Table, Recording] = {}
    for recording, found in zip(recordings, aids, strict=True):
        for slot, channel in recording.channels.items():
            numbers = (c.number for c in itertools.chain([channel], *filter(None, found[slot])))
            wanted.setdefault(channel.table, set()).update(numbers)
            last[channel.table] = recording
    loaded: dict[Table, Rows] = {}

    def take(table: Table, recording: Recording) -> Rows:
        loaded[table] = loaded.get(table) or table.load(sorted(wanted[table]))
        return loaded.pop(table) if last[table] is recording else loaded[table]

    for recording, found in zip(recordings, aids, strict=True):
        tables = dict.fromkeys(channel.table for channel in recording.channels.values())
        yield _streams(recording, found, {t: take(t, recording) for t in tables}, timing)


def _aids(recording: Recording, timing: Timing) -> dict[Slot, Aids]:
    used, aids = set(recording.channels.values()), {}
    found: dict[tuple[Table, str], Aids] = {}
    for slot, channel in recording.channels.items():
        file = recording.files[slot]
        if (rows := (channel.table, channel.run)) not in found:
            beside = file.beside(channel)
            others = [c for c in beside if c not in used]
            times = clocks.candidates(beside if timing.time else others, timing.time)
            if timing.time and not times:
                raise ValueError(f"no clock of {channel}: {file.lacks(timing.time[0])}")
            marks = [] if timing.runs == "none" else runs.markers(others, timing.runs)
            timed = any(clock.called_time for clock in times)
            machines = runs.machines(others) if timing.runs is None else None
            found[rows] = Aids(times, marks, [] if timed else runs.counters(others), machines)
        aids[slot] = found[rows]
    marked = any(channel.part for channel in used) or any(a.markers for a in found.values())
    if timing.runs not in (None, "none") and not marked:
        raise ValueError(f"runs= (--runs): {file.lacks(timing.runs or 0)}")
    return aids


def _streams(
    recording: Recording, aids: dict[Slot, Aids], loaded: dict[Table, Rows], timing: Timing
) -> list[Stream]:
    found: dict[object, Stream] = {}
    read: dict[Channel, Clock] = {}
    chosen = list(recording.channels.values())
    running: dict[int, list[Channel]] = {}
    for slot, channel in recording.channels.items():
        rows, near = loaded[channel.table], aids[slot].clocks
        if timing.time is not None:
            best = clocks.closest(channel, near, named=True)
        else:
            running[id(near)] = running.get(id(near)) or clocks.running(near, rows, timing.dt)
            best = clocks.contenders(channel, running[id(near)], chosen, rows)
        for c in (c for c in best if c not in read):
            read[c] = clocks.read(c, rows, timing.unit_of(c), timing.unit, timing.dt)
        source = clocks.agreed({c: read[c] for c in best}) if best else None
        if (shared := source or channel.table) not in found:
            clock = read[source] if source else _counted(channel, rows, timing)
            found[shared] = Stream({}, rows, source, clock, aids[slot])
        found[shared].channels[slot] = channel
    first, *others = found.values()
    for other in others:
        _check_lined_up(*((other, first) if first.source else (first, other)))
    return [first, *others]


def _check_lined_up(lone: Stream, peer: Stream) -> None:
    """A stream with no clock can only go with another that has none, and about as many rows."""
    own, others = len(lone.rows.lines), len(peer.rows.lines)
    if lone.source is None and (peer.source or abs(own - others) > 1):
        raise ValueError(
            f"{lone.first} has {own} rows and no clock of its own, so it cannot be lined up with "
            f"the {others} of {peer.first.name}: name a clock for each with time= (--time)"
        )


def _counted(channel: Channel, rows: Rows, timing: Timing) -> Clock:
    if timing.dt is None and not timing.untimed:
        raise ValueError(
            f"{channel} has no clock among the columns of its {len(rows.lines)} rows: name the "
            "time column with time= (--time), or give dt (--dt) if there is none"
        )
    return Clock(0.0, (timing.dt or 1) * np.arange(len(rows.lines), dtype=float), "s")
