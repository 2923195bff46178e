"""What every format gives: named channels with units, whose values load when they are asked for."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neuroenvs.arrays import Array, Integers
from neuroenvs.data import units
from neuroenvs.threads import cores

MOST_VALUES = 100_000_000
"""In the chosen columns of a file. An hour of a 7-joint arm at 1 kHz has 79 million."""
MOST_COLUMNS = 2000

THREADS = cores()
RUN_WORD = "run|trial|episode|ep|exp|experiment|test|traj|trajectory|demo|take|toss|rollout"
RUN = re.compile(rf"[\s_:.]*(?<![a-z])((?:{RUN_WORD})[ _#-]*\d+)[\s_:.]*", re.IGNORECASE)
"""The part of a name that numbers a run, as in "Angle (°) Run #2"."""
MESSAGE = "message"
"""What a row of a bag is called."""
_CLOCKS = ("t", "time", "timestamp", "datetime")


class Column(NamedTuple):
    """Numbers, dates or durations, with NaN or NaT where a cell is empty or holds `text`."""

    values: NDArray[Any]
    text: "pd.Series[str]" = pd.Series([], dtype=str)
    """The cells that are no value, by row."""


@dataclass
class Rows:
    """Columns of equal length, by their number.

    Attributes:
        lines: Each row's line in the file. A line that was skipped may lie between two runs.
        starts: The rows where the file starts afresh, as under a second header.
        notes: What was dropped.
    """

    columns: dict[int, Column]
    lines: Integers
    starts: Integers = field(default_factory=lambda: np.zeros(0, int))
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Table:
    """Rows that channels share. `load` reads the columns with the given numbers, and no others."""

    place: str
    load: Callable[[list[int]], Rows]
    row: str = "row"


@dataclass(frozen=True, eq=False)
class Channel:
    """One signal in a file.

    Attributes:
        number: Its place among the columns, from 0.
        leaf: Its own name, which may hold a unit and the number of a run.
        path: The sheet, structs, groups or topic that it is in.
        stated: Its unit, if the file gives that apart from the name.
        part: The run or stream that it belongs to, where the layout of the file tells them apart.
        vector: The name of the matrix that it is a column of.
        timed: Whether its type or its place in the format says that it is a clock.
    """

    table: Table
    number: int
    leaf: str
    path: tuple[str, ...] = ()
    stated: str = ""
    part: str = ""
    vector: str = ""
    timed: bool = False

    @cached_property
    def name(self) -> str:
        """Its whole name."""
        return ".".join([*self.path, self.leaf])

    @cached_property
    def run(self) -> str:
        """What tells its run from the others in the file. A channel with none is in every run."""
        return " ".join(filter(None, [self.part, *map(key, RUN.findall(self.name))]))

    @cached_property
    def title(self) -> str:
        """Its name in any run."""
        groups = [g for g in self.path if g not in self.part.split("\n") and not RUN.fullmatch(g)]
        return ".".join([*groups, RUN.sub(" ", self.leaf).strip() or self.leaf])

    @cached_property
    def label(self) -> str:
        """Its own name, without unit or run."""
        return self._split[0] or f"column {self.number}"

    @property
    def unit(self) -> str:
        """That in its name, or else the stated one. Two that differ make a doubtful one."""
        both = self._split[1], self.stated
        differ = all(map(units.kind_of, both)) and len(set(map(units.parse, both))) > 1
        return "{} or {}?".format(*both) if differ else both[0] or both[1]

    @cached_property
    def _split(self) -> tuple[str, str]:
        return units.split(RUN.sub(" ", self.leaf).strip() or self.leaf)

    @property
    def called_time(self) -> bool:
        """Whether it has a clock's usual name. A capital T is more often a torque."""
        return key(self.label) in _CLOCKS and self.label != "T"

    def __str__(self) -> str:
        return f"{self.table.place}: {self.name or self.label}"

    def values(self, rows: Rows) -> NDArray[Any]:
        """Its values, unless a cell holds text."""
        values, text = rows.columns[self.number]
        if len(text):
            marked = re.fullmatch(r"[-+\d]+[.,]\d+", text.iloc[0])
            raise ValueError(
                f"{self.table.place}, {self.table.row} {rows.lines[text.index[0]]}: "
                f"{text.iloc[0]!r:.80} in {self.label} is not a number"
                + ", or has another decimal mark: name that with decimal= (--decimal)"
                * bool(marked)
            )
        return values

    def numbers(self, rows: Rows) -> Array:
        """Its values as floats, which the caller may not change."""
        if (values := self.values(rows)).dtype.kind in "mM":
            raise ValueError(f"{self} holds times, not numbers")
        return np.asarray(values, float)


def key(name: str) -> str:
    """A name in any case and spacing, and without the sign of a comment."""
    return re.sub(r"^[#%]+|[\s_]+", "", name).casefold()


class LogError(ValueError):
    """A fault in a file that the reader itself has found and named."""


def check_size(place: object, size: float, limit: int = MOST_VALUES, what: str = "values") -> None:
    """Refuse what would take too long or too much memory to read."""
    if size > limit:
        raise LogError(f"{place} expands past the size limit of {limit:,} {what}: split it")


@contextmanager
def reading(place: object) -> Iterator[None]:
    """Blame the file for whatever a library raises: each has its own errors for damage."""
    try:
        yield
    except (LogError, ImportError, PermissionError):
        raise
    except MemoryError:
        raise LogError(f"{place} expands past the size limit of this machine's memory") from None
    except Exception as error:
        raise LogError(f"{place} cannot be read: {str(error) or repr(error)}") from None
