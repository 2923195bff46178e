"""From the names that a user gives to the channels of each run."""

import functools
import itertools
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import TypeAlias

from neuroenvs.data import units
from neuroenvs.data.logs.channels import RUN, Channel, key

Name: TypeAlias = str | int
"""A name, a pattern with * and ?, or a number from 0."""
Slot: TypeAlias = tuple[str, int]
"""A role, such as "positions", and a place in it."""
ROLES = ("positions", "velocities", "outputs", "actions", "contacts")
_EACH = ("a position", "a velocity", "an output", "an action")
MEASURED = ("positions", "outputs")
"""The roles that can make up a state alone, and whose columns can be angles."""

_FIELDS = {"positions": "position", "velocities": "velocity", "actions": "effort"}
_MOST_LISTED = 60
_DERIVED = re.compile(r"d+|d*dot|p+|v(?:el)?|acc|rate|des|ref|cmd|target|goal|raw|filt.*|err.*|std")
"""What a name adds to another's when it is that one's rate, target or other version."""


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
        lambda c: name in (c.label, c.vector),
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
    """The matches, less a clock, and less what a joint holds beside the field for this role."""
    found = matches(channels, name)
    exact = [c for c in found if str(name) in (c.leaf, c.name, c.title, c.label, str(c.number))]
    found = [c for c in found if c in exact or not (c.called_time or (c.timed and c.path))]
    if any(field[:3] in str(name).casefold() for field in _FIELDS.values()) or role not in _FIELDS:
        return found
    others = tuple(f".{field}" for own, field in _FIELDS.items() if own != role)
    return [c for c in found if c in exact or not c.leaf.endswith(others)]


def _stems(names: Sequence[Name]) -> list[tuple[str, ...]]:
    """The words and numbers of each name that not all of the names have."""
    words = [re.findall(r"[^\W\d_]+|\d+", units.split(str(n))[0].casefold()) for n in names]
    return [tuple(w for w in own if not all(w in other for other in words)) for own in words]


def _of_one_kind(file: File, pattern: str, found: list[Channel]) -> list[Channel]:
    """A pattern's columns, in the order of their numbers. A mix such as q1 and qd1 is refused."""
    for short, long in itertools.permutations([c.label for c in found[:_MOST_LISTED]], 2):
        a, b = key(short), key(long)
        start = len(os.path.commonprefix([a, b]))  # noqa: RUF071
        added = b[start : start + len(b) - len(a)]
        longer = added.isalpha() and a == b[:start] + b[start + len(added) :]
        if longer and (_DERIVED.fullmatch(added) or a[start:].isdigit()):
            raise ValueError(
                f"{file.place}: {pattern!r} matches both {short!r} and {long!r}, which may be no "
                "two joints: name the columns one by one, or with a narrower pattern"
            )
    numbers = _stems([c.label for c in found])
    if all(len(own) == 1 and own[0].isdigit() for own in numbers):
        return sorted(found, key=lambda c: int(numbers[found.index(c)][0]))
    return found


def expanded(
    files: list[File], roles: dict[str, list[Name]], others: list[Name]
) -> dict[str, list[Name]]:
    """The roles, with a name for each column of a pattern or a matrix.

    A pattern leaves out what a longer one, or one of the `others`, names: "q*" beside "qd*". Its
    velocities and actions are put in the order of the positions that they are named after.
    """
    everything = [*others, *(name for names in roles.values() for name in names)]

    def columns(file: File, channels: list[Channel], name: Name, role: str) -> list[Name]:
        found = _signals(channels, name, role)
        if is_pattern(name):
            closer = [n for n in everything if not is_pattern(n) or len(str(n)) > len(str(name))]
            taken = {c for other in closer for c in matches(channels, other)}
            found = _of_one_kind(file, str(name), [c for c in found if c not in taken])
            return [c.title for c in found]
        whole = len({(c.path, c.vector) for c in found}) == 1 and found[0].vector
        return [c.title for c in found] if whole and len(found) > 1 else [name][: len(found)]

    def expand(name: Name, role: str) -> list[Name]:
        runs = [(f, columns(f, run, name, role)) for f in files for run in f.runs.values()]
        runs = [(file, names) for file, names in runs if names] or [(files[0], [name])]
        if other := next((run for run in runs if len(run[1]) != len(runs[0][1])), None):
            raise ValueError(
                f"{name!r} names {len(runs[0][1])} column(s) in {runs[0][0].place}, "
                f"but {len(other[1])} in {other[0].place}"
            )
        return runs[0][1]

    found = {r: [c for name in names for c in expand(name, r)] for r, names in roles.items()}
    joints = _stems(found["positions"])
    for role in ("velocities", "actions"):
        own = dict(zip(_stems(found[role]), found[role], strict=True))
        if len(own) == len(found[role]) > 1 and own.keys() <= {*joints}:
            ordered = [own[joint] for joint in joints if joint in own]
            if len(roles[role]) == 1:
                found[role] = ordered
            elif role == "velocities" and ordered != found[role] and isinstance(ordered[0], str):
                raise ValueError(f"velocities must be in the order of the positions: {ordered}")
    return found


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
    """A column has one role, and if chosen by number, is no other signal in a later file."""
    roles = {channel: slot for slot, channel in run.channels.items() if slot[0] != "contacts"}
    for slot, channel in run.channels.items():
        if (other := roles.get(channel, slot)) != slot and slot[0] != "contacts":
            a, b = (_EACH[ROLES.index(role)] for role, _ in (slot, other))
            raise ValueError(f"{channel} is named both as {a} and as {b}: choose one")
        model = first.channels[slot]
        if model.leaf and key(model.label) != key(channel.label):
            moved = matches(run.files[slot].beside(channel), model.label)
            if moved and channel not in moved:
                raise ValueError(
                    f"{channel} is where {model.table.place} has {model.label}: the columns are in "
                    "another order, so choose them by name"
                )
