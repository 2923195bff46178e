"""The safetensors container of twins and data sets."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from neuroenvs import files
from neuroenvs.files import PathLike

FORMAT_VERSION = 3

Tensors: TypeAlias = dict[str, NDArray[Any]]


def write(path: PathLike, kind: str, header: dict[str, Any], tensors: Tensors) -> None:
    """Save tensors with a JSON header, under the current format version."""
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    header = json.loads(json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **header}))
    header["sha256"] = _digest(header, tensors)
    content = safetensors.numpy.save(tensors, metadata={"neuroenvs": json.dumps(header)})
    with files.writing(path, kind) as temporary:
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
