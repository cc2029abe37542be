"""The process's one client for ranges of remote files. It bounds, retries and times out reads."""

import asyncio
import atexit
import collections
import dataclasses
import itertools
import json
import os
import threading
import time
import urllib.parse
from collections.abc import Callable, Sequence

import numpy as np

from yt8m_grain.errors import ExplainedError
from yt8m_grain.runtime import machine, threads
from yt8m_grain.stores import access, files, transports

_MAX_REQUESTS = 256
# The bytes in flight grow while requests are quick and shrink when they are slow. That way each
# request finishes in time, even on a slow line.
_LEAST_BYTES, _FIRST_BYTES, MAX_BYTES = 2**22, 2**25, 2**28
_QUICK_SECONDS = 3.0
_PART_BYTES = 2**23
# One request may fail for this many times `STALL_SECONDS`, as long as others succeed.
_PATIENCE = 5

# The "requests" sent and the "bytes" received by this process.
totals: collections.Counter[str] = collections.Counter()


@dataclasses.dataclass(eq=False, slots=True)
class Request:
    """A range to read. Once it is done it has its `data` or an `error`."""

    path: str
    start: int = 0
    stop: int | None = None  # None asks for the whole file.
    data: np.ndarray | None = None
    error: Exception | None = None
    is_cancelled: bool = False

    @property
    def size(self) -> int:
        return 0 if self.stop is None else self.stop - self.start

    def result(self) -> np.ndarray:
        if self.data is None:
            raise self.error or AssertionError("The request is not done.")
        return self.data


class Bundle:
    """Requests that are sent and awaited together. `on_done` runs in the client's thread."""

    def __init__(
        self, requests: Sequence[Request], on_done: Callable[[], None] | None = None
    ) -> None:
        self.requests, self.done, self.sent_at = requests, threading.Event(), time.monotonic()
        self._left, self._on_done = len(requests), on_done

    def send(self) -> "Bundle":
        """Raises `OSError` if the bucket's credentials cannot be had."""
        _client.send(self)
        return self

    def wait(self) -> None:
        try:
            threads.wait(self.done)
        except BaseException:
            self.cancel()
            raise

    def cancel(self) -> None:
        for request in self.requests:
            request.is_cancelled = True

    def count_off(self, request: Request) -> None:
        self._left -= 1
        if self._left == 0 or (request.error and self._left > 0):
            self._left = 0
            if self._on_done:
                self._on_done()
            self.done.set()

    @property
    def failed(self) -> Request | None:
        return next((request for request in self.requests if request.error), None)


_Job = tuple[Request, Bundle, transports.Transport]


class _Client:
    """Runs requests, in the order in which they came, on an event loop in a daemon thread."""

    def __init__(self) -> None:
        self._uses_buckets = self._lost_by_fork = False
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self._stop)

    def _reset(self) -> None:
        self._lost_by_fork = self._uses_buckets
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()
        self._waiting: collections.deque[_Job] = collections.deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._bytes, self._window, self._progress_at = 0, _FIRST_BYTES, 0.0

    def send(self, bundle: Bundle) -> None:
        paths = {request.path for request in bundle.requests}
        if any(map(files.is_remote, paths)):
            if self._lost_by_fork:
                raise ExplainedError(
                    "this process was forked from one that had read a bucket, and the client's "
                    'threads stayed there. Start processes with the "spawn" method.'
                )
            self._uses_buckets = True
        found = transports.for_paths(paths)
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                name = "yt8m-grain-ranges"
                threading.Thread(target=self._loop.run_forever, name=name, daemon=True).start()
        jobs = [(request, bundle, found[request.path]) for request in bundle.requests]
        self._loop.call_soon_threadsafe(self._enqueue, jobs)

    def _enqueue(self, jobs: Sequence[_Job] = ()) -> None:
        self._waiting.extend(jobs)
        most = min(_MAX_REQUESTS, machine.descriptor_limit() // 4)
        while len(self._tasks) < most and (job := self._next_job()):
            self._tasks.add(asyncio.ensure_future(self._work(job)))

    def _next_job(self) -> _Job | None:
        if not self._waiting or (
            self._bytes and self._bytes + self._waiting[0][0].size > self._window
        ):
            return None
        self._bytes += self._waiting[0][0].size
        return self._waiting.popleft()

    async def _work(self, job: _Job | None) -> None:
        while job:
            request, bundle, _ = job
            try:
                await self._read(*job)
            except Exception as error:
                request.error = error
            self._bytes -= request.size
            bundle.count_off(request)
            job = self._next_job()
            if self._waiting and len(self._tasks) < _MAX_REQUESTS:
                self._enqueue()
        self._tasks.discard(asyncio.current_task())

    async def _read(
        self, request: Request, bundle: Bundle, transport: transports.Transport
    ) -> None:
        failure, latest = "no reply", time.monotonic() + _PATIENCE * access.STALL_SECONDS
        for attempt in itertools.count():
            started = time.monotonic()
            left = (
                min(latest, max(bundle.sent_at, self._progress_at) + access.STALL_SECONDS) - started
            )
            if request.is_cancelled:
                return
            if left <= 0:
                raise access.stalled(failure)
            try:
                async with asyncio.timeout(left):
                    if attempt:
                        await asyncio.sleep(access.back_off(attempt))
                    totals["requests"] += 1
                    data = await transport(request.start, request.stop, attempt > 0)
                break
            except (transports.TransientError, TimeoutError) as error:
                failure = str(error) or failure
                self._window = max(self._window - request.size, _LEAST_BYTES)
        self._progress_at = time.monotonic()
        change = request.size if self._progress_at - started < _QUICK_SECONDS else -request.size
        self._window = min(max(self._window + change, _LEAST_BYTES), MAX_BYTES)
        totals["bytes"] += len(data)
        if request.stop is not None and len(data) != request.size:
            raise FileNotFoundError("the file is cut short")
        request.data = np.frombuffer(data, np.uint8)

    def _stop(self) -> None:
        """Cancels all requests, since a reply that arrives while Python exits can crash it."""

        async def cancel() -> None:
            self._waiting.clear()
            for task in self._tasks:
                task.cancel()
            await asyncio.sleep(0.05 if self._tasks else 0)

        if self._loop:
            asyncio.run_coroutine_threadsafe(cancel(), self._loop).exception(timeout=5)


_client = _Client()


def read(path: str, size: int | None = None) -> np.ndarray:
    """A whole file as bytes. If its size is given, parts of it are read in parallel."""
    starts = range(0, size or 0, _PART_BYTES)
    parts = [Request(path, start, min(start + _PART_BYTES, starts.stop)) for start in starts]
    bundle = Bundle(parts or [Request(path)]).send()
    bundle.wait()
    if failed := bundle.failed:
        bundle.cancel()
        failed.result()
    return np.concatenate([request.result() for request in bundle.requests])


def listing(folder: str) -> files.Listing:
    """The size of each entry of a folder in a bucket, by name."""
    bucket, _, prefix = f"{folder}/".removeprefix("gs://").partition("/")
    query, found = {"prefix": prefix, "delimiter": "/"}, {}
    while True:
        path = f"gs:///storage/v1/b/{bucket}/o?{urllib.parse.urlencode(query)}"
        try:
            page = json.loads(read(path).tobytes())
        except FileNotFoundError:
            return {}
        except ValueError:
            raise access.refusal(None, "its listing is not JSON") from None
        folders = [{"name": name, "size": 0} for name in page.get("prefixes", ())]
        for item in [*page.get("items", ()), *folders]:
            if name := item["name"].removeprefix(prefix).rstrip("/"):
                found[name] = {"size": int(item["size"])}
        if "nextPageToken" not in page:
            return found
        query["pageToken"] = page["nextPageToken"]
