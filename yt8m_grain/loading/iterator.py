"""The iterator of a loader, which owns the position in the stream."""

import collections
import dataclasses
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import grain

from yt8m_grain.config.data_config import DataConfig
from yt8m_grain.errors import DataError
from yt8m_grain.loading import checkpointing
from yt8m_grain.loading import state as states
from yt8m_grain.loading.supply import Supply
from yt8m_grain.reading.cache import filling
from yt8m_grain.transforms.plan import Batch

_CLOSING_SECONDS = 1.0
# Keras and others look at a few batches before their real loop.
_MOST_PEEKED = 8


@dataclasses.dataclass
class Loops:
    """What all the iterators of one loader have handed over."""

    batches_read: int = 0
    has_ended: bool = False

    def check_new(self, config: DataConfig) -> None:
        """Refuses to start a training stream again, unless the earlier loops were only peeks."""
        would_move_on = config.is_training and (config.is_shuffled or not config.num_epochs)
        if would_move_on and (self.batches_read > _MOST_PEEKED or self.has_ended):
            raise DataError(
                "This loop would repeat the batches of the one before it, since every iter() "
                "starts at row 0. Keep one iterator for all epochs, with num_epochs unset:\n"
                "    batches = iter(loader)\n"
                "    for epoch in range(epochs):\n"
                "        for batch in itertools.islice(batches, loader.steps_per_epoch): ...\n"
                "To start again on purpose, call load again."
            )


class BatchIterator(grain.DatasetIterator[Batch]):
    """Hands over the batches of Grain's chain, which it builds anew whenever the position jumps.

    It owns the position. Threads and prefetched batches never enter its state.
    """

    def __init__(
        self, supply: Supply, loops: Loops, fingerprint: states.Fingerprint, allows_changes: bool
    ) -> None:
        self._supply, self._loops, self._position = supply, loops, 0
        self._fingerprint, self._allows_changes = fingerprint, allows_changes
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._measures = supply.needs_size
        self._waits = supply.must_wait()
        self._is_closed, self._may_bundle, self._is_new = False, True, True
        self._ready: collections.deque[Batch] = collections.deque()
        self._maker = supply.maker(0, self._may_bundle)
        self._bundles = self._maker.prefetched()
        # Grain's options and statistics reach this first chain, and not those that replace it.
        super().__init__(self._bundles)

    def __next__(self) -> Batch:
        self._check_usable()
        with self._lock:
            stream = self._supply.stream
            if not stream.steps(self._position):
                self._stop(_CLOSING_SECONDS)
                self._loops.has_ended = True
                raise StopIteration
            if self._is_new:
                self._loops.check_new(self._supply.settled.config)
            self._is_new = False
            made = self._next_batch()
            batch = self._supply.finish(made)
            self._ready.popleft()
            self._position = stream.after(self._position)
            self._loops.batches_read += 1
            if self._measures:
                self._supply.note_size(made)
            # The many threads that hide a bucket's latency would slow down reading from the cache.
            if self._measures or self._waits != self._supply.must_wait():
                self._restart()
                self._bundles.start_prefetch()
            return batch

    def _next_batch(self) -> Batch:
        while not self._ready:
            try:
                self._ready.extend(next(self._bundles))
            except BaseException as error:
                self._check_open()
                # The error may be of a later batch of the bundle, so each is now made by itself.
                is_uncertain = self._maker.ahead.bundled > 1 and isinstance(error, Exception)
                self._may_bundle = self._may_bundle and not is_uncertain
                self._restart()  # The position stays, so the next call tries the same rows again.
                if not is_uncertain:
                    raise
        return self._ready[0]

    def start_prefetch(self) -> None:
        """Starts making batches now, and not at the first `next`."""
        self._check_usable()
        with self._lock:
            if self._measures:
                self._supply.measure()
                self._restart()
            if self._supply.stream.steps(self._position):
                self._bundles.start_prefetch()

    def get_state(self) -> dict[str, Any]:
        """A small dict that JSON can hold, the same on every host."""
        return states.make(self._position, self._fingerprint)

    def set_state(self, state: Mapping[str, Any], allow_changes: bool = False) -> None:
        """Continues from the row at which `state` was taken, under any hosts and batch size.

        Args:
            state: What `get_state` gave.
            allow_changes: Whether a state of other data or settings is taken, with a warning. The
                iterator then continues from the same position of its own stream.
        """
        self._check_process()
        with self._lock:
            allow_changes = allow_changes or self._allows_changes
            self._position = states.position_of(
                state, self._supply.settled, self._fingerprint, allow_changes
            )
            self._is_new = False
            self._restart()

    async def save(self, directory: Any) -> Awaitable[None]:
        """Lets Orbax's v1 API save the state. It is one file, since all hosts have the same."""
        return checkpointing.write(directory, self.get_state())

    async def load(self, directory: Any) -> Awaitable[None]:
        """Lets Orbax's v1 API restore the state, on any number of hosts."""
        return checkpointing.read(directory, self.set_state)

    def close(self) -> None:
        """Stops the threads."""
        self._is_closed = True
        self._stop(_CLOSING_SECONDS)
        filling.flush(_CLOSING_SECONDS / 2)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            self._stop(0)  # Garbage collection can run in one of the threads themselves.

    def __str__(self) -> str:
        return "BatchIterator"

    def __repr__(self) -> str:
        return f"<an iterator of {self._supply.settled.dataset.path!r}, at row {self._position:,}>"

    def __dir__(self) -> list[str]:
        return ["get_state", "set_state", "start_prefetch", "close"]

    def _check_usable(self) -> None:
        self._check_process()
        self._check_open()

    def _check_open(self) -> None:
        if self._is_closed:
            raise ValueError("This iterator is closed. Make a new one with iter().")

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError(
                "This iterator was made before the process forked, and its threads stayed in the "
                "parent. Make a new one with iter(), and give it this one's get_state()."
            )

    def _restart(self) -> None:
        self._stop(0)
        self._ready.clear()
        self._measures, self._waits = self._supply.needs_size, self._supply.must_wait()
        self._maker = self._supply.maker(self._position, self._may_bundle)
        self._bundles = self._maker.prefetched()

    def _stop(self, seconds: float) -> None:
        if os.getpid() == self._process and hasattr(self, "_bundles"):
            self._bundles.close()
            self._maker.stop(seconds)
