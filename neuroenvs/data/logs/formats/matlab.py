"""MATLAB files. SciPy reads those before version 7.3, which is HDF5."""

import struct
import warnings
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from neuroenvs.data.logs.channels import MOST_VALUES, Channel, check_size
from neuroenvs.data.logs.formats import trees

_COMPRESSED, _HEADER = 15, 128


def channels(path: Path) -> list[Channel]:
    """Arrays load when they are chosen. A struct or a cell array can only be loaded whole."""
    version = scipy.io.matlab.matfile_version(str(path))[0]
    if version == 2:
        from neuroenvs.data.logs.formats import hdf5

        return hdf5.channels(path)

    def read(name: str) -> Any:
        return scipy.io.loadmat(path, variable_names=[name], simplify_cells=True)[name]

    tree, total = {}, 0.0
    variables = scipy.io.whosmat(path)
    sizes = _unpacked_sizes(path) if version else [0] * len(variables)
    for (name, shape, kind), size in zip(variables, sizes, strict=False):
        if kind in ("struct", "cell", "object"):
            check_size(f"{path}: {name}", total := total + size / 8, MOST_VALUES)
            tree[name] = read(name)
        elif kind in ("opaque", "unknown") or name == "None":
            warnings.warn(
                f"{path} holds an object, such as a table or a timeseries, that only MATLAB can "
                "read: save its arrays, or a structure with time",
                stacklevel=2,
            )
        elif kind not in ("char", "sparse", "function") and not name.startswith("__"):
            tree[name] = trees.Stored(shape, np.dtype(float), partial(read, name))
    return trees.channels(path, tree)


def _unpacked_sizes(path: Path) -> list[int]:
    """The bytes of each variable, from the tag that it starts with. SciPy does not tell them."""
    sizes = []
    with path.open("rb") as file:
        tag = struct.Struct("<II" if file.read(_HEADER).endswith(b"IM") else ">II")
        while len(start := file.read(tag.size)) == tag.size:
            (kind, size), place = tag.unpack(start), file.tell()
            inner = kind == _COMPRESSED and zlib.decompressobj().decompress(
                file.read(4096), tag.size
            )
            sizes.append(tag.unpack(inner)[1] if inner else size)
            file.seek(place + size)
    return sizes
