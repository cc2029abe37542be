"""This process's use of the cache: what it may still add, and the pieces on their way there."""

import atexit
import contextlib
import enum
import functools
import os
import queue
import shutil
import threading
import time
import weakref
from pathlib import Path

import numpy as np

from yt8m_grain.errors import DataError, explained, tell
from yt8m_grain.reading import cache_files
from yt8m_grain.stores import files, ranges

# Pieces that have arrived wait in memory for the disk. Beyond this, no more are fetched.
_QUEUE_BYTES = 2**29
_SURVEY_SECONDS = 30.0
_EXIT_SECONDS = 1.0


class Refusal(enum.Enum):
    NO_ROOM = "The disk or the write queue is full, so the rows are read straight."
    BUSY = "Many pieces are in flight, so this one can be fetched a little later."


class Cache:
    """A folder that may hold up to `limit` bytes. No failure of its disk raises an error."""

    def __init__(self, cache_dir: files.PathLike | None, cache_bytes: int | None) -> None:
        self.root = cache_files.root_of(cache_dir)
        self._asked = cache_bytes
        if files.is_remote(self.root):
            raise DataError(f"cache_dir is {self.root}. Give a folder on this host.")
        self._room, self._next_survey, self._pause = 0, 0.0, _SURVEY_SECONDS
        self._written, self.has_failed = 0, False
        self._claimed: set[str] = set()

    @functools.cached_property
    def limit(self) -> int:
        if self._asked is not None:
            return self._asked
        held = sum(holding.size for holding in cache_files.holdings(self.root))
        for place in (Path(self.root), *Path(self.root).parents):
            with contextlib.suppress(OSError):
                return (shutil.disk_usage(place).free + held) // 2
        return 0

    @functools.cached_property
    def _ceiling(self) -> int:
        """The most that the folder may hold. A job with a larger limit may have left more in it
        than ours, and we evict only to make room for what we write.
        """
        return max(self.limit, sum(holding.size for holding in cache_files.holdings(self.root)))

    def claim(self, index_hash: str, source: str) -> str:
        """The folder of a dataset's pieces, which are not evicted while this object lives."""
        folder = cache_files.folder_of(self.root, index_hash)
        try:
            if folder not in self._claimed:
                self._claimed.add(folder)
                weakref.finalize(self, cache_files.claim(folder, source).close).atexit = False
        except OSError as error:
            self._stop_writing(error)
        return folder

    def _reserve(self, size: int) -> bool:
        if size > self._room and time.monotonic() >= self._next_survey:
            self._next_survey = time.monotonic() + _SURVEY_SECONDS
            kept = sum(h.size for h in cache_files.holdings(self.root) if h.is_in_use)
            self._room = self.limit - kept - _traffic.in_flight - _traffic.queued
        fits = size <= self._room
        if fits:
            self._room -= size
        return fits

    def fetch(self, path: str, request: ranges.Request) -> ranges.Bundle | Refusal:
        """Starts to fetch the piece that is to be at `path`, unless it is on its way already."""
        with _traffic.lock:
            if path in _traffic.pieces:
                return _traffic.pieces[path]
            if _traffic.queued >= _QUEUE_BYTES:
                return Refusal.NO_ROOM
            if _traffic.in_flight >= ranges.MAX_BYTES // 2:
                return Refusal.BUSY
            if not self._reserve(request.size):
                return Refusal.NO_ROOM
            bundle = ranges.Bundle([request], functools.partial(self._arrived, path, request))
            _traffic.pieces[path] = bundle
            _traffic.in_flight += request.size
        try:
            bundle.send()
        except Exception as error:  # Other threads may be waiting for this piece too.
            request.error = error
            bundle.count_off(request)
        return bundle

    def _arrived(self, path: str, request: ranges.Request) -> None:
        with _traffic.lock:
            _traffic.in_flight -= request.size
            if request.data is None or not _traffic.enqueue(self, path, request.data):
                _traffic.pieces.pop(path, None)
                self._room += request.size

    def keep(self, path: str, data: np.ndarray) -> None:
        """Queues bytes that were fetched otherwise, if there is room for them."""
        with _traffic.lock:
            if self._reserve(len(data)):
                _traffic.enqueue(self, path, data)

    def discard(self, path: str) -> None:
        """Removes a piece that is damaged, which makes room to fetch it again."""
        cache_files.remove(path)
        self._room += int(path.removesuffix(".piece").rpartition("-")[2]) * (not self.has_failed)

    def write(self, path: str, data: np.ndarray) -> None:
        try:
            spare = min(self.limit // 64, self._written // 8)
            if not cache_files.store(path, data, self._ceiling, spare, recount=not self._written):
                self._room = 0  # Other processes have filled it.
            self._written += len(data)
        except OSError as error:
            self._stop_writing(error)

    def _stop_writing(self, error: OSError) -> None:
        if not self.has_failed:
            tell(
                f"yt8m-grain: the cache in {self.root} cannot be written, so rows that it lacks "
                f"are read from their source: {explained(error, 'Set cache_dir to a folder.')}"
            )
        self.has_failed = True
        self._pause = self._pause * (2 if self._room else 1)
        self._room, self._next_survey = 0, time.monotonic() + self._pause


class _Traffic:
    """The pieces of all caches that are in flight or queued, and the thread that writes them."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.lock = threading.Condition()
        self.pieces: dict[str, ranges.Bundle] = {}
        self.in_flight = self.queued = 0
        self._queue: queue.SimpleQueue[tuple[Cache, str, np.ndarray]] = queue.SimpleQueue()

    def enqueue(self, cache: Cache, path: str, data: np.ndarray) -> bool:
        """Queues a write. Returns False if there is no thread for it, and none can be started."""
        if not self.queued:
            try:
                threading.Thread(target=self._write, name="yt8m-grain-cache", daemon=True).start()
            except RuntimeError:
                return False
        self.queued += len(data)
        self._queue.put((cache, path, data))
        return True

    def _write(self) -> None:
        while True:
            cache, path, data = self._queue.get()
            cache.write(path, data)
            with self.lock:
                self.pieces.pop(path, None)
                self.queued -= len(data)
                if not self.queued:
                    return self.lock.notify_all()


_traffic = _Traffic()


def on_its_way(path: str) -> ranges.Bundle | None:
    return _traffic.pieces.get(path)


@atexit.register
def flush(seconds: float = _EXIT_SECONDS) -> bool:
    """Waits up to this long for the queued writes, and returns whether they are done."""
    with _traffic.lock:
        return _traffic.lock.wait_for(lambda: not _traffic.queued, seconds)
