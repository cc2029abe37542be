"""The one HTTP client. A store says where a call goes and signs it, and this does the rest."""

import dataclasses
import errno
import functools
import re
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from yt8m_grain.errors import ExplainedError, explained
from yt8m_grain.stores import loop, policy
from yt8m_grain.stores.policy import Transfer, TransientError

_SENT_AT_ONCE = 2**16
# A reply that is whole but too short is asked for this many times before the file is blamed.
_SHORT_REPLIES = 3
_RECOVERIES = 3
_TRANSIENT = (408, 429, 500, 502, 503, 504, *range(520, 531))


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: Any  # Bytes, or a memoryview for a range.


@dataclasses.dataclass(slots=True)
class Call:
    """One request. Its store makes an address of `target`.

    Attributes:
        start: The first byte to read.
        stop: The byte after the last one to read, if that is known.
        sink: Takes the body piece by piece, in place of `Reply.body`.
        check: Raises `TransientError` for a reply that has a good status and is bad all the same.
    """

    store: "Signer"
    target: str
    method: str = "GET"
    headers: Mapping[str, str] = dataclasses.field(default_factory=dict)
    body: bytes | None = None
    start: int = 0
    stop: int | None = None
    sink: Callable[[bytes], Awaitable[None]] | None = None
    check: Callable[[Reply], None] | None = None
    follows_redirects: bool = False
    is_cancelled: Callable[[], bool] = lambda: False


class Route(NamedTuple):
    url: Any  # A `yarl.URL`.
    headers: Mapping[str, str]
    ssl: Any = True


class Signer(Protocol):
    async def route(self, call: Call) -> Route:
        """The address and the credentials for one attempt."""

    def recovers(self, call: Call, route: Route, reply: Reply) -> bool:
        """Whether a refused call can succeed after what this does, such as renewing a token."""

    def remedy(self, reply: Reply) -> str:
        """What the user can do about a refusal."""

    def proxy_for(self, url: Any) -> str | None: ...


def send(call: Call) -> Reply:
    """Waits for the reply. Raises `FileNotFoundError` for a 404, or else an `ExplainedError`."""
    return loop.run(exchange(call))


async def exchange(call: Call) -> Reply:
    return await _Exchange(call).run()


class _Exchange:
    """The attempts at one call. A read that breaks off goes on from where it was."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._loop = loop.current()
        is_read = call.method in ("GET", "HEAD")
        size = 0 if call.stop is None else call.stop - call.start
        is_hedged = is_read and not call.sink
        self._transfer = Transfer(size if is_hedged else None, not is_read, call.is_cancelled)
        self._position = call.start  # All before this byte is in `_range`, or in the sink.
        # Each chunk is copied here at once, while the CPU's cache still has it.
        is_range = call.stop is not None and not call.sink
        self._range = np.empty(size, np.uint8).data if is_range else None
        self._etag: str | None = None
        self._short_replies = self._recoveries = 0

    async def run(self) -> Reply:
        return await self._loop.supervisor.run(self._transfer, self._attempt)

    async def _attempt(self) -> Reply:
        import aiohttp

        try:
            return await self._request()
        except aiohttp.ClientConnectorCertificateError as error:
            raise ExplainedError(f"{error}. For a CA of your own, set SSL_CERT_FILE.") from None
        except (aiohttp.InvalidURL, aiohttp.TooManyRedirects) as error:
            raise ExplainedError(f"the address does not work ({error!r:.200}). Check it.") from None
        except (aiohttp.ClientError, ConnectionError, RuntimeError) as error:
            # Looking up a host's name raises RuntimeError while no thread can be started.
            number = getattr(error, "errno", None)
            if number in (errno.EMFILE, errno.ENFILE):
                raise ExplainedError(explained(OSError(number, errno.errorcode[number]))) from None
            raise TransientError(str(error) or type(error).__name__) from None

    async def _request(self) -> Reply:
        call = self._call
        first = self._position
        if first == call.stop:  # The connection broke after the last byte.
            return Reply(200, {}, self._range or b"")
        route = await call.store.route(call)
        headers = {**call.headers, **route.headers}
        if first or self._range is not None:
            headers["Range"] = f"bytes={first}-{'' if call.stop is None else call.stop - 1}"
        if call.body is not None:
            headers["Content-Length"] = str(len(call.body))
        async with self._loop.session.request(
            call.method,
            route.url,
            headers=headers,
            data=self._upload(call.body) if call.body else None,
            allow_redirects=call.follows_redirects,
            proxy=call.store.proxy_for(route.url),
            ssl=route.ssl,
        ) as response:
            status = response.status
            if status == 416:
                self._count_short_reply()
            # Cloud Storage answers 308 to a part of an upload.
            if status >= 300 and (status, call.method) != (308, "PUT"):
                text = await response.content.read(2000)
                raise self._failure(route, Reply(status, response.headers, text))
            reply = Reply(status, response.headers, await self._receive(response, first))
        if call.check:
            call.check(reply)
        return reply

    async def _upload(self, body: bytes) -> AsyncIterator[memoryview]:
        for start in range(0, len(body), _SENT_AT_ONCE):
            yield memoryview(body)[start : start + _SENT_AT_ONCE]
            self._loop.supervisor.moved(self._transfer, start + 1)

    async def _receive(self, response: Any, first: int) -> Any:
        """The body from byte `first` on. A range is written over what earlier attempts brought."""
        call, content = self._call, response.content
        position = self._start_of(response, first)
        parts = []
        while not content.at_eof():
            chunk, _ = await content.readchunk()
            policy.totals["bytes"] += len(chunk)
            if call.sink:
                await self._deliver(call.sink, chunk[max(first - position, 0) :])
            elif self._range is None:
                parts.append(chunk)
            elif self._fill(self._range, position, chunk):
                break
            position += len(chunk)
            self._loop.supervisor.moved(
                self._transfer, position - call.start + len(call.body or b"")
            )
        if call.stop is not None and self._position < call.stop:
            self._count_short_reply()
        return b"".join(parts) if self._range is None else self._range

    def _fill(self, memory: memoryview, position: int, chunk: bytes) -> bool:
        """Copies the bytes at this position of the file. Returns whether they overran the range."""
        offset = position - self._call.start
        room = len(memory) - offset
        memory[offset : offset + len(chunk)] = chunk[:room]
        self._position = max(self._position, position + min(len(chunk), room))
        return len(chunk) > room

    def _start_of(self, response: Any, first: int) -> int:
        """The byte of the file with which the body begins."""
        if self._call.sink:
            etag = response.headers.get("ETag")
            if first and etag != self._etag:
                raise ExplainedError("it changed while it was being read. Wait until it is whole.")
            self._etag = etag
        if response.status == 206:
            given = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
            if given and int(given[1]) != first:
                raise TransientError(f"the reply begins at byte {given[1]}, and not at {first}")
            return first
        if self._call.start:
            raise ExplainedError(
                "the server sent the whole file for a range of it. Use a server that answers Range "
                "requests, and store the dataset without Content-Encoding."
            )
        return 0

    async def _deliver(self, sink: Callable[[bytes], Awaitable[None]], data: bytes) -> None:
        self._transfer.is_paused = True
        try:
            self._position += len(data)
            await sink(data)
        finally:
            self._transfer.is_paused = False

    def _count_short_reply(self) -> None:
        self._short_replies += 1
        if self._short_replies < _SHORT_REPLIES:
            raise TransientError("the reply is too short")
        raise FileNotFoundError("the file is cut short")

    def _failure(self, route: Route, reply: Reply) -> Exception:
        store = self._call.store
        text = " ".join(reply.body.decode(errors="replace").split())[:400]
        answer = f"status {reply.status} {reply.headers.get('Location', text)}".strip()
        if reply.status in _TRANSIENT:
            return TransientError(answer)
        if reply.status in (404, 410):
            return FileNotFoundError("there is no such file in the store")
        self._recoveries += 1
        if self._recoveries <= _RECOVERIES and store.recovers(self._call, route, reply):
            return TransientError(answer)
        error = ExplainedError(f"the request was refused ({answer}). {store.remedy(reply)}")
        error.status = reply.status
        return error


def proxy_finder() -> Callable[[str, str], str | None]:
    """Gives the proxy for a scheme and a host, by HTTP_PROXY, HTTPS_PROXY and NO_PROXY.

    aiohttp can do this itself, but it would use a thread for every request.
    """
    proxies = urllib.request.getproxies()

    @functools.cache
    def find(scheme: str, host: str) -> str | None:
        proxy = proxies.get(scheme) or proxies.get("all")
        if not proxy or urllib.request.proxy_bypass(host):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    return find
