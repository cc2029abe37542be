"""One attempt to read a range of bytes, from a bucket or from a mounted file system."""

import asyncio
import contextlib
import functools
import os
import re
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from yt8m_grain.errors import ExplainedError, explained, missing_extra
from yt8m_grain.runtime import threads
from yt8m_grain.stores import access, files

# Called with the start, the stop (None for all of the file), and whether this is a retry.
Transport = Callable[[int, int | None, bool], Awaitable[Any]]
# How long a first attempt and a retry may be silent. Most requests take well under a second.
_SILENT_SECONDS = 4, 20
_STATUS = re.compile(r"status code: (\d{3}).*", re.DOTALL)


class TransientError(Exception):
    """A failure that a later attempt may not meet."""


def for_paths(paths: set[str]) -> dict[str, Transport]:
    """The transport of each file. A bucket's may end in a `?` query of its JSON API."""
    remote = set(filter(files.is_remote, paths))
    found: dict[str, Transport] = {p: functools.partial(_from_mount, p) for p in paths - remote}
    if remote:
        settings = access.resolve()
        headers = tuple(settings.headers().items())
        for path in remote:
            key, query = path.removeprefix("gs://"), ""
            if key.startswith("/"):
                key, query = key[1:].split("?")
            stores = _stores(f"{settings.endpoint}?{query}".rstrip("?"), headers)
            found[path] = functools.partial(_from_bucket, stores, key)
    return found


@functools.lru_cache(maxsize=8)
def _stores(url: str, headers: tuple[tuple[str, str], ...]) -> list[Any]:
    """The clients for first attempts and for retries. Each has one pool of connections.

    They are plain HTTP stores, because obstore's Cloud Storage store would look for credentials
    by rules of its own.
    """
    try:
        from obstore.store import HTTPStore
    except ImportError as error:
        raise missing_extra("Reading a bucket", "gcs", error) from None
    shared: Any = {"allow_http": url.startswith("http:"), "default_headers": dict(headers)}
    first, retry = ({"read_timeout": f"{s}s", "connect_timeout": f"{s}s"} for s in _SILENT_SECONDS)
    first |= {"timeout": "30s", "pool_max_idle_per_host": "0" if "?" in url else "256"}
    retry |= {"timeout": "300s", "pool_max_idle_per_host": "0"}
    return [
        HTTPStore(url, client_options=shared | options, retry_config={"max_retries": 0})
        for options in (first, retry)
    ]


async def _from_bucket(
    stores: list[Any], key: str, start: int, stop: int | None, is_retry: bool
) -> Any:
    try:
        if stop is None:
            return await (await stores[is_retry].get_async(key)).bytes_async()
        return await stores[is_retry].get_range_async(key, start=start, end=stop)
    except FileNotFoundError:
        raise FileNotFoundError("there is no such object in the bucket") from None
    except Exception as error:
        summary, _, details = str(error).partition("\n\nDebug source:")
        if answer := _STATUS.search(summary):
            status, text = int(answer[1]), " ".join(answer[0].split())[:400]
            if status == 416:
                return b""  # The object is shorter than the range.
            if status < 500 and status not in (408, 429):
                raise access.refusal(status, text) from None
            raise TransientError(text) from None
        if not type(error).__name__.startswith("Generic"):
            raise access.refusal(None, summary) from None
        if code := re.search(r"code: (2[34]),", details):  # ENFILE or EMFILE
            raise ExplainedError(
                explained(OSError(int(code[1]), os.strerror(int(code[1]))))
            ) from None
        cause = re.findall(r'message: "(.*)"|(TimedOut)', details)
        raise TransientError("".join(cause[-1]) if cause else summary) from None


async def _from_mount(path: str, start: int, stop: int | None, _: bool) -> bytes:
    result: Future[bytes] = Future()

    def read() -> None:
        with contextlib.suppress(Exception):  # The result is cancelled if the read takes too long.
            try:
                with open(path, "rb") as file:
                    file.seek(start)
                    result.set_result(file.read(None if stop is None else stop - start))
            except OSError as error:
                result.set_exception(error)

    threads.file_readers.start(read)
    return await asyncio.wrap_future(result)
