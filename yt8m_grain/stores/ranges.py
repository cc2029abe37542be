"""Reads many ranges of remote or mounted files at once, with a bound on what is in flight."""

import collections
import dataclasses
import functools
import threading
import time
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from yt8m_grain.runtime import machine, threads
from yt8m_grain.stores import client, loop, policy, schemes
from yt8m_grain.stores.store import Store

_MAX_REQUESTS = 256
# The bytes in flight grow while requests are quick and shrink when they are slow. That way, on a
# slow line, the first batch does not share the line with later ones.
_LEAST_BYTES, _FIRST_BYTES, MAX_BYTES = 2**22, 2**25, 2**28
_QUICK_SECONDS = 3.0
_PART_BYTES = 2**23


@dataclasses.dataclass(eq=False, slots=True)
class Request:
    """A range to read. Once it is done it has its `data` or an `error`."""

    path: str
    start: int
    stop: int
    data: np.ndarray | None = None
    error: Exception | None = None

    @property
    def size(self) -> int:
        return self.stop - self.start

    def result(self) -> np.ndarray:
        if self.data is None:
            raise self.error or AssertionError("The request is not done.")
        return self.data


class Bundle:
    """Requests that are sent and awaited together. `on_done` runs in the client's thread."""

    def __init__(
        self, requests: Sequence[Request], on_done: Callable[[], None] | None = None
    ) -> None:
        self.requests = requests
        self.done = threading.Event()
        self._left = len(requests)
        self._on_done = on_done
        self._is_cancelled = False

    def send(self) -> "Bundle":
        """Raises `OSError` if the store's credentials or a thread cannot be had."""
        folders = {request.path.rpartition("/")[0] for request in self.requests}
        stores = {f: schemes.store_of(f) if schemes.is_remote(f) else None for f in folders}
        jobs = [(r, self, stores[r.path.rpartition("/")[0]]) for r in self.requests]
        loop.current().call(_enqueue, jobs)
        return self

    def wait(self) -> None:
        try:
            threads.wait(self.done)
        except BaseException:
            self.cancel()
            raise

    def cancel(self) -> None:
        self._is_cancelled = True

    def is_cancelled(self) -> bool:
        return self._is_cancelled

    def count_off(self, request: Request) -> None:
        """Notes that a request is done. The bundle is done after the last, or after an error."""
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


_Job = tuple[Request, Bundle, Store | None]


class _Queue:
    """Runs requests in the order in which they came. Only the loop's thread uses it."""

    def __init__(self) -> None:
        self._waiting: collections.deque[_Job] = collections.deque()
        self._workers = self._bytes = 0
        self._most_workers, self._window = _MAX_REQUESTS, _FIRST_BYTES

    def add(self, jobs: Sequence[_Job]) -> None:
        self._waiting.extend(jobs)
        self._most_workers = min(_MAX_REQUESTS, machine.descriptor_limit() // 4)
        self._start_workers()

    def _start_workers(self) -> None:
        while self._workers < self._most_workers and self._has_job():
            self._workers += 1
            loop.current().spawn(self._work(self._take_job()))

    def _has_job(self) -> bool:
        if not self._waiting:
            return False
        return not self._bytes or self._bytes + self._waiting[0][0].size <= self._window

    def _take_job(self) -> _Job:
        self._bytes += self._waiting[0][0].size
        return self._waiting.popleft()

    async def _work(self, job: _Job) -> None:
        while True:
            await self._serve(*job)
            if not self._has_job():
                self._workers -= 1
                return
            job = self._take_job()
            self._start_workers()

    async def _serve(self, request: Request, bundle: Bundle, store: Store | None) -> None:
        started = time.monotonic()
        try:
            if not bundle.is_cancelled():
                request.data = np.frombuffer(await _read(request, bundle, store), np.uint8)
        except Exception as error:
            request.error = error
        change = request.size if time.monotonic() - started < _QUICK_SECONDS else -request.size
        self._window = min(max(self._window + change, _LEAST_BYTES), MAX_BYTES)
        self._bytes -= request.size
        bundle.count_off(request)


_queues: weakref.WeakKeyDictionary[loop.Loop, _Queue] = weakref.WeakKeyDictionary()


def _enqueue(jobs: Sequence[_Job]) -> None:
    _queues.setdefault(loop.current(), _Queue()).add(jobs)


async def _read(request: Request, bundle: Bundle, store: Store | None) -> bytes:
    if store is None:
        transfer = policy.Transfer(is_patient=True, is_cancelled=bundle.is_cancelled)
        attempt = functools.partial(loop.in_thread, functools.partial(_read_mounted, request))
        data = await loop.current().supervisor.run(transfer, attempt)
        policy.totals["bytes"] += len(data)
        return data
    call = store.reading(request.path)
    call.start, call.stop, call.is_cancelled = request.start, request.stop, bundle.is_cancelled
    return (await client.exchange(call)).body


def _read_mounted(request: Request) -> bytes:
    with open(request.path, "rb") as file:
        file.seek(request.start)
        data = file.read(request.size)
    if len(data) < request.size:
        raise FileNotFoundError("the file is cut short")
    return data


def read(path: str, size: int) -> np.ndarray:
    """A whole file of this size, of which several parts are read at once."""
    starts = range(0, size, _PART_BYTES)
    bundle = Bundle([Request(path, at, min(at + _PART_BYTES, size)) for at in starts]).send()
    bundle.wait()
    bundle.cancel()
    if bundle.failed:
        bundle.failed.result()
    return np.concatenate([request.result() for request in bundle.requests])
