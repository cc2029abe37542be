"""Local and remote files behind one interface, and writes that appear whole or not at all."""

import contextlib
import errno
import fcntl
import fnmatch
import glob
import io
import os
import re
import stat
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import xxhash

from yt8m_grain.errors import DataError, ExplainedError
from yt8m_grain.stores import client, schemes
from yt8m_grain.stores.schemes import is_remote, store_of
from yt8m_grain.stores.store import Entry, Listing
from yt8m_grain.stores.streams import Stream

PathLike = str | os.PathLike[str]
_FOLDER = Entry(0, is_folder=True)


def normalize(path: PathLike) -> str:
    """An absolute local path, or a URL with no trailing slash."""
    path = os.fsdecode(path)
    schemes.check_known(path)
    return path.rstrip("/") if is_remote(path) else os.path.abspath(os.path.expanduser(path))


def check_writable(path: str) -> None:
    if is_remote(path) and not store_of(path).is_writable:
        raise DataError(
            f"{path} is on a web server, which is only read. Give a folder or a bucket."
        )


def check_holds_runs(path: str) -> None:
    if is_remote(path) and not store_of(path).holds_runs:
        raise DataError(
            f"{path} cannot be a run folder, because Orbax keeps checkpoints only on a disk or in "
            "Cloud Storage. Give a folder that all hosts share, and copy it afterwards."
        )


def split_paths(paths: Any) -> list[str]:
    """One path, a comma-separated string or a list of these, as normalized paths."""
    if isinstance(paths, Mapping):
        raise DataError(f"The paths are the mapping {paths!r:.200}. Give a list of them.")
    if not isinstance(paths, str | bytes | os.PathLike):
        return [path for entry in paths for path in split_paths(entry)]
    parts = os.fsdecode(paths).split(",")
    found = []
    while parts:
        count = next((n for n in range(min(len(parts), 9), 1, -1) if _is_one_name(parts[:n])), 1)
        path = ",".join(parts[:count])
        parts = parts[count:]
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


def matching(pattern: str) -> Listing:
    """The files and folders that a local or remote glob matches, by their whole paths."""
    if not is_remote(pattern):
        found = {path: entry(path) for path in expand(pattern)}
        return {path: details for path, details in found.items() if details}
    prefix = re.split(r"[*?\[]", pattern)[0]
    folder = prefix.rpartition("/")[0] + "/"
    parts = pattern.removeprefix(folder).split("/")
    matches = {}
    for rest, details in _entries(prefix, is_recursive=len(parts) > 1 or "**" in parts).items():
        names = (prefix + rest).removeprefix(folder).split("/")
        for depth in range(1, len(names) + 1):
            if _is_match(names[:depth], parts):
                is_file = depth == len(names) and not details.is_folder
                matches[folder + "/".join(names[:depth])] = details if is_file else _FOLDER
    return matches


def _is_match(names: list[str], parts: list[str]) -> bool:
    if not names or not parts:
        return not names and not parts
    if parts[0] == "**":
        return any(_is_match(names[skipped:], parts[1:]) for skipped in range(len(names) + 1))
    return fnmatch.fnmatchcase(names[0], parts[0]) and _is_match(names[1:], parts[1:])


def _entries(prefix: str, is_recursive: bool) -> Listing:
    try:
        found = store_of(prefix).entries(prefix, is_recursive)
    except FileNotFoundError:
        return {}
    # Some tools mark a folder with an empty object whose name ends in a slash.
    return {name.rstrip("/"): _FOLDER if name.endswith("/") else found[name] for name in found}


def listing(folder: str) -> Listing:
    """The entries of `folder`, by name. Empty if there is no such folder."""
    if is_remote(folder):
        return {name: details for name, details in _entries(f"{folder}/", False).items() if name}
    names = os.listdir(folder) if os.path.isdir(folder) else []
    # A broken link is listed too, so that reading it fails and says so.
    return {name: entry(f"{folder}/{name}") or Entry(0) for name in names}


def listing_if_allowed(folder: str) -> Listing | None:
    """As `listing`, but None if the store cannot list or does not let us."""
    try:
        return listing(folder)
    except ExplainedError as error:
        if error.status in (401, 403, 405):
            return None
        raise


def entry(path: str) -> Entry | None:
    """The details of a file or of a local folder, or None if there is neither."""
    try:
        if is_remote(path):
            return store_of(path).stat(path) if path.count("/") > 2 else None
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    stamp = f"{status.st_mtime_ns}/{status.st_ctime_ns}"
    return Entry(status.st_size, stamp, stat.S_ISDIR(status.st_mode))


def size(path: str) -> int | None:
    """The file's size, or None if there is no such file."""
    details = entry(path)
    return None if details is None or details.is_folder else details.size


def open_file(path: str, size: int | None = None, stays_on_host: bool = False) -> Any:
    """The file, open for reading bytes from start to end.

    Args:
        path: The file.
        size: Its size, if that is known. A remote read that ends early is then completed.
        stays_on_host: Whether a web server's redirects are refused.
    """
    if not is_remote(path):
        return open(path, "rb")
    return io.BufferedReader(Stream(store_of(path, stays_on_host).reading(path), size))


def open_seekable(path: str) -> Any:
    """As `open_file`, for a reader that seeks. A remote file is held in memory."""
    return io.BytesIO(read(path)) if is_remote(path) else open(path, "rb")


def read(path: str) -> bytes:
    if is_remote(path):
        return client.send(store_of(path).reading(path)).body
    return Path(path).read_bytes()


def write(path: str, data: bytes) -> None:
    with replacing(path) as local:
        Path(local).write_bytes(data)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        if is_remote(path):
            store_of(path).remove(path)
        else:
            os.remove(path)


def rename(source: str, target: str) -> None:
    if is_remote(source):
        store_of(source).copy(source, target)
        remove(source)
    else:
        os.replace(source, target)


def digest(path: str, expected: str | None = None) -> str:
    """The file's XXH3-128. If a remote file's is not `expected`, it is fetched once more."""
    hasher = xxhash.xxh3_128()
    with open_file(path) as file:
        for block in iter(lambda: file.read(2**18), b""):
            hasher.update(block)
    is_doubtful = is_remote(path) and expected not in (None, hasher.hexdigest())
    return digest(path) if is_doubtful else hasher.hexdigest()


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
        with open(local, "rb") as file:
            store_of(target).upload(file, os.path.getsize(local), target)
        return
    _sync(local)
    os.replace(local, target)
    _sync(os.path.dirname(target))


@contextlib.contextmanager
def replacing(target: str, drafts: str | None = None) -> Iterator[str]:
    """A local path whose content becomes `target` if the block ends without an error."""
    folder = drafts or os.path.dirname(target)
    check_writable(target)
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
