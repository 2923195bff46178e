"""Writing a file whole, and never in the place of one that cannot be made again.

A twin, a data set and a picture show their kind in their first bytes. A plan, a robot file, C
source and a video look like the user's own recordings and work. Such a file is replaced only if the
cache holds the digest of its content, which says that it was written here and not changed since.
"""

import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

import platformdirs

PathLike: TypeAlias = str | os.PathLike[str]

_STORED = re.compile(rb'.{8}\{.*?"neuroenvs":.*?"kind\\": \\"([a-z ]+)', re.DOTALL)
_PICTURE = re.compile(rb"\x89PNG|GIF8")


def cache_folder() -> Path:
    """`NEUROENVS_CACHE`, or the user's cache. Raises OSError for a user who has no home."""
    if given := os.environ.get("NEUROENVS_CACHE"):
        return Path(given)
    with suppress(RuntimeError):
        if (folder := platformdirs.user_cache_path("neuroenvs")).is_absolute():
            return folder
    raise FileNotFoundError("there is no home folder for the cache")


def stored_kind(path: PathLike) -> str | None:
    """Whether a file is a "twin" or a "data set", even if it is damaged past its first bytes."""
    found = _STORED.match(_head(path))
    return found[1].decode() if found else None


def check_writable(path: PathLike, kind: str) -> Path:
    """Fail now, rather than after long work, if no file of this `kind` may be put at `path`."""
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if not (folder := path.resolve().parent).is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {folder} does not exist")
    if path.exists() and not path.is_file():
        raise OSError(f"cannot write {path}: it is a pipe or a device, not a file")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"cannot write {path}: it is read-only")
    if path.exists() and path.stat().st_size and not _is_a(kind, path):
        found = stored_kind(path)
        own = "" if kind in ("twin", "data set") else " as neuroenvs wrote it"
        what = f"holds a {found}" if found else f"is there, and is not a {kind}{own}"
        raise FileExistsError(f"cannot write {path}: it {what}. Remove it, or name another file")
    with _beside(path):
        return path


def unused(path: Path, tag: str) -> Path:
    """`path`, with the tag put before its suffix as often as it takes to name no existing file."""
    while path.exists():
        path = path.with_suffix(f".{tag}{path.suffix}")
    return path


@contextmanager
def writing(path: PathLike, kind: str) -> Iterator[Path]:
    """As `replacing`, for a file of the user's, which takes the place of its own kind only."""
    with replacing(path := check_writable(path, kind)) as temporary:
        yield temporary
    if not _is_a(kind, path):
        with suppress(OSError):  # Without a cache, the file has to be removed to be written again.
            (record := _record(kind, path)).parent.mkdir(parents=True, exist_ok=True)
            record.touch()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only if the block succeeds."""
    with _beside(path) as temporary:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path.resolve())  # Write through a link, not over it.


@contextmanager
def _beside(path: Path) -> Iterator[Path]:
    """A new empty file in the same folder, which the same people may use as any file at `path`."""
    name = f".{path.stem[:100]}-{secrets.token_hex(4)}{path.suffix}"
    temporary = path.resolve().with_name(name)
    try:
        try:
            temporary.touch(0o600 if path.exists() else 0o666, exist_ok=False)
        except OSError as error:
            cause = f"{error.strerror} in {temporary.parent}"
            raise type(error)(f"cannot write {path}: {cause}") from None
        if path.exists():
            _copy_access(path, temporary)
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def _copy_access(source: Path, target: Path) -> None:
    old, new = source.stat(), target.stat()
    if old.st_gid != new.st_gid:
        try:
            os.chown(target, -1, old.st_gid)
        except OSError:
            raise PermissionError(
                f"cannot write {source}: its group would change, since you are not in it"
            ) from None
    shutil.copystat(source, target)  # With the mode comes any access control list.
    if old.st_uid != new.st_uid:
        with suppress(OSError):  # Only root can give a file away.
            os.chown(target, old.st_uid, -1)


def _head(path: PathLike) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(4096)


def _is_a(kind: str, path: Path) -> bool:
    if found := stored_kind(path):
        return found == kind
    if kind == "picture" and _PICTURE.match(_head(path)):
        return True
    try:
        return _record(kind, path).exists()
    except OSError:
        return False


def _record(kind: str, path: Path) -> Path:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(kind.encode()))
    return cache_folder() / "written" / digest.hexdigest()
