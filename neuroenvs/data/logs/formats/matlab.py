"""MATLAB files. SciPy reads those before version 7.3, which is HDF5."""

import io
import struct
import warnings
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from neuroenvs.data.logs.channels import MOST_VALUES, Channel, check_size
from neuroenvs.data.logs.formats import trees

_COMPRESSED, _HEADER, _START = 15, 128, 4096


def channels(path: Path) -> list[Channel]:
    """Arrays load when they are chosen. A struct or a cell array can only be loaded whole."""
    version = scipy.io.matlab.matfile_version(str(path))[0]
    if version == 2:
        from neuroenvs.data.logs.formats import hdf5

        return hdf5.channels(path)

    def read(name: str) -> Any:
        options: Any = {"variable_names": [name], "squeeze_me": True, "struct_as_record": False}
        return _plain(scipy.io.loadmat(path, **options)[name])

    tree, total = {}, 0.0
    variables = _variables(path) if version else ((*v, 0) for v in scipy.io.whosmat(path))
    for name, shape, kind, size in variables:
        if kind in ("struct", "cell", "object"):
            check_size(f"{path}: {name}", total := total + size / 8, MOST_VALUES)
            tree[name] = read(name)
        elif kind in ("opaque", "unknown"):
            warnings.warn(
                f"{path} holds an object, such as a table or a timeseries, that only MATLAB can "
                "read: save its arrays, or a structure with time",
                stacklevel=2,
            )
        elif kind not in ("char", "sparse", "function") and not name.startswith("__"):
            tree[name] = trees.Stored(shape, np.dtype(float), partial(read, name))
    return trees.channels(path, tree)


def _plain(value: Any) -> Any:
    """Structs as dicts, and arrays of structs or cells as lists in MATLAB's order."""
    if isinstance(value, scipy.io.matlab.mat_struct):
        return {name: _plain(v) for name, v in vars(value).items() if name != "_fieldnames"}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [_plain(entry) for entry in value.ravel(order="F")]
    return value


def _variables(path: Path) -> Iterator[tuple[str, Any, str, int]]:
    """As SciPy's `whosmat`, which stops at an object, and with each variable's unpacked bytes."""
    with path.open("rb") as file:
        tag = struct.Struct("<II" if (header := file.read(_HEADER)).endswith(b"IM") else ">II")
        while len(start := file.read(tag.size)) == tag.size:
            (kind, size), place = tag.unpack(start), file.tell()
            start += file.read(min(size, _START))
            if kind == _COMPRESSED:
                start = zlib.decompressobj().decompress(start[tag.size :], _START)
            alone: Any = io.BytesIO(header + start)
            try:
                yield *scipy.io.whosmat(alone)[0], tag.unpack_from(start)[1]
            except TypeError:
                yield "", (), "opaque", 0
            file.seek(place + size)
