"""What `load` returns: a Grain `IterDataset`, and its iterator."""

import collections
import dataclasses
import math
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NoReturn

import grain
import jax
import numpy as np

from yt8m_grain.dataset.dataset import Readers
from yt8m_grain.dataset.side_features import is_text
from yt8m_grain.errors import DataError
from yt8m_grain.loading import checkpointing
from yt8m_grain.loading import state as states
from yt8m_grain.loading.chain import Chain
from yt8m_grain.loading.placement import NO_PROCESSES
from yt8m_grain.loading.prefetch import BatchMaker, ReadAhead
from yt8m_grain.loading.settle import Settled
from yt8m_grain.loading.stages import Stage
from yt8m_grain.reading.cache import filling
from yt8m_grain.runtime import machine
from yt8m_grain.transforms.joins import Join
from yt8m_grain.transforms.plan import Batch
from yt8m_grain.transforms.user import UserTransform

_CLOSING_SECONDS = 1.0
# Keras and others look at a few batches before their real loop.
_MOST_PEEKED = 8
Spec = dict[str, jax.ShapeDtypeStruct]


class Pipeline(grain.IterDataset[Batch]):
    """The batches of one config. Each `iter()` starts at row 0, and does no work before `next`.

    Attributes:
        rows_per_epoch: The count of videos, segments or windows in one pass.
        steps_per_epoch: The batches that those rows fill. A short one counts, unless it is dropped.
        classes: The original class of each column of `labels`.
    """

    def __init__(
        self,
        settled: Settled,
        chain: Chain,
        readers: Readers,
        processes: int,
        allows_changes: bool,
    ) -> None:
        super().__init__()
        self.settled, self.readers = settled, readers
        self._config, self._chain = settled.config, chain
        self.allows_changes = allows_changes
        self._expected_bytes = settled.batch_bytes(chain.positions.count)
        self.stream = settled.stream
        self.fingerprint = states.fingerprint_of(settled)
        self.rows_per_epoch = self.stream.rows_per_epoch
        self.steps_per_epoch = self.stream.steps_per_epoch
        self.classes = settled.classes.columns
        self._batches_read = 0
        self._has_ended = False
        self._processes = processes
        self._cores = self._config.num_workers or machine.cores_of(processes)
        self._has_user_transforms = any(isinstance(stage, UserTransform) for stage in chain.stages)
        # A user's transform sees one batch at a time, and joins and strings can have any size.
        has_strings = any(feature.is_string for feature in settled.features)
        has_strings |= any(is_text(side.field) for side in settled.sides)
        self._is_predictable = not (
            self._has_user_transforms or has_strings or self._config.joins or chain.positions.blocks
        )
        self._specs: list[Spec] = []
        self._held_bytes = 0  # What a batch that waits takes on a device, once that is measured.

    def __iter__(self) -> "BatchIterator":
        return BatchIterator(self)

    def delivered_positions(self, first: int) -> np.ndarray:
        """The positions of the rows that a batch has: all those of the step, or one rank's."""
        positions = self._chain.positions
        return (
            positions.batch(first)
            if self._chain.placement
            else positions.map(range(first, first + 1))
        )

    def note_batch(self) -> None:
        self._batches_read += 1

    def note_end(self) -> None:
        self._has_ended = True

    def check_new_loop(self) -> None:
        """Refuses to start a training stream again, unless the earlier loops were only peeks."""
        config = self._config
        would_move_on = config.is_training and (config.is_shuffled or not config.num_epochs)
        if would_move_on and (self._batches_read > _MOST_PEEKED or self._has_ended):
            raise DataError(
                "This loop would repeat the batches of the one before it, since every iter() "
                "starts at row 0. Keep one iterator for all epochs, with num_epochs unset:\n"
                "    batches = iter(loader)\n"
                "    for epoch in range(epochs):\n"
                "        for batch in itertools.islice(batches, loader.steps_per_epoch): ...\n"
                "To start again on purpose, call load again."
            )

    def must_wait(self) -> bool:
        """Whether some of this host's rows still have to come by request."""
        return any(reader.shards.must_wait() for reader in self.readers.values())

    def wrap_stages(self, wrap: Callable[[Stage], Stage]) -> None:
        """Has later iterators run `wrap(stage)` in place of each stage."""
        self._chain = dataclasses.replace(self._chain, wrap=wrap)

    def description(self) -> dict[str, Any]:
        """All that must be the same on every host."""
        config = self._config
        fields = [f.name for f in dataclasses.fields(config) if not f.metadata["per_host"]]
        joins = [stage for stage in self._chain.stages if isinstance(stage, Join)]
        return {
            **{name: getattr(config, name) for name in fields},
            **self.fingerprint,
            "feature_names": self.settled.names,
            "length_buckets": self.settled.lengths,
            "num_classes": self.settled.classes.count,
            "classes": self.classes.tolist() if config.classes else None,
            "label_field": config.label_field,
            **{f"the join {join.key!r}": join.content_hash() for join in joins},
        }

    def maker(self, position: int, may_bundle: bool) -> BatchMaker:
        """What makes the batches from `position` on."""
        budget = self._config.prefetch_bytes
        ahead = ReadAhead.of_local_data(self._cores)
        if any(reader.shards.plan.is_direct for reader in self.readers.values()):
            ahead = ahead.for_disk()
        if self.must_wait():
            ahead = ahead.for_requests(max(self._chain.positions.count // self.stream.repeats, 1))
        elif may_bundle and self._is_predictable and budget is None:
            ahead = ahead.in_bundles(self._host_bytes())
        placement = self._chain.placement
        if budget is not None:
            ahead = ahead.at_most(0 if self.needs_size else budget // self._held_bytes)
        elif placement and placement.program:
            ahead = ahead.within_device_memory(self._held_bytes)
        else:
            parts = placement.parts if placement else 1
            ahead = ahead.within_usual_memory(self._expected_bytes * self._processes // parts)
        bundles = self._chain.over(self.stream.steps(position), ahead.bundled)
        return BatchMaker(bundles, self._cores, ahead, has_many_sizes=len(self.settled.lengths) > 1)

    def _host_bytes(self) -> int:
        """About what the threads write for one batch."""
        placement = self._chain.placement
        if placement and placement.program:
            return self._held_bytes * placement.parts
        return self._expected_bytes

    def finish(self, batch: Batch) -> Batch:
        """Makes a batch of the threads what the user gets."""
        return self._chain.placement.finish(batch) if self._chain.placement else batch

    @property
    def needs_size(self) -> bool:
        """Whether `prefetch_bytes` cannot be kept until a batch has shown its size."""
        return self._config.prefetch_bytes is not None and not self._held_bytes

    def note_size(self, batch: Batch) -> None:
        """Takes a batch of the threads, and notes what one of the full length would take."""
        if self._chain.positions.blocks:
            self.measure()
        else:
            self._held_bytes = _device_bytes(batch)

    def measure(self) -> None:
        """Makes a batch of each length, and notes the shapes and the size."""
        # A batch of padding reads no record, but a user's transform may not expect it.
        chain = self._chain if self._has_user_transforms else self._chain.of_padding()
        specs = []
        for length in self.settled.lengths:
            batch = BatchMaker(chain.of_length(length).over(range(1)), 1, ReadAhead())[0][0]
            specs.append(jax.tree.map(_spec, self.finish(batch)))
        self._specs, self._held_bytes = specs, _device_bytes(batch)

    @property
    def element_specs(self) -> list[Spec]:
        """The `element_spec` of each length that a batch can have, from the shortest on."""
        if not self._specs:
            self.measure()
        return self._specs

    @property
    def element_spec(self) -> Spec:
        """The shape, type and sharding of each key. With `transforms`, this reads one batch."""
        return self.element_specs[-1]

    def spec_at(self, position: int) -> Spec:
        """The `element_spec` of the batch that starts at a position."""
        length = self._chain.length_at(position) or self.settled.length
        return self.element_specs[self.settled.lengths.index(length)]

    @property
    def _element_spec(self) -> Any:
        # Grain has no public way for a dataset to answer `get_element_spec`. This is the one
        # private name of Grain's that we use, and the reason for the cap in pyproject.toml.
        return self.element_spec

    def mp_prefetch(self, options: Any = None, *arguments: Any, **more: Any) -> Any:
        """Not supported with several workers: set `num_workers` in the config."""
        if options is None or options.num_workers > 1:
            raise DataError(NO_PROCESSES)
        return super().mp_prefetch(options, *arguments, **more)

    def set_slice(self, *_: object, **__: object) -> NoReturn:
        """Not supported: pass a `sharding` to `load`."""
        raise DataError(NO_PROCESSES)

    def __str__(self) -> str:
        return f"yt8m_grain.load({self.settled.dataset.path!r})"

    def __repr__(self) -> str:
        sizes = f"{self.steps_per_epoch:,} steps of {self.stream.batch_size:,} rows per epoch"
        return f"<{self}: {sizes}>"

    def __dir__(self) -> list[str]:
        own = "rows_per_epoch", "steps_per_epoch", "classes", "element_spec", "element_specs"
        return [*own, "map"]


class BatchIterator(grain.DatasetIterator[Batch]):
    """Hands over the batches of Grain's chain, which it builds anew whenever the position jumps.

    It owns the position. Threads and prefetched batches never enter its state.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._position = pipeline, 0
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._measures = pipeline.needs_size
        self._waits = pipeline.must_wait()
        self._is_closed, self._may_bundle, self._is_new = False, True, True
        self._ready: collections.deque[Batch] = collections.deque()
        self._maker = pipeline.maker(0, self._may_bundle)
        self._bundles = self._maker.prefetched()
        # Grain's options and statistics reach this first chain, and not those that replace it.
        super().__init__(self._bundles)

    def __next__(self) -> Batch:
        self._check_usable()
        with self._lock:
            stream = self._pipeline.stream
            if not stream.steps(self._position):
                self._stop(_CLOSING_SECONDS)
                self._pipeline.note_end()
                raise StopIteration
            if self._is_new:
                self._pipeline.check_new_loop()
            self._is_new = False
            made = self._next_batch()
            batch = self._pipeline.finish(made)
            self._ready.popleft()
            self._position = stream.after(self._position)
            self._pipeline.note_batch()
            if self._measures:
                self._pipeline.note_size(made)
            # The many threads that hide a bucket's latency would slow down reading from the cache.
            if self._measures or self._waits != self._pipeline.must_wait():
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
                self._pipeline.measure()
                self._restart()
            if self._pipeline.stream.steps(self._position):
                self._bundles.start_prefetch()

    def get_state(self) -> dict[str, Any]:
        """A small dict that JSON can hold, the same on every host."""
        return states.make(self._position, self._pipeline.fingerprint)

    def set_state(self, state: Mapping[str, Any], allow_changes: bool = False) -> None:
        """Continues from the row at which `state` was taken, under any hosts and batch size.

        Args:
            state: What `get_state` gave.
            allow_changes: Whether a state of other data or settings is taken, with a warning. The
                iterator then continues from the same position of its own stream.
        """
        self._check_process()
        with self._lock:
            pipeline = self._pipeline
            self._position = states.position_of(
                state,
                pipeline.settled,
                pipeline.fingerprint,
                allow_changes or pipeline.allows_changes,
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
        return f"<an iterator of {self._pipeline}, at row {self._position:,}>"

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
        self._measures, self._waits = self._pipeline.needs_size, self._pipeline.must_wait()
        self._maker = self._pipeline.maker(self._position, self._may_bundle)
        self._bundles = self._maker.prefetched()

    def _stop(self, seconds: float) -> None:
        if os.getpid() == self._process and hasattr(self, "_bundles"):
            self._bundles.close()
            self._maker.stop(seconds)


def pipeline_of(batches: Any) -> Pipeline:
    """The result of `load` that a Grain dataset maps."""
    source = batches
    while not isinstance(source, Pipeline):
        parents = getattr(source, "parents", [])
        if len(parents) != 1:
            raise DataError(
                f"{batches!r:.100} is not from `load`. Pass its result, or a `.map` of it."
            )
        source = parents[0]
    return source


def _spec(value: Any) -> jax.ShapeDtypeStruct:
    array = value if isinstance(value, jax.Array) else np.asarray(value)
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=getattr(array, "sharding", None))


def _device_bytes(batch: Batch) -> int:
    """What a batch takes on each device or, if it is not on any, on the host."""
    specs = jax.tree.leaves(jax.tree.map(_spec, batch))
    placed = [spec for spec in specs if spec.sharding]
    shapes = [s.sharding.shard_shape(s.shape) if placed else s.shape for s in placed or specs]
    sizes = [math.prod(shape) * s.dtype.itemsize for shape, s in zip(shapes, placed or specs)]
    return max(1, sum(sizes))
