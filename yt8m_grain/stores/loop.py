"""The event loop on which requests run, and ways to wait for it from other threads."""

import asyncio
import atexit
import contextlib
import io
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from yt8m_grain.errors import ExplainedError
from yt8m_grain.runtime import threads
from yt8m_grain.stores.failures import TransientError

T = TypeVar("T")

# obstore's threads call into Python when a request ends, which must not happen while Python exits.
_SETTLING_SECONDS = 0.1
# By process. A forked child keeps its parent's, since closing that would disturb the parent.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def current() -> asyncio.AbstractEventLoop:
    """This process's loop, which starts when it is first needed."""
    process = os.getpid()
    if process in _loops:
        return _loops[process]
    loop = asyncio.new_event_loop()
    try:
        threading.Thread(target=loop.run_forever, name="yt8m-grain-io", daemon=True).start()
    except RuntimeError as error:
        loop.close()
        raise ExplainedError(f"{error}. Raise `ulimit -u`, or use fewer.") from None
    if _loops.setdefault(process, loop) is not loop:  # Another thread was quicker.
        loop.call_soon_threadsafe(loop.stop)
    return _loops[process]


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, current())


def run(work: Coroutine[Any, Any, T]) -> T:
    """Waits for the work. Ctrl-C cancels it."""
    future = submit(work)
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    try:
        threads.wait(done)
        return future.result()
    finally:
        future.cancel()


def shared(work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
    """A task that any number of requests may wait for. If none does, its failure is not logged."""
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda task: task.cancelled() or task.exception())
    return task


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Runs a function that blocks, without holding up the loop or the process's exit."""
    result: Future[T] = Future()

    def work() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(function(*arguments))
            except Exception as error:
                result.set_exception(error)

    try:
        threads.file_readers.start(work)
    except RuntimeError as error:  # No thread can be started at the moment.
        raise TransientError(str(error)) from None
    return await asyncio.wrap_future(result)


async def _cancel_all() -> None:
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()
    await asyncio.sleep(_SETTLING_SECONDS)


@atexit.register
def _stop() -> None:
    if os.getpid() in _loops:
        with contextlib.suppress(TimeoutError):
            submit(_cancel_all()).result(timeout=2)


async def _feed(stream: Callable[[Any], Awaitable[None]], chunks: asyncio.Queue[Any]) -> None:
    """Queues the chunks of a file, and then its end or its error for as long as it is read."""
    end: bytes | Exception = b""
    try:
        await stream(chunks.put)
    except Exception as error:
        end = error
    while True:
        await chunks.put(end)


class RemoteFile(io.RawIOBase):
    """What `stream` hands to the function that it is given."""

    def __init__(self, stream: Callable[[Any], Awaitable[None]]) -> None:
        self._chunks: asyncio.Queue[bytes | Exception] = asyncio.Queue(1)
        self._chunk = memoryview(b"")
        self._position = 0
        self._feeding = submit(_feed(stream, self._chunks))

    def readinto(self, buffer: Any) -> int:
        if not self._chunk:
            chunk = run(self._chunks.get())
            if isinstance(chunk, Exception):
                raise chunk
            self._chunk = memoryview(chunk)
        count = min(len(buffer), len(self._chunk))
        buffer[:count] = self._chunk[:count]
        self._chunk = self._chunk[count:]
        self._position += count
        return count

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        if hasattr(self, "_feeding"):  # Otherwise the loop failed to start.
            self._feeding.cancel()
        super().close()
