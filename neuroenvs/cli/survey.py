"""What a file holds, for someone who has not chosen its columns yet."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from neuroenvs.data import poses, units
from neuroenvs.data.logs import clocks, runs
from neuroenvs.data.logs.channels import Channel
from neuroenvs.data.logs.resampling import usual_step
from neuroenvs.data.logs.selection import File, Recording
from neuroenvs.data.logs.streams import Timing, streams
from neuroenvs.spaces import QUATERNION

_ROLES = {
    "": r"acc|ddq|qdd|ddot|uncertain|error|ref|des|target|goal|setpoint|\bseq|tcp|flange",
    "velocities": r"vel|speed|rate|omega|ω|dot|\b(?:dq|qd|[vw][xyz]?)(?![a-z])",
    "actions": r"tau|τ|torque|effort|force|current|volt|cmd|command|input|ctrl|action|\bu(?![a-z])"
    r"|steer|throttle|brake",
    "positions": r"pos|ang|theta|phi|θ|φ|quat|hinge|\b(?:q[wxyz]?|x|y|z|th)(?![a-z])",
}
"""What the names of each role usually contain. The first that fits holds."""
_KINDS = {
    **dict.fromkeys(("angle", "length"), "positions"),
    **dict.fromkeys(("angle rate", "length rate"), "velocities"),
}
_UNITS = dict.fromkeys(("N", "Nm", "N·m", "A"), "actions")


class Entry(NamedTuple):
    """A column over all the runs of its file, with its clock and rate or why it has none."""

    channel: Channel
    timing: str


def entries(file: File, timing: Timing) -> Iterator[Entry]:
    """The columns of a file. Only its clocks, its marks of runs and a column for each are read."""
    alike: dict[str, list[Channel]] = {}
    for channel in (channel for channels in file.runs.values() for channel in channels):
        alike.setdefault(channel.title or channel.label, []).append(channel)
    described: dict[object, str] = {}
    for channels in alike.values():
        beside = file.beside(channel := channels[0])
        if channel in (candidates := clocks.candidates(beside, timing.time)):
            yield Entry(channel, "may be a clock")
        elif channel in runs.markers(beside, timing.runs):
            yield Entry(channel, "marks the runs")
        else:
            shared = channel.table, *clocks.closest(channel, candidates, timing.time is not None)
            text = described.get(shared) or _described(file, channels, timing)
            if " Hz" in text or "no clock" in text:
                described[shared] = text
            yield Entry(channel, text)


def _described(file: File, channels: list[Channel], timing: Timing) -> str:
    slot = ("positions", 0)
    recordings = [Recording({slot: channel}, {slot: file}) for channel in channels]
    steps: list[float] = []
    lengths: list[int] = []
    try:
        for (stream,) in streams(recordings, timing._replace(untimed=True)):
            spans = [
                stream.clock.seconds[span]
                for span in stream.split([stream.first.numbers(stream.rows)])
            ]
            steps += [usual_step(times) for times in spans if stream.source]
            lengths += map(len, spans)
    except ValueError as error:
        return "text" if "is not a number" in str(error) else str(error)
    size = f"{sum(lengths)} rows in {len(lengths)} run(s)"
    if not stream.source or not any(steps):
        return f"{size}, with no clock"
    return f"{size}, at {1 / np.median([s for s in steps if s]):.4g} Hz by {stream.source.title}"


def _numbered(names: list[str]) -> list[list[str]]:
    """The families of names that differ only in a number at their end."""
    numbered = [name for name in names if name[-1:].isdigit()]
    return [
        [*own] for _, own in itertools.groupby(numbered, lambda name: name.rstrip("0123456789"))
    ]


def _planar_pose(channels: list[Channel]) -> list[str]:
    """The columns x, y and a heading, unless there is a height too."""
    found = [
        [c.title for c in channels if re.fullmatch(rf"(pos\w*[_.])?({name})", c.label.casefold())]
        for name in ("x", "y", "heading|yaw|psi|phi|theta|ψ", "z")
    ]
    return [own[0] for own in found[:3]] if [*map(bool, found)] == [True] * 3 + [False] else []


def likely_options(found: list[Entry]) -> dict[str, Any]:
    """A guess at the positions, velocities and actions, and at a free or a planar base."""
    roles: dict[str, list[Channel]] = {role: [] for role in _ROLES}
    for channel, timing in found:
        words = channel.label.casefold().replace("_", " ").replace(".", " ")
        last = channel.vector or words  # A joint's own name says nothing of its field.
        kind = units.parse(channel.unit).kind
        role = next((r for r, pattern in _ROLES.items() if re.search(pattern, last)), None)
        if " rows in " in timing:
            roles[
                _KINDS.get(kind) or _UNITS.get(channel.unit, "") if role is None else role
            ].append(channel)
    names = {role: [c.title for c in channels] for role, channels in roles.items() if role}
    if len(joints := max(_numbered(names["positions"]), key=len, default=[])) > 2:
        for role, own in names.items():  # A controller logs much beside its joints.
            alike = (family for family in _numbered(own) if len(family) == len(joints))
            names[role] = next(alike, own) if role != "positions" or own[0] in joints else own
    if pose := _planar_pose([channel for channel, timing in found if " rows in " in timing]):
        return {"positions": pose, "planar_base": True} | {
            k: names[k] for k in ["actions"] if names[k]
        }
    turn = names["positions"][QUATERNION]  # Numbered ones would be an arm's joints.
    free_base = all(name[-1:].isalpha() for name in turn) and bool(poses.places(turn, None))
    if len(names["velocities"]) != len(names["positions"]) - free_base:
        names["velocities"] = []
    return {name: value for name, value in (names | {"free_base": free_base}).items() if value}
