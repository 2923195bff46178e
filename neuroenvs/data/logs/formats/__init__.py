"""The formats. Each lists its channels, and loads only those that are chosen. None unpickles."""

import os
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from neuroenvs import extras
from neuroenvs.data.logs.channels import Channel, reading
from neuroenvs.data.logs.formats import frames, header
from neuroenvs.data.logs.selection import Name
from neuroenvs.files import PathLike

Source: TypeAlias = PathLike | pd.DataFrame | pd.Series

_READERS = {
    ".npz": "trees:npz",
    ".mat": "matlab:channels",
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), "hdf5:channels"),
    **dict.fromkeys((".parquet", ".pq"), "frames:parquet"),
    **dict.fromkeys((".bag", ".mcap", ".db3"), "bags:channels"),
}


def _imported(name: str) -> Any:
    """A format's function. Its library is imported only when a file needs it."""
    return pkgutil.resolve_name(f"{__name__}.{name}")


def channels(
    source: Source, wanted: Sequence[Name] = (), place: int = 0, decimal: str | None = None
) -> tuple[str, list[Channel]]:
    """What messages call a source, and its channels. `wanted` names help to find a header."""
    if isinstance(source, pd.DataFrame | pd.Series):
        name = f"table {place}"
        return name, frames.channels(name, pd.DataFrame(source), source.index, decimal)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"a log must be a path or a pandas object, got {type(source).__name__}; for arrays, "
            "see Trajectories.from_arrays"
        )
    path = Path(source)
    bag = path.is_dir() and any(p.suffix in (".yaml", ".db3", ".mcap") for p in path.iterdir())
    if not path.is_file() and not bag:
        raise FileNotFoundError(f"there is no log file or ROS 2 bag at {path}")
    if path.is_file() and not path.stat().st_size:
        raise ValueError(f"{path} is empty")
    suffix = ".bag" if path.is_dir() else path.suffix.lower()
    with extras.needed_for(f"reading {path}"), reading(path):
        if suffix in _READERS:
            return str(path), _imported(_READERS[suffix])(path)
        sheets = _imported("workbook:sheets" if suffix in (".xlsx", ".xlsm") else "text:sheets")
        return str(path), [c for s in sheets(path) for c in header.channels(s, wanted, decimal)]
