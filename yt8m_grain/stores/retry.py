"""The one retry policy: when a request is sent again, held back or given up.

Only a silence has a time limit, so a slow line just makes loading slow. All of this runs on the
loop's thread.
"""

import asyncio
import collections
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from yt8m_grain.errors import ExplainedError, tell
from yt8m_grain.stores import failures
from yt8m_grain.stores.failures import BadReplyError, RefusedError, TransientError

T = TypeVar("T")

# A server from which no request has got anything for this long is given up.
STALL_SECONDS = 60.0
# One request may get nothing for this many times as long, while others do.
_PATIENCE = 5
# An attempt ends after this long a silence. The limit doubles with each failure.
_SILENT_SECONDS = 10.0
# A server that answers 429 gets one request in this interval, and is waited for this long.
_SLOWEST_INTERVAL, RATE_LIMIT_SECONDS = 0.25, 660.0
_MOST_BAD_REPLIES, _MOST_RECOVERIES = 5, 3
_TRANSIENT_STATUSES = (408, 500, 502, 503, 504, *range(520, 531))

# The "requests" sent and the "bytes" received, for `profile`. All loaders share the stores, so
# there is nothing to pass this through.
totals: collections.Counter[str] = collections.Counter()


class Server:
    """What all requests to one server share: how often it has delivered, and its rate limit."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.deliveries = 0
        self._interval = 0.0
        self._sent_at = 0.0
        self._has_told = False

    async def take_turn(self) -> None:
        while (wait := self._sent_at + self._interval - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        self._sent_at = time.monotonic()

    def speed_up(self) -> None:
        self.deliveries += 1
        self._interval /= 2

    def slow_down(self) -> None:
        self._interval = _SLOWEST_INTERVAL
        if not self._has_told:
            self._has_told = True
            tell(f"yt8m-grain: {self.name} limits the rate of requests (429), so we slow down.")


class Attempts:
    """The attempts at one request.

    Args:
        server: Where the request goes.
        recover: Given a refusal and the time at which its attempt began, does what may help, such
            as renewing a token. It returns whether to try again.
        remedy: Says what the user can do about a refusal.
    """

    def __init__(
        self,
        server: Server,
        recover: Callable[[RefusedError, float], Awaitable[bool]],
        remedy: Callable[[RefusedError], str],
    ) -> None:
        self._server, self._recover, self._remedy = server, recover, remedy
        self.has_failed = False
        self._reset()

    def _reset(self) -> None:
        self._failures = self._bad_replies = self._recoveries = 0
        self._deliveries = self._server.deliveries
        self._began = time.monotonic()
        # The seconds for which this request, and all requests to the server, have got nothing.
        self._stuck = self._stalled = 0.0
        self._limited_since: float | None = None

    @property
    def silence(self) -> float:
        """The seconds without a byte after which the current attempt is to end."""
        return min(_SILENT_SECONDS * 2 ** min(self._failures, 7), STALL_SECONDS / 2)

    def advance(self, size: int) -> None:
        """Notes that this many new bytes have come."""
        totals["bytes"] += size
        self._server.speed_up()
        self._reset()

    async def result(self, attempt: Callable[["Attempts"], Awaitable[T]]) -> T:
        """The result of the first attempt that succeeds."""
        while True:
            await self._server.take_turn()
            totals["requests"] += 1
            self._began = time.monotonic()
            try:
                found = await attempt(self)
            except Exception as error:
                await self._after_failure(error)
            else:
                self._server.speed_up()
                return found

    async def _after_failure(self, error: Exception) -> None:
        """Pauses if another attempt may succeed. Otherwise it raises the error for the user."""
        failure = failures.of_obstore(error)
        if self._deliveries != self._server.deliveries:
            self._deliveries = self._server.deliveries
            self._stalled, self._limited_since = 0.0, None
        if isinstance(failure, RefusedError):
            await self._after_refusal(failure)
        elif isinstance(failure, TransientError):
            await self._back_off(failure)
        else:
            raise failure from None
        self.has_failed = True

    async def _after_refusal(self, refusal: RefusedError) -> None:
        if refusal.status == 429:
            return self._wait_for_rate_limit(refusal)
        if refusal.status in _TRANSIENT_STATUSES:
            return await self._back_off(refusal)
        if refusal.status == 416:
            return await self._back_off(failures.cut_short())
        self._recoveries += 1
        try:
            if self._recoveries <= _MOST_RECOVERIES and await self._recover(refusal, self._began):
                return None
        except TransientError as error:
            self._recoveries -= 1
            return await self._back_off(error)
        if refusal.status in (404, 410):
            raise FileNotFoundError("there is no such file in the store") from None
        message = f"the request was refused ({refusal}). {self._remedy(refusal)}"
        raise ExplainedError(message, status=refusal.status) from None

    def _wait_for_rate_limit(self, refusal: RefusedError) -> None:
        """A server that limits the rate is alive, so this does not count as a stall."""
        self._server.slow_down()
        self._stuck = self._stalled = 0.0
        self._limited_since = self._limited_since or time.monotonic()
        if time.monotonic() - self._limited_since > RATE_LIMIT_SECONDS:
            raise ExplainedError(
                f"the server's rate limit has refused every request for {RATE_LIMIT_SECONDS:.0f} "
                f"seconds ({refusal}). Try again later, with fewer hosts or a higher quota."
            ) from None

    async def _back_off(self, failure: Exception) -> None:
        if isinstance(failure, BadReplyError):
            self._bad_replies += 1
            if self._bad_replies >= _MOST_BAD_REPLIES:
                raise failure.final from None
        # An attempt that outlasted its silence was moving bytes, or the process was suspended.
        lost = min(time.monotonic() - self._began, self.silence)
        self._failures += 1
        # SystemRandom leaves the user's seeded `random` alone.
        pause = 0.05 * 2 ** min(self._failures, 7) * random.SystemRandom().uniform(0.5, 1)
        self._stuck += lost
        self._stalled += lost
        if self._stalled > STALL_SECONDS or self._stuck > _PATIENCE * STALL_SECONDS:
            raise ExplainedError(
                f"the storage has not answered with data for {STALL_SECONDS:.0f} seconds "
                f"({failure}). Check the network and the service, then try again."
            ) from None
        await asyncio.sleep(pause)
        self._stuck += pause
        self._stalled += pause
