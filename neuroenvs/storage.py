"""Files: atomic writes, and the safetensors container of twins and data sets."""

import hashlib
import json
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

FORMAT_VERSION = 2

PathLike: TypeAlias = str | os.PathLike[str]
Tensors: TypeAlias = dict[str, NDArray[Any]]


def check_writable(path: PathLike, kind: str | None = None) -> Path:
    """Fail now, rather than after long work, if no file of this `kind` may be put at `path`.

    A twin replaces only a twin, and a picture or a table replaces no twin or data set.
    """
    path = Path(path)
    folder = path.resolve().parent
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if not folder.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {folder} does not exist")
    if path.exists() and not path.is_file():
        raise OSError(f"cannot write {path}: it is a pipe or a device, not a file")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"cannot write {path}: it is read-only")
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror} in {folder}") from None
    filled = kind != "data set" and path.exists() and path.stat().st_size
    if filled and (found := kind_of(path)) != kind:
        what = f"holds a {found}" if found else "is there, and is not a twin"
        raise FileExistsError(f"cannot write {path}: it {what}. Remove it, or name another file")
    return path


def kind_of(path: PathLike) -> str | None:
    """Whether a file is a "twin" or a "data set", even if it is damaged past its first bytes."""
    with Path(path).open("rb") as file:
        found = re.match(rb'.{8}\{.*?"neuroenvs":.*?"kind\\": \\"([a-z ]+)', file.read(4096), re.S)
    return found[1].decode() if found else None


def unused(path: Path, tag: str) -> Path:
    """`path`, with the tag put before its suffix as often as it takes to name no existing file."""
    while path.exists():
        path = path.with_suffix(f".{tag}{path.suffix}")
    return path


@contextmanager
def replacing(path: PathLike, kind: str | None = None) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only if the block succeeds."""
    path = check_writable(path, kind).resolve()  # Write through a link, not over it.
    temporary = path.with_name(f".{path.stem[:100]}-{secrets.token_hex(4)}{path.suffix}")
    try:
        temporary.touch()
        if path.exists():
            shutil.copymode(path, temporary)  # A private file is never open to others.
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write(path: PathLike, kind: str, header: dict[str, Any], tensors: Tensors) -> None:
    """Save tensors with a JSON header, under the current format version."""
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    header = json.loads(json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **header}))
    header["sha256"] = _digest(header, tensors)
    content = safetensors.numpy.save(tensors, metadata={"neuroenvs": json.dumps(header)})
    with replacing(path, kind) as temporary:
        temporary.write_bytes(content)


@contextmanager
def reading(path: PathLike, kind: str) -> Iterator[tuple[dict[str, Any], Tensors]]:
    """Yield a file's header and tensors. Trouble with them in the block is blamed on the file."""
    header, tensors = _read(Path(path), kind)
    try:
        yield header, tensors
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged {kind} file: {error!r}") from error


def _read(path: Path, kind: str) -> tuple[dict[str, Any], Tensors]:
    if not path.is_file():
        raise FileNotFoundError(f"there is no {kind} file at {path}")
    try:
        with safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {})["neuroenvs"])
            version, found = int(header["format_version"]), header["kind"]
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated or is not a {kind} file ({error})") from None
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{path} is a safetensors file, but not a neuroenvs {kind}") from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has the newer format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}: upgrade neuroenvs"
        )
    if found != kind:
        raise ValueError(f"{path} holds a {found}, not a {kind}")
    if header.get("sha256") != _digest(header, tensors):
        raise ValueError(f"{path} is a damaged {kind} file: its checksum does not match")
    return header, tensors


def _digest(header: dict[str, Any], tensors: Tensors) -> str:
    """Version 1 covers only the tensors' bytes. Later ones cover the header and the shapes too."""
    names, content = sorted(tensors), b""
    if header["format_version"] != 1:
        shapes = [[name, tensors[name].dtype.name, tensors[name].shape] for name in names]
        content = json.dumps([header | {"sha256": None}, shapes], sort_keys=True).encode()
    return hashlib.sha256(content + b"".join(tensors[name].tobytes() for name in names)).hexdigest()
