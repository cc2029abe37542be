"""The fsspec file system with which `gs://` is listed and written. Needs the `gcs` extra."""

import asyncio
import itertools
import logging
import time
from typing import Any

import aiohttp

# Not fsspec's default class for gs://, which also calls a control API over gRPC.
from gcsfs.core import GCSFileSystem
from gcsfs.retry import ChecksumError, is_retriable

from yt8m_grain.errors import ExplainedError
from yt8m_grain.stores import access

_ONE_ATTEMPT = aiohttp.ClientTimeout(sock_connect=10, sock_read=10)
_UPLOAD_CHUNK_BYTES = 2**24
# gcsfs logs a traceback for each failure that it also raises.
logging.getLogger("gcsfs").addHandler(logging.NullHandler())


class _Buckets(GCSFileSystem):
    """Fails with `OSError`, as a disk does, and never waits longer than `STALL_SECONDS`."""

    _stalled_at, _failure = -float("inf"), ""
    # Without gcsfs's own retries, which would hide the cause of a failure for a minute.
    _request = GCSFileSystem._request.__wrapped__

    async def _call(self, *args: Any, **options: Any) -> Any:
        # fsspec answers some failures by asking in another way, which would double the wait.
        if time.monotonic() < self._stalled_at + 0.2:
            raise access.stalled(self._failure)
        failure = "no reply"
        try:
            async with asyncio.timeout(access.STALL_SECONDS):
                for attempt in itertools.count():
                    try:
                        return await super()._call(*args, **options)
                    except (FileNotFoundError, FileExistsError):
                        raise
                    except Exception as error:
                        status = getattr(error, "code", 403 if "Forbidden" in str(error) else None)
                        if status == 401 or not is_retriable(error):
                            raise access.refusal(status, " ".join(str(error).split())) from error
                        failure = str(error) or type(error).__name__
                    await asyncio.sleep(access.back_off(attempt + 1))
        except TimeoutError:
            self._stalled_at, self._failure = time.monotonic(), failure
            raise access.stalled(failure) from None

    def put_checked(self, local: str, target: str) -> None:
        """Leaves either an exact copy or nothing."""
        try:
            self.put_file(local, target, consistency="md5", chunksize=_UPLOAD_CHUNK_BYTES)
        except ChecksumError:
            self.rm_file(target)
            raise ExplainedError(f"{target} was damaged on its way to the bucket.") from None


def connect() -> GCSFileSystem:
    settings = access.resolve()
    return _Buckets(
        token=settings.credentials() or "anon",
        endpoint_url=settings.endpoint,
        requester_pays=settings.billing_project or False,
        requests_timeout=_ONE_ATTEMPT,
        use_listings_cache=False,
    )
