"""Renews credentials once for all requests, and keeps a token for as long as it works."""

import asyncio
import time
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from yt8m_grain.stores import loop

T = TypeVar("T")

_RETRY_SECONDS = 1.0


class Grant(NamedTuple, Generic[T]):
    """Credentials, and the times since the epoch at which to renew them and to stop using them."""

    value: T
    renew_at: float
    expires_at: float


class Renewal(Generic[T]):
    """Keeps a grant fresh with `fetch`, which may block and may raise `TransientError`."""

    def __init__(self, fetch: Callable[[], Grant[T]]) -> None:
        self._fetch = fetch
        self._grant: Grant[T] | None = None
        self._task: asyncio.Task[Grant[T]] | None = None
        self._next_try = 0.0

    async def get(self) -> T:
        grant, now = self._grant, time.time()
        if grant is None or now >= grant.expires_at:
            return (await asyncio.shield(self._renewing())).value
        if now >= max(grant.renew_at, self._next_try):
            self._renewing()
        return grant.value

    def reject(self, is_refused: Callable[[T], bool]) -> None:
        """Forgets the grant if a server refused it, and not one that has been replaced since."""
        if self._grant and is_refused(self._grant.value):
            self._grant = None

    def _renewing(self) -> "asyncio.Task[Grant[T]]":
        if self._task is None or self._task.done():
            self._task = asyncio.ensure_future(self._renew())
            # Nobody may be waiting, and then asyncio would log the failure.
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._task

    async def _renew(self) -> Grant[T]:
        try:
            self._grant = grant = await loop.in_thread(self._fetch)
            return grant
        finally:
            self._next_try = time.time() + _RETRY_SECONDS
