"""Where one run ends and the next begins, among rows that are stacked."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from neuroenvs.arrays import Array, Flags, Integers
from neuroenvs.data.logs.channels import RUN_WORD, Channel, Column, Rows, key
from neuroenvs.data.logs.resampling import GAP, usual_step
from neuroenvs.data.logs.selection import Name, matches

_MARKER = re.compile(rf"(?:{RUN_WORD})(?:id|index|idx|no\.?|nr\.?|num|number|name|#)?")
_JUMP_FACTOR, _JUMP_SHARE = 10, 0.02
"""A jump is this many times the usual second difference, and at least this share of the range."""


def markers(channels: Sequence[Channel], runs: Name | None) -> list[Channel]:
    """The columns that say which run a row is in: by default, any called "run", "trial", …"""
    if runs is not None:
        return matches(channels, runs)
    return [channel for channel in channels if _MARKER.fullmatch(key(channel.label))]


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
    positions: Sequence[Array],
) -> list[slice | Integers]:
    """The rows of each run.

    A run begins where a label changes, where the clock starts again, under a second header if
    there is no clock, and after a skipped line if the motion jumps there.
    """
    count = len(rows.lines)
    times = np.arange(count, dtype=float) if clock is None else clock[1]
    order: slice | Integers = slice(None) if not np.isnan(times).any() else _where(~np.isnan(times))
    begins = np.zeros(len(times[order]) - 1, bool)  # Entry i is about the row after row i.
    for label in labels:
        codes = _codes(rows.columns[label.number])
        if np.mean(np.diff(codes[order]) != 0) > 0.5:  # The runs take turns, row by row.
            if codes.max() > count / 2:
                raise ValueError(
                    f"{label} changes in most rows, so it marks no runs: name another column "
                    'with runs= (--runs), or "none"'
                )
            order = np.arange(count)[order][np.argsort(codes[order], kind="stable")]
        begins |= np.diff(codes[order]) != 0
    times, lines = times[order], rows.lines[order]
    if clock is None:
        begins |= np.isin(np.arange(count)[order][1:], rows.starts)
    else:
        begins |= _restarts(clock[0], times, lines, begins)
    if lines[-1] - lines[0] != len(lines) - 1:
        for values in positions:
            begins |= (np.diff(lines) != 1) & _jumps(times, values[order])
    edges = [0, *(_where(begins) + 1), len(times)]
    spans = [slice(a, b) for a, b in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    return [span if isinstance(order, slice) else order[span] for span in spans]


def _where(flags: Flags) -> Integers:
    return np.flatnonzero(flags).astype(np.int64)


def _restarts(clock: Channel, times: Array, lines: Integers, known: Flags) -> Flags:
    """Where the clock goes well back, and goes on from there. Rows out of order are refused."""
    back: Flags = (times[1:] < times[:-1]) & ~known
    if not back.any():
        return back
    before, step = _where(back), usual_step(times)
    near = times[before] - times[before + 1] < GAP * step
    resumes = times[np.minimum(before + 2, len(times) - 1)] >= times[before]
    strays = times[before] - times[np.maximum(before - 1, 0)] > GAP * step
    fresh = (times[before + 1] == times[0]) & (times[np.maximum(before - 1, 0)] < times[before])
    if (wrong := resumes | strays | (near & ~fresh) | (not step)).any():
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
