"""Finding the header, the columns and the rows of data in a sheet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
import pandas as pd

from neuroenvs.arrays import Array, Flags, Integers
from neuroenvs.data.logs import cells
from neuroenvs.data.logs.formats import Sheet, sheets

Column: TypeAlias = str | int
"""A name, or a number from 0."""

_UNIT = re.compile(
    r"\s*(?:[(\[](?!\d+[)\]])([^)\]]*)[)\]]"  # A number in brackets is an index.
    r"|(?:\s+in\s+|\s*/\s*|[\s_])((?:deg(?:rees?)?|rad(?:ians?)?|°|mm|cm|m)(?:[/_]?s)?"
    r"|[muµn]?s|[mu]?sec|(?:milli|micro)?seconds|n[·*.]?m|rpm))\s*$",
    re.IGNORECASE,
)
_LONGEST_SUMMARY = 20


def _key(name: str) -> str:
    return re.sub(r"[\s_]+", "", name).casefold()


def _matches(names: Sequence[str], wanted: str) -> list[int]:
    """The columns with this name: exactly, else in any case and spacing, else without a unit."""
    tests = (
        lambda name: name == wanted,
        lambda name: _key(name) == _key(wanted),
        lambda name: _key(_UNIT.sub("", name)) == _key(wanted),
    )
    found = ([i for i, name in enumerate(names) if name and test(name)] for test in tests)
    return next(filter(None, found), [])


def _header(sheet: Sheet, wanted: Sequence[Column]) -> tuple[int, int]:
    """How many wanted names the header has, and its row, which is −1 if there is none."""
    counts = [
        sum(
            bool(_matches(row, name))
            for name in wanted
            if isinstance(name, str) and not name.isdigit()
        )
        for row in sheet.top
    ]
    filled = sheet.body[: len(sheet.top)].ne("").any(axis=1).tolist()
    numeric = [
        sum(map(cells.is_value, row)) > sum(map(bool, row)) / 2 and any(filled[i : i + 1])
        for i, row in enumerate(sheet.top)
    ]
    if max(counts, default=0):
        return max(counts), max(
            range(len(counts)), key=lambda i: (counts[i], not any(numeric[:i]), i)
        )
    above = sheet.top[: numeric.index(True) if any(numeric) else 1]
    return 0, max(range(len(above)), key=lambda i: (sum(map(bool, above[i])), i), default=-1)


@dataclass
class Table:
    """The rows under a file's header, as text. The index of `body` is the line number."""

    path: Path
    names: list[str]
    units: list[str]
    body: pd.DataFrame

    @classmethod
    def open(cls, path: Path, wanted: Sequence[Column]) -> Self:
        """The table in the file whose header best matches the wanted names."""
        sheet = max(sheets(path), key=lambda sheet: _header(sheet, wanted)[0])
        row = _header(sheet, wanted)[1]
        body = sheet.body.set_axis(range(1, len(sheet.body) + 1))[row + 1 :]
        names = [name.strip() for name in (sheet.top[row] if row >= 0 else [])][: body.shape[1]]
        names += [""] * (body.shape[1] - len(names))
        units = [
            "".join(found.groups("")) if (found := _UNIT.search(name)) else "" for name in names
        ]
        for below in sheet.top[row + 1 : row + 4] if row >= 0 else []:  # Units may have a row.
            if any(map(cells.is_value, below)):
                break
            units = [
                unit or "".join(below[i : i + 1]).strip("()[] ") for i, unit in enumerate(units)
            ]
            body = body[1:]
        return cls(path, names, [unit.casefold() for unit in units], body)

    def find(self, column: Column) -> int | None:
        """A column's number, if it is there."""
        found = _matches(self.names, column) if isinstance(column, str) else []
        if len(found) > 1:
            raise ValueError(
                f"{self.path} has {len(found)} columns called {column!r}: "
                f"choose one by its number, of {found}"
            )
        if not found and str(column).isdigit() and int(column) < len(self.names):
            return int(column)
        return found[0] if found else None

    def require(self, column: Column) -> int:
        """A column's number, or an error that lists the columns."""
        if (index := self.find(column)) is None:
            there = (
                ", ".join(repr(name) for name in self.names if name)
                or f"unnamed, and numbered 0 to {len(self.names) - 1}"
            )
            raise ValueError(f"{self.path} has no column {column!r}; its columns are {there}")
        return index

    def label(self, index: int) -> str:
        """A column's name without its unit."""
        return _UNIT.sub("", self.names[index]) or f"column {index}"

    def values(
        self, columns: list[int], clock: int | None, notes: list[str]
    ) -> tuple[Array, Integers]:
        """The numbers (rows, columns), with NaN for empty cells, and each row's line.

        Empty rows and a summary under the table are dropped. Stamps in `clock` become seconds.
        """
        text = [cells.tidy(self.body[index]) for index in columns]
        decimal = cells.decimal_mark(text)
        values = np.column_stack([cells.numbers(column, decimal) for column in text])
        if clock is not None and (stamps := cells.seconds(text[columns.index(clock)])) is not None:
            values[:, columns.index(clock)], self.units[clock] = stamps, "s"
        filled = np.column_stack([column.ne("").to_numpy(bool) for column in text])
        bad, lines = filled & np.isnan(values), self.body.index.to_numpy()
        repeats = np.logical_and.reduce(
            [
                column.eq(self.names[i]).to_numpy(bool)
                for i, column in zip(columns, text, strict=True)
            ]
        )

        end = self._end(bad.sum(axis=1) > 0, filled.sum(axis=1) > 0, decimal)
        if (below := filled[end:].any(axis=1)).any():
            notes.append(
                f"dropped {below.sum()} rows under the table, from line {lines[end:][below][0]}"
            )
        used = filled.any(axis=1)
        if clock is None:  # Rows are the clock, so one with only other cells filled still counts.
            used |= self.body.ne("").any(axis=1).to_numpy(bool) & (used.cumsum() > 0)
        keep = used & ~repeats & (np.arange(len(lines)) < end)
        if (bad & keep[:, None]).any():
            row, place = np.argwhere(bad & keep[:, None])[0]
            raise ValueError(
                f"{self.path}, line {lines[row]}: {text[place].iloc[row]!r} "
                f"in {self.label(columns[place])} is not a number"
            )
        if not keep.any():
            raise ValueError(f"{self.path} has no rows of data")
        self._check_widths(keep)
        return values[keep], lines[keep]

    def _end(self, bad: Flags, filled: Flags, decimal: str) -> int:
        """Where a summary starts: at labelled rows at the end, or after an empty row near it."""
        labels = cells.tidy(self.body[0])
        numeric = ~np.isnan(cells.numbers(labels, decimal))
        labelled = bad | (
            labels.ne("").to_numpy(bool) & ~numeric & (numeric.mean() > 0.5) if len(labels) else bad
        )
        plain = np.flatnonzero(filled & ~labelled)
        end = int(plain[-1]) + 1 if len(plain) else len(bad)
        near = range(max(1, end - _LONGEST_SUMMARY), end)
        return next((row for row in near if labelled[row] and not filled[row - 1]), end)

    def _check_widths(self, keep: Flags) -> None:
        """A cell past the last name means that the row's cells are not under their names."""
        named = max((i + 1 for i, name in enumerate(self.names) if name), default=0)
        extra = (
            self.body.iloc[keep, named:].apply(cells.tidy).ne("").any(axis=1)
            if 1 < named < len(self.names)
            else None
        )
        if extra is not None and extra.any():
            raise ValueError(
                f"{self.path}, line {extra.idxmax()} has more cells "
                f"than the {named} names in the header"
            )
