"""Where one run ends and the next begins, among rows that are stacked."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from neuroenvs.arrays import Array, Flags, Integers
from neuroenvs.data.logs.channels import RUN_WORD, Channel, Column, Rows, key
from neuroenvs.data.logs.clocks import may_be_clock
from neuroenvs.data.logs.resampling import GAP, usual_step
from neuroenvs.data.logs.selection import Name, matches

_NUMBER = r"(?:id|index|idx|no\.?|nr\.?|num|number|name|#)?"
_MARKER = re.compile(rf"(?:{RUN_WORD}){_NUMBER}")
_MACHINE = re.compile(
    r"(?:robot|rig|device|machine|vehicle|arm|agent|env|node|source|joint|motor|servo|station|axis"
    rf"|id|name){_NUMBER}"
)
_COUNTER = re.compile(r"(?:time)?step|frame|sample|index|idx|seq|[ikn]|column0|unnamed:0")
_MOST_MACHINES = 32
_RIPPLE = 1e-3  # Of the spread. A smaller zigzag is that of one machine, which rattles at rest.
_CURE = 'name the column that marks the runs with runs= (--runs), or give "none"'
_JUMP_FACTOR, _JUMP_SHARE = 10, 0.02
"""A jump is this many times the usual second difference, and at least this share of the range."""


def side_by_side(channels: list[Channel]) -> list[Channel]:
    """The channels, with a new run or stream wherever the first, if it is a clock, comes again."""
    first = next((channel for channel in channels if channel.leaf), None)
    if first is None or not may_be_clock(first):
        return channels
    # Pandas numbers a repeated name: t.1, q.1.
    again = re.compile(rf"{re.escape(first.label)}(\.\d+)?")
    block, copy, found = 0, "", []
    for channel in channels:
        alike = (channel.path, channel.run) == (first.path, first.run)
        if alike and (match := again.fullmatch(channel.label)):
            block, copy = block + 1, match[1] or ""
        part = f"{channel.part}\nblock {block}".strip()
        found.append(replace(channel, leaf=channel.leaf.removesuffix(copy), part=part))
    return found if block > 1 else channels


def markers(channels: Sequence[Channel], runs: Name | None) -> list[Channel]:
    """The columns that say which run a row is in: by default, any called "run", "trial", …"""
    if runs is None:
        return [channel for channel in channels if _MARKER.fullmatch(key(channel.label))]
    ungrouped = [c for c in channels if not (c.part and fnmatchcase(c.part, str(runs)))]
    return matches(ungrouped, runs)


def machines(channels: Sequence[Channel]) -> list[Channel]:
    """The columns that may say which machine a row is from."""
    return [channel for channel in channels if _MACHINE.fullmatch(key(channel.label))]


def counters(channels: Sequence[Channel]) -> list[Channel]:
    """The columns that may number the rows."""
    return [channel for channel in channels if _COUNTER.fullmatch(key(channel.label))]


def _codes(column: Column) -> Integers:
    """A number for each row's label. An empty cell continues the label above."""
    labels = pd.Series(column.values)
    if len(column.text):
        labels = labels.astype(object).mask(labels.index.isin(column.text.index), column.text)
    return pd.factorize(labels.ffill())[0].astype(np.int64)


def split(
    rows: Rows,
    clock: tuple[Channel, Array] | None,
    labels: Sequence[Channel],
    counts: Sequence[Channel],
    positions: Sequence[Array],
) -> list[slice | Integers]:
    """The rows of each run.

    A run begins where a label changes, where the clock starts again, and under a second header if
    there is no clock. It also begins where the motion jumps, if a line was skipped there, one of
    the `counts` falls, or with no clock, the position is missing.
    """
    count = len(rows.lines)
    times = np.arange(count, dtype=float) if clock is None else clock[1]
    order: slice | Integers = slice(None) if not np.isnan(times).any() else _where(~np.isnan(times))
    begins = np.zeros(len(times[order]) - 1, bool)  # Entry i is about the row after row i.
    for label in labels:
        codes = _codes(rows.columns[label.number])
        moves = np.diff(codes[order])
        if np.mean(moves != 0) > 0.5 or (clock and (moves < 0).any()):  # The runs take turns.
            if codes.max() > count / 2:
                raise ValueError(
                    f"{label} changes in most rows, so it marks no runs: name another column "
                    'with runs= (--runs), or "none"'
                )
            order = np.arange(count)[order][np.argsort(codes[order], kind="stable")]
    for label in labels:
        begins |= np.diff(_codes(rows.columns[label.number])[order]) != 0
    times, lines = times[order], rows.lines[order]
    if clock is None:
        begins |= np.isin(np.arange(count)[order][1:], rows.starts)
    else:
        begins |= _restarts(clock[0], times, lines, begins, [x[order] for x in positions])
    counted = [rows.columns[c.number].values[order].astype(float) for c in counts]
    begins |= _broken(times, lines, [x[order] for x in positions], counted, clock is None)
    spans = itertools.starmap(slice, itertools.pairwise([0, *(_where(begins) + 1), len(times)]))
    return [span if isinstance(order, slice) else order[span] for span in spans]


def check_unmixed(
    channel: Channel, rows: Rows, spans: list[Any], labels: list[Channel], positions: list[Array]
) -> None:
    """Refuse a run in which several machines take turns, going by a label or by a zigzag."""
    span = max(spans, key=lambda span: len(rows.lines[span]))
    for label in labels:
        codes = _codes(rows.columns[label.number])[span]
        if np.count_nonzero(np.diff(codes)) > np.ptp(codes) and np.ptp(codes) < _MOST_MACHINES:
            raise ValueError(f"{label} may tell machines apart whose rows take turns: {_CURE}")
    for x in (values[span][:10_000] for values in positions):
        if len(x := x[~np.isnan(x)]) > _MOST_MACHINES and np.mean(np.diff(x) == 0) < 0.25:
            moves = np.abs([x[k : len(x) - 4 + k] - x[:-4] for k in range(1, 5)])
            moves = moves[:, moves.max(axis=0) > _RIPPLE * x.std()]
            usual = np.median(moves, axis=1) if moves.size else np.zeros(4)
            if usual[1:].min() < 0.3 * usual[0]:
                raise ValueError(
                    f"{channel} zigzags, as if machines took turns in its rows: {_CURE}"
                )


def _broken(
    times: Array, lines: Integers, positions: list[Array], counts: list[Array], untimed: bool
) -> Flags:
    """The steps in which a position jumps, and the file gives a reason to think of a new run."""
    found = np.zeros(len(times) - 1, bool)
    breaks = found.copy() if lines[-1] - lines[0] == len(found) else np.diff(lines) != 1
    for steps in map(np.diff, counts):
        breaks |= (steps < 0) & (np.mean(steps == 1) > 0.5)
    for values in positions if untimed or breaks.any() else []:
        known = _where(~np.isnan(values)) if untimed else np.arange(len(values))
        if (suspect := (np.diff(known) > 1) | breaks[known[:-1]]).any():
            found[known[1:][suspect & _jumps(times[known], values[known])] - 1] = True
    return found


def _where(flags: Flags) -> Integers:
    return np.flatnonzero(flags).astype(np.int64)


def _restarts(
    clock: Channel, times: Array, lines: Integers, known: Flags, positions: list[Array]
) -> Flags:
    """Where the clock goes well back, and goes on from there. Rows out of order are refused."""
    back: Flags = (times[1:] < times[:-1]) & ~known
    if not back.any():
        return back
    before, step = _where(back), usual_step(times)
    near = times[before] - times[before + 1] < GAP * step
    resumes = times[np.minimum(before + 2, len(times) - 1)] >= times[before]
    strays = times[before] - times[np.maximum(before - 1, 0)] > GAP * step
    fresh = (times[before + 1] == times[0]) & (times[np.maximum(before - 1, 0)] < times[before])
    # If two machines log in blocks, the clock goes back to where the motion last jumped.
    jumped = np.zeros(len(before), bool)
    for x in positions:
        jumps = np.append(-1, _where(_jumps(times, x)))
        last = jumps[np.searchsorted(jumps, before) - 1]
        jumped |= (last >= 0) & (np.abs(times[last + 1] - times[before + 1]) < step) & ~fresh
    if (wrong := resumes | strays | jumped | (near & ~fresh) | (not step)).any():
        raise ValueError(
            f"{clock.table.place}, {clock.table.row} {lines[before[wrong][0] + 1]}: time runs "
            f"backwards in {clock.label}; if runs are mixed, name their column with runs= (--runs)"
        )
    return back


def _jumps(times: Array, values: Array) -> Flags:
    """The steps in which a position moves unlike it does in both of their neighbours."""
    with np.errstate(all="ignore"):
        steps, moves = np.diff(times), np.diff(values)
        bends = np.abs(np.diff(moves / steps))
        if not np.isfinite(bends).any():
            return np.zeros(len(moves), bool)
        usual = np.quantile(bends[np.isfinite(bends)], 0.9)
        sharp = np.minimum(np.append(bends, np.inf), np.append(np.inf, bends))
        large = sharp * steps > _JUMP_SHARE * (np.nanmax(values) - np.nanmin(values))
    return (sharp > _JUMP_FACTOR * usual) & large & (steps > 0)
