"""Any supported file as a sheet of text cells. Nothing is unpickled."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.parquet
import scipy.io

from neuroenvs.data.logs.text import TOP, read_text

SIZE_LIMIT = 256 * 2**20
"""Bytes in one file, also after unpacking."""


class Sheet(NamedTuple):
    """`top` is the first rows, in which to look for names. Row i of `body` is line i + 1."""

    top: list[list[str]]
    body: pd.DataFrame


def sheets(path: Path) -> list[Sheet]:
    """The tables in a file. Only a workbook can have more than one."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no log file at {path}")
    _check_size(path, path.stat().st_size)
    if not path.stat().st_size:
        raise ValueError(f"{path} is empty")
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        return [Sheet(*read_text(path))]
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(path, sum(member.file_size for member in archive.infolist()))
        frames = reader(path)
    except _TooLargeError:
        raise
    except Exception as error:  # Each of these libraries has errors of its own for a damaged file.
        raise ValueError(f"{path} cannot be read as a {path.suffix} file: {error}") from None
    bodies = [
        frame.set_axis(range(frame.shape[1]), axis=1).astype("string[pyarrow]").fillna("")
        for frame in frames
    ]
    return [Sheet(body[:TOP].to_numpy().tolist(), body) for body in bodies]


class _TooLargeError(ValueError):
    pass


def _check_size(path: Path, size: int) -> None:
    if size > SIZE_LIMIT:
        raise _TooLargeError(
            f"{path} holds {size >> 20} MiB, over the size limit of {SIZE_LIMIT >> 20}: split it"
        )


def _headed(frame: pd.DataFrame) -> list[pd.DataFrame]:
    """The frame as text, with its names as the first row."""
    names = pd.DataFrame([[str(name) for name in frame.columns]], columns=frame.columns)
    return [pd.concat([names, frame.astype("string[pyarrow]")], ignore_index=True)]


def _columns(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The vectors in an array or a struct. Those of a matrix are named `name_0`, `name_1`, …"""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _columns(key, item)
        return
    array = np.squeeze(np.asarray(value))
    if array.dtype.names:
        yield from _columns(name, {key: array[key] for key in array.dtype.names})
    elif array.dtype.kind in "biufM" and array.ndim == 1:
        yield name, array
    elif array.dtype.kind in "biuf" and array.ndim == 2:
        vectors = array.T if len(array) >= array.shape[1] else array
        yield from ((f"{name}_{i}", vector) for i, vector in enumerate(vectors))


def _from_arrays(variables: dict[str, Any]) -> list[pd.DataFrame]:
    columns = dict(_columns("", {k: v for k, v in variables.items() if not k.startswith("__")}))
    if not columns:
        raise ValueError(
            "it holds no numeric vector or matrix; load it yourself for Trajectories.from_arrays"
        )
    return _headed(pd.DataFrame({name: pd.Series(vector) for name, vector in columns.items()}))


def _npz(path: Path) -> list[pd.DataFrame]:
    if not zipfile.is_zipfile(path):
        raise ValueError("it is not a zip archive")
    with np.load(path, allow_pickle=False) as archive:
        return _from_arrays(dict(archive))


def _mat(path: Path) -> list[pd.DataFrame]:
    _check_size(path, sum(8 * int(np.prod(shape)) for _, shape, _ in scipy.io.whosmat(path)))
    return _from_arrays(scipy.io.loadmat(path, simplify_cells=True))


def _parquet(path: Path) -> list[pd.DataFrame]:
    metadata = pyarrow.parquet.read_metadata(path)
    _check_size(path, 8 * metadata.num_rows * metadata.num_columns)
    frame = pd.read_parquet(path)
    return _headed(frame.reset_index(drop=frame.index.name is None))


def _workbook(path: Path) -> list[pd.DataFrame]:
    return list(
        pd.read_excel(path, sheet_name=None, header=None, dtype=object, engine="openpyxl").values()
    )


_READERS = {
    ".npz": _npz,
    ".mat": _mat,
    ".parquet": _parquet,
    ".pq": _parquet,
    ".xlsx": _workbook,
    ".xlsm": _workbook,
}
