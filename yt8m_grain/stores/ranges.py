"""Reads many ranges of remote or mounted files at once, with a bound on what is in flight."""

import asyncio
import collections
import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from yt8m_grain.runtime import threads
from yt8m_grain.stores import clients, loop, retry, schemes
from yt8m_grain.stores.failures import TransientError
from yt8m_grain.stores.retry import Attempts
from yt8m_grain.stores.store import Store

# The bytes in flight grow while requests are quick and shrink when they are slow. That way, on a
# slow line, the first batch does not share the line with later ones.
_LEAST_BYTES, _FIRST_BYTES, MAX_BYTES = 2**22, 2**25, 2**28
_QUICK_SECONDS = 3.0
_PART_BYTES = 2**23
_TICK_SECONDS = 0.02
# A straggler has taken this many times as long as usual or, if nothing is usual yet, this long.
_STRAGGLING, _FIRST_STRAGGLER_SECONDS = 2.5, 2.0
# Each request earns this share of a second request, and this many can be saved up.
_HEDGED_SHARE, _MOST_HEDGES = 0.04, 8


@dataclasses.dataclass(eq=False, slots=True)
class Request:
    """A range to read. Once it is done it has its `data` or an `error`."""

    path: str
    start: int
    stop: int
    data: np.ndarray | None = None
    error: BaseException | None = None

    @property
    def size(self) -> int:
        return self.stop - self.start

    def result(self) -> np.ndarray:
        if self.data is None:
            raise self.error or AssertionError("The request is not done.")
        return self.data


class RequestGroup:
    """Requests that are sent and awaited together. `on_done` runs in the loop's thread."""

    def __init__(
        self, requests: Sequence[Request], on_done: Callable[[], None] | None = None
    ) -> None:
        self.requests = requests
        self.done = threading.Event()
        self.is_cancelled = False
        self._left = len(requests)
        self._on_done = on_done

    def send(self) -> "RequestGroup":
        """Raises `OSError` if the store's settings are wrong, or a thread cannot be had."""
        folders = [request.path.rpartition("/")[0] for request in self.requests]
        stores = {f: schemes.store_of(f) if schemes.is_remote(f) else _Mount() for f in {*folders}}
        reads = [_Read(r, self, stores[folder]) for r, folder in zip(self.requests, folders)]
        current = loop.current()
        current.call_soon_threadsafe(lambda: _queues[current].add(reads))
        return self

    def wait(self) -> None:
        """Waits until all are done or one has failed. Whatever is left is then cancelled."""
        try:
            threads.wait(self.done)
        finally:
            self.is_cancelled = True

    def count_off(self, request: Request) -> None:
        """Notes that a request is done. The group is done after the last, or after an error."""
        self._left -= 1
        if self._left == 0 or (request.error and self._left > 0):
            self._left = 0
            try:
                if self._on_done:
                    self._on_done()
            except Exception as error:
                request.error = error
            self.done.set()

    @property
    def failed(self) -> Request | None:
        return next((request for request in self.requests if request.error), None)


@dataclasses.dataclass(eq=False, slots=True)
class _Read:
    """A request in the queue. It has two tasks if it straggles, and the first to end decides."""

    request: Request
    group: RequestGroup
    store: Store
    began: float = 0.0
    tasks: list[asyncio.Task[Any]] = dataclasses.field(default_factory=list)


class _Queue:
    """Runs requests in the order in which they came. Only the loop's thread uses it."""

    def __init__(self) -> None:
        self._waiting: collections.deque[_Read] = collections.deque()
        self._running: set[_Read] = set()
        self._most_running = clients.most_requests()
        self._bytes = 0
        self._window = _FIRST_BYTES
        self._is_ticking = False
        # The usual seconds of a read, by the bit length of its size.
        self._usual: dict[int, float] = {}
        self._hedges = 2.0

    def add(self, reads: Sequence[_Read]) -> None:
        self._waiting.extend(reads)
        self._most_running = clients.most_requests()
        self._start_some()
        if not self._is_ticking:
            self._tick()

    def _start_some(self) -> None:
        while self._waiting and len(self._running) < self._most_running:
            size = self._waiting[0].request.size
            if self._running and self._bytes + size > self._window:
                return
            read = self._waiting.popleft()
            if not read.group.is_cancelled:
                self._bytes += size
                self._running.add(read)
                read.began = time.monotonic()
                self._send(read)

    def _send(self, read: _Read) -> None:
        request = read.request
        task = asyncio.create_task(read.store.fetch(request.path, request.start, request.stop))
        task.add_done_callback(functools.partial(self._finish, read))
        read.tasks.append(task)

    def _finish(self, read: _Read, task: asyncio.Task[Any]) -> None:
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if read not in self._running:
            return
        self._running.remove(read)
        while read.tasks:
            read.tasks.pop().cancel()
        request = read.request
        self._bytes -= request.size
        if error:
            request.error = error
        else:
            request.data = np.frombuffer(task.result(), np.uint8)
            self._learn(request.size, time.monotonic() - read.began)
        read.group.count_off(request)
        if not task.cancelled() or read.group.is_cancelled:  # Otherwise Python is exiting.
            self._start_some()

    def _learn(self, size: int, seconds: float) -> None:
        change = size if seconds < _QUICK_SECONDS else -size
        self._window = min(max(self._window + change, _LEAST_BYTES), MAX_BYTES)
        kind = size.bit_length()
        self._usual[kind] = 0.9 * self._usual.get(kind, seconds) + 0.1 * seconds
        self._hedges = min(self._hedges + _HEDGED_SHARE, _MOST_HEDGES)

    def _tick(self) -> None:
        """Ends the reads that nobody waits for, and sends stragglers a second time."""
        self._is_ticking = bool(self._running)
        if self._running:
            asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        now = time.monotonic()
        for read in self._running:
            if read.group.is_cancelled:
                read.tasks[0].cancel()
            elif now - read.began > 2 * _TICK_SECONDS and self._straggles(read, now - read.began):
                self._hedges -= 1
                self._send(read)

    def _straggles(self, read: _Read, seconds: float) -> bool:
        if self._hedges < 1 or len(read.tasks) > 1:
            return False
        usual = self._usual.get(read.request.size.bit_length())
        if usual is None:
            return seconds > _FIRST_STRAGGLER_SECONDS
        # The last hedges are saved for the requests that are latest.
        factor = _STRAGGLING if self._hedges > _MOST_HEDGES / 2 else 2 * _STRAGGLING
        return seconds > factor * usual + 2 * _TICK_SECONDS


_queues: dict[asyncio.AbstractEventLoop, _Queue] = collections.defaultdict(_Queue)


class _Mount(Store):
    """A mounted file system, whose files are fetched because they are to be cached."""

    async def fetch(self, path: str, start: int, stop: int) -> Any:
        async def attempt(attempts: Attempts) -> np.ndarray:
            reading = loop.in_thread(np.fromfile, path, np.uint8, stop - start, "", start)
            try:
                return await asyncio.wait_for(reading, retry.STALL_SECONDS)
            except TimeoutError:
                raise TransientError("no reply") from None

        data = await self._attempts(f"file://{path}").result(attempt)
        retry.totals["bytes"] += len(data)
        if len(data) < stop - start:
            raise FileNotFoundError("the file is cut short")
        return data


def read(path: str, size: int) -> np.ndarray:
    """A whole file of this size, of which several parts are read at once."""
    starts = range(0, size, _PART_BYTES)
    group = RequestGroup([Request(path, at, min(at + _PART_BYTES, size)) for at in starts]).send()
    group.wait()
    if group.failed:
        group.failed.result()
    return np.concatenate([request.result() for request in group.requests])
