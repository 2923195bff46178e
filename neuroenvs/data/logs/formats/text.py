"""Delimited text, plain or compressed, which is read a block of lines at a time."""

import bz2
import csv
import gzip
import io
import itertools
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

from neuroenvs.data.logs.channels import MOST_COLUMNS, MOST_VALUES, THREADS, LogError, check_size
from neuroenvs.data.logs.formats.cells import is_value
from neuroenvs.data.logs.formats.sheet import TOP, Sheet

MOST_BYTES = 4 * 2**30
"""In a text, after unpacking."""
_BLOCK, _HEAD = 2**22, 2**20
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]
_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pyarrow.input_stream, compression="zstd"),
}
_WHITESPACE = r"\s+"
_DELIMITERS = ("\t", ";", "|", ",", _WHITESPACE)
_SHEET_ERROR = r"N/A|NAME\?|[A-Z/0]+!"  # Like a comment, #DIV/0! begins with a hash.
_COMMENT = re.compile(rf"^[ \t]*(?:#(?!{_SHEET_ERROR})|%|//)+[ \t]*", re.MULTILINE)
_COMMENT_LINE = re.compile(_COMMENT.pattern + ".*", re.MULTILINE)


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
    text = _Text(place, opener, match.encoding if match else "utf_8")
    lines = next(text.pieces(_HEAD), "").split("\n")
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
    return Sheet(place, name, top, partial(text.blocks, delimiter), delimiter == _WHITESPACE)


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
        headed = any(0 <= len(row) - width <= 1 and not any(map(is_value, row)) for row in tops)
        return round(sum(map(is_value, cells)) / max(len(cells), 1), 1), headed, width

    return max(_DELIMITERS, key=merit)


@dataclass
class _Text:
    place: str
    opener: Callable[[], IO[bytes]]
    encoding: str

    def pieces(self, size: int) -> Iterator[str]:
        """Whole lines, about `size` characters at a time."""
        total = 0
        with io.TextIOWrapper(self.opener(), self.encoding, "replace") as file:
            while piece := file.read(size):
                piece += (rest := file.readline(_HEAD))
                for _ in range(TOP if '"' in piece and piece.count('"') % 2 else 0):
                    piece += (line := file.readline(_HEAD))  # A quoted cell may hold line breaks.
                    if line.count('"') % 2:
                        break
                piece = piece.rstrip("\0\x1a")  # What a logger that lost power, or DOS, leaves.
                if "\0" in piece or re.search(r"[\x01-\x08\x0e-\x1a]", piece[:4096]):
                    raise LogError(f"{self.place} is a binary file, in no format that can be read")
                check_size(self.place, total := total + size, MOST_BYTES, "bytes")
                check_size(self.place, len(rest.strip("\0")), _HEAD - 1, "characters in a line")
                yield piece.removeprefix("\ufeff")

    def blocks(
        self, delimiter: str, columns: list[int], skip: int, decimal: str
    ) -> Iterator[pd.DataFrame]:
        """The cells of some columns, as `Sheet.blocks` describes."""
        line, pending = skip + 1, deque[Future[tuple[pd.DataFrame, int]]]()
        with ThreadPoolExecutor(THREADS) as pool:
            pieces = enumerate(self.pieces(_BLOCK))
            while True:
                for i, piece in itertools.islice(pieces, 2 * THREADS - len(pending)):
                    piece = piece if i else "".join(piece.split("\n", skip)[skip:])
                    pending.append(pool.submit(_cells, piece, delimiter, columns, decimal))
                if not pending:
                    return
                block, count = pending.popleft().result()
                yield block.set_axis(block.index + line)
                check_size(self.place, line := line + count, MOST_VALUES // 2, "lines")


def _cells(
    piece: str, delimiter: str, columns: list[int], decimal: str
) -> tuple[pd.DataFrame, int]:
    """The lines that have cells, and the number of all lines."""
    if any(sign in piece for sign in "#%/"):
        piece = _COMMENT_LINE.sub("", piece)
    if not piece.endswith("\n") and _is_cut(piece[-_HEAD:].split("\n")[-20:], delimiter):
        piece = piece[: piece.rindex("\n") + 1]
    parting = " " if delimiter == _WHITESPACE else delimiter
    header = parting.join(map(str, range(max(columns) + 1)))
    block = pd.read_csv(
        io.BytesIO(f"{header}\n{piece}".encode()),
        sep=delimiter,
        decimal="." if delimiter == "," else decimal,
        usecols=columns,
        index_col=False,
        skip_blank_lines=False,
        skipinitialspace=delimiter != "\t",
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
    ).set_axis(columns, axis=1)
    if not block[columns[0]].hasnans:
        return block, len(block)
    filled = [bool(text.strip(f' \t"{parting}')) for text in piece.split("\n")[: len(block)]]
    return block[block.notna().any(axis=1) | np.array(filled)], len(block)


def _is_cut(lines: list[str], delimiter: str) -> bool:
    """Whether the last line is half written: it lacks cells or digits that the others have."""
    *rows, last = (_split(line, delimiter) for line in lines)
    if (
        len(rows) < 2
        or not last
        or len({len(row) for row in rows[1:]}) > 1
        or not is_value(last[0])
    ):
        return False

    def decimals(row: list[str]) -> int:
        return len("".join(re.split("[.,]", row[-1])[1:]))

    return len(last) < len(rows[-1]) or (
        len({decimals(row) for row in rows[1:]}) == 1 and decimals(last) < decimals(rows[-1])
    )
