"""From the names that a user gives to the channels of each run."""

import functools
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import TypeAlias

from neuroenvs.data.logs import units
from neuroenvs.data.logs.channels import RUN, Channel, key

Name: TypeAlias = str | int
"""A name, a pattern with * and ?, or a number from 0."""
Slot: TypeAlias = tuple[str, int]
"""A role, such as "positions", and a place in it."""
MEASURED = ("positions", "outputs")
"""The roles that can make up a state alone, and whose columns can be angles."""

_FIELDS = {"positions": "position", "velocities": "velocity", "actions": "effort"}
_MOST_LISTED = 60


@dataclass
class File:
    """The channels of one file, by the run that they belong to. "" holds those of every run."""

    place: str
    runs: dict[str, list[Channel]]

    @classmethod
    def of(cls, place: str, channels: Iterable[Channel], groups: Name | None = None) -> "File":
        """Structs and groups whose name matches the pattern `groups` are runs too."""
        runs: dict[str, list[Channel]] = {}
        for channel in channels:
            if marked := [group for group in channel.path if fnmatchcase(group, str(groups))]:
                channel = replace(channel, part=marked[0])
            runs.setdefault(channel.run, []).append(channel)
        return cls(place, runs)

    def beside(self, channel: Channel) -> list[Channel]:
        """The channels that were recorded in the same rows."""
        near = self.runs[channel.run] + (self.runs.get("", []) if channel.run else [])
        return [other for other in near if other.table is channel.table]

    def lacks(self, name: Name, run: str = "") -> ValueError:
        """The error for a name that is not there."""
        runs = [self.runs[run]] if run else self.runs.values()
        names = list(dict.fromkeys(repr(c.title) for run in runs for c in run if c.leaf))
        there = ", ".join(names[:_MOST_LISTED]) + ", …" * (len(names) > _MOST_LISTED)
        there = there or f"unnamed, and numbered 0 to {max(map(len, runs), default=0) - 1}"
        where = f"{self.place} ({' '.join(run.split())})" if run else self.place
        return ValueError(f"{where} has no column {name!r}; its columns are {there}")


@dataclass
class Recording:
    """Channels that were recorded together, each with the file that it is in."""

    channels: dict[Slot, Channel] = field(default_factory=dict)
    files: dict[Slot, File] = field(default_factory=dict)


@functools.lru_cache(maxsize=4096)
def _spellings(leaf: str) -> set[str]:
    """The keys by which a column is known: with or without its unit, and its run."""
    names = (leaf, RUN.sub(" ", leaf).strip())
    return {key(form) for name in names for form in (name, units.split(name)[0])}


def _dotted(name: str) -> str:
    return name.casefold().replace("/", ".").strip(".")


def _segments(name: str) -> set[str]:
    return {key(segment) for segment in re.split(r"[./:]", name)} - {""}


def matches(channels: Sequence[Channel], name: Name) -> list[Channel]:
    """The channels that fit a name best. It may leave out case, spacing, unit, run and groups."""
    if isinstance(name, int):
        return [channel for channel in channels if channel.number == name]
    wanted, pattern = key(name), name.replace("[", "[[]")
    tests: list[Callable[[Channel], bool]] = [
        lambda c: name in (c.leaf, c.name, c.title),
        lambda c: wanted == key(c.leaf),
        lambda c: name == c.label,
        lambda c: wanted in _spellings(c.leaf) or wanted == key(c.vector),
    ]
    if name.isdigit():
        tests += [lambda c: c.number == int(name)]
    elif is_pattern(name):
        tests += [
            lambda c: any(fnmatchcase(form, pattern) for form in (c.label, c.leaf, c.title)),
            lambda c: any(fnmatchcase(_dotted(f), _dotted(pattern)) for f in (c.label, c.title)),
        ]
    elif segments := _segments(name):
        tests += [lambda c: segments <= _segments(".".join([c.name, c.label, c.vector]))]
    found = (list(filter(test, channels)) for test in tests if wanted)
    return next(filter(None, found), [])


def is_pattern(name: Name) -> bool:
    return isinstance(name, str) and ("*" in name or "?" in name)


def _signals(channels: Sequence[Channel], name: Name, role: str) -> list[Channel]:
    """The matches, less what a joint or a struct holds beside the signal for this role."""
    if len(found := matches(channels, name)) > 1:
        found = [c for c in found if not (c.timed or c.called_time)] or found
        found = [c for c in found if c.leaf.endswith(f".{_FIELDS.get(role)}")] or found
    return found


def expanded(
    files: list[File], roles: dict[str, list[Name]], others: list[Name]
) -> dict[str, list[Name]]:
    """The roles, with a name for each column of a pattern or a matrix.

    A pattern leaves out what a longer one, or one of the `others`, names: "q*" beside "qd*".
    """
    everything = [*others, *(name for names in roles.values() for name in names)]

    def columns(channels: list[Channel], name: Name, role: str) -> list[Name]:
        found = _signals(channels, name, role)
        if is_pattern(name):
            closer = [n for n in everything if not is_pattern(n) or len(str(n)) > len(str(name))]
            taken = {c for other in closer for c in matches(channels, other)}
            return [c.title for c in found if c not in taken]
        whole = len({(c.path, c.vector) for c in found}) == 1 and found[0].vector
        return [c.title for c in found] if whole and len(found) > 1 else [name][: len(found)]

    def expand(name: Name, role: str) -> list[Name]:
        runs = [(f, columns(run, name, role)) for f in files for run in f.runs.values()]
        runs = [(file, names) for file, names in runs if names] or [(files[0], [name])]
        if other := next((run for run in runs if len(run[1]) != len(runs[0][1])), None):
            raise ValueError(
                f"{name!r} names {len(runs[0][1])} column(s) in {runs[0][0].place}, "
                f"but {len(other[1])} in {other[0].place}"
            )
        return runs[0][1]

    return {
        role: [c for name in names for c in expand(name, role)] for role, names in roles.items()
    }


def _parts(file: File, slots: dict[Slot, Name]) -> Iterator[dict[Slot, Channel]]:
    """What each run of the file has of the wanted columns."""
    parts: dict[str, dict[Slot, Channel]] = {run: {} for run in file.runs}
    for run, channels in file.runs.items():
        for slot, name in slots.items():
            if len(found := _signals(channels, name, slot[0])) > 1:
                choices = ", ".join(f"{c.name!r} (number {c.number})" for c in found[:8])
                raise ValueError(
                    f"{file.place} has {len(found)} columns called {name!r}: choose one of "
                    f"{choices}, or if their groups are runs, give a pattern for those as runs= "
                    "(--runs)"
                )
            parts[run] |= dict.fromkeys([slot], *found) if found else {}
    shared = parts.pop("", {})
    if not shared and not any(parts.values()):
        raise file.lacks(next(iter(slots.values())))
    yield from [shared | part for part in parts.values() if part] or [shared]


def recordings(files: list[File], roles: dict[str, list[Name]]) -> list[Recording]:
    """The runs in the files. Parts in a row that have different columns are streams of one run."""
    slots = {(role, k): name for role, names in roles.items() for k, name in enumerate(names)}
    found = [Recording()]
    for file in files:
        for part in _parts(file, slots):
            if part.keys() & found[-1].channels.keys():
                found.append(Recording())
            found[-1].channels |= part
            found[-1].files |= dict.fromkeys(part, file)

    whole = [run for run in found if len(run.channels) == len(slots)]
    places = {file.place for run in whole for file in run.files.values()}
    partial = [run for run in found if len(run.channels) < len(slots)]
    mispaired = len({slot for run in partial for slot in run.channels}) == len(slots)
    for run in partial:
        (slot, channel), *_ = run.channels.items()
        missing = next(name for slot, name in slots.items() if slot not in run.channels)
        error = run.files[slot].lacks(missing, channel.run)
        if mispaired or not channel.run or run.files[slot].place not in places:
            raise error
        warnings.warn(f"left out a run: {error}", stacklevel=3)
    for run in whole:
        run.channels = {slot: run.channels[slot] for slot in slots}
        _check_alike(whole[0], run)
    return whole


def _check_alike(first: Recording, run: Recording) -> None:
    """A column that is chosen by number must not be another signal in a later file."""
    for slot, channel in run.channels.items():
        model = first.channels[slot]
        if model.leaf and key(model.label) != key(channel.label):
            moved = matches(run.files[slot].beside(channel), model.label)
            if moved and channel not in moved:
                raise ValueError(
                    f"{channel} is where {model.table.place} has {model.label}: the columns are in "
                    "another order, so choose them by name"
                )
