"""Local and `gs://` files behind one interface, and writes that appear whole or not at all."""

import contextlib
import errno
import fcntl
import glob
import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import fsspec
import xxhash

from yt8m_grain.errors import DataError, missing_extra

PathLike = str | os.PathLike[str]
Listing = dict[str, dict[str, Any]]


def is_remote(path: str) -> bool:
    return path.startswith("gs://")


def normalize(path: PathLike) -> str:
    """An absolute local path, or a bucket URL with no trailing slash."""
    path = os.fsdecode(path)
    if is_remote(path):
        return path.rstrip("/")
    if "://" in path:
        raise DataError(f"{path} is neither a local path nor a gs:// URL. Copy it to one of those.")
    return os.path.abspath(os.path.expanduser(path))


def filesystem(path: str) -> Any:
    if not is_remote(path):
        return fsspec.filesystem("file")
    try:
        from yt8m_grain.stores.buckets import connect
    except ImportError as error:
        raise missing_extra(f"Reaching {path}", "gcs", error) from None
    return connect()


def split_paths(paths: Any) -> list[str]:
    """One path, a comma-separated string or a list of these, as normalized paths."""
    if isinstance(paths, Mapping):
        raise DataError(f"The paths are the mapping {paths!r:.200}. Give a list of them.")
    if not isinstance(paths, str | bytes | os.PathLike):
        return [path for entry in paths for path in split_paths(entry)]
    parts, found = os.fsdecode(paths).split(","), []
    while parts:
        count = next((n for n in range(min(len(parts), 9), 1, -1) if _is_one_name(parts[:n])), 1)
        path, parts = ",".join(parts[:count]), parts[count:]
        if path.strip():
            found.append(normalize(path if os.path.exists(path) else path.strip()))
    return found


def _is_one_name(parts: list[str]) -> bool:
    """Whether the commas between these parts are in the names of local files or folders."""
    path = os.path.expanduser(",".join([*parts[:-1], parts[-1].partition("/")[0]]).lstrip())
    return os.path.exists(path) or bool(expand(path))


def expand(pattern: str) -> list[str]:
    """The local paths that match a glob. A leading folder that exists is taken literally."""
    pattern = os.path.abspath(pattern)
    root = next(str(folder) for folder in Path(pattern, "_").parents if os.path.isdir(folder))
    rest = os.path.relpath(pattern, root)
    found = glob.glob(rest, root_dir=root, recursive=True, include_hidden=True)
    return [os.path.join(root, name) for name in found]


def listing(folder: str) -> Listing:
    """fsspec's details of each entry of `folder`, by name. Empty if there is no such folder."""
    fs = filesystem(folder)
    if not is_remote(folder) and not fs.isdir(folder):
        return {}
    try:
        entries = fs.ls(folder, detail=True)
    except FileNotFoundError:
        return {}
    itself = folder.removeprefix("gs://")
    paths = {entry["name"].rstrip("/"): entry for entry in entries}
    return {os.path.basename(path): entry for path, entry in paths.items() if path != itself}


def open_file(path: str) -> Any:
    """The file, open for reading bytes."""
    return filesystem(path).open(path, "rb")


def size(path: str) -> int | None:
    """The file's size, or None if there is no such file."""
    return filesystem(path).size(path) if filesystem(path).isfile(path) else None


def read(path: str) -> bytes:
    return filesystem(path).cat_file(path)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        filesystem(path).rm_file(path)


def rename(source: str, target: str) -> None:
    if is_remote(source):
        filesystem(source).cp_file(source, target)
        remove(source)
    else:
        os.replace(source, target)


def digest(path: str) -> str:
    """The file's XXH3-128, which keeps up with any disk."""
    hasher = xxhash.xxh3_128()
    with filesystem(path).open(path, "rb") as file:
        while block := file.read(2**24 if is_remote(path) else 2**18):
            hasher.update(block)
    return hasher.hexdigest()


@contextlib.contextmanager
def draft(folder: str) -> Iterator[str]:
    """A local path to write, then to `publish` in or near `folder`. Removed on leaving."""
    if is_remote(folder) and os.path.isdir("/proc/self/fd"):
        # A file with no name leaves nothing on the local disk, even after SIGKILL.
        with tempfile.TemporaryFile() as file:
            yield f"/proc/self/fd/{file.fileno()}"
        return
    folder = tempfile.gettempdir() if is_remote(folder) else folder
    path = f"{folder}/.{uuid.uuid4().hex}.draft"
    try:
        yield path
    finally:
        remove(path)


def publish(local: str, target: str) -> None:
    """Makes a draft appear at `target` in one step that survives a power cut."""
    if is_remote(target):
        filesystem(target).put_checked(local, target)
        return
    _sync(local)
    os.replace(local, target)
    _sync(os.path.dirname(target))


@contextlib.contextmanager
def replacing(target: str, drafts: str | None = None) -> Iterator[str]:
    """A local path whose content becomes `target` if the block ends without an error."""
    folder = drafts or os.path.dirname(target)
    if os.path.isdir(target):  # Said now, not after the hours that the content may take.
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), target)
    if not is_remote(folder):
        os.makedirs(folder, exist_ok=True)
    with draft(folder) as local:
        yield local
        publish(local, target)


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    """Holds a local folder's lock, or raises `BlockingIOError`. A kill releases it.

    The lock is on a regular file, because NFS does not share a directory's lock between machines.
    """
    path = f"{folder}/.yt8m-grain.lock"
    while True:
        with open(path, "ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last holder may have removed the file between our opening and our locking it.
            if os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(file.fileno())):
                try:
                    yield
                    return
                finally:
                    remove(path)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
