"""Delimited text, plain or compressed. It is parsed a piece at a time on each core."""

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
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
from bs4 import UnicodeDammit

from neuroenvs.data import units
from neuroenvs.data.logs.channels import MOST_COLUMNS, MOST_VALUES, THREADS, LogError, check_size
from neuroenvs.data.logs.formats.cells import is_value
from neuroenvs.data.logs.formats.sheet import TOP, Sheet

MOST_BYTES = 4 * 2**30
"""In a text, after unpacking."""
_BLOCK, _HEAD = 2**21, 2**20
_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pyarrow.input_stream, compression="zstd"),
}
_SPACES = r"\s+"
_DELIMITERS = ("\t", ";", "|", ",", _SPACES)
_NAMES_WITH_SPACES = r'(?<!\S)[^\s"(\[]\S*\s[(\[][^)\]]*[)\]]', r'[^\s"]+(?: [^\s"]+)+'
"""A name with its unit in brackets, and any words that only one space parts."""
_SHEET_ERROR = r"N/A|NAME\?|[A-Z/0]+!"  # Like a comment, #DIV/0! begins with a hash.
_COMMENT = re.compile(rf"^[ \t]*(?:#(?!{_SHEET_ERROR})|%|//)+[ \t]*(.*)", re.MULTILINE)


def sheets(path: Path) -> Iterator[Sheet]:
    """The text in a file, or each text in a zip archive."""
    check_size(path, path.stat().st_size, MOST_BYTES, "bytes")
    if path.suffix.lower() != ".zip":
        yield _sheet(str(path), "", partial(_content, path))
        return
    with zipfile.ZipFile(path) as archive:
        found = [m for m in archive.infolist() if m.file_size and "__MACOSX" not in m.filename]
    check_size(path, sum(member.file_size for member in found), MOST_BYTES, "bytes")
    for name in (member.filename for member in found):
        yield _sheet(f"{path}/{name}", Path(name).stem, zipfile.Path(path, name).read_bytes)


def _content(path: Path) -> bytes:
    """A file's bytes. A compressed one is measured first, so that it cannot fill the memory."""
    if not (unpack := _UNPACKERS.get(path.suffix.lower())):
        return path.read_bytes()
    with unpack(path) as file:
        size = 0
        while piece := file.read(_BLOCK):
            check_size(path, size := size + len(piece), MOST_BYTES, "bytes")
    with unpack(path) as file:
        return file.read(size)


def _text(place: str, read: Callable[[], bytes]) -> str:
    """The whole text with Unix line ends. No more than two copies of it exist at a time."""
    text = UnicodeDammit(read(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    text = text.rstrip("\0\x1a")  # A logger that lost power leaves zeros, and DOS its own mark.
    if "\r" in text:
        text = text.replace("\r\n", "\n")
        text = text.replace("\r", "\n")
    if "\0" in text or re.search(r"[\x01-\x08\x0e-\x1a]", text[:4096]):
        raise LogError(
            f"{place} is a binary file, or UTF-16 with no byte order mark: give it its format's "
            "suffix, or save it as UTF-8"
        )
    return text


def _sheet(place: str, name: str, read: Callable[[], bytes]) -> Sheet:
    text = _text(place, read)
    if not any(map(str.strip, lines := text[:_HEAD].split("\n")[:TOP])):
        raise LogError(f"{place} is empty")
    comments, bare = list(map(_COMMENT.match, lines)), [_COMMENT.sub(r"\1", x) for x in lines]
    tops = {delimiter: _cells(bare, delimiter) for delimiter in _DELIMITERS}
    delimiter = max(tops, key=lambda delimiter: _merit(tops[delimiter], comments))
    if max(map(len, top := tops[delimiter])) > MOST_COLUMNS:
        raise LogError(f"{place} has over {MOST_COLUMNS} columns: it needs a row for each instant")
    widths = Counter(len(row) for row in top if any(map(is_value, row)))
    for pattern in _NAMES_WITH_SPACES if delimiter == _SPACES else ():
        rows = _cells([re.sub(pattern, r'"\g<0>"', line) for line in bare], delimiter)
        top = [max(pair, key=lambda row: widths[len(row)]) for pair in zip(top, rows, strict=True)]
    for i in (i for i, row in enumerate(top) if comments[i] and any(map(is_value, row[:1]))):
        top[i] = []
    cut = _is_cut(_cells(text[-_HEAD:].split("\n")[-20:], delimiter))
    unparsed = [text]  # The first parse takes it, so that it is freed before the resampling.

    def blocks(columns: list[int], skip: int, decimal: str) -> Iterator[pd.DataFrame]:
        whole = unparsed.pop() if unparsed else _text(place, read)
        whole = whole[: whole.rindex("\n") + 1] if cut else whole
        return _blocks(place, whole, delimiter, top, columns, skip, decimal)

    return Sheet(place, name, top, blocks, spaced=delimiter == _SPACES)


def _parsed(text: str, delimiter: str, columns: list[int], **options: Any) -> pd.DataFrame:
    """Some columns of every line, however many cells it has."""
    header = delimiter.replace(_SPACES, " ").join(map(str, range(max(columns) + 1)))
    options |= {"sep": delimiter, "skipinitialspace": delimiter != "\t", "low_memory": False}
    content = io.BytesIO(f"{header}\n{text}".encode())
    frame = pd.read_csv(
        content, usecols=columns, index_col=False, skip_blank_lines=False, **options
    )
    return frame.set_axis(columns, axis=1)


def _cells(lines: list[str], delimiter: str) -> list[list[str]]:
    """The texts in each line, without the empty ones at its end. No quote spans two lines."""
    lines = [line[:100_000].rstrip(" " + delimiter.replace(_SPACES, "")) for line in lines]
    lines = [line.replace('"', "") if line.count('"') % 2 else line for line in lines]
    most = max(len(line.split(None if delimiter == _SPACES else delimiter)) for line in lines)
    columns = [*range(min(most, MOST_COLUMNS) + 1)]
    frame = _parsed("\n".join([*lines, ""]), delimiter, columns, dtype=object, na_filter=False)
    rows = ([cell.strip() for cell in row] for row in frame.to_numpy().tolist())
    return [row[: max((i + 1 for i, cell in enumerate(row) if cell), default=0)] for row in rows]


def _merit(rows: list[list[str]], comments: list[Any]) -> tuple[float, bool, int]:
    """A delimiter should turn most cells into values, and leave a header as wide as the rows."""
    filled = [row for row, comment in zip(rows, comments, strict=False) if row and not comment]
    sample = filled[len(filled) // 4 :: max(1, len(filled) // 40)]
    cells = [cell for row in sample for cell in row if cell]
    width = Counter(map(len, sample)).most_common(1)[0][0] if sample else 0
    headed = any(0 <= len(row) - width <= 1 and not any(map(is_value, row)) for row in rows[:20])
    return round(sum(map(is_value, cells)) / max(len(cells), 1), 1), headed, width


def _is_cut(rows: list[list[str]]) -> bool:
    """Whether the last line is half written: it lacks cells or digits that the others have."""
    last, others = rows[-1], rows[1:-1]
    if len({len(row) for row in others}) != 1 or not any(map(is_value, last[:1])):
        return False
    *usual, own = (len("".join(re.split("[.,]", "".join(row[-1:]))[1:])) for row in rows[1:])
    return len(last) < len(others[0]) or (len(set(usual)) == 1 and own < usual[0])


def _blocks(
    place: str, text: str, delimiter: str, top: Any, columns: list[int], skip: int, decimal: str
) -> Iterator[pd.DataFrame]:
    """The cells of some columns, as `Sheet.blocks` describes. Threads parse a few pieces ahead."""

    def block(piece: str, first: int) -> pd.DataFrame:
        if any(sign in piece for sign in "#%/") and (comments := _COMMENT.findall(piece)):
            _check_comments(place, _cells([*set(comments)], delimiter), top[:skip])
            piece = _COMMENT.sub("", piece)
        mark = "." if delimiter == "," else decimal
        try:
            if (frame := _numbers(piece, delimiter, columns, mark)) is not None:
                return frame.set_axis(frame.index + first)
        except pyarrow.ArrowInvalid:  # The lines differ in their number of cells.
            _check_widths(place, piece, delimiter, first)
        frame = _parsed(piece, delimiter, columns, decimal=mark)
        if frame[columns[0]].hasnans:
            empty = ' \t"' + delimiter.replace(_SPACES, "")
            filled = [bool(line.strip(empty)) for line in piece.split("\n")[: len(frame)]]
            frame = frame[frame.notna().any(axis=1) | np.array(filled)]
        return frame.set_axis(frame.index + first)

    start = sum(len(line) + 1 for line in text[:_HEAD].split("\n")[:skip])
    pending, line = deque[Future[pd.DataFrame]](), skip + 1
    with ThreadPoolExecutor(THREADS) as pool:
        while start < len(text):
            end = text.find("\n", start + _BLOCK) + 1 or len(text)
            quoted = text.find('"', start, end) >= 0  # A quoted cell may hold line breaks.
            for _ in range(TOP if quoted else 0):
                if not text.count('"', start, end) % 2:
                    break
                end = text.find("\n", end) + 1 or len(text)
            following = line + text.count("\n", start, end)
            check_size(place, following, MOST_VALUES // 2, "lines")
            pending.append(pool.submit(block, text[start:end], line))
            start, line = end, following
            if len(pending) > THREADS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _numbers(piece: str, delimiter: str, columns: list[int], decimal: str) -> pd.DataFrame | None:
    """The columns, if they hold only numbers. Arrow parses those much faster than pandas does."""
    if delimiter == _SPACES:
        return None
    content = piece.encode()
    table = pyarrow.csv.read_csv(
        pyarrow.BufferReader(content),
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
    if table[0].null_count or not set(map(str, table.schema.types)) <= {"double", "int64", "null"}:
        return None
    empty = np.full(len(table), np.nan)
    values = (own.to_numpy() if own.null_count < len(own) else empty for own in table.columns)
    return pd.DataFrame(dict(zip(columns, values, strict=True)), copy=False)


def _check_widths(place: str, piece: str, delimiter: str, first: int) -> None:
    """Refuse a short row among full ones, as nothing says which of its cells is missing.

    Where over a tenth of the rows are short, their writer leaves out the empty cells at the end.
    """
    lines = piece.split("\n")
    most = max(counts := [line.count(delimiter) for line in lines])
    shorter = (line for line, count in zip(lines, counts, strict=True) if count < most)
    if '"' not in piece and not any(is_value(line.partition(delimiter)[0]) for line in shorter):
        return  # Only titles and comments are short.
    reader = csv.reader(io.StringIO(piece), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, row) for row in reader if row and is_value(row[0])]
    if not rows:
        return
    filled = [max(i + 1 for i, cell in enumerate(row) if cell.strip()) for _, row in rows]
    usual = sorted(filled)[len(filled) // 10]
    full = [i for i, (_, row) in enumerate(rows) if len(row) >= usual]
    for number, row in rows[full[0] : full[-1]]:
        if len(row) < usual:
            raise LogError(
                f"{place}, line {first + number - 1} has {len(row)} cells, and the rows around "
                f"it have {usual}: delete the line, or give it an empty cell for each missing value"
            )


def _check_comments(place: str, comments: list[list[str]], headers: list[list[str]]) -> None:
    """Refuse a comment that gives the rows under it other units or another order."""

    def outline(row: list[str]) -> list[str]:
        return sorted(units.kind_of(cell) or units.split(cell)[0] for cell in row)

    for row in (row for row in comments if len(row) > 1 and row not in headers):
        if any(len(header) == len(row) and outline(row) == outline(header) for header in headers):
            raise LogError(
                f"{place} has a second header, {', '.join(row)!r:.80}, with other units or "
                "another order: save its rows in a file of their own"
            )
