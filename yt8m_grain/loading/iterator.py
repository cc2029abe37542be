"""The iterator that owns the position. Threads and prefetched batches never enter its state."""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import grain

from yt8m_grain.loading import state as states
from yt8m_grain.loading.stream import Stream
from yt8m_grain.reading import cache
from yt8m_grain.runtime import threads
from yt8m_grain.transforms.plan import Batch

_CLOSING_SECONDS = 1.0


class _Pipeline(Protocol):
    stream: Stream
    fingerprint: states.Fingerprint
    must_wait: Callable[[], bool]

    @property
    def needs_size(self) -> bool: ...

    def measure(self, batch: Batch | None = None) -> object: ...

    def prefetching(self, position: int) -> tuple[grain.DatasetIterator[Batch], threads.Team]: ...


class BatchIterator(grain.DatasetIterator[Batch]):
    """Hands over the batches of Grain's chain, which it builds anew whenever the position jumps."""

    def __init__(self, pipeline: _Pipeline) -> None:
        self._pipeline, self._position = pipeline, 0
        self._lock, self._process = threading.Lock(), os.getpid()
        self._measures, self._waits = pipeline.needs_size, pipeline.must_wait()
        batches, self._team = pipeline.prefetching(0)
        super().__init__(batches)

    def __next__(self) -> Batch:
        self._check_usable()
        with self._lock:
            stream = self._pipeline.stream
            if not stream.steps(self._position):
                self._stop(_CLOSING_SECONDS)
                raise StopIteration
            self._stats  # noqa: B018 (Grain must set up its statistics before the threads start)
            try:
                batch = next(self._parent)
            except BaseException:
                self._assert_not_closed()
                self._restart()  # The position stays, so the next call tries the same rows again.
                raise
            self._position = min(self._position + stream.batch_size, stream.length)
            if self._measures:
                self._pipeline.measure(batch)
            # The many threads that hide a bucket's latency would slow down reading from the cache.
            if self._measures or self._waits != self._pipeline.must_wait():
                self._restart()
                self._parent.start_prefetch()
            return batch

    def start_prefetch(self) -> None:
        """Starts making batches now, and not at the first `next`."""
        self._check_usable()
        with self._lock:
            if self._measures:
                self._pipeline.measure()
                self._restart()
            if self._pipeline.stream.steps(self._position):
                self._parent.start_prefetch()

    def get_state(self) -> dict[str, Any]:
        """A small dict that JSON can hold, the same on every host."""
        return states.make(self._position, self._pipeline.fingerprint)

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Continues from the row at which `state` was taken, under any hosts and batch size."""
        self._check_process()
        with self._lock:
            self._position = states.position_of(state, self._pipeline.fingerprint)
            self._restart()

    def close(self) -> None:
        """Stops the threads."""
        self._closed = True
        self._stop(_CLOSING_SECONDS)
        cache.flush(_CLOSING_SECONDS / 2)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            self._stop(0)  # Garbage collection can run in one of the threads themselves.

    def __str__(self) -> str:
        return "BatchIterator"

    def _check_usable(self) -> None:
        self._check_process()
        self._assert_not_closed()

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError(
                "This iterator was made before the process forked, and its threads stayed in the "
                "parent. Make a new one with iter(), and give it this one's get_state()."
            )

    def _restart(self) -> None:
        self._stop(0)
        self._measures, self._waits = self._pipeline.needs_size, self._pipeline.must_wait()
        batches, self._team = self._pipeline.prefetching(self._position)
        batches._ctx, self._parents = self._ctx, (batches,)
        if self.__dict__.pop("_stats", None):
            self._stats  # noqa: B018

    def _stop(self, seconds: float) -> None:
        if os.getpid() == self._process and hasattr(self, "_parents"):
            self._parent.close()
            self._team.stop(seconds)
