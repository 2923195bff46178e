"""Delimited text, plain or compressed, which is read a block of lines at a time."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from neuroenvs.data.logs import units
from neuroenvs.data.logs.channels import MOST_COLUMNS, MOST_VALUES, THREADS, LogError, check_size
from neuroenvs.data.logs.formats.cells import is_value
from neuroenvs.data.logs.formats.sheet import TOP, Block, Sheet

MOST_BYTES = 4 * 2**30
"""In a text, after unpacking."""
_BLOCK, _HEAD = 2**21, 2**20
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]
_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pyarrow.input_stream, compression="zstd"),
}
_WHITESPACE = r"\s+"
_DELIMITERS = ("\t", ";", "|", ",", _WHITESPACE)
_SPACED_CELL = re.compile(r'"[^"]*"|[^\s(\[]\S*(?:\s[(\[][^)\]]*[)\]])?|\S+')
"""A unit in brackets belongs to the name before it."""
_SHEET_ERROR = r"N/A|NAME\?|[A-Z/0]+!"  # Like a comment, #DIV/0! begins with a hash.
_COMMENT = re.compile(rf"^[ \t]*(?:#(?!{_SHEET_ERROR})|%|//)+[ \t]*", re.MULTILINE)
_COMMENT_LINE = re.compile(_COMMENT.pattern + "(.*)", re.MULTILINE)


def sheets(path: Path) -> Iterator[Sheet]:
    """The text in a file, or each text in a zip archive."""
    if path.suffix.lower() != ".zip":
        check_size(path, path.stat().st_size, MOST_BYTES, "bytes")
        opener = _UNPACKERS.get(path.suffix.lower(), partial(Path.open, mode="rb"))
        yield _sheet(str(path), "", partial(opener, path))
        return
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.infolist() if m.file_size and "__MACOSX" not in m.filename]
    check_size(path, sum(member.file_size for member in members), MOST_BYTES, "bytes")
    for member in members:
        opener = partial(zipfile.Path(path, member.filename).open, "rb")
        yield _sheet(f"{path}/{member.filename}", Path(member.filename).stem, opener)


def _sheet(place: str, name: str, opener: Callable[[], Any]) -> Sheet:
    with opener() as file:
        head = file.read(_HEAD)
    sample = head[: 2**16].rsplit(b"\0\0\0\0", 1)[0] if len(head) < _HEAD else head[: 2**16]
    match = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1).best()
    pieces = partial(_pieces, place, opener, match.encoding if match else "utf_8")
    lines = next(pieces(_HEAD), "").split("\n")
    if not any(map(str.strip, lines)):
        raise LogError(f"{place} is empty")
    delimiter = _delimiter(lines[: 10 * TOP])
    top = [_split(_COMMENT.sub("", line), delimiter) for line in lines[:TOP]]
    widths = Counter(len(row) for row in top if any(map(is_value, row)))
    for i, line in enumerate(lines[:TOP]):
        spaced = re.split(r"\s{2,}", _COMMENT.sub("", line).strip())  # Names may hold one space.
        if delimiter == _WHITESPACE and widths[len(spaced)] > widths[len(top[i])]:
            top[i] = spaced
        if _COMMENT.match(line) and any(map(is_value, top[i][:1])):
            top[i] = []
    if (width := max(map(len, top))) > MOST_COLUMNS:
        raise LogError(f"{place} has lines of {width} cells: a log needs a row for each instant")
    blocks = _Text(place, pieces, delimiter, top).blocks
    return Sheet(place, name, top, blocks, spaced=delimiter == _WHITESPACE)


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter != _WHITESPACE:
        rows = csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
        return [cell.strip() for cell in next(rows, [])]
    return [cell.strip('"') for cell in _SPACED_CELL.findall(line)]


def _delimiter(lines: list[str]) -> str:
    """The one that turns the most cells into values, and leaves a header as wide as the rows."""
    filled = [line for line in lines if line.strip() and not _COMMENT.match(line)]
    sample = filled[len(filled) // 4 :: max(1, len(filled) // 60)][:30]

    def merit(delimiter: str) -> tuple[float, bool, int]:
        rows = [_split(line, delimiter) for line in sample]
        cells = [cell for row in rows for cell in row if cell]
        width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
        tops = (_split(_COMMENT.sub("", line), delimiter) for line in lines[:20])
        headed = any(0 <= len(row) - width <= 1 and not any(map(is_value, row)) for row in tops)
        return round(sum(map(is_value, cells)) / max(len(cells), 1), 1), headed, width

    return max(_DELIMITERS, key=merit)


def _pieces(place: str, opener: Callable[[], IO[bytes]], encoding: str, size: int) -> Iterator[str]:
    """Whole lines, about `size` characters at a time."""
    total = 0
    with io.TextIOWrapper(opener(), encoding, "replace") as file:
        while piece := file.read(size):
            piece += (rest := file.readline(_HEAD))
            for _ in range(TOP if '"' in piece and piece.count('"') % 2 else 0):
                piece += (line := file.readline(_HEAD))  # A quoted cell may hold line breaks.
                if line.count('"') % 2:
                    break
            piece = piece.rstrip("\0\x1a")  # What a logger that lost power, or DOS, leaves.
            if "\0" in piece or re.search(r"[\x01-\x08\x0e-\x1a]", piece[:4096]):
                raise LogError(f"{place} is a binary file, in no format that can be read")
            check_size(place, total := total + size, MOST_BYTES, "bytes")
            check_size(place, len(rest.strip("\0")), _HEAD - 1, "characters in a line")
            yield piece.removeprefix("\ufeff")


@dataclass
class _Text:
    place: str
    pieces: Callable[[int], Iterator[str]]
    delimiter: str
    top: list[list[str]]

    def blocks(self, columns: list[int], skip: int, decimal: str) -> Iterator[Block]:
        """The cells of some columns, as `Sheet.blocks` describes."""
        line = skip + 1
        for block, count in self._parsed(columns, skip, "." if self.delimiter == "," else decimal):
            yield Block(block.lines + line, block.cells)
            check_size(self.place, line := line + count, MOST_VALUES // 2, "lines")

    def _parsed(self, columns: list[int], skip: int, decimal: str) -> Iterator[tuple[Block, int]]:
        """Each piece's cells and number of lines. Threads parse the next few meanwhile."""
        pending = deque[Future[tuple[Block, int]]]()
        with ThreadPoolExecutor(THREADS) as pool:
            for i, piece in enumerate(self.pieces(_BLOCK)):
                piece = self._rows(piece if i else "".join(piece.split("\n", skip)[skip:]), skip)
                pending.append(pool.submit(_cells, piece, self.delimiter, columns, decimal))
                if len(pending) > THREADS:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def _rows(self, piece: str, skip: int) -> str:
        """The piece with its comments made empty, and without a half-written last line."""
        if any(sign in piece for sign in "#%/"):
            self._check_comments(set(_COMMENT_LINE.findall(piece)), self.top[:skip])
            piece = _COMMENT_LINE.sub("", piece)
        if not piece.endswith("\n") and _is_cut(piece[-_HEAD:].split("\n")[-20:], self.delimiter):
            return piece[: piece.rindex("\n") + 1]
        return piece

    def _check_comments(self, comments: set[str], headers: list[list[str]]) -> None:
        """Refuse a comment that gives the rows under it other units or another order."""
        for comment in comments:
            row = _split(comment, self.delimiter)
            alike = (header for header in headers if len(header) == len(row) > 1)
            if row not in headers and any(_outline(row) == _outline(header) for header in alike):
                raise LogError(
                    f"{self.place} has a second header, {comment!r:.80}, with other units or "
                    "another order: save its rows in a file of their own"
                )


def _outline(row: list[str]) -> list[str]:
    """What a header keeps when its units or its order change."""
    return sorted(units.kind_of(cell) or units.split(cell)[0] for cell in row)


def _cells(piece: str, delimiter: str, columns: list[int], decimal: str) -> tuple[Block, int]:
    """The lines that have cells, and the number of all lines."""
    if delimiter != _WHITESPACE and (block := _numbers(piece, delimiter, columns, decimal)):
        return block, len(block.lines)
    parting = " " if delimiter == _WHITESPACE else delimiter
    header = parting.join(map(str, range(max(columns) + 1)))
    frame = pd.read_csv(
        io.BytesIO(f"{header}\n{piece}".encode()),
        sep=delimiter,
        decimal=decimal,
        usecols=columns,
        index_col=False,
        skip_blank_lines=False,
        skipinitialspace=delimiter != "\t",
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
    ).set_axis(columns, axis=1)
    if (count := len(frame)) and frame[columns[0]].hasnans:
        filled = [bool(text.strip(f' \t"{parting}')) for text in piece.split("\n")[:count]]
        frame = frame[frame.notna().any(axis=1) | np.array(filled)]
    return Block.of(frame), count


def _numbers(piece: str, delimiter: str, columns: list[int], decimal: str) -> Block | None:
    """The cells, if all lines are alike and hold numbers there. Arrow reads those much faster."""
    try:
        table = pyarrow.csv.read_csv(
            pyarrow.BufferReader(content := piece.encode()),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(content) + 1, autogenerate_column_names=True
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                include_columns=[f"f{i}" for i in columns],
                include_missing_columns=True,
                null_values=[""],
                decimal_point=decimal,
            ),
        )
    except pyarrow.ArrowInvalid:
        return None
    if table[0].null_count or not set(map(str, table.schema.types)) <= {"double", "int64", "null"}:
        return None
    empty = np.full(len(table), np.nan)
    values = (own.to_numpy() if own.null_count < len(own) else empty for own in table.columns)
    return Block(np.arange(len(table)), dict(zip(columns, values, strict=True)))


def _is_cut(lines: list[str], delimiter: str) -> bool:
    """Whether the last line is half written: it lacks cells or digits that the others have."""
    *rows, last = (_split(line, delimiter) for line in lines)
    alike = len(rows) > 1 and len({len(row) for row in rows[1:]}) == 1
    if not alike or not any(map(is_value, last[:1])):
        return False

    def decimals(row: list[str]) -> int:
        return len("".join(re.split("[.,]", row[-1])[1:]))

    return len(last) < len(rows[-1]) or (
        len({decimals(row) for row in rows[1:]}) == 1 and decimals(last) < decimals(rows[-1])
    )
