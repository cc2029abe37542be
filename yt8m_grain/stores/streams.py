"""A remote file that is read from start to end, while the client fetches ahead."""

import asyncio
import collections
import contextlib
import io
import threading
from concurrent.futures import Future
from typing import Any

from yt8m_grain.runtime import threads
from yt8m_grain.stores import client, loop
from yt8m_grain.stores.client import Call

_AHEAD_BYTES = 2**24


class Stream(io.RawIOBase):
    """The body of a call. `size`, if it is known, lets a reply that ends early be completed."""

    def __init__(self, call: Call, size: int | None) -> None:
        self._chunks: collections.deque[memoryview] = collections.deque()
        self._received = self._position = 0
        self._has_news = threading.Event()
        self._room: asyncio.Future[None] | None = None
        self._loop = loop.current()
        call.sink = self._take
        call.stop = size or None
        self._result: Future[Any] = self._loop.submit(client.exchange(call))
        self._result.add_done_callback(lambda _: self._has_news.set())

    async def _take(self, data: bytes) -> None:
        """Runs on the loop, and waits there while the reader is far behind."""
        if data:
            self._chunks.append(memoryview(data))
            self._received += len(data)
            self._has_news.set()
        if self._received - self._position > _AHEAD_BYTES:
            self._room = room = asyncio.get_running_loop().create_future()
            await room

    def _make_room(self) -> None:
        room, self._room = self._room, None
        if room:
            self._loop.call(_resolve, room)

    def readinto(self, buffer: Any) -> int:
        while not self._chunks:
            self._has_news.clear()
            is_done = self._result.done()
            if self._chunks:
                break
            if is_done:
                self._result.result()
                return 0
            self._loop.call(self._make_room)  # The client may be just about to wait for room.
            threads.wait(self._has_news)
        chunk = self._chunks.popleft()
        count = min(len(buffer), len(chunk))
        buffer[:count] = chunk[:count]
        if count < len(chunk):
            self._chunks.appendleft(chunk[count:])
        self._position += count
        if self._room and self._received - self._position < _AHEAD_BYTES // 2:
            self._make_room()
        return count

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        with contextlib.suppress(AttributeError):  # It failed to start.
            self._result.cancel()
        super().close()


def _resolve(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)
