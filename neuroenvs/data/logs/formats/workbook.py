"""Excel workbooks, whose rows are streamed: a cell in a far corner costs nothing."""

import itertools
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd

from neuroenvs.data.logs.channels import MOST_COLUMNS, check_size
from neuroenvs.data.logs.formats.sheet import TOP, Sheet

MOST_BYTES = 256 * 2**20
"""In a workbook, after unpacking."""
_BLOCK = 50_000


def sheets(path: Path) -> Iterator[Sheet]:
    """Each worksheet, with the values that its formulas last had."""
    with zipfile.ZipFile(path) as archive:
        check_size(
            path, sum(member.file_size for member in archive.infolist()), MOST_BYTES, "bytes"
        )
    with closing(_open(path)) as book:
        several = len(book.worksheets) > 1
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Writers often state them wrongly.
            rows = itertools.islice(sheet.iter_rows(values_only=True), TOP)
            top = [row[:MOST_COLUMNS] for row in rows]
            texts = [["" if cell is None else str(cell).strip() for cell in row] for row in top]
            place, name = (f"{path}, sheet {sheet.title}", sheet.title) if several else (path, "")
            yield Sheet(str(place), name, texts, partial(_blocks, path, sheet.title, top))


def _open(path: Path) -> Any:
    return openpyxl.load_workbook(path, read_only=True, data_only=True)


def _blocks(
    path: Path, title: str, top: list[Any], columns: list[int], skip: int, _: str
) -> Iterator[pd.DataFrame]:
    """Dates are read as the day numbers that they are, since openpyxl rounds them to 1 ms."""
    cells = ((i, cell) for row in top[skip:] for i, cell in enumerate(row))
    dated = {i for i, cell in cells if isinstance(cell, datetime | time | timedelta)} & {*columns}
    with closing(_open(path)) as book:
        (sheet := book[title]).reset_dimensions()
        book._date_formats = set()
        rows = sheet.iter_rows(min_row=skip + 1, max_col=max(columns) + 1, values_only=True)
        filled = (
            (line, [row[i] for i in columns])
            for line, row in enumerate(rows, skip + 1)
            if row.count(None) < len(row)
        )
        while block := dict(itertools.islice(filled, _BLOCK)):
            frame = pd.DataFrame(list(block.values()), list(block), columns, object)
            for i in dated:
                frame[i] = frame[i].map(_duration)
            yield frame.infer_objects()


def _duration(cell: Any) -> Any:
    """A day number as text, which a column may hold beside a repeated header."""
    return str(timedelta(days=cell)) if isinstance(cell, int | float) else cell
