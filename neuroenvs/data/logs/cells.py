"""What the text in a cell means."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from neuroenvs.arrays import Array

_EMPTY = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "nat", "-", "--", "–", "—")
_WORDS = {"true": "1", "false": "0"}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER_LIKE = re.compile(
    r"[-+−]?(?:\d{1,3}(?:[., ' ]\d{3})+|\d*)(?:[.,]\d*)?(?<=[\d.])(?:[eE][-+−]?\d+)?"
)
_STAMP = re.compile(
    r"(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[T ]+)?"
    r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)? ?(?:[AP]M|Z|UTC|[-+]\d\d:?\d\d)?"
)
_DECIMAL_COMMA = (
    r"[-+]?(?:0|\d{4,}|\d{1,3}(?:\.\d{3})+),\d+(?:[eE].*)?|[-+]?\d*,(?:\d{1,2}|\d{4,})(?:[eE].*)?"
)


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number or a time stamp."""
    cell = cell.strip()
    return cell not in ("", ".") and bool(_NUMBER_LIKE.fullmatch(cell) or _STAMP.fullmatch(cell))


def tidy(cells: "pd.Series[str]") -> "pd.Series[str]":
    """Text without padding, and with every way of saying "no value" made empty."""
    cells = cells.fillna("").str.strip().str.replace("−", "-")
    return cells.mask(cells.str.lower().isin(_EMPTY), "")


def decimal_mark(columns: "list[pd.Series[str]]") -> str:
    """ "," if some cell can only be read with a decimal comma, or none has a point."""
    if any(cells.str.fullmatch(_DECIMAL_COMMA).any() for cells in columns):
        return ","
    return "." if any(cells.str.contains(r"\d\.\d").any() for cells in columns) else ","


def numbers(cells: "pd.Series[str]", decimal: str) -> Array:
    """The values of tidy cells, with NaN where a cell is empty or is no number."""
    grouping = "[, ' ]" if decimal == "." else "[. ' ]"
    grouped = cells.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+(?:[{decimal}]\d*)?")
    cells = cells.mask(grouped, cells[grouped].str.replace(grouping, "", regex=True))
    cells = cells.str.replace(decimal, ".").str.lower().replace(_WORDS)
    values = cells.where(cells.str.fullmatch(_NUMBER)).astype(float).to_numpy()
    return np.where(np.isfinite(values), values, np.nan)


def seconds(cells: "pd.Series[str]") -> Array | None:
    """Seconds since the first stamp, or None unless the cells are mostly dates and times of day."""
    stamps = cells.where(cells.str.fullmatch(_STAMP.pattern)).str.replace(",", ".")
    if stamps.notna().sum() <= (cells != "").sum() / 2:
        return None
    if stamps.dropna().str.fullmatch(r"[\d:.]+").all():  # A stopwatch or a time of day.
        parts = stamps.str.split(":", expand=True).astype(float).to_numpy()
        clock: Array = parts @ 60.0 ** np.arange(parts.shape[1])[::-1]
        clock[~np.isnan(clock)] = np.unwrap(clock[~np.isnan(clock)], 86_000, period=86_400)
        return clock  # With a day added at each midnight.
    # Only differences matter, so the order of day and month does only across midnight.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        readings = [pd.to_datetime(stamps, format="ISO8601", errors="coerce", utc=True)]
        if readings[0].notna().sum() < stamps.notna().sum():
            readings = [
                pd.to_datetime(stamps, format="mixed", dayfirst=first, errors="coerce", utc=True)
                for first in (False, True)
            ]
    spans: list[Any] = [(times - times.min()).dt.total_seconds().to_numpy() for times in readings]
    return min(spans, key=lambda span: np.nanmax(span, initial=0))
