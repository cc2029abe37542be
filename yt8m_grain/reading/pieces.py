"""Cuts a table's shards into the pieces that the cache holds: runs of whole records."""

import collections
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from yt8m_grain.format import riegeli
from yt8m_grain.format.index import Index, Numbers, Table
from yt8m_grain.format.manifest import Shard

_LEAST_BYTES, _MOST_BYTES = 2**16, 2**22
# A small dataset has small pieces, so that hosts that divide it share few of them.
_LEAST_COUNT = 128


class Pieces:
    """The pieces of one table, numbered across shards. They depend on the data alone.

    Attributes:
        firsts: Each piece's first record.
        shards: Each piece's shard.
        starts: The byte of its shard at which each piece starts.
        sizes: Each piece's bytes.
    """

    def __init__(self, index: Index, table: Table, shards: Sequence[Shard]) -> None:
        self._index, self._table = index, table
        dataset_bytes: collections.Counter[str] = collections.Counter()
        for shard in set(shards):
            dataset_bytes[shard.folder] += shard.file.size
        bounds = np.cumsum([0, *(shard.file.records for shard in shards)])
        firsts = [np.zeros(0, np.int64)]
        for (first, last), shard in zip(itertools.pairwise(bounds.tolist()), shards):
            share = dataset_bytes[shard.folder] // _LEAST_COUNT
            target = min(max(share, _LEAST_BYTES), _MOST_BYTES)
            places = index.records(table, slice(first, last))[0] // target
            firsts.append(first + np.diff(places, prepend=-1).nonzero()[0])
        self.firsts = np.concatenate(firsts)
        self.shards = bounds.searchsorted(self.firsts, side="right") - 1
        lasts = np.append(self.firsts, bounds[-1])[1:] - 1
        self.starts = riegeli.byte_range(*index.records(table, self.firsts))[0]
        self.sizes = riegeli.byte_range(*index.records(table, lasts))[1] - self.starts

    def __len__(self) -> int:
        return len(self.firsts)

    def of(self, records: Numbers) -> Numbers:
        return self.firsts.searchsorted(records, side="right") - 1

    def record_sizes(self, records: Numbers) -> Numbers:
        return self._index.records(self._table, records)[1]

    def share(
        self, used: Float[np.ndarray, " records"] | Bool[np.ndarray, " records"]
    ) -> Float[np.ndarray, " pieces"]:
        """The share of each piece's bytes that is used, given the share of each record's."""
        sizes = self._index.records(self._table, slice(None))[1]
        return np.add.reduceat(sizes * used, self.firsts) / np.add.reduceat(sizes, self.firsts)
