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
from numpy.lib import format as npy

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


class _Array(NamedTuple):
    stored: Stored
    path: tuple[str, ...]
    part: str

    @property
    def sizes(self) -> list[int]:
        """Its width, unless it is a vector, and its length."""
        return sorted(size for size in self.stored.shape if size != 1)

    @property
    def is_signal(self) -> bool:
        """Whether it is a vector or a matrix. Three axes with time in the middle are runs."""
        shape, sizes = self.stored.shape, self.sizes
        if len(sizes) != 2:
            return len(sizes) == 1
        return sizes[0] <= MOST_COLUMNS and shape != (*sizes, 1)


def _arrays(node: Any, path: tuple[str, ...], part: str, unit: Any = "") -> Iterator[_Array]:
    """The arrays in dicts and lists, with their paths. The entries of a list are runs."""
    if isinstance(node, np.ndarray) and node.dtype == object:
        node = list(node.ravel())
    if isinstance(node, np.ndarray):
        node = Stored(node.shape, node.dtype, partial(np.asarray, node))
    if isinstance(node, dict):
        stated = _units(node)
        for name, child in _labelled(node).items():
            own = f"{part}\n{name}" if name.isdigit() else part
            yield from _arrays(child, (*path, name), own, stated.get(name))
    elif isinstance(node, list):
        *above, name = path
        for i, child in enumerate(node, 1):
            if _PARTS_OF_ONE_RUN.search(name):
                yield from _arrays(child, (*above, f"{name}{i}"), part, unit)
            else:
                inside = (name, str(i)) if isinstance(child, dict) else (str(i), name)
                yield from _arrays(child, (*above, *inside), f"{part}\n{i}", unit)
    elif isinstance(node, Stored) and node.dtype.names:
        for name in node.dtype.names:
            kind, read = node.dtype[name], partial(lambda name: node.read()[name], name)
            field = Stored(node.shape + kind.shape, kind.base, read)
            yield from _arrays(field, (*path, name), part)
    elif isinstance(node, Stored) and node.dtype.kind in "biufmMUS":
        stored = node._replace(unit=unit) if unit and isinstance(unit, str) else node
        yield _Array(stored, path, part.strip())


def _units(struct: dict[str, Any]) -> dict[str, Any]:
    """The units in a struct's field "units": one for each other field, or one for its values."""
    stated = next((struct[name] for name in struct if name.lower() in ("unit", "units")), None)
    if isinstance(stated, dict):
        return stated
    return {name: stated for name in struct if name.lower() in ("value", "values", "data")}


def _labelled(struct: dict[str, Any]) -> dict[str, Any]:
    """Simulink's structure with time, with each signal under its label. Others stay as they are."""
    signals = struct.get("signals")
    signals = [signals] if isinstance(signals, dict) else signals
    if not isinstance(signals, list):
        return struct
    if not all(isinstance(signal, dict) and "values" in signal for signal in signals):
        return struct
    named = {name: child for name, child in struct.items() if name != "signals"}
    for i, signal in enumerate(signals, 1):
        label = signal["label"].strip("<>") if isinstance(signal.get("label"), str) else ""
        plain = "signals" if len(signals) == 1 else f"signals{i}"
        named[label if label and label not in named else f"{plain}.values"] = signal["values"]
    return named


def _matrix(stored: Stored) -> Any:
    """The array with a row for each instant, in this machine's byte order."""
    array = np.squeeze(stored.read())
    kind = str if array.dtype.kind == "S" else array.dtype.newbyteorder("=")
    array = array.astype(kind, copy=False).reshape(len(array), -1)
    return array if len(array) >= array.shape[1] else array.T


def channels(place: Path, tree: dict[str, Any]) -> list[Channel]:
    """A channel for each vector, and for each column of a matrix, whose longer axis is time.

    Arrays of one length share a table, and so do those with a row less, as actions often have.
    """
    arrays = [array for array in _arrays(tree, (), "") if array.is_signal]
    sources: list[tuple[Stored, int]] = []

    def load(numbers: list[int]) -> Rows:
        needed = {id(sources[i][0]): sources[i][0] for i in numbers}
        sizes = (math.prod(s.shape) * max(1, s.dtype.itemsize / 8) for s in needed.values())
        check_size(place, sum(sizes))
        with reading(place):
            read = {key: _matrix(stored) for key, stored in needed.items()}
            values = {i: read[id(sources[i][0])][:, sources[i][1]] for i in numbers}
            series = {i: pd.Series(own, copy=False) for i, own in values.items()}
            count = max(map(len, series.values()))
            columns = {i: frames.column(s.reindex(range(count))) for i, s in series.items()}
        return Rows(columns, np.arange(1, count + 1))

    tables: dict[int, Table] = {}
    for length in sorted({array.sizes[-1] for array in arrays}, reverse=True):
        tables[length] = tables.get(length + 1) or Table(str(place), load)
    found: list[Channel] = []
    for array in arrays:
        check_size(place, len(found), _MOST_CHANNELS, "columns")
        stored, (*groups, leaf), part = array
        *width, length = array.sizes
        table, path, timed = tables[length], tuple(groups), stored.dtype.kind in "mM"
        vector = leaf if width else ""
        unit = stored.unit or units.split(vector)[1]
        for entry in range(math.prod(width) if length else 0):
            name = f"{leaf}_{entry}" if width else leaf
            found.append(Channel(table, len(found), name, path, unit, part, vector, timed))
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
                if npy.read_magic(file) == (1, 0):
                    shape, _, dtype = npy.read_array_header_1_0(file)
                else:
                    shape, _, dtype = npy.read_array_header_2_0(file)
            # NumPy refuses to read an array of objects, and says why.
            kind = np.dtype(float) if dtype.hasobject else dtype
            tree[name.removesuffix(".npy")] = Stored(shape, kind, partial(read, name))
    return channels(path, tree)
