"""Cuts a table's shards into the pieces that the cache holds."""

import collections
import copy
import itertools
from collections.abc import Sequence

import numpy as np
import xxhash
from jaxtyping import Bool, Float

from yt8m_grain.format import riegeli
from yt8m_grain.format.index import Index, Numbers, RecordKind
from yt8m_grain.format.manifest import Shard
from yt8m_grain.reading.cache import storage

_LEAST_BYTES, _MOST_BYTES = 2**16, 2**22
# A small dataset has small pieces, so that hosts that divide it share few of them.
_LEAST_COUNT = 128


class Pieces:
    """The pieces of one table, numbered across shards.

    Each piece has the records of one stretch of a shard, and the stretches depend on the data
    alone. A *whole* piece has all of them, so every run can use it. A *packed* piece has only the
    runs of records that one plan reads, end to end.

    Attributes:
        firsts: The first record of each stretch.
        shard_numbers: Each piece's shard.
        sizes: Each piece's bytes. A piece that holds no record has 0.
    """

    def __init__(self, index: Index, table: RecordKind, shards: Sequence[Shard]) -> None:
        self._index, self._table, self.shards = index, table, shards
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
        self.counts = np.diff(self.firsts, append=bounds[-1])
        self.shard_numbers = bounds.searchsorted(self.firsts, side="right") - 1
        self._set_runs(self.firsts, self.firsts + self.counts - 1)
        # For each record, its run or -1. None while every piece is one run.
        self._run_of: np.ndarray | None = None

    def _set_runs(self, firsts: Numbers, lasts: Numbers) -> None:
        """Makes the pieces of the runs between these records."""
        self._starts = riegeli.byte_range(*self._index.records(self._table, firsts))[0]
        self._stops = riegeli.byte_range(*self._index.records(self._table, lasts))[1]
        owners = self.of(firsts)
        self._first_runs = owners.searchsorted(np.arange(len(self) + 1))
        before = np.append(0, (self._stops - self._starts).cumsum())
        self.sizes = np.diff(before[self._first_runs])
        # For each run, the byte of the shard at which its piece would start if it had no gaps.
        self._bases = self._starts - (before[:-1] - before[self._first_runs[owners]])

    def holding(self, is_held: Bool[np.ndarray, " records"]) -> "Pieces":
        """The pieces of the same stretches that hold only these records."""
        follows = np.append(False, is_held[:-1]) & is_held
        follows[self.firsts] = False
        begins = is_held & ~follows
        ends = is_held & ~np.append(follows[1:], False)
        packed = copy.copy(self)
        packed._set_runs(np.flatnonzero(begins), np.flatnonzero(ends))
        if not is_held.all():
            packed._run_of = np.where(is_held, begins.cumsum(dtype=np.int32) - 1, -1)
        return packed

    def __len__(self) -> int:
        return len(self.firsts)

    def of(self, records: Numbers) -> Numbers:
        return self.firsts.searchsorted(records, side="right") - 1

    def has(self, records: Numbers) -> Bool[np.ndarray, " R"]:
        """Whether these records are in their pieces."""
        return np.ones(len(records), bool) if self._run_of is None else self._run_of[records] >= 0

    def bases(self, records: Numbers, pieces: Numbers) -> Numbers:
        """What to take from a byte of each record's shard, to find that byte in its piece."""
        return self._bases[pieces if self._run_of is None else self._run_of[records]]

    def shard(self, piece: int) -> Shard:
        return self.shards[self.shard_numbers[piece]]

    def runs(self, piece: int) -> list[tuple[int, int]]:
        """The ranges of its shard that a piece is made of."""
        runs = slice(*self._first_runs[piece : piece + 2].tolist())
        return list(zip(self._starts[runs].tolist(), self._stops[runs].tolist()))

    def name(self, piece: int) -> str:
        """The piece's file name, which depends on its content alone."""
        runs = self.runs(piece)
        content = self.shard(piece).file.hash
        if len(runs) > 1:
            content = xxhash.xxh3_128_hexdigest(f"{content}{runs}".encode())
        return storage.piece_name(content, runs[0][0], int(self.sizes[piece]))

    def path(self, piece: int) -> str:
        return f"{self.shard(piece).cache_folder}/{self.name(piece)}"

    def are_cached(self) -> Bool[np.ndarray, " pieces"]:
        """Which pieces the cache holds now."""
        folders = {shard.cache_folder for shard in self.shards if shard.cache_folder}
        held = {name for folder in folders for name in storage.pieces_in(folder)}
        found = np.zeros(len(self), bool)
        for piece in np.flatnonzero(self.sizes).tolist() if held else ():
            found[piece] = self.name(piece) in held
        return found

    def record_sizes(self, records: Numbers | slice) -> Numbers:
        return self._index.records(self._table, records)[1]

    def are_spread(self, records: Numbers) -> Bool[np.ndarray, " R"]:
        return self._index.are_spread(self._table, records)

    def share(self, used: Bool[np.ndarray, " records"]) -> Float[np.ndarray, " pieces"]:
        """The share of each stretch's bytes that these records have."""
        sizes = self.record_sizes(slice(None))
        return np.add.reduceat(sizes * used, self.firsts) / np.add.reduceat(sizes, self.firsts)
