"""What the text in a cell means."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from neuroenvs.data.logs.channels import Column

_EMPTY = ("", "nan", "-nan", "-nan(ind)", "na", "n/a", "#n/a", "null", "none", "nat", "inf", "-inf")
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
_SPACES = " '\u00a0\u202f"
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}}){1}"
_SURELY_DECIMAL = (
    r"[-+]?(?:(?:0?|\d{{4,}}|\d{{1,3}}(?:[{1}]\d{{3}})+)[{0}]\d+|\d*[{0}](?:\d\d?|\d{{4,}}))"
    r"(?:[eE].*)?"
)
"""A number in which the first mark cannot stand between thousands."""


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


def decimal_mark(cells: "pd.Series[str]") -> str:
    """The mark that more of these tidy cells show to be the decimal one, or else the point."""
    counts = (cells.str.fullmatch(_SURELY_DECIMAL.format(*m)).sum() for m in (".,", ",."))
    return ".,"[int(np.argmax([*counts]))]


def column(series: "pd.Series[Any]", decimal: str | None = None, sure: bool = False) -> Column:
    """The values of a series of any type. A cell that is a number already stays as it is.

    `decimal` is the mark in its texts, and `sure` says that the other mark is between thousands.
    """
    series = series.reset_index(drop=True)
    if isinstance(series.dtype, pd.CategoricalDtype):  # Each text is read once, however long.
        values, text = column(pd.Series(series.cat.categories), decimal, sure)
        codes = series.cat.codes
        words = codes[codes.isin(text.index)].map(text.str[:100])
        return Column(pd.Series(values).reindex(codes).to_numpy(), words)
    if types.is_datetime64_any_dtype(series):
        return Column(pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy())
    if series.dtype.kind == "m":
        return Column(series.to_numpy("m8[ns]"))
    if types.is_integer_dtype(series) and not series.hasnans:
        return Column(series.to_numpy(np.int64))
    text = Column._field_defaults["text"]
    if series.dtype.kind not in "biuf":
        typed = series.map(types.is_number) if series.dtype == object else series.isna()
        text = tidy(series.mask(typed.to_numpy(bool)))
        parsed = _numbers(text, decimal or decimal_mark(text), sure)
        series, text = parsed.fillna(series[typed].astype(float)), text[parsed.isna() & text.ne("")]
    single = str(series.dtype).lower() == "float32"  # A clock's precision depends on it.
    values = series.to_numpy(np.float32 if single else float, na_value=np.nan)
    infinite = np.isinf(values)
    return Column(np.where(infinite, np.nan, values) if infinite.any() else values, text)


def shows_thousands(cells: "pd.Series[str]", decimal: str) -> bool:
    """Whether the other mark can only be between thousands, as "1,020" is beside "980"."""
    groups = _GROUPED.format(".,".replace(decimal, ""), r"(?:[.,]\d+)+")
    return bool(cells.str.fullmatch(rf"[-+]?\d\d\d|{groups}").any())


def _numbers(cells: "pd.Series[str]", decimal: str, sure: bool) -> "pd.Series[float]":
    other = ".,".replace(decimal, "") * (sure or shows_thousands(cells, decimal))
    grouped = cells.str.fullmatch(_GROUPED.format(other + _SPACES, rf"+(?:[{decimal}]\d*)?"))
    plain = cells.mask(grouped, cells[grouped].str.replace(f"[{other}{_SPACES}]", "", regex=True))
    plain = plain.str.translate(str.maketrans(",.", ".,")) if decimal == "," else plain
    plain = plain.str.lower().replace(_WORDS)
    values = plain.where(plain.str.fullmatch(_NUMBER)).astype("float64[pyarrow]")
    return pd.Series(values.to_numpy(float, na_value=np.nan))


def with_stamps(found: Column) -> Column:
    """The column as dates or as durations, if most of its cells are such."""
    if not len(found.text):
        return found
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
        if stamps.iloc[0].endswith("M"):
            stamps = stamps.str.replace(r"^(\d+:\d\d)( ?[AP]M)", r"\1:00\2", regex=True)
        parts = ("0:" + stamps).str.extract(r"(\d+):(\d+):([\d.]+)[ APM]*$").astype(float)
        seconds = parts.to_numpy() @ [3600, 60, 1]
        period = 86_400 if stamps.iloc[0].count(":") > 1 else 3600
        if stamps.iloc[0].endswith("M"):
            seconds = seconds % 43_200 + 43_200 * stamps.str.endswith("PM").to_numpy(bool)
        if seconds.max() < period:  # It may run past midnight, or past the hour.
            seconds = np.unwrap(seconds, 0.995 * period, period=period)
        if stamps.str.fullmatch(r"\d+:\d\d").all():  # Minutes or seconds: it names no unit.
            return pd.Series(seconds, stamps.index)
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
