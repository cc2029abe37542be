"""The cache's files, which all the processes of a host share.

Each dataset has a folder, named after the hash of its index. A process that uses the dataset holds
a shared lock on the file `source` there. Pieces are written under an exclusive lock on the cache's
counter, and appear by a rename. Nothing is synced, because all that is read is checked.
"""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
import platformdirs

from yt8m_grain.stores import files

_FOLDER = re.compile(r"yt8m-grain-v1-[0-9a-f]{32}")
_PIECE = re.compile(r"[0-9a-f]{32}-\d+-(\d+)\.piece")
_COUNTER, _DRAFT, _SOURCE = "yt8m-grain-v1.counter", "yt8m-grain-v1.draft", "source"


class Holding(NamedTuple):
    """What the cache has of one dataset."""

    folder: str
    source: str
    pieces: dict[str, int]  # The size of each, by name.
    last_opened: float
    is_in_use: bool

    @property
    def size(self) -> int:
        return sum(self.pieces.values())


def root_of(cache_dir: files.PathLike | None) -> str:
    return files.normalize(cache_dir or platformdirs.user_cache_dir("yt8m-grain"))


def folder_of(root: str, index_hash: str) -> str:
    return f"{root}/yt8m-grain-v1-{index_hash}"


def piece_path(folder: str, file_hash: str, start: int, size: int) -> str:
    return f"{folder}/{file_hash}-{start}-{size}.piece"


def claim(folder: str, source: str) -> IO[bytes]:
    """Marks a dataset as in use, for as long as the returned file is open."""
    os.makedirs(folder, exist_ok=True)
    file = _open(f"{folder}/{_SOURCE}")
    try:
        fcntl.flock(file, fcntl.LOCK_SH)  # This waits only while another process tests the lock.
        file.truncate(file.write(os.fsencode(source)))
    except OSError:
        file.close()
        raise
    return file


def _open(path: str) -> IO[bytes]:
    return open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0)


def holdings(root: str) -> list[Holding]:
    """Every dataset in the cache, starting with the one that was opened longest ago."""
    found = []
    for name in filter(_FOLDER.fullmatch, names_in(root)):
        folder = f"{root}/{name}"
        source, opened = "", 0.0
        with contextlib.suppress(OSError), open(f"{folder}/{_SOURCE}", "rb") as file:
            source = file.read(4096).decode(errors="replace")
            opened = os.fstat(file.fileno()).st_mtime
        matches = filter(None, map(_PIECE.fullmatch, names_in(folder)))
        pieces = {match[0]: int(match[1]) for match in matches}
        found.append(Holding(folder, source, pieces, opened, _is_in_use(folder)))
    return sorted(found, key=lambda holding: holding.last_opened)


def _is_in_use(folder: str) -> bool:
    try:
        # On NFS, an exclusive lock needs a file that is open for writing.
        with open(f"{folder}/{_SOURCE}", "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not unlock a forked child's copy.
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


@contextlib.contextmanager
def _counter(root: str) -> Iterator[IO[bytes]]:
    with _open(f"{root}/{_COUNTER}") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield file
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not unlock a forked child's copy.


def store(path: str, data: np.ndarray, limit: int, spare: int, recount: bool) -> bool:
    """Writes a piece, unless the cache would then hold more than `limit` bytes.

    If it must evict, it frees `spare` bytes more, for the pieces that follow.

    The counter spares listing the cache for each piece. A kill or a deleted piece leaves it too
    high, so the files are counted again before anything is evicted or refused.
    """
    folder = os.path.dirname(path)
    root = os.path.dirname(folder)
    os.makedirs(folder, exist_ok=True)
    with _counter(root) as counter:
        if os.path.exists(path):
            return True
        text = counter.read(20)
        held = int(text) if text.isdigit() and not recount else limit
        if held + len(data) > limit:
            held = _evict(root, limit - len(data), spare)
        fits = held + len(data) <= limit
        if fits:
            held += len(data)
        os.pwrite(counter.fileno(), b"%020d" % held, 0)
        if fits:
            try:
                with open(f"{root}/{_DRAFT}", "wb") as file:
                    file.write(data.data)
                os.replace(file.name, path)
            finally:
                remove(f"{root}/{_DRAFT}")
        return fits


def _evict(root: str, most: int, spare: int) -> int:
    """If over `most` bytes are held, removes pieces of unused datasets. Returns what is left."""
    found = holdings(root)
    held = sum(holding.size for holding in found)
    if held > most:
        for holding in found:
            for name, size in () if holding.is_in_use else holding.pieces.items():
                if held > most - spare and remove(f"{holding.folder}/{name}"):
                    held -= size
    return held


def remove(path: str) -> bool:
    with contextlib.suppress(OSError):
        os.remove(path)
        return True
    return False


def clear(root: str) -> int:
    """Deletes our own files and no others, and returns the bytes that the pieces took."""
    found = holdings(root)
    for holding in found:
        for name in [*holding.pieces, *([] if holding.is_in_use else [_SOURCE])]:
            files.remove(f"{holding.folder}/{name}")
        with contextlib.suppress(OSError):  # It is in use, or holds someone else's files.
            os.rmdir(holding.folder)
    for name in (_COUNTER, _DRAFT):
        files.remove(f"{root}/{name}")
    return sum(holding.size for holding in found)
