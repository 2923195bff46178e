"""Finding the header and the units among the cells of a text or a worksheet."""

import re
from collections.abc import Sequence

import numpy as np

from neuroenvs.data import units
from neuroenvs.data.logs.channels import Channel, Rows, Table, key
from neuroenvs.data.logs.formats import cells
from neuroenvs.data.logs.formats.sheet import Body, Sheet
from neuroenvs.data.logs.runs import side_by_side
from neuroenvs.data.logs.selection import Name, matches

_MOST_UNDER = 5
"""Rows between the names and the data."""
_UNIT_LABEL = r"(?i)(?:y_)?units?(?:_label)?:?"
"""What begins a row of units, as in a LabVIEW file."""
_STAMP_LIKE = re.compile(r"[.,]|\d{10}")
"""What shows that an index with no name does not count rows."""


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
        rows = [i for i, count in enumerate(counts) if count]
        return max(rows, key=lambda i: (i <= start, counts[i], -data[i], i if i < start else -i))
    rows = [i for i in range(min(start, len(top))) if not data[i] and not _is_units(top[i])]
    return max(rows, key=lambda i: (sum(map(bool, top[i])), i), default=-1)


def _known_units(row: list[str]) -> int:
    return sum(bool(units.kind_of(cell)) for cell in row)


def _is_units(row: list[str]) -> bool:
    return bool(row) and len(row[0]) < 15 and _known_units(row[:1]) > 0


def _has_values(row: list[str]) -> bool:
    """Whether a row has a value, other than the 1 that stands for no unit in a row of units."""
    values = set(filter(cells.is_value, row))
    return bool(values) and not (values == {"1"} and _is_units(row))


def _unit_row(top: list[list[str]], row: int, start: int) -> int | None:
    """The row of units: one between the names and the data, or else one above the names."""
    if labelled := [i for i in range(row) if re.fullmatch(_UNIT_LABEL, "".join(top[i][:1]))]:
        return labelled[-1]
    under = [i for i in range(row + 1, start) if any(top[i])]
    best = max(under, key=lambda i: (_known_units(top[i]), i), default=None)
    if best is None:
        above = top[row - 1] if row > 0 and len(top[row - 1]) <= len(top[row]) else []
        brief = len(above) > 2 and max(map(len, above)) < 10 and not _has_values(above)
        return (
            row - 1 if _known_units(above) > (not brief) and (brief or _is_units(above)) else None
        )
    names_again = not _known_units(top[best]) and {"time", "t"} & set(map(key, top[best]))
    return None if names_again else best


def channels(sheet: Sheet, wanted: Sequence[Name], decimal: str | None) -> list[Channel]:
    """The sheet's columns."""
    top, row = sheet.top, _header(sheet.top, wanted)
    start = row + 1
    while 0 < start < min(row + 1 + _MOST_UNDER, len(top)) and not _has_values(top[start]):
        start += 1
    names, body = top[row] if row >= 0 else [], top[start:]
    if sheet.name and not any(map(_has_values, body)):
        return []
    unit_row = _unit_row(top, row, start)
    stated = [] if unit_row is None else [cell.strip("()[] ") for cell in top[unit_row]]
    by_name = any(not str(name).isdigit() for name in wanted[:1])
    offset = None if unit_row is None else unit_row - row
    layout = Body(sheet, names, start, offset, stated, by_name, decimal)
    table, path = Table(sheet.place, layout.load, "line"), (sheet.name,) if sheet.name else ()

    width = max(map(len, [names, *filter(_is_data, body)]))
    sample, found = next(filter(_is_data, body[1:]), []), []
    for i in range(width):
        name, unit, cell = ("".join(line[i : i + 1]) for line in (names, stated, sample))
        unit = re.sub(rf"{_UNIT_LABEL}(?: |$)", "", unit)
        index = i == 0 and row >= 0 and not name and bool(_STAMP_LIKE.search(cell))
        timed = index or cells.is_stamp(cell)
        found.append(Channel(table, i, name, path, unit, part=sheet.name, timed=timed))
    return side_by_side(found)
