"""Web servers, which can only be read.

obstore fetches ranges. The standard library does what that cannot: it reads replies that have no
length or only part of a range, and it shows or refuses redirects.
"""

import asyncio
import base64
import contextlib
import functools
import gzip
import re
import ssl
import string
import time
import urllib.parse
import urllib.request
import zlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

import obstore.store

from yt8m_grain.errors import ExplainedError, without_secrets
from yt8m_grain.stores import clients, failures, loop
from yt8m_grain.stores.failures import BadReplyError, RefusedError, TransientError
from yt8m_grain.stores.retry import Attempts
from yt8m_grain.stores.store import CHUNK_BYTES, NO_RETRIES, Chunk, FileInfo, Listing, Store

_REDIRECTS, _MOST_REDIRECTS = (301, 302, 303, 307, 308), 10
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)?")


class WebStore(Store):
    """`https://` and `http://`."""

    def __init__(self, follows_redirects: bool) -> None:
        super().__init__()
        self._follows_redirects = follows_redirects
        # With no other handlers, it returns every reply as it is, and opens no other scheme.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.ProxyHandler(self._proxies))
        self._opener.add_handler(urllib.request.HTTPHandler())
        self._opener.add_handler(urllib.request.HTTPSHandler(context=ssl.create_default_context()))
        # For each file, when we asked where it really is, and the answer.
        self._targets: dict[str, tuple[float, asyncio.Task[str]]] = {}

    async def entries(self, folder: str) -> Listing:
        raise ExplainedError("a web server's folders cannot be listed. Name each file.", status=405)

    async def stat(self, path: str) -> FileInfo:
        attempts = self._attempts(path)
        return await attempts.result(lambda a: loop.in_thread(self._stat, path, a.silence))

    def _stat(self, path: str, silence: float) -> FileInfo:
        try:
            with self._reply(path, silence, "HEAD") as reply:
                if "Content-Length" in reply.headers and not _is_encoded(reply):
                    return _file_info(reply)
        except RefusedError as refusal:
            if refusal.status not in (400, 401, 403, 405, 501):  # A signed URL allows only GET.
                raise
        try:
            with self._reply(path, silence, wanted="0-0") as reply:
                if _is_encoded(reply):
                    raise ExplainedError(failures.ENCODED, status=405)
                if reply.length != 0 and not _file_info(reply).size:
                    message = "the server does not say how large the file is. Download it first."
                    raise ExplainedError(message, status=405)
                return _file_info(reply)
        except RefusedError as refusal:
            if refusal.status != 416:
                raise
            return FileInfo(0)

    async def _fetch_once(self, path: str, start: int, stop: int, attempts: Attempts) -> Any:
        url = await self._target(path)
        if "'" in url:  # obstore would encode it, and so break a signature.
            return b"".join([c.data async for c in self._chunks(path, start, stop, attempts)])
        folder, _, name = url.rpartition("/")
        if "?" in url or "%" in name:
            folder, name = url, ""
        make = functools.partial(self._make_client, folder, attempts.silence)
        client = clients.get((self, folder, attempts.silence), make)
        try:
            return await client.get_range_async(name, start=start, end=stop)
        except Exception as error:
            failure = failures.of_obstore(error)
            if isinstance(failure, RefusedError) and "?" in url:  # It may quote the signature.
                raise RefusedError(failure.status, "") from None
            raise

    def _make_client(self, address: str, silence: float, bounds: dict[str, str]) -> Any:
        url, headers = _without_password(address)
        options = self._client_options(url, silence) | bounds | {"default_headers": headers}
        return obstore.store.HTTPStore(url, client_options=options, retry_config=NO_RETRIES)

    async def _target(self, path: str) -> str:
        """The URL at which a file's redirects end. It is asked for once, until it is refused."""
        if path not in self._targets:
            self._targets[path] = time.monotonic(), loop.shared(self._follow(path))
        task = self._targets[path][1]
        return task.result() if task.done() else await asyncio.shield(task)

    async def _follow(self, path: str) -> str:
        def final_url(silence: float) -> str:
            with self._reply(path, silence, wanted="0-0") as reply:
                return reply.url

        # The server that redirects has a rate limit of its own, whatever the other one delivers.
        server = self._server(urllib.parse.urlsplit(path).hostname)
        attempts = Attempts(server, functools.partial(super()._recover, path), self._remedy)
        try:
            return await attempts.result(lambda a: loop.in_thread(final_url, a.silence))
        except BaseException:
            self._targets.pop(path, None)
            raise

    async def _recover(self, path: str, refusal: RefusedError, sent_at: float) -> bool:
        """Forgets a redirect whose target is refused, as a signed URL is once it has expired."""
        asked_at, task = self._targets.get(path, (0.0, None))
        if task and task.done() and asked_at < sent_at:
            del self._targets[path]
        return task is not None

    async def _chunks(
        self, path: str, start: int, stop: int | None, attempts: Attempts
    ) -> AsyncIterator[Chunk]:
        url = await self._target(path) if stop else path
        chunks = self._read(url, start, stop, attempts.silence, attempts.has_failed)
        while chunk := await loop.in_thread(next, chunks, None):
            yield chunk

    def _read(
        self, url: str, start: int, stop: int | None, silence: float, is_eager: bool
    ) -> Iterator[Chunk]:
        wanted = f"{start}-{stop - 1 if stop else ''}" if start or stop else ""
        with self._reply(url, silence, wanted=wanted) as reply:
            position = _first_byte(reply, start, is_range=stop is not None)
            body = gzip.GzipFile(fileobj=reply) if _is_encoded(reply) else reply
            file = _file_info(reply)
            while stop is None or position < stop:
                size = min(CHUNK_BYTES, stop - position) if stop else CHUNK_BYTES
                data = body.read1(size) if is_eager else body.read(size)
                if not data:
                    break
                skipped = max(start - position, 0)
                position += len(data)
                if position > start:
                    yield Chunk(data[skipped:], file)
            if reply.length and position != stop:
                raise TransientError("the reply broke off")

    @contextlib.contextmanager
    def _reply(
        self, url: str, silence: float, method: str = "GET", wanted: str = ""
    ) -> Iterator[Any]:
        """The successful reply to a request, after its redirects. `wanted` is a range of bytes."""
        try:
            for _ in range(_MOST_REDIRECTS):
                # Only what a URL cannot hold is quoted, so a signed query stays as it is.
                url = urllib.parse.quote(url, safe=string.punctuation)
                address, headers = _without_password(url)
                headers |= {"User-Agent": "yt8m-grain"}
                headers |= {"Range": f"bytes={wanted}"} if wanted else {}
                request = urllib.request.Request(address, headers=headers, method=method)
                with self._opener.open(request, timeout=silence) as reply:
                    if reply.status < 300:
                        reply.url = url
                        yield reply
                        return
                    location = reply.headers.get("Location", "")
                    url = urllib.parse.urljoin(url, location.encode("latin-1").decode())
                    is_followed = reply.status in _REDIRECTS and self._follows_redirects
                    if not (is_followed and location and url.startswith(("http:", "https:"))):
                        # The refusal of a signed URL may quote its signature.
                        body = b"" if "?" in address else reply.read(2000)
                        text = without_secrets(url) if location else body.decode(errors="replace")
                        raise RefusedError(reply.status, text)
            raise ExplainedError("the address redirects without end. Check it.")
        except zlib.error as error:
            raise TransientError(str(error)) from None
        except Exception as error:
            raise failures.of_urllib(error) from None


def _without_password(url: str) -> tuple[str, dict[str, str]]:
    """The URL less its `user:password@`, and the header that stands for that."""
    login = urllib.parse.urlsplit(url).netloc.rpartition("@")[0]
    if not login:
        return url, {}
    token = base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
    return url.replace(f"{login}@", "", 1), {"Authorization": f"Basic {token}"}


def _is_encoded(reply: Any) -> bool:
    return reply.headers.get("Content-Encoding", "identity") != "identity"


def _file_info(reply: Any) -> FileInfo:
    size = reply.headers.get("Content-Length", "")
    if reply.status == 206:
        size = reply.headers.get("Content-Range", "").rpartition("/")[2]
    is_known = size.isdecimal() and not _is_encoded(reply)
    stamp = reply.headers.get("ETag") or reply.headers.get("Last-Modified", "")
    return FileInfo(int(size) if is_known else 0, stamp)


def _first_byte(reply: Any, start: int, is_range: bool) -> int:
    """The byte of the file with which a reply begins. A whole file will do for the rest of one."""
    is_partial = reply.status == 206
    if _is_encoded(reply) and (is_range or is_partial):
        raise BadReplyError(ExplainedError(failures.ENCODED))
    if not is_partial and is_range and start:
        raise BadReplyError(ExplainedError(failures.NO_RANGES))
    given = _CONTENT_RANGE.match(reply.headers.get("Content-Range", ""))
    if is_partial and given and int(given[1]) != start:
        raise TransientError(f"the reply begins at byte {given[1]}, and not at {start}")
    return start if is_partial else 0
