"""The rows of data among the cells of a text or a worksheet."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from neuroenvs.arrays import Array, Flags, Integers
from neuroenvs.data.logs.channels import RUN_WORD, Column, LogError, Rows, check_size, reading
from neuroenvs.data.logs.formats import cells

TOP = 200
"""How many lines at the top may hold a title and the header."""
MOST_TEXTS = 10_000_000
"""Chosen cells that hold a date, a label or other text, which cost far more than numbers."""
_LONGEST_SUMMARY = 20
_TITLE = rf"\b(?:{RUN_WORD})[ _#:-]*\d"
_WORD = r"(?:^|[^#0-9A-Za-z.])[^\x00-@\[-`{-\xbf]"
"""A letter that is no part of a number or of a spreadsheet's error."""


class Sheet(NamedTuple):
    """Cells in rows.

    Attributes:
        name: Its name among the sheets of its file, if there can be several.
        top: The first rows, in which to look for the header.
        blocks: From the numbers of some columns, how many lines to skip and the decimal mark, to
            frames of those columns, indexed by line. Lines with no cell at all are left out.
        spaced: Whether only white space parts the cells, so that an empty one moves the others.
    """

    place: str
    name: str
    top: list[list[str]]
    blocks: Callable[[list[int], int, str], Iterator[pd.DataFrame]]
    spaced: bool = False


@dataclass
class Body:
    """A sheet whose data begins under line `start`. Its units are `offset` rows under its names.

    `decimal` is the mark that the user has named, if any.
    """

    sheet: Sheet
    names: list[str]
    start: int
    offset: int | None
    units: list[str]
    by_name: bool
    decimal: str | None

    def load(self, numbers: list[int]) -> Rows:
        """The rows of data, without repeated headers, the titles of runs, and a summary."""
        top = self.sheet.top[self.start :]
        labels = [0] * (sum(cells.is_value(row[0]) for row in top if row) > len(top) / 2)
        with reading(self.sheet.place):
            columns, lines = self._columns(sorted({*numbers, *labels}))
        if not any(len(text) or np.isnan(values[0]) for values, text in columns.values()):
            return Rows(columns, lines)
        return self._data(columns, lines, numbers)

    def _data(self, columns: dict[int, Column], lines: Integers, numbers: list[int]) -> Rows:
        """The rows that are data in the columns `numbers`. Other columns may hold labels."""

        def where(pattern: str) -> Flags:
            """The rows that have such text in a column of numbers."""
            texts = (c.text for c in columns.values() if len(c.text) < np.sum(~np.isnan(c.values)))
            return _flags(lines, [t.index[t.str.contains(pattern, case=False)] for t in texts])

        empty = np.logical_and.reduce([np.isnan(columns[i].values) for i in numbers])
        blank = empty & ~_flags(lines, [columns[i].text.index for i in numbers])
        odd, marks = where(".") | empty, self._headers(columns, lines) | (where(_TITLE) & empty)
        stretch = np.cumsum(~odd)
        between = odd & np.isin(stretch, stretch[marks])
        end = _end(where(_WORD) & np.isnan(columns[min(columns)].values), blank, lines)
        keep = ~between & (np.cumsum(~blank) > 0) & (np.arange(len(lines)) < end)
        if not keep.any():
            raise LogError(f"{self.sheet.place} has no rows of data")
        below = lines[end:][~blank[end:]]
        notes = [f"dropped {len(below)} rows under the table, from line {n}" for n in below[:1]]
        places = np.cumsum(keep) - 1
        for i, (values, text) in columns.items():
            text = text[keep[text.index]]
            columns[i] = Column(values[keep], text.set_axis(places[text.index]))
        return Rows(columns, lines[keep], places[between] + 1, notes)

    def _columns(self, numbers: list[int]) -> tuple[dict[int, Column], Integers]:
        """Every cell of these columns, and the line of each row."""
        top = self.sheet.top[self.start :]
        sample = {i: cells.tidy(pd.Series([r[i] for r in top if i < len(r)])) for i in numbers}
        named = max((i + 1 for i, name in enumerate(self.names) if name), default=0)
        edges = [named - 1, named] if self.sheet.spaced and self.by_name else [named]
        edges *= named > 1
        seen, count, words = pd.concat(sample.values()), 0, 0
        decimal, lines = self.decimal or cells.decimal_mark(seen), []
        parts = {i: _Growing() for i in numbers}
        for block in self.sheet.blocks(sorted({*numbers, *edges}), self.start, decimal):
            worded = [i for i in numbers if block[i].dtype.kind not in "biufmM"]
            texts = (cells.tidy(block[i]) for i in worded)  # The top may have had no fractions.
            mark = self.decimal or (cells.decimal_mark(pd.concat([seen, *texts])) if worded else "")
            for i, part in parts.items():
                sure = i in worded and bool(self.decimal or cells.shows_thousands(sample[i], mark))
                part.add(own := cells.column(block[i], mark, sure))
                words += len(own.text)
            lines.append(block.index.to_numpy(np.int64))
            check_size(self.sheet.place, (count := count + len(block)) * len(numbers))
            check_size(self.sheet.place, words, MOST_TEXTS, "cells of text")
            for i in edges if len(block) else []:
                self._check_edge(block, i, named, parts[numbers[0]].values[-len(block) :])
        if not count:
            raise LogError(f"{self.sheet.place} has no rows of data")
        return {i: part.column() for i, part in parts.items()}, np.concatenate(lines)

    def _check_edge(self, block: pd.DataFrame, number: int, named: int, values: Array) -> None:
        """A cell too many or too few means that a row's cells are not under their names."""
        edge, beyond = block[number], number == named
        filled = cells.tidy(edge).ne("") if beyond and edge.notna().any() else edge.notna()
        if len(found := block.index[(filled.to_numpy(bool) == beyond) & ~np.isnan(values)]):
            remedy = "" if beyond else ": save it with commas or tabs, or choose columns by number"
            raise LogError(
                f"{self.sheet.place}, line {found[0]} has {'more' if beyond else 'fewer'} cells "
                f"than the {named} names in the header{remedy}"
            )

    def _headers(self, columns: dict[int, Column], lines: Integers) -> Flags:
        """The rows that repeat the header. A run with other names or units has none."""

        def repeats(row: list[str]) -> Flags:
            found = [
                _flags(lines, [text.index[text.str.strip("()[] ") == row[i].strip("()[] ")]])
                for i, (_, text) in columns.items()
                if i < len(row) and row[i].strip("- ")
            ]
            return np.logical_and.reduce(found or [_flags(lines, [])])

        if self.offset and any(self.units):
            return repeats(self.names) & np.isin(lines + self.offset, lines[repeats(self.units)])
        return repeats(self.names)


class _Growing:
    """A column that grows in place. Joining its blocks at the end would take twice the memory."""

    def __init__(self) -> None:
        self.values: Any = np.zeros(0)
        self.texts: list[pd.Series[str]] = []

    def add(self, part: Column) -> None:
        start = len(self.values)
        kind = np.result_type(self.values, part.values) if start else part.values.dtype
        self.values = self.values.astype(kind, copy=False)
        self.values.resize(start + len(part.values), refcheck=False)
        self.values[start:] = part.values
        if len(part.text):
            self.texts.append(part.text.set_axis(part.text.index + start))

    def column(self) -> Column:
        if not self.texts:
            return Column(self.values)
        return cells.with_stamps(Column(self.values, pd.concat(self.texts)))


def _flags(lines: Integers, places: list[Any]) -> Flags:
    flags = np.zeros(len(lines), bool)
    for rows in places:
        flags[np.asarray(rows, int)] = True
    return flags


def _end(labelled: Flags, blank: Flags, lines: Integers) -> int:
    """Where a summary starts: at labelled rows at the end, or after an empty row near it."""
    plain = ~labelled & ~blank
    end = len(plain) - int(plain[::-1].argmax())
    near = range(max(1, end - _LONGEST_SUMMARY), end)
    parted = (row for row in near if blank[row - 1] or lines[row] - lines[row - 1] > 1)
    return next((row for row in parted if labelled[row]), end)
