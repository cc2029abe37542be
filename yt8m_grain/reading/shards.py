"""Where the records of one table are: in which shard, and how the kernel reaches them."""

import collections
import functools
import os
from collections.abc import Iterator, Sequence

import numpy as np

from yt8m_grain.errors import DataError, explained
from yt8m_grain.format.index import Index, Numbers, Table
from yt8m_grain.format.manifest import REPAIR, Shard
from yt8m_grain.reading.cache import Cache
from yt8m_grain.reading.fetched import Fetcher
from yt8m_grain.reading.local import OpenFiles
from yt8m_grain.reading.pieces import Pieces
from yt8m_grain.reading.tasks import Status, failed

# The bytes that this process has read "in place", from local shards.
totals: collections.Counter[str] = collections.Counter()


class Shards:
    """The shards of one table. Records are numbered across them."""

    def __init__(
        self, shards: Sequence[Shard], index: Index, table: Table, cache: Cache | None
    ) -> None:
        self.paths = [shard.path for shard in shards]
        self.is_fetched = np.array([shard.is_fetched for shard in shards], bool)
        self._has_fetched = bool(self.is_fetched.any())
        self._shards, self._index, self._table, self._cache = shards, index, table, cache
        self._firsts = np.cumsum([0, *(shard.file.records for shard in shards)])
        self._files = OpenFiles(len(shards), self.paths.__getitem__)

    @functools.cached_property
    def fetcher(self) -> Fetcher:
        sizes: collections.Counter[str] = collections.Counter()
        for shard in set(self._shards):
            sizes[shard.folder] += shard.file.size
        sums = [sizes[shard.folder] for shard in self._shards]
        pieces = Pieces(self._index, self._table, self._firsts, sums)
        return Fetcher(self._shards, pieces, self.shard_of(pieces.firsts), self._cache)

    def must_wait(self) -> bool:
        """Whether some of the records that are needed still have to come by request."""
        return self._has_fetched and not self.fetcher.is_complete

    def shard_of(self, numbers: Numbers) -> Numbers:
        return self._firsts.searchsorted(numbers, side="right") - 1

    def supply(self, numbers: Numbers, reads: np.ndarray, wanted: Numbers) -> Iterator[Numbers]:
        """Fills in where `reads[wanted]` are, and yields each group that is ready for the kernel.

        The caller does a group's reads before it asks for the next group.
        """
        if self._has_fetched and self.is_fetched.all():
            yield from self.fetcher.supply(numbers, reads, wanted)
            return
        shards = self.shard_of(numbers[wanted])
        if (is_fetched := self.is_fetched[shards]).any():
            yield from self.fetcher.supply(numbers, reads, wanted[is_fetched])
            wanted, shards = wanted[~is_fetched], shards[~is_fetched]
        if len(wanted):
            self._files.direct(reads, wanted, shards)
            yield wanted
            totals["in place"] += int(reads["length"][wanted].sum())
            for shard in set(shards[failed(reads, wanted)].tolist()):
                self._files.refresh(shard)

    def explain(self, number: int, read: np.void) -> DataError:
        """The error for a record that the kernel could not deliver."""
        shard = int(self.shard_of(np.array([number]))[0])
        remedy = f"{REPAIR} `yt8m-grain verify` lists every bad file."
        cause = f"it is not what was written, so the file is damaged or swapped. {remedy}"
        if read["status"] == Status.UNREADABLE:
            try:
                with open(self.paths[shard], "rb") as file:
                    os.pread(file.fileno(), int(read["length"]), int(read["offset"]))
                cause = f"the file is cut short, or was being replaced. {remedy}"
            except OSError as error:
                cause = explained(error, remedy)
        record = number - self._firsts[shard]
        return DataError(f"{self.paths[shard]}, record {record}, cannot be read: {cause}")
