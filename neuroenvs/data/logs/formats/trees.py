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

from neuroenvs.data import units
from neuroenvs.data.logs.channels import MOST_COLUMNS, Channel, Rows, Table, check_size, reading
from neuroenvs.data.logs.formats import cells

_PARTS_OF_ONE_RUN = re.compile(r"joint|axis|axes|link|motor|channel|signal|sensor", re.IGNORECASE)
CLOCK = re.compile(r"^t(?:s|out)?(?![a-z])|[Tt]ime|[Ss]tamp")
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
        """Those of its axes that are longer than 1, the shortest first."""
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


def _matrix(stored: Stored, length: int) -> Any:
    """The array with a row for each instant, in this machine's byte order."""
    array = np.squeeze(stored.read())
    kind = str if array.dtype.kind == "S" else array.dtype.newbyteorder("=")
    array = array.astype(kind, copy=False).reshape(len(array), -1)
    return array if len(array) == length else array.T


def channels(place: Path, tree: dict[str, Any]) -> list[Channel]:
    """A channel for each vector, and for each column of a matrix, along the axis that is time.

    That is the one that is as long as a clock, or else the longer one.
    Arrays of one length share a table, and so do those with a row less, as actions often have.
    """
    arrays = [array for array in _arrays(tree, (), "") if array.is_signal]
    sources: list[tuple[Stored, int, int]] = []
    clocks = {a.sizes[0] for a in arrays if len(a.sizes) == 1 and CLOCK.search(a.path[-1])}

    def length_of(array: _Array) -> int:
        return max(array.sizes, key=lambda size: (size in clocks, size + 1 in clocks, size))

    def load(numbers: list[int]) -> Rows:
        needed = {id(sources[i][0]): sources[i][:2] for i in numbers}
        sizes = (math.prod(s.shape) * max(1, s.dtype.itemsize / 8) for s, _ in needed.values())
        check_size(place, sum(sizes))
        with reading(place):
            read = {key: _matrix(*source) for key, source in needed.items()}
            values = {i: read[id(sources[i][0])][:, sources[i][2]] for i in numbers}
            count = max(map(len, values.values()))
            series = {i: pd.Series(x, copy=False).reindex(range(count)) for i, x in values.items()}
            columns = {i: cells.with_stamps(cells.column(own)) for i, own in series.items()}
        return Rows(columns, np.arange(1, count + 1))

    tables: dict[int, Table] = {}
    for length in sorted({*map(length_of, arrays)}, reverse=True):
        tables[length] = tables.get(length + 1) or Table(str(place), load)
    found: list[Channel] = []
    for array in arrays:
        check_size(place, len(found), _MOST_CHANNELS, "columns")
        stored, (*groups, leaf), part = array
        length = length_of(array)
        table, path, timed = tables[length], tuple(groups), stored.dtype.kind in "mM"
        vector = leaf if len(array.sizes) > 1 else ""
        unit = stored.unit or units.split(vector)[1]
        for entry in range(math.prod(array.sizes) // length if length else 0):
            name = f"{leaf}_{entry}" if vector else leaf
            found.append(Channel(table, len(found), name, path, unit, part, vector, timed))
            sources.append((stored, length, entry))
    if not found:
        raise ValueError("it holds no vector or matrix: load it for Trajectories.from_arrays")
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
