"""The local source: files that the kernel reads by position."""

import contextlib
import mmap
import os
import weakref
from collections.abc import Callable

import numpy as np

from yt8m_grain.format import spread
from yt8m_grain.format.index import Numbers
from yt8m_grain.reading.kernel.tables import PAGE_BYTES, SourceKind
from yt8m_grain.reading.sources.places import Places
from yt8m_grain.runtime import machine, mappings

# One more read costs about as much as copying this many bytes.
GAP_BYTES = 2**14
# Opening is slow on a network mount, so a single batch does not wait for many files.
_OPENED_AT_ONCE = 16
# `select` fails on descriptors from 1,024 on, so we leave most of the low ones to the user.
_MOST_KEPT_OPEN = 256
# The descriptors of all local sources, since the limit is the process's.
_all_kept: set[int] = set()


class LocalSource:
    """Numbered files. The kernel opens those that are not kept open, for one read at a time.

    None is closed to make room, which gains nothing under a random order. So no descriptor is ever
    closed while a thread reads from it, and there is no lock for a forked child to inherit.

    Under a random order, the page cache keeps almost nothing of data that is larger than the
    memory, and filling it costs four times the CPU. So as many files as fit go through it, and stay
    there. The others are read directly.

    Args:
        count: The count of the files.
        path_of: Gives the path of a file.
        direct_share: The share of them that is to be read past the page cache.
    """

    def __init__(self, count: int, path_of: Callable[[int], str], direct_share: float) -> None:
        # In the spread order, so that any run of files has that share.
        self._is_direct = spread.slots(count) < direct_share * count
        self._direct_folders: dict[str, bool] = {}
        self._path_of = path_of
        self._strings: dict[int, np.ndarray] = {}
        self._addresses = np.zeros(count, np.int64)
        self._descriptors = np.full(count, -1)
        self._kept: dict[int, int] = {}
        weakref.finalize(self, _close_all, self._kept).atexit = False

    def locate(self, files: Numbers) -> Places:
        closed = files[self._descriptors[files] < 0]
        if len(closed):
            self._prepare(closed)
        places = Places.nowhere(len(files))
        places.table["origin"] = SourceKind.LOCAL.value
        places.table["descriptor"] = self._descriptors[files]
        places.table["is_direct"] = self._is_direct[files]
        places.table["path"] = self._addresses[files]
        return places

    def reject(self, owners: Numbers) -> None:
        """Makes the next read open the path again, through the page cache."""
        self._is_direct[owners] = False
        self._descriptors[owners] = -1

    def _prepare(self, closed: Numbers) -> None:
        """Notes the paths of these files for the kernel, and opens a few of them for good."""
        for file in set(closed[self._addresses[closed] == 0].tolist()):
            path = self._path_of(file)
            if self._is_direct[file] and not self._allows_direct(path):
                self._is_direct[file] = False
            string = np.frombuffer(os.fsencode(path) + b"\0", np.uint8)
            self._addresses[file] = self._strings.setdefault(file, string).ctypes.data
        most = min(_MOST_KEPT_OPEN, machine.descriptor_limit() // 4)
        some = closed[:: len(closed) // _OPENED_AT_ONCE + 1]
        for file in set(some.tolist()):
            if file in self._kept or len(_all_kept) < most:
                self._keep_open(file)

    def _allows_direct(self, path: str) -> bool:
        folder = os.path.dirname(path)
        if folder not in self._direct_folders:
            self._direct_folders[folder] = _can_read_directly(path)
        return self._direct_folders[folder]

    def _keep_open(self, file: int) -> None:
        with contextlib.suppress(OSError):  # The read fails too, and is then explained.
            flags = os.O_DIRECT if self._is_direct[file] else 0
            opened = os.open(self._path_of(file), os.O_RDONLY | flags)
            kept = self._kept.setdefault(file, opened)
            if kept != opened:
                os.dup2(opened, kept, inheritable=False)
                os.close(opened)
            _all_kept.add(kept)
            self._descriptors[file] = kept
            if flags and not self._is_direct[file]:  # Another thread has just rejected it.
                self._descriptors[file] = -1
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(kept, 0, 0, os.POSIX_FADV_RANDOM)  # No read-ahead.


def _can_read_directly(path: str) -> bool:
    """Some local file systems refuse it, and some disks need more than a page, so it is tried."""
    if not (hasattr(os, "O_DIRECT") and mappings.is_local_folder(os.path.dirname(path))):
        return False
    page = mmap.mmap(-1, PAGE_BYTES)  # Unlike an array, this is aligned.
    try:
        with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
            os.preadv(file.fileno(), [page], PAGE_BYTES)
    except OSError:
        return False
    return True


def _close_all(kept: dict[int, int]) -> None:
    for descriptor in kept.values():
        _all_kept.discard(descriptor)
        os.close(descriptor)
