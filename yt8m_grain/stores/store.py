"""What every store can do. A subclass makes single attempts, and this class repeats them."""

import functools
import urllib.parse
import urllib.request
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, NamedTuple

from yt8m_grain.errors import ExplainedError
from yt8m_grain.stores import failures
from yt8m_grain.stores.failures import RefusedError
from yt8m_grain.stores.retry import Attempts, Server

# A whole file is handed over in chunks of this size.
CHUNK_BYTES = 2**20
# obstore's own retries are off, so that `Attempts` sees every failure.
NO_RETRIES: Any = {"max_retries": 0}


class FileInfo(NamedTuple):
    """A file or a folder."""

    size: int
    stamp: str = ""  # Changes whenever the content does.
    is_folder: bool = False


Listing = dict[str, FileInfo]


class Chunk(NamedTuple):
    """Some bytes of a reply, and what the reply says of their file. A size of 0 may be unknown."""

    data: bytes
    file: FileInfo


class Store:
    """Every method takes whole URLs, and runs on the loop. The environment is read once."""

    def __init__(self) -> None:
        self._server = functools.cache(Server)
        proxies = urllib.request.getproxies()
        found = {scheme: proxies.get(scheme) or proxies.get("all") for scheme in ("http", "https")}
        self._proxies = {scheme: proxy for scheme, proxy in found.items() if proxy}

    async def fetch(self, path: str, start: int, stop: int) -> Any:
        """A range of a file, as a buffer. Unless the first attempt fails, Python copies nothing."""
        attempts = self._attempts(path)
        try:
            await attempts.begin()
            data = await self._fetch_once(path, start, stop, attempts)
            if len(data) != stop - start:
                raise failures.cut_short()
            attempts.advance(len(data))
            return data
        except Exception as error:
            await attempts.after_failure(error)
        return b"".join([data async for data in self._resumed(path, start, stop, stop, attempts)])

    def stream(self, path: str, size: int = 0) -> AsyncGenerator[bytes, None]:
        """A whole file. If its `size` is known, a reply that ends early is completed."""
        return self._resumed(path, 0, None, size, self._attempts(path))

    def _resumed(
        self, path: str, position: int, stop: int | None, end: int, attempts: Attempts
    ) -> AsyncGenerator[bytes, None]:
        """The bytes up to `end` at least. A read that breaks off goes on from where it was."""
        stamp = None

        async def attempt() -> AsyncIterator[bytes]:
            nonlocal position, end, stamp
            first = position
            async for data, file in self._chunks(path, position, stop, attempts):
                if stamp not in (None, file.stamp):
                    raise ExplainedError(
                        "it changed while it was being read. Wait until it is whole."
                    )
                stamp = file.stamp
                end = stop or max(end, file.size)
                position += len(data)
                yield data
                attempts.advance(len(data))
                attempts.is_done = position >= end > 0  # The connection may yet break.
            attempts.is_done = position >= end
            if position == first < end:
                raise failures.cut_short()

        return attempts.results(attempt)

    def _attempts(self, path: str) -> Attempts:
        server = self._server(path.split("/", 3)[2].rpartition("@")[2])
        return Attempts(server, functools.partial(self._recover, path), self._remedy)

    def _client_options(self, address: str, silence: float | None) -> Any:
        """obstore's options for a server. The standard library's rules choose the proxy."""
        options = {"allow_http": True, "timeout": "1000h"}
        if silence:
            options["connect_timeout"] = options["read_timeout"] = f"{silence * 1000:.0f}ms"
        url = urllib.parse.urlsplit(address)
        proxy = self._proxies.get(url.scheme)
        if proxy:
            options["proxy_url"] = proxy if "://" in proxy else f"http://{proxy}"
            if urllib.request.proxy_bypass(url.netloc):
                options["proxy_excludes"] = url.hostname
        return options

    async def stat(self, path: str) -> FileInfo:
        raise NotImplementedError

    async def entries(self, folder: str) -> Listing:
        """The files and folders that are directly in a folder, by name."""
        raise NotImplementedError

    async def _fetch_once(self, path: str, start: int, stop: int, attempts: Attempts) -> Any:
        raise NotImplementedError

    def _chunks(
        self, path: str, start: int, stop: int | None, attempts: Attempts
    ) -> AsyncIterator[Chunk]:
        """The chunks of one reply. After a failure, each is handed over as soon as it arrives."""
        raise NotImplementedError

    async def _recover(self, path: str, refusal: RefusedError, sent_at: float) -> bool:
        return False

    def _remedy(self, refusal: RefusedError) -> str:
        return "Check the address, and that the server lets you read it."
