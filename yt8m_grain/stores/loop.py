"""The process's one event loop, in a daemon thread, with its connections and its supervisor."""

import asyncio
import atexit
import contextlib
import os
import socket
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

import uvloop

from yt8m_grain.errors import ExplainedError
from yt8m_grain.runtime import threads
from yt8m_grain.stores.policy import Supervisor, TransientError

T = TypeVar("T")

_READ_BUFFER_BYTES = 2**22
# Otherwise the kernel takes megabytes of an upload at once, and a slow line looks like a silence.
_UNSENT_BYTES = 2**18


class Loop:
    """Starts its thread when it is first needed. A forked child gets a new one."""

    def __init__(self) -> None:
        self.supervisor = Supervisor()
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._session: Any = None
        self._tasks: set[asyncio.Task[Any]] = set()

    def call(self, function: Callable[..., object], *arguments: object) -> None:
        """Runs a function on the loop, soon."""
        self._started().call_soon_threadsafe(function, *arguments)

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        try:
            return asyncio.run_coroutine_threadsafe(work, self._started())
        except OSError:
            work.close()
            raise

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """From the loop's own thread, starts a task and keeps it alive."""
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _started(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                loop = uvloop.new_event_loop()  # A request costs a tenth less than on asyncio's.
                thread = threading.Thread(
                    target=loop.run_forever, name="yt8m-grain-io", daemon=True
                )
                try:
                    thread.start()
                except RuntimeError as error:
                    loop.close()
                    raise ExplainedError(f"{error}. Raise `ulimit -u`, or use fewer.") from None
                self._loop = loop
            return self._loop

    @property
    def session(self) -> Any:
        """aiohttp's session, with no limits, timeouts or cookies of its own."""
        if self._session is None:
            import aiohttp

            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, socket_factory=_socket),
                timeout=aiohttp.ClientTimeout(),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"Accept-Encoding": "identity"},
                read_bufsize=_READ_BUFFER_BYTES,
            )
        return self._session

    def stop(self) -> None:
        """Cancels all requests and closes the connections, before Python exits."""

        async def close() -> None:
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            await asyncio.sleep(0)
            if self._session:
                await self._session.close()

        if self._loop:
            with contextlib.suppress(TimeoutError):
                self.submit(close()).result(timeout=2)


def _socket(address: Any) -> socket.socket:
    family, kind, protocol, *_ = address
    made = socket.socket(family, kind, protocol)
    with contextlib.suppress(AttributeError, OSError):  # Not every system has the option.
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
    return made


# The last is this process's. A parent's is kept, since closing it here would disturb the parent.
_loops = [Loop()]
os.register_at_fork(after_in_child=lambda: _loops.append(Loop()))
atexit.register(lambda: current().stop())


def current() -> Loop:
    return _loops[-1]


def run(work: Coroutine[Any, Any, T]) -> T:
    """Runs `work` on the loop and waits for it. Ctrl-C cancels it."""
    future, done = current().submit(work), threading.Event()
    future.add_done_callback(lambda _: done.set())
    try:
        threads.wait(done)
        return future.result()
    finally:
        future.cancel()


async def in_thread(function: Callable[[], T]) -> T:
    """Runs a function that blocks, without holding up the loop or the process's exit."""
    result: Future[T] = Future()

    def work() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(function())
            except Exception as error:
                result.set_exception(error)

    try:
        threads.file_readers.start(work)
    except RuntimeError as error:  # No thread can be started at the moment.
        raise TransientError(str(error)) from None
    return await asyncio.wrap_future(result)
