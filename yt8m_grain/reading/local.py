"""The local source: files that the kernel reads by position."""

import contextlib
import os
import weakref
from collections.abc import Callable

import numpy as np

from yt8m_grain.format.index import Numbers
from yt8m_grain.reading.source import Origin, Places, Ranges, Route
from yt8m_grain.runtime import machine

# One more read costs about as much as copying this many bytes.
_GAP_BYTES = 2**14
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
    """

    def __init__(self, count: int, path_of: Callable[[int], str]) -> None:
        self._path_of = path_of
        self._strings: dict[int, np.ndarray] = {}
        self._addresses = np.zeros(count, np.int64)
        self._descriptors = np.full(count, -1)
        self._kept: dict[int, int] = {}
        weakref.finalize(self, _close_all, self._kept).atexit = False

    def gaps(self, owners: Numbers, route: Route) -> Numbers:
        return np.full(len(owners), _GAP_BYTES)

    def locate(self, ranges: Ranges, route: Route) -> Places:
        files = ranges.owners
        closed = files[self._descriptors[files] < 0]
        if len(closed):
            self._prepare(closed)
        places = Places.nowhere(len(files))
        places.table["origin"] = Origin.LOCAL.value
        places.table["descriptor"] = self._descriptors[files]
        places.table["path"] = self._addresses[files]
        return places

    def reject(self, owners: Numbers) -> None:
        """Makes the next read open the path again, in case the file has been replaced."""
        self._descriptors[owners] = -1

    def _prepare(self, closed: Numbers) -> None:
        """Notes the paths of these files for the kernel, and opens a few of them for good."""
        for file in set(closed[self._addresses[closed] == 0].tolist()):
            string = np.frombuffer(os.fsencode(self._path_of(file)) + b"\0", np.uint8)
            self._addresses[file] = self._strings.setdefault(file, string).ctypes.data
        most = min(_MOST_KEPT_OPEN, machine.descriptor_limit() // 4)
        some = closed[:: len(closed) // _OPENED_AT_ONCE + 1]
        for file in set(some.tolist()):
            if file in self._kept or len(_all_kept) < most:
                self._keep_open(file)

    def _keep_open(self, file: int) -> None:
        with contextlib.suppress(OSError):  # The read fails too, and is then explained.
            opened = os.open(self._path_of(file), os.O_RDONLY)
            kept = self._kept.setdefault(file, opened)
            if kept != opened:
                os.dup2(opened, kept, inheritable=False)
                os.close(opened)
            _all_kept.add(kept)
            self._descriptors[file] = kept
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(kept, 0, 0, os.POSIX_FADV_RANDOM)  # No read-ahead.


def _close_all(kept: dict[int, int]) -> None:
    for descriptor in kept.values():
        _all_kept.discard(descriptor)
        os.close(descriptor)
