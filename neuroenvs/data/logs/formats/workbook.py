"""Excel workbooks, whose rows are streamed: a cell in a far corner costs nothing."""

import itertools
import zipfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd

from neuroenvs.data.logs.channels import MOST_COLUMNS, check_size
from neuroenvs.data.logs.formats.sheet import TOP, Block, Sheet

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
            top = [[_text(cell) for cell in row[:MOST_COLUMNS]] for row in rows]
            place, name = (f"{path}, sheet {sheet.title}", sheet.title) if several else (path, "")
            yield Sheet(str(place), name, top, partial(_blocks, path, sheet.title))


def _open(path: Path) -> Any:
    return openpyxl.load_workbook(path, read_only=True, data_only=True)


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def _blocks(path: Path, title: str, columns: list[int], skip: int, _: str) -> Iterator[Block]:
    with closing(_open(path)) as book:
        (sheet := book[title]).reset_dimensions()
        rows = sheet.iter_rows(min_row=skip + 1, max_col=max(columns) + 1, values_only=True)
        filled = (
            (line, [_text(row[i]) for i in columns])
            for line, row in enumerate(rows, skip + 1)
            if row.count(None) < len(row)
        )
        while block := dict(itertools.islice(filled, _BLOCK)):
            yield Block.of(pd.DataFrame(list(block.values()), list(block), columns))
