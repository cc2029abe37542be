"""The one retry policy: when a request is sent again, sent twice, or given up.

A stall means that no byte has moved while this process was running. Nothing limits how long a
request may take, so a slow line only makes loading slow. All of this runs on the client's loop.
"""

import asyncio
import collections
import contextlib
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from yt8m_grain.errors import ExplainedError

T = TypeVar("T")

# A store from which no request has got a new byte for this long is given up.
STALL_SECONDS = 60.0
# One request may get none for this many times as long, while others do.
_PATIENCE = 5
# A read is started again after this long a silence. The limit doubles each time.
_SILENT_SECONDS = 10.0
# A gap between two ticks counts as no more than this, since the process was not running.
_TICK_SECONDS, _LONGEST_TICK = 0.02, 0.25
# A straggler has taken this many times as long as usual or, if nothing is usual yet, is silent.
_STRAGGLING, _FIRST_SILENCE = 2.5, 2.0
# Each request earns this share of a second request, and this many can be saved up.
_HEDGED_SHARE, _MOST_HEDGES = 0.04, 8

# The "requests" sent and the "bytes" received, for `profile`. All loaders share the one client, so
# there is nothing to pass this through.
totals: collections.Counter[str] = collections.Counter()


class TransientError(Exception):
    """A failure that a later attempt may not meet."""


class Transfer:
    """One request, through all of its attempts.

    Args:
        size: For a read that may be sent twice, its bytes, or 0 if they are unknown.
        is_patient: Whether a silence is normal, as while a server stores an upload.
        is_cancelled: Says whether nobody waits for the result any more.

    Attributes:
        is_paused: Set while the receiver, and not the store, keeps the bytes from moving.
    """

    def __init__(
        self,
        size: int | None = None,
        is_patient: bool = False,
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        self.size, self.is_cancelled = size, is_cancelled
        self.is_paused = False
        self.silence_limit = math.inf if is_patient else _SILENT_SECONDS
        self.failure = "no reply"
        self.furthest = 0
        # These three are on the supervisor's clock, which stands still while we do not run.
        self.began = self.advanced_at = self.heard_at = 0.0
        self.sent_at = math.inf
        self.timeout: asyncio.Timeout | None = None
        self.hedge: asyncio.Future[Any] | None = None

    def interrupt(self) -> None:
        """Ends the current attempt."""
        if self.timeout and not self.timeout.expired():
            self.timeout.reschedule(0)

    def end_if_won(self, _: object) -> None:
        if self.hedge_has_won:
            self.interrupt()

    @property
    def hedge_has_won(self) -> bool:
        hedge = self.hedge
        return bool(hedge and hedge.done() and not hedge.cancelled() and not hedge.exception())


class Supervisor:
    """Runs transfers, and watches them all on one timer."""

    def __init__(self) -> None:
        self._attempts: dict[Transfer, Callable[[], Awaitable[Any]]] = {}
        self._now = self._advanced_at = 0.0
        self._ticked_at: float | None = None
        # The usual seconds of a read, by the bit length of its size.
        self._usual: dict[int, float] = {}
        self._hedges = 2.0

    def moved(self, transfer: Transfer, position: int) -> None:
        """Notes that an attempt has got this far. Only bytes that are new count as progress."""
        transfer.heard_at = self._now
        if position > transfer.furthest:
            transfer.furthest = position
            transfer.advanced_at = self._advanced_at = self._now

    async def run(self, transfer: Transfer, attempt: Callable[[], Awaitable[T]]) -> T:
        """The result of the first attempt that succeeds. A `TransientError` brings another."""
        self._watch(transfer, attempt)
        failures = 0
        try:
            while True:
                furthest = transfer.furthest
                with contextlib.suppress(TransientError, TimeoutError):
                    return await self._attempt(transfer, attempt, failures)
                if transfer.hedge and transfer.hedge_has_won:
                    return transfer.hedge.result()
                if transfer.is_cancelled():
                    raise ExplainedError("the request was cancelled")
                if self._is_stalled(transfer):
                    raise ExplainedError(
                        f"the storage has not answered with data for {STALL_SECONDS:.0f} seconds "
                        f"({transfer.failure}). Check the network and the service, then try again."
                    )
                failures = 1 if transfer.furthest > furthest else failures + 1
        finally:
            del self._attempts[transfer]
            if transfer.hedge:
                transfer.hedge.cancel()

    async def _attempt(
        self, transfer: Transfer, attempt: Callable[[], Awaitable[T]], failures: int
    ) -> T:
        try:
            async with asyncio.timeout(None) as transfer.timeout:
                if failures:
                    await asyncio.sleep(_back_off(failures))
                transfer.heard_at = self._now
                transfer.sent_at = time.monotonic()
                totals["requests"] += 1
                result = await attempt()
        except TransientError as error:
            transfer.failure = str(error)
            raise
        finally:
            seconds = time.monotonic() - transfer.sent_at
            transfer.timeout, transfer.sent_at = None, math.inf
        self._advanced_at = self._now
        if transfer.size is not None:
            kind = transfer.size.bit_length()
            self._usual[kind] = 0.9 * self._usual.get(kind, seconds) + 0.1 * seconds
            self._hedges = min(self._hedges + _HEDGED_SHARE, _MOST_HEDGES)
        return result

    def _watch(self, transfer: Transfer, attempt: Callable[[], Awaitable[Any]]) -> None:
        transfer.began = transfer.advanced_at = transfer.heard_at = self._now
        self._attempts[transfer] = attempt
        if self._ticked_at is None:
            self._schedule_tick()

    def _schedule_tick(self) -> None:
        self._ticked_at = time.monotonic()
        asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick, self._ticked_at)

    def _tick(self, previous: float) -> None:
        self._ticked_at = None
        if self._attempts:
            self._schedule_tick()
        wall = time.monotonic()
        self._now += min(wall - previous, _LONGEST_TICK)
        for transfer, attempt in self._attempts.items():
            is_waiting = transfer.sent_at <= wall
            if transfer.is_paused:
                transfer.began = transfer.advanced_at = transfer.heard_at = self._now
            elif transfer.is_cancelled() or self._is_stalled(transfer):
                transfer.interrupt()
            elif is_waiting and self._now - transfer.heard_at > transfer.silence_limit:
                transfer.silence_limit *= 2
                transfer.interrupt()
            elif is_waiting and not transfer.hedge and self._straggles(transfer, wall):
                self._hedge(transfer, attempt)

    def _is_stalled(self, transfer: Transfer) -> bool:
        nothing_moved = self._now - max(transfer.began, self._advanced_at) > STALL_SECONDS
        return nothing_moved or self._now - transfer.advanced_at > _PATIENCE * STALL_SECONDS

    def _straggles(self, transfer: Transfer, wall: float) -> bool:
        if transfer.size is None or self._hedges < 1:
            return False
        usual = self._usual.get(transfer.size.bit_length())
        if usual is None:
            return self._now - transfer.heard_at > _FIRST_SILENCE
        # The last hedges are saved for the requests that are latest.
        factor = _STRAGGLING if self._hedges > _MOST_HEDGES / 2 else 2 * _STRAGGLING
        return wall - transfer.sent_at > factor * usual + 2 * _TICK_SECONDS

    def _hedge(self, transfer: Transfer, attempt: Callable[[], Awaitable[Any]]) -> None:
        """Sends a second request. If it succeeds first, it ends the other."""
        self._hedges -= 1
        totals["requests"] += 1
        transfer.hedge = asyncio.ensure_future(attempt())
        transfer.hedge.add_done_callback(transfer.end_if_won)


def _back_off(failures: int) -> float:
    """The seconds to wait before the next attempt."""
    jitter = random.SystemRandom().uniform(0.5, 1)  # This leaves the user's seeded `random` alone.
    return 0.05 * 2 ** min(failures, 7) * jitter
