"""What the text in a cell means."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neuroenvs.data.logs.channels import Column

_EMPTY = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "nat", "inf", "-inf")
_DASHES = ("-", "--", "–", "—")
_WORDS = {"true": "1", "false": "0"}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER_LIKE = re.compile(
    r"[-+−]?(?:\d{1,3}(?:[., ' ]\d{3})+|\d*)(?:[.,]\d*)?(?<=[\d.])(?:[eE][-+−]?\d+)?"
)
_STAMP = re.compile(
    r"(?:\d{1,4}[-/. ](?:\d\d?|[A-Z][a-z]{2})[-/. ]\d{1,4}[T ]+|\d+ days?,? )?"
    r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)? ?(?:[AP]M|Z|UTC|[-+]\d\d:?\d\d)?"
)
_DECIMAL_COMMA = (
    r"[-+]?(?:0|\d{4,}|\d{1,3}(?:\.\d{3})+),\d+(?:[eE].*)?|[-+]?\d*,(?:\d{1,2}|\d{4,})(?:[eE].*)?"
)


def is_stamp(cell: str) -> bool:
    """Whether a cell looks like a time of day, with or without a date, or like a duration."""
    return bool(_STAMP.fullmatch(cell.strip()))


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number or a time stamp."""
    cell = cell.strip()
    return cell not in ("", ".") and bool(_NUMBER_LIKE.fullmatch(cell) or is_stamp(cell))


def tidy(cells: "pd.Series[Any]") -> "pd.Series[str]":
    """Text without padding, and with every way of saying "no value" made empty."""
    cells = cells.astype("string[pyarrow]").fillna("").str.strip().str.replace("−", "-")
    return cells.mask(cells.str.lower().isin(_EMPTY + _DASHES), "")


def decimal_mark(columns: "list[pd.Series[str]]") -> str:
    """ "," if some cell can only be read with a decimal comma, or none has a point."""
    if any(cells.str.fullmatch(_DECIMAL_COMMA).any() for cells in columns):
        return ","
    return "." if any(cells.str.contains(r"\d\.\d").any() for cells in columns) else ","


def finite(numbers: NDArray[Any]) -> Column:
    """Numbers with their infinities made empty."""
    infinite = np.isinf(numbers)
    return Column(np.where(infinite, np.nan, numbers) if infinite.any() else numbers)


def column(cells: "pd.Series[str]", decimal: str) -> Column:
    """The numbers in tidy cells, and the cells that hold something else."""
    grouping = "[, '\u00a0\u202f]" if decimal == "." else "[. '\u00a0\u202f]"
    grouped = cells.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+(?:[{decimal}]\d*)?")
    plain = cells.mask(grouped, cells[grouped].str.replace(grouping, "", regex=True))
    plain = plain.str.replace(decimal, ".").str.lower().replace(_WORDS)
    values = plain.where(plain.str.fullmatch(_NUMBER)).astype("float64[pyarrow]")
    numbers = finite(values.to_numpy(float, na_value=np.nan)).values
    return Column(numbers, cells[np.isnan(numbers) & cells.ne("").to_numpy(bool)])


def with_stamps(found: Column) -> Column:
    """The column as dates or as durations, if most of its cells are such."""
    stamps = found.text[found.text.str.fullmatch(_STAMP.pattern).to_numpy(bool)]
    numbers = pd.Series(found.values).dropna()
    if len(stamps) <= (len(found.text) + len(numbers)) / 2:
        return found
    times = _times(stamps.str.replace(r",(\d)", r".\1", regex=True)).dropna()
    text = pd.concat([found.text.drop(times.index), numbers.astype(str)]).sort_index()
    return Column(times.reindex(range(len(found.values))).to_numpy(), text)


def _times(stamps: "pd.Series[str]") -> "pd.Series[Any]":
    if "day" in stamps.iloc[-1]:
        return pd.to_timedelta(stamps, errors="coerce")
    if stamps.str.fullmatch(r"[\d:.]+(?: ?[AP]M)?").all():  # A stopwatch or a time of day.
        parts = ("0:" + stamps).str.extract(r"(\d+):(\d+):([\d.]+)[ APM]*$").astype(float)
        seconds = parts.to_numpy() @ [3600, 60, 1]
        period = 86_400 if stamps.iloc[0].count(":") > 1 else 3600
        if stamps.iloc[0].endswith("M"):
            seconds = seconds % 43_200 + 43_200 * stamps.str.endswith("PM").to_numpy(bool)
        if seconds.max() < period:  # It may run past midnight, or past the hour.
            seconds = np.unwrap(seconds, 0.995 * period, period=period)
        return pd.Series(pd.to_timedelta(seconds, unit="s"), stamps.index)
    # Only differences matter, so the order of day and month does only across midnight.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        readings = [pd.to_datetime(stamps, format="ISO8601", errors="coerce", utc=True)]
        if readings[0].hasnans:
            readings = [
                pd.to_datetime(stamps, format="mixed", dayfirst=first, errors="coerce", utc=True)
                for first in (False, True)
            ]
    return min(readings, key=lambda times: times.max() - times.min()).dt.tz_localize(None)
