"""Arrays in nested groups, as NumPy, MATLAB and HDF5 keep them."""

import math
import re
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from neuroenvs.data.logs import units
from neuroenvs.data.logs.channels import (
    MOST_COLUMNS,
    Channel,
    LogError,
    Rows,
    Table,
    check_size,
    reading,
)
from neuroenvs.data.logs.formats import frames

_PARTS_OF_ONE_RUN = re.compile(r"joint|axis|axes|link|motor|channel|signal|sensor", re.IGNORECASE)
_MOST_CHANNELS = 200_000


class Stored(NamedTuple):
    """An array that is still in its file."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], Any]
    unit: str = ""


def _arrays(node: Any, path: tuple[str, ...], part: str) -> Iterator[tuple[Any, ...]]:
    """The arrays in dicts and lists, with their paths. The entries of a list are runs."""
    if isinstance(node, np.ndarray) and node.dtype == object:
        node = list(node.ravel())
    if isinstance(node, np.ndarray):
        node = Stored(node.shape, node.dtype, partial(np.asarray, node))
    if isinstance(node, dict):
        for name, child in _labelled(node).items():
            yield from _arrays(child, (*path, name), f"{part}\n{name}" if name.isdigit() else part)
    elif isinstance(node, list):
        for i, child in enumerate(node, 1):
            if _PARTS_OF_ONE_RUN.search(path[-1]):
                yield from _arrays(child, (*path[:-1], f"{path[-1]}{i}"), part)
            else:
                inside = (
                    (*path, str(i)) if isinstance(child, dict) else (*path[:-1], str(i), path[-1])
                )
                yield from _arrays(child, inside, f"{part}\n{i}")
    elif isinstance(node, Stored) and node.dtype.names:
        for name in node.dtype.names:
            kind, read = node.dtype[name], partial(lambda name: node.read()[name], name)
            yield from _arrays(
                Stored(node.shape + kind.shape, kind.base, read), (*path, name), part
            )
    elif isinstance(node, Stored) and node.dtype.kind in "biufmMUS":
        yield node, path, part


def _labelled(struct: dict[str, Any]) -> dict[str, Any]:
    """Simulink's structure with time, with each signal under its label. Others stay as they are."""
    signals = struct.get("signals")
    signals = [signals] if isinstance(signals, dict) else signals
    if not isinstance(signals, list) or not all(
        isinstance(s, dict) and "values" in s for s in signals
    ):
        return struct
    named = {name: child for name, child in struct.items() if name != "signals"}
    for i, signal in enumerate(signals, 1):
        label = signal["label"] if isinstance(signal.get("label"), str) else ""
        plain = "signals" if len(signals) == 1 else f"signals{i}"
        named[label if label and label not in named else f"{plain}.values"] = signal["values"]
    return named


def channels(place: Path, tree: dict[str, Any]) -> list[Channel]:
    """A channel for each vector, and for each column of a matrix, whose longer axis is time.

    Arrays of one length share a table, and so do those with a row less, as actions often have.
    """
    arrays = [
        (stored, path, part, sorted(size for size in stored.shape if size != 1))
        for stored, path, part in _arrays(tree, (), "")
    ]
    arrays = [a for a in arrays if len(a[3]) == 1 or (len(a[3]) == 2 and a[3][0] <= MOST_COLUMNS)]
    sources: list[tuple[Stored, int | None]] = []

    def load(numbers: list[int]) -> Rows:
        needed = {id(sources[i][0]): sources[i][0] for i in numbers}
        sizes = (math.prod(s.shape) * max(1, s.dtype.itemsize / 8) for s in needed.values())
        check_size(place, sum(sizes))
        with reading(place):
            read = {key: np.squeeze(stored.read()) for key, stored in needed.items()}
            series = {}
            for i in numbers:
                array, entry = read[id(sources[i][0])], sources[i][1]
                array = array.astype(
                    array.dtype.newbyteorder("=") if array.dtype.kind != "S" else str, copy=False
                )
                rows = array if entry is None or len(array) >= array.shape[1] else array.T
                series[i] = pd.Series(rows if entry is None else rows[:, entry], copy=False)
            count = max(map(len, series.values()))
            columns = {i: frames.column(s.reindex(range(count))) for i, s in series.items()}
        return Rows(columns, np.arange(1, count + 1))

    tables: dict[int, Table] = {}
    for length in sorted({sizes[-1] for *_, sizes in arrays}, reverse=True):
        tables[length] = tables.get(length + 1) or Table(str(place), load)
    found: list[Channel] = []
    for stored, (*path, leaf), part, (*width, length) in arrays:
        check_size(place, len(found), _MOST_CHANNELS, "columns")
        for entry in (range(width[0]) if width else [None]) if length else []:
            name, vector = (leaf, "") if entry is None else (f"{leaf}_{entry}", leaf)
            details = (
                stored.unit or units.split(vector)[1],
                part.strip(),
                vector,
                stored.dtype.kind in "mM",
            )
            found.append(Channel(tables[length], len(found), name, tuple(path), *details))
            sources.append((stored, entry))
    if not found:
        raise LogError(
            f"{place} holds no numeric vector or matrix; load it yourself for "
            "Trajectories.from_arrays"
        )
    return found


def npz(path: Path) -> list[Channel]:
    """The arrays of `numpy.savez`."""

    def read(name: str) -> Any:
        with np.load(path, allow_pickle=False) as archive:
            return archive[name]

    tree = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                first = np.lib.format.read_magic(file) == (1, 0)
                header = (
                    np.lib.format.read_array_header_1_0
                    if first
                    else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = header(file)
            # NumPy refuses to read an array of objects, and says why.
            kind = np.dtype(float) if dtype.hasobject else dtype
            tree[name.removesuffix(".npy")] = Stored(shape, kind, partial(read, name))
    return channels(path, tree)
