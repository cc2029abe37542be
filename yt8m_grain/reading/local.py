"""Files that the kernel reads, kept open as far as the process's descriptor limit allows."""

import contextlib
import os
import weakref
from collections.abc import Callable

import numpy as np
from jaxtyping import Int64

from yt8m_grain.runtime import machine

# Opening is slow on a network mount, so a single batch does not wait for many files.
_OPENED_AT_ONCE = 16
_everyone: set[int] = set()


class OpenFiles:
    """Numbered files. The kernel opens those that are not kept open, for one read at a time.

    None is closed to make room, which gains nothing under a random order. So no descriptor is ever
    closed while a thread reads from it, and there is no lock for a forked child to inherit.
    """

    def __init__(self, count: int, path_of: Callable[[int], str]) -> None:
        self._path_of = path_of
        self._strings: dict[int, np.ndarray] = {}
        self._addresses, self._descriptors = np.zeros(count, np.int64), np.full(count, -1)
        self._kept: dict[int, int] = {}
        weakref.finalize(self, _close_all, self._kept).atexit = False

    def direct(self, reads: np.ndarray, which: np.ndarray, files: Int64[np.ndarray, " R"]) -> None:
        """Points `reads[which]` at these files."""
        closed = files[self._descriptors[files] < 0]
        for file in dict.fromkeys(closed[:: len(closed) // _OPENED_AT_ONCE + 1].tolist()):
            if len(_everyone) < machine.descriptor_limit() // 2 - 32:
                self._keep(file)
        reads["descriptor"][which] = self._descriptors[files]
        for file in set(closed[self._addresses[closed] == 0].tolist()):
            string = np.frombuffer(os.fsencode(self._path_of(file)) + b"\0", np.uint8)
            self._addresses[file] = self._strings.setdefault(file, string).ctypes.data
        reads["path"][which] = self._addresses[files]

    def _keep(self, file: int) -> None:
        with contextlib.suppress(OSError):  # The read fails too, and is then explained.
            opened = os.open(self._path_of(file), os.O_RDONLY)
            if (kept := self._kept.setdefault(file, opened)) != opened:
                os.dup2(opened, kept, inheritable=False)
                os.close(opened)
            _everyone.add(kept)
            self._descriptors[file] = kept

    def refresh(self, file: int) -> None:
        """Makes the next read open the path again, in case the file has been replaced."""
        self._descriptors[file] = -1


def _close_all(kept: dict[int, int]) -> None:
    for descriptor in kept.values():
        _everyone.discard(descriptor)
        os.close(descriptor)
