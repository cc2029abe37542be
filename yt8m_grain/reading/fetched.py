"""Brings remote records within the kernel's reach: from cached pieces, or by straight reads."""

import collections
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from yt8m_grain.errors import DataError, explained
from yt8m_grain.format import riegeli
from yt8m_grain.format.index import Numbers
from yt8m_grain.format.manifest import REPAIR, Shard
from yt8m_grain.reading import cache, cache_files
from yt8m_grain.reading.cache import Cache, Refusal
from yt8m_grain.reading.local import OpenFiles
from yt8m_grain.reading.pieces import Pieces
from yt8m_grain.reading.tasks import Status, failed
from yt8m_grain.runtime import threads
from yt8m_grain.stores import ranges

# Neighbours share a request up to this size, if no more than ArrayRecord's headers part them.
_MERGED_BYTES, _GAP_BYTES = 2**21, 128
# The kernel takes straight reads in groups of this size, while later groups are still arriving.
_GROUP_BYTES = 2**23
# A record that fails its check is read again: twice from pieces, and then straight.
_PIECE_ATTEMPTS, _ATTEMPTS = 2, 3

# The bytes that this process has read "cached" or "fetched".
totals: collections.Counter[str] = collections.Counter()


class _Delivery(NamedTuple):
    """Requests that are under way, and for each read that they serve, which of them it needs."""

    bundle: ranges.Bundle
    which: Numbers
    requests: Numbers
    piece: int | None = None


class Fetcher:
    """Fetches the records of one table.

    Attributes:
        worth_caching: For each piece, whether a miss should fetch all of it.
        needed: For each piece, whether this host will read from it.
    """

    def __init__(
        self, shards: Sequence[Shard], pieces: Pieces, shard_of_piece: Numbers, kept: Cache | None
    ) -> None:
        self.pieces, self.cache, self._shards, self._shard_of = pieces, kept, shards, shard_of_piece
        self.worth_caching = np.zeros(len(pieces), bool)
        self.needed = np.ones(len(pieces), bool)
        self._is_on_disk = np.zeros(len(pieces), bool)
        self._path = _paths(shards, pieces, shard_of_piece)
        self._files = OpenFiles(len(pieces), self._path)

    @property
    def is_complete(self) -> bool:
        """Whether the cache is known to hold every piece that is needed."""
        return not (self.needed > self._is_on_disk).any()

    def survey(self) -> None:
        """Notes which of the needed pieces the cache already holds."""
        folders = {shard.cache_folder for shard in self._shards if shard.cache_folder}
        if held := {f"{f}/{name}" for f in folders for name in cache_files.names_in(f)}:
            for piece in self.needed.nonzero()[0].tolist():
                self._is_on_disk[piece] = self._path(piece) in held

    def supply(self, numbers: Numbers, reads: np.ndarray, wanted: Numbers) -> Iterator[Numbers]:
        """As `Shards.supply`. The numbers must be in ascending order."""
        pieces, attempts = self.pieces.of(numbers), np.zeros(len(numbers), np.int8)
        if self._is_on_disk[mine := pieces[wanted]].all():
            yield from self._from_disk(reads, wanted, mine)
            wanted = wanted[failed(reads, wanted)]
            attempts[wanted] = 1
        while len(wanted):
            reads["status"][wanted] = Status.PENDING.value
            deliveries: list[_Delivery] = []
            try:
                on_disk = self._request(reads, wanted, pieces, attempts, deliveries)
                yield from self._from_disk(reads, on_disk, pieces[on_disk])
                if not deliveries and len(on_disk) < len(wanted):
                    threads.pause(0.02)  # The pieces of other batches take up the connection.
                while deliveries:
                    yield from self._deliver(reads, deliveries)
            finally:
                for delivery in deliveries:
                    if delivery.piece is None:
                        delivery.bundle.cancel()
            bad = failed(reads, wanted)
            attempts[wanted] += bad
            is_pending = reads["status"][wanted] == Status.PENDING.value
            wanted = wanted[is_pending | (bad & (attempts[wanted] < _ATTEMPTS))]

    def _request(
        self,
        reads: np.ndarray,
        wanted: Numbers,
        pieces: Numbers,
        attempts: np.ndarray,
        deliveries: list[_Delivery],
    ) -> Numbers:
        """Starts what can be started for these reads, and returns those that the disk can serve."""
        is_cachable = attempts[wanted] < (_PIECE_ATTEMPTS if self.cache else 0)
        straight, wanted = [wanted[~is_cachable]], wanted[is_cachable]
        is_on_disk = self._is_on_disk[pieces[wanted]]
        on_disk, missed = [wanted[is_on_disk]], wanted[~is_on_disk]
        edges = np.diff(pieces[missed], prepend=-1, append=-1).nonzero()[0].tolist()
        outcome = None
        for first, last in itertools.pairwise(edges):
            which, piece = missed[first:last], int(pieces[missed[first]])
            outcome = self._find(piece, may_fetch=outcome is not Refusal.BUSY)
            if isinstance(outcome, ranges.Bundle):
                deliveries.append(_Delivery(outcome, which, np.zeros_like(which), piece))
            elif outcome is not Refusal.BUSY:
                (straight if outcome else on_disk).append(which)
        if len(lone := np.sort(np.concatenate(straight))):
            self._request_straight(reads, lone, self._shard_of[pieces[lone]], deliveries)
        return np.concatenate(on_disk)

    def _find(self, piece: int, may_fetch: bool) -> ranges.Bundle | Refusal | None:
        """The request that brings a piece, or why there is none. None if it is on the disk."""
        shard = self._shards[self._shard_of[piece]]
        if not (self.cache and shard.cache_folder):
            return Refusal.NO_ROOM
        if bundle := cache.on_its_way(path := self._path(piece)):
            return bundle
        if os.path.exists(path):
            self._is_on_disk[piece] = True
            return None
        if not (self.worth_caching[piece] and may_fetch):
            return Refusal.BUSY if self.worth_caching[piece] else Refusal.NO_ROOM
        start, size = int(self.pieces.starts[piece]), int(self.pieces.sizes[piece])
        return self.cache.fetch(path, ranges.Request(shard.path, start, start + size))

    def _request_straight(
        self, reads: np.ndarray, which: Numbers, shards: Numbers, deliveries: list[_Delivery]
    ) -> None:
        starts, stops = riegeli.byte_range(reads["offset"][which], reads["length"][which])
        is_first = np.ones(len(which), bool)
        is_first[1:] = (shards[1:] != shards[:-1]) | (starts[1:] - stops[:-1] > _GAP_BYTES)
        into_run = starts - starts[is_first][is_first.cumsum() - 1]
        is_first[1:] |= np.diff(into_run // _MERGED_BYTES) != 0
        firsts, request_of = is_first.nonzero()[0], is_first.cumsum() - 1
        starts, stops = starts[firsts], np.maximum.reduceat(stops, firsts)
        paths = [self._shards[shard].path for shard in shards[firsts].tolist()]
        requests = list(map(ranges.Request, paths, starts.tolist(), stops.tolist()))
        groups = (stops - starts).cumsum() // _GROUP_BYTES
        edges = np.diff(groups, prepend=-1, append=-1).nonzero()[0].tolist()
        for first, last in itertools.pairwise(edges):
            members = slice(*request_of.searchsorted([first, last]))
            try:
                bundle = ranges.Bundle(requests[first:last]).send()
            except OSError as error:
                raise _unreadable(paths[first], error) from None
            deliveries.append(_Delivery(bundle, which[members], request_of[members] - first))

    def _from_disk(self, reads: np.ndarray, which: Numbers, pieces: Numbers) -> Iterator[Numbers]:
        if len(which):
            reads["memory"][which], reads["base"][which] = 0, self.pieces.starts[pieces]
            self._files.direct(reads, which, pieces)
            yield which
            totals["cached"] += int(reads["length"][which].sum())
            for piece in set(pieces[failed(reads, which)].tolist()):
                if self.cache and self._is_on_disk[piece]:
                    self._is_on_disk[piece] = False
                    self._files.refresh(piece)
                    self.cache.discard(self._path(piece))

    def _deliver(self, reads: np.ndarray, deliveries: list[_Delivery]) -> Iterator[Numbers]:
        """Waits for the first delivery. Yields its reads and those of any others that are done."""
        threads.wait(deliveries[0].bundle.done)
        is_done = [delivery.bundle.done.is_set() for delivery in deliveries]
        done = [delivery for delivery, flag in zip(deliveries, is_done) if flag]
        places: list[tuple[int, int]] = []
        requests = []
        for bundle, _, chosen, _ in done:
            if request := bundle.failed:
                raise _unreadable(request.path, request.error)
            requests.append(chosen + len(places))
            places += [(r.result().ctypes.data, r.start) for r in bundle.requests]
        deliveries[:] = [delivery for delivery, flag in zip(deliveries, is_done) if not flag]
        which = np.concatenate([delivery.which for delivery in done])
        reads["memory"][which], reads["base"][which] = np.array(places)[np.concatenate(requests)].T
        yield which
        totals["fetched"] += int(reads["length"][which].sum())


def _paths(shards: Sequence[Shard], pieces: Pieces, shard_of: Numbers) -> Callable[[int], str]:
    def path(piece: int) -> str:
        shard, start, size = shards[shard_of[piece]], pieces.starts[piece], pieces.sizes[piece]
        return cache_files.piece_path(shard.cache_folder, shard.file.hash, start, size)

    return path


def _unreadable(path: str, error: Exception | None) -> Exception:
    if isinstance(error, OSError):
        return DataError(f"{path} cannot be read: {explained(error, REPAIR)}")
    return error or AssertionError()
