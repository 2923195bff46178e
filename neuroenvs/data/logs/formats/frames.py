"""Pandas objects and Parquet files. An index may be the clock, or mark the runs."""

import itertools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet
from pandas.api import types

from neuroenvs.data.logs.channels import MOST_COLUMNS, Channel, Rows, Table, check_size, reading
from neuroenvs.data.logs.formats import cells
from neuroenvs.data.logs.runs import side_by_side

_FIRST = 1000  # Rows in which a column of lists has to show its width.


def _counts_rows(level: "pd.Series[Any]") -> bool:
    """Whether a level of an index holds whole numbers that are too small for stamps since 1970."""
    return types.is_integer_dtype(level) and level.iloc[0] < 1e9


def _width(series: "pd.Series[Any]") -> int | None:
    """The length of the first list that has entries, if the series holds lists."""
    lists = (x for x in series.iloc[:_FIRST] if isinstance(x, list | np.ndarray) and len(x))
    return next(map(len, lists), None) if series.dtype == object else None


def _matrix(series: "pd.Series[Any]") -> pd.DataFrame:
    """A column for each entry of the lists. A null or empty list is a row of empty cells."""
    rows = [list(x) if isinstance(x, list | np.ndarray) else [] for x in series]
    if len(sizes := sorted(set(map(len, rows)) - {0})) > 1:
        raise ValueError(f"its lists have from {sizes[0]} to {sizes[-1]} entries")
    return pd.DataFrame([row or [math.nan] * max(sizes, default=0) for row in rows])


def channels(
    place: str,
    frame: pd.DataFrame,
    index: "pd.Index[Any]",
    decimal: str | None = None,
    fetch: "Callable[[Any], pd.Series[Any]] | None" = None,
    units: Mapping[str, str] | None = None,
) -> list[Channel]:
    """The named levels of the index, the columns, then any other level that is no row number.

    With `fetch`, which gives a column by its name, the frame's own columns need only a first row.
    `units` are those that the file states apart from the names.
    """
    if not len(index):
        raise ValueError(f"{place} has no rows of data")
    levels = [pd.Series(index.get_level_values(i)) for i in range(index.nlevels)]
    numbered = len(levels) == 1 and levels[0].name is None and _counts_rows(levels[0])
    lines = levels[0].to_numpy(np.int64) if numbered else np.arange(len(index))
    found: list[Channel] = []
    sources: list[tuple[Any, int | None]] = []

    def load(numbers: list[int]) -> Rows:
        check_size(place, len(index) * len(numbers))
        columns, read = {}, dict[int, Any]()
        with reading(place):
            for number in numbers:
                series, entry = sources[number]
                if id(series) not in read:
                    is_level = any(series is level for level in levels)
                    whole = series if is_level or not fetch else fetch(series.name)
                    read[id(series)] = whole if entry is None else _matrix(whole)
                values = read[id(series)]
                own = values if entry is None else values[entry]
                columns[number] = cells.with_stamps(cells.column(own, decimal, bool(decimal)))
        # An index that starts again shows where frames were joined.
        restarts = (np.diff(lines) < 0) & (lines[1:] == lines[0])
        return Rows(columns, lines, 1 + np.flatnonzero(restarts))

    table = Table(place, load)

    def add(series: "pd.Series[Any]", name: Any, **details: Any) -> None:
        *path, leaf = map(str, name if isinstance(name, tuple) else [name])
        width = _width(series)
        details.setdefault("timed", series.dtype.kind in "mM")
        details["stated"] = (units or {}).get(leaf, "")
        for entry in [None] if width is None else range(width if width <= MOST_COLUMNS else 0):
            own, vector = (leaf, "") if entry is None else (f"{leaf}_{entry}", leaf)
            found.append(Channel(table, len(found), own, tuple(path), vector=vector, **details))
            sources.append((series, entry))

    def add_level(level: "pd.Series[Any]", unnamed: str) -> None:
        timed = level.dtype.kind in "mMf" or (level.dtype.kind in "iu" and not _counts_rows(level))
        add(level, unnamed if level.name is None else level.name, timed=timed)

    # Columns whose names are numbers keep those numbers.
    leading = [level.name is not None and frame.columns.dtype.kind != "i" for level in levels]
    for level in itertools.compress(levels, leading):
        add_level(level, "")
    for name, series in frame.items():
        add(series, name)
    for level, added in zip(levels, leading, strict=True):
        if not added and not numbered:  # `pandas.concat` makes an outer level from its keys.
            add_level(level, "index" if level is levels[-1] else "run")
    return side_by_side(found)


def parquet(path: Path) -> list[Channel]:
    """A Parquet file's channels, with the unit in each field's metadata "unit" or "units"."""
    with pyarrow.parquet.ParquetFile(path) as file:
        schema, metadata = file.schema_arrow, file.metadata
        check_size(path, metadata.num_rows)
        index = file.read([], use_pandas_metadata=True).to_pandas().index
        index = index if len(index) == metadata.num_rows else pd.RangeIndex(metadata.num_rows)
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]

    def fetch(name: str) -> "pd.Series[Any]":
        chunks = [group.column(i) for group in groups for i in range(metadata.num_columns)]
        own = [c for c in chunks if f"{c.path_in_schema}.".startswith(f"{name}.")]
        size = sum(max(c.num_values, c.total_uncompressed_size / 8) for c in own)
        check_size(f"{path}: {name}", size)
        table = pyarrow.parquet.read_table(path, columns=[name], read_dictionary=[name])
        return pd.Series(table[0].to_pandas())

    def sample(field: Any) -> Any:
        """A value of the column's type, and for a list one of its length."""
        if pyarrow.types.is_temporal(field.type):
            return pd.NaT
        if not hasattr(field.type, "value_field") or not len(index):
            return math.nan
        batch = next(pyarrow.parquet.ParquetFile(path).iter_batches(_FIRST, columns=[field.name]))
        return next(filter(None, (cell.as_py() for cell in batch[0])), None)

    first = {field.name: [sample(field)] for field in schema if field.name not in stored}
    units = {
        field.name: unit.decode(errors="replace")
        for field in schema
        for key, unit in (field.metadata or {}).items()
        if key.lower() in (b"unit", b"units")
    }
    return channels(str(path), pd.DataFrame(first), index, fetch=fetch, units=units)
