"""Delimited text: its encoding, its delimiter, and its cells."""

import codecs
import csv
import io
import re
from collections import Counter
from pathlib import Path

import pandas as pd

from neuroenvs.data.logs.cells import is_value

TOP = 200
"""How many lines at the top may hold a title and the header."""

_WHITESPACE = r"\s+"
_DELIMITERS = ("\t", ";", "|", ",", _WHITESPACE)
_SHEET_ERROR = r"N/A|NAME\?|[A-Z/0]+!"  # Like a comment, #DIV/0! begins with a hash.
_COMMENT = re.compile(rf"^[ \t]*(?:#(?!{_SHEET_ERROR})|%|//)+[ \t]*", re.MULTILINE)
_MOST_COLUMNS = 2000


def decode(path: Path) -> str:
    """The file's text with plain newlines, from UTF-8, UTF-16 or Latin-1."""
    raw = path.read_bytes()
    zeros = [raw[start:4000:2].count(0) / max(1, len(raw[start:4000:2])) for start in (0, 1)]
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = raw.decode("utf-16", errors="replace")
    elif max(zeros) > 0.9 and min(zeros) < 0.1:
        text = raw.decode("utf-16-be" if zeros[0] > 0.9 else "utf-16-le", errors="replace")
    else:
        try:
            text = raw.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = raw.decode("latin-1")
    text = text.rstrip("\0\x1a")  # What a logger that lost power, or DOS, leaves at the end.
    if re.search(r"[\x00-\x08\x0e-\x1a]", text):
        raise ValueError(
            f"{path} is a binary file, not a table in text, .npz, .mat, Parquet or xlsx"
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter != _WHITESPACE:
        return [
            cell.strip()
            for cell in next(
                csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []
            )
        ]
    # A unit in brackets belongs to the name before it.
    return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+(?:\s[(\[][^)\]]*[)\]])?', line)]


def _delimiter(lines: list[str]) -> str:
    """The one that turns the most cells into values, and leaves a header as wide as the rows."""
    filled = [line for line in lines if line.strip() and not _COMMENT.match(line)]
    sample = filled[len(filled) // 4 :: max(1, len(filled) // 60)][:30]

    def merit(delimiter: str) -> tuple[float, bool, int]:
        rows = [_split(line, delimiter) for line in sample]
        cells = [cell for row in rows for cell in row if cell]
        width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
        tops = (_split(_COMMENT.sub("", line), delimiter) for line in lines[:20])
        headed = any(len(row) == width and not any(map(is_value, row)) for row in tops)
        return round(sum(map(is_value, cells)) / max(len(cells), 1), 1), headed, width

    return max(_DELIMITERS, key=merit)


def read_text(path: Path) -> tuple[list[list[str]], pd.DataFrame]:
    """The top lines as cells, with comment signs removed, and every line as a row of text."""
    lines = decode(path).split("\n")
    if not any(map(str.strip, lines)):
        raise ValueError(f"{path} is empty")
    delimiter = _delimiter(lines)
    top = [_split(_COMMENT.sub("", line), delimiter) for line in lines[:TOP]]
    kept = ["" if _COMMENT.match(line) else line.strip(" ") for line in lines]
    width = max(
        len(line.split()) if delimiter == _WHITESPACE else line.count(delimiter) + 1
        for line in kept
    )
    if width > _MOST_COLUMNS:
        raise ValueError(f"{path} has lines of {width} cells: a log needs a row for each instant")
    try:
        body = pd.read_csv(
            io.BytesIO("\n".join(kept).encode()),
            sep=delimiter,
            header=None,
            names=range(max(width, 1)),
            dtype="string[pyarrow]",
            skip_blank_lines=False,
            skipinitialspace=delimiter != "\t",
            na_filter=False,
        )
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise ValueError(f"{path} is not a table: {error}") from None
    return top, body
