"""obstore's clients. Each keeps its own idle connections, so they share one budget for them."""

import time
from collections.abc import Callable, Hashable
from typing import Any

from yt8m_grain.runtime import machine

_MOST_REQUESTS = 256
_IDLE_SECONDS = 30.0


def most_requests() -> int:
    """How many requests this process may have in flight, and how many idle connections."""
    return min(_MOST_REQUESTS, machine.descriptor_limit() // 4)


class _Clients:
    """Only the loop's thread uses it. A client's connections close when it is dropped."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}
        self._used_at: dict[Hashable, float] = {}
        self._share = 0
        self._next_review = 0.0

    def get(self, key: Hashable, make: Callable[[dict[str, str]], Any]) -> Any:
        """The client with this key. `make` gets the options that bound its connections."""
        now = self._used_at[key] = time.monotonic()
        if key not in self._kept or now > self._next_review:
            self._review(now)
        if key not in self._kept:
            self._kept[key] = make({"pool_max_idle_per_host": str(self._share)})
        return self._kept[key]

    def _review(self, now: float) -> None:
        """Drops the clients that are out of use, and all others if their share has changed."""
        self._next_review = now + _IDLE_SECONDS
        budget = most_requests()
        latest = sorted(self._used_at, key=self._used_at.__getitem__)[-budget:]
        self._used_at = {
            k: self._used_at[k] for k in latest if now - self._used_at[k] < _IDLE_SECONDS
        }
        # By powers of two, so that it seldom changes.
        share = max(1, budget >> (len(self._used_at) - 1).bit_length())
        staying = self._used_at.keys() if share == self._share else ()
        self._kept = {key: client for key, client in self._kept.items() if key in staying}
        self._share = share


get = _Clients().get
