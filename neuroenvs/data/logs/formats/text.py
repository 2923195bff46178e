"""Delimited text, plain or compressed. Pandas parses it, a piece at a time on each core."""

import bz2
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
from bs4 import UnicodeDammit

from neuroenvs.data import units
from neuroenvs.data.logs.channels import MOST_COLUMNS, MOST_VALUES, THREADS, LogError, check_size
from neuroenvs.data.logs.formats.cells import is_value
from neuroenvs.data.logs.formats.sheet import TOP, Sheet

MOST_BYTES = 4 * 2**30
"""In a text, after unpacking."""
_BLOCK, _HEAD = 2**22, 2**20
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
    if unpack := _UNPACKERS.get(path.suffix.lower()):
        with unpack(path) as file:
            size = 0
            while piece := file.read(_BLOCK):
                check_size(path, size := size + len(piece), MOST_BYTES, "bytes")
        with unpack(path) as file:
            yield _sheet(str(path), "", file.read(size))
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            found = [m for m in archive.infolist() if m.file_size and "__MACOSX" not in m.filename]
            check_size(path, sum(member.file_size for member in found), MOST_BYTES, "bytes")
            for m in found:
                yield _sheet(f"{path}/{m.filename}", Path(m.filename).stem, archive.read(m))
    else:
        yield _sheet(str(path), "", path.read_bytes())


def _sheet(place: str, name: str, raw: bytes) -> Sheet:
    text = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    # A logger that lost power leaves zeros at the end, and DOS its own mark.
    text = text.rstrip("\0\x1a").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text or re.search(r"[\x01-\x08\x0e-\x1a]", text[:4096]):
        raise LogError(f"{place} is a binary file, or UTF-16 with no byte order mark")
    check_size(place, text.count("\n"), MOST_VALUES // 2, "lines")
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
    if _is_cut(_cells(text[-_HEAD:].split("\n")[-20:], delimiter)):
        text = text[: text.rindex("\n") + 1]
    blocks = partial(_blocks, place, text, delimiter, top)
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
        frame = _parsed(piece, delimiter, columns, decimal="." if delimiter == "," else decimal)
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
            for _ in range(TOP):  # A quoted cell may hold line breaks.
                if not text.count('"', start, end) % 2:
                    break
                end = text.find("\n", end) + 1 or len(text)
            pending.append(pool.submit(block, piece := text[start:end], line))
            start, line = end, line + piece.count("\n")
            if len(pending) > THREADS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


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
