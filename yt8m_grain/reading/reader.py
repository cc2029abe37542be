"""Runs the kernel over a batch's records: on idle cores, or on many threads if reads are slow."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int64

from yt8m_grain.errors import DataError
from yt8m_grain.format.index import Index, Table
from yt8m_grain.reading import tasks as tables
from yt8m_grain.reading.long_records import LongRecords
from yt8m_grain.reading.shards import Shards
from yt8m_grain.reading.tasks import Status
from yt8m_grain.runtime import buffers, threads

_SLOW_READS_AT_ONCE = 128
_SLOW_BYTES_AT_ONCE = 2**28


class Target(NamedTuple):
    """A stored field, and the array that receives it: `[B, T, width]`, or `[B]` for strings."""

    name: str
    has_frames: bool
    array: np.ndarray


@dataclasses.dataclass(frozen=True)
class Wanted:
    """Which record serves each of some rows of a batch."""

    rows: Int64[np.ndarray, " R"]
    records: Int64[np.ndarray, " R"]
    frames: Int64[np.ndarray, "B T"]  # Frames of the video, with -1 for padding.
    stretched: Int64[np.ndarray, " B"] | None = None
    will_return: bool = False  # Whether later batches take other frames of the same records.


def _until_slow(
    call: Callable[..., int], reads: np.ndarray, group: np.ndarray, patience: int
) -> np.ndarray:
    """Does these reads on idle cores, and returns those that were left for being slow."""
    size = int(reads["length"][group].sum())
    threads.share(lambda first, last: call(group[first:last], patience), len(group), size)
    return group[reads["status"][group] == Status.PENDING.value]


class RecordReader:
    """Reads the records of one table, and checks each against its digest in the index."""

    def __init__(self, index: Index, table: Table, shards: Shards) -> None:
        self.table, self.shards, self._index = table, shards, index
        self._is_slow = False
        self._long_records = LongRecords()

    def record(self, number: int) -> np.ndarray:
        """One whole record, as bytes."""
        numbers = np.array([number])
        reads = self._reads(numbers)
        reads["last_row"] = 1
        whole = np.empty(reads["length"][0], np.uint8)
        fields = np.array([[(0, len(whole))]], tables.FIELD)
        outputs = np.array(
            [(tables.VECTOR, whole.ctypes.data, 0, 0, len(whole), False)], tables.OUTPUT
        )
        self._run(
            numbers,
            reads,
            [fields, outputs, np.zeros(1, tables.ROW), np.zeros((1, 1), np.int64)],
            [whole],
        )
        return whole

    def gather(self, wanted: Wanted, targets: Sequence[Target]) -> None:
        """Fills the wanted rows of each target, with zeros for padding. Reads each record once."""
        by_record = wanted.records.argsort()
        records = wanted.records[by_record]
        edges = np.concatenate([[True], records[1:] != records[:-1], [True]]).nonzero()[0]
        numbers, rows = records[edges[:-1]], np.zeros(len(records), tables.ROW)
        rows["number"] = wanted.rows[by_record]
        if wanted.stretched is not None:
            rows["stretched"] = wanted.stretched[rows["number"]]
        reads = self._reads(numbers)
        reads["first_row"], reads["last_row"] = edges[:-1], edges[1:]
        held: list[object] = [targets]
        if wanted.will_return:
            for place, record in self._long_records.get(numbers, reads["length"], self.record):
                reads["memory"][place], reads["verified"][place] = record.ctypes.data, True
                held.append(record)

        fields = np.empty((len(targets), len(numbers)), tables.FIELD)
        outputs, strings = np.zeros(len(targets), tables.OUTPUT), []
        for n, (name, has_frames, array) in enumerate(targets):
            fields["start"][n], fields["count"][n] = self._index.field(self.table, name, numbers)
            if array.dtype == object:
                sizes = np.zeros(len(array), np.int64)
                sizes[rows["number"]] = fields["count"][n].repeat(np.diff(edges))
                text, starts = np.empty(sizes.sum(), np.uint8), sizes.cumsum() - sizes
                held += [text, addresses := text.ctypes.data + starts]
                outputs[n] = tables.STRING, addresses.ctypes.data, 0, 0, 0, False
                strings.append((array, text, starts, sizes))
            else:
                kind, size = tables.FRAMES if has_frames else tables.VECTOR, array[0, 0].nbytes
                outputs[n] = (
                    kind,
                    array.ctypes.data,
                    *array.strides[:2],
                    size,
                    buffers.is_large(array),
                )
        self._run(numbers, reads, [fields, outputs, rows, wanted.frames], held)
        if len(beyond := (reads["status"] == Status.NO_SUCH_FRAME.value).nonzero()[0]):
            raise self._no_such_frame(wanted, numbers[beyond[:1]], targets)
        for array, text, starts, sizes in strings:
            for row in wanted.rows.tolist():
                array[row] = text[starts[row] : starts[row] + sizes[row]].tobytes()

    def _reads(self, numbers: Int64[np.ndarray, " R"]) -> np.ndarray:
        reads = np.zeros(len(numbers), tables.READ)
        reads["offset"], reads["length"] = self._index.records(self.table, numbers)
        reads["digest"] = self._index.digests(self.table)[numbers]
        if self.table == "segment":
            reads["first_frame"] = self._index.segments.values[numbers]
        return reads

    def _run(
        self, numbers: np.ndarray, reads: np.ndarray, what: list[np.ndarray], held: list[object]
    ) -> None:
        """Does `reads`. The tables point into the objects in `held`, which must outlive them."""
        from yt8m_grain.reading import kernel
        from yt8m_grain.runtime import xxh3

        largest = int(np.where(reads["verified"], 0, reads["length"]).max())

        def call(chosen: np.ndarray, patience: int = 0, held: object = held) -> int:
            # A power of two, so that the pool of buffers sees few sizes.
            size = kernel.RECORD_START + largest
            scratch = buffers.empty((1 << size.bit_length() if size < 2**24 else size,), np.uint8)
            addresses = scratch.ctypes.data, xxh3.SECRET.ctypes.data
            return kernel.read_records(reads, chosen, *what, *addresses, patience)

        if len(verified := reads["verified"].nonzero()[0]):
            call(verified)
        for group in self.shards.supply(numbers, reads, (reads["verified"] == 0).nonzero()[0]):
            self._run_group(call, reads, group, largest)
        status = reads["status"]
        if len(
            bad := (
                (status != Status.DONE.value) & (status != Status.NO_SUCH_FRAME.value)
            ).nonzero()[0]
        ):
            raise self.shards.explain(int(numbers[bad[0]]), reads[bad[0]])

    def _run_group(
        self, call: Callable[..., int], reads: np.ndarray, group: np.ndarray, largest: int
    ) -> None:
        from yt8m_grain.reading import kernel

        if not len(group):
            return
        from_files = not reads["memory"][group[0]]
        if not (self._is_slow and from_files):
            group = _until_slow(call, reads, group, kernel.CACHED_NANOSECONDS * from_files)
            if len(group) and kernel.WILL_NEED:
                # A cold disk is only fast with many reads at once. This needs no thread for each.
                kernel.read_ahead(reads, group, np.empty(2, np.int64))
            if len(group):
                group = _until_slow(call, reads, group, kernel.SLOW_NANOSECONDS)
        if len(group):
            # A FUSE or network mount may not read ahead, so threads overlap its reads.
            count = max(1, min(len(group), _SLOW_READS_AT_ONCE, _SLOW_BYTES_AT_ONCE // largest))
            slow = threads.overlap(call, np.array_split(group, count), count)
            self._is_slow = 2 * sum(slow) > len(group) and sum(slow) > count - 1 >= 3

    def _no_such_frame(
        self, wanted: Wanted, record: np.ndarray, targets: Sequence[Target]
    ) -> DataError:
        video = record if self.table == "video" else self._index.segments.owners(record)
        counts = {
            t.name: int(self._index.frame_counts(t.name, video)[0]) for t in targets if t.has_frames
        }
        last = wanted.frames[wanted.rows[wanted.records == record[0]]].max()
        return DataError(
            f"Frame {last} of the video {self._index.ids(video)[0]!r} is planned, but its frame "
            f"counts are {counts}. Give WholeVideos or ExplodeSegments the same feature_names as "
            "ReadFrames, so that rows are cut to the shortest feature."
        )
