"""Finding the header and the units among the cells of a text or a worksheet."""

import re
from collections.abc import Sequence

import numpy as np

from neuroenvs.data.logs import units
from neuroenvs.data.logs.channels import (
    Channel,
    Rows,
    Table,
    key,
)
from neuroenvs.data.logs.clocks import may_be_clock
from neuroenvs.data.logs.formats import cells
from neuroenvs.data.logs.formats.sheet import Body, Sheet
from neuroenvs.data.logs.selection import Name, matches


def _is_data(row: list[str]) -> bool:
    return sum(map(cells.is_value, row)) > sum(map(bool, row)) / 2


def _header(top: list[list[str]], wanted: Sequence[Name]) -> int:
    """The row that has most of the wanted names, else the fullest above the data, or −1."""
    names = [name for name in wanted if not str(name).isdigit()]
    table = Table("", lambda _: Rows({}, np.zeros(0, int)))
    data = [_is_data(row) for row in top]
    worded = [
        [Channel(table, i, cell) for i, cell in enumerate(row) if not cells.is_value(cell)]
        for row in top
    ]
    # Lines of settings above the header may hold numbers too, but are fewer than the data's.
    start = next((i for i in range(len(top)) if all(data[i : i + 3])), None)
    start = next((i for i in range(len(top)) if data[i]), 1) if start is None else start
    counts = [sum(bool(matches(row, name)) for name in names) for row in worded]
    if max(counts, default=0):
        return max(
            range(len(top)),
            key=lambda i: (
                (i <= start, counts[i], -data[i], i if i < start else -i) if counts[i] else ()
            ),
        )
    rows = [i for i in range(min(start, len(top))) if not data[i] and not _is_units(top[i])]
    return max(rows, key=lambda i: (sum(map(bool, top[i])), i), default=-1)


def _known_units(row: list[str]) -> int:
    return sum(units.parse(cell.strip("()[] ")).kind not in ("", "other") for cell in row)


def _is_units(row: list[str]) -> bool:
    return bool(row) and len(row[0]) < 15 and _known_units(row[:1]) > 0


def channels(sheet: Sheet, wanted: Sequence[Name]) -> list[Channel]:
    """The sheet's columns. A clock's name that comes again begins a run or stream at its side."""
    row = _header(sheet.top, wanted)
    start = row + 1
    while 0 < start < min(row + 4, len(sheet.top)) and not any(
        map(cells.is_value, sheet.top[start])
    ):
        start += 1
    names, body = sheet.top[row] if row >= 0 else [], sheet.top[start:]
    if sheet.name and not any(cells.is_value(cell) for line in body for cell in line):
        return []
    under = [i for i in range(row + 1, start) if any(sheet.top[i])]
    unit_row = max(under, key=lambda i: (_known_units(sheet.top[i]), i), default=None)
    stated = [] if unit_row is None else [cell.strip("()[] ") for cell in sheet.top[unit_row]]
    if not _known_units(stated) and {"time", "t"} & set(map(key, stated)):
        stated = []  # It is a second row of names.
    width = max(map(len, [names, *(line for line in body if _is_data(line))]))
    by_name = any(not str(name).isdigit() for name in wanted[:1])
    layout = Body(sheet, names, start, unit_row and unit_row - row, stated, by_name)
    table, found, block = Table(sheet.place, layout.load, "line"), [], 0

    names = names + [""] * (width - len(names))
    first = next(iter(filter(None, names)), "")
    again = [re.fullmatch(rf"{re.escape(first)}(\.\d+)?", name) for name in names]
    sides = sum(map(bool, again)) > 1 and may_be_clock(Channel(table, 0, first))
    copy, sample = "", next(filter(_is_data, body[1:]), [])
    for i, name in enumerate(names):
        if sides and (match := again[i]):
            block, copy = block + 1, match[1] or ""  # Pandas numbers a repeated name: t.1, q.1.
        cell = "".join(sample[i : i + 1])
        index = i == 0 and row >= 0 and not name and bool(re.search(r"[.,]", cell))
        found.append(
            Channel(
                table,
                i,
                name.removesuffix(copy),
                (sheet.name,) * bool(sheet.name),
                "".join(stated[i : i + 1]),
                "\n".join(filter(None, [sheet.name, f"block {block}" * sides])),
                timed=index or cells.is_stamp(cell),
            )
        )
    return found
