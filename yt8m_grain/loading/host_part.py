"""Works out which pieces this host should cache, from the rows that its devices will hold."""

import os
import sys
from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from yt8m_grain.dataset.storage import Storage
from yt8m_grain.errors import warn
from yt8m_grain.format.index import Table
from yt8m_grain.loading.stages import Stages
from yt8m_grain.loading.stream import Positions
from yt8m_grain.reading.cache import Cache
from yt8m_grain.runtime import machine

# One request for each record this small is too slow, and more than a bucket allows.
_SMALL_RECORD_BYTES = 2**15
# In stored order, hosts take turns within the same pieces. A host caches a piece only if nearly all
# of its rows are its own, or the hosts together would fetch much more than they use.
_NEARLY_ALL = 0.85
_announced: set[str] = set()

PerVideo = Float[np.ndarray, " videos"]


def plan_caches(stages: Stages, positions: Positions, ways: int) -> Callable[[], bool]:
    """Marks the pieces that are worth fetching whole, and says what the cache will hold.

    Args:
        stages: The stages, whose readers serve this `load` alone.
        positions: This host's share of the stream.
        ways: The count of devices that split the batch.

    Returns:
        A function that tells whether some rows still have to come by request.
    """
    storage, shuffle, read = stages.dataset.storage, stages.config.is_shuffled, []
    for name, table in stages.tables():
        home = storage.home(name)
        read.append(shards := home.readers[table].shards)
        if home.cache and shards.is_fetched.any():
            before = _rows_before(stages)
            videos = storage.in_home(name, stages.rows.videos_at(np.arange(len(before) - 1)))
            rows, here = (
                np.bincount(videos, np.diff(counts), len(home.index))
                for counts in (before, _rows_here(before, positions, shuffle))
            )
            _plan(home, home.cache, table, rows, here, positions, shuffle, ways)
    return lambda: any(shards.must_wait() for shards in read)


def _rows_before(stages: Stages) -> np.ndarray:
    """How many rows of an epoch come from the chosen videos before each one, and then from all."""
    bounds = stages.rows.bounds
    if stages.weights:
        return stages.weights.slots_before(bounds)
    return np.arange(stages.rows.num_rows + 1) if bounds is None else bounds


def _plan(
    storage: Storage,
    cache: Cache,
    table: Table,
    rows: PerVideo,
    here: PerVideo,
    positions: Positions,
    shuffle: bool,
    ways: int,
) -> None:
    """`rows` are how many each video has in an epoch, and `here` how many of them this host has."""
    shards = storage.readers[table].shards
    pieces, limit = shards.fetcher.pieces, cache.limit
    sizes = pieces.sizes * shards.is_fetched[shards.shard_of(pieces.firsts)]
    by_all, by_this = (pieces.share(_used(storage, table, counts)) for counts in (rows, here))
    needed = int(sizes[by_this > 0].sum())
    is_small = pieces.sizes.sum() < _SMALL_RECORD_BYTES * len(storage.index.digests(table))
    worth = by_this >= 0.5
    if not shuffle:
        worth &= by_this >= _NEARLY_ALL * by_all
    elif is_small and needed <= limit:
        worth = by_this > 0
    shards.fetcher.worth_caching, shards.fetcher.needed = worth, (by_this > 0) & (sizes > 0)
    shards.fetcher.survey()
    _announce(cache, min(limit, int(sizes[worth].sum())))

    share = positions.count / positions.stream.batch_size
    if shuffle and share < 1 and not positions.stream.groups and needed > limit:
        part = int(needed * share)
        if part <= max(limit, _spare_memory(cache)):
            warn(
                f"Every host shuffles all {readable(needed)} of {storage.path}, and its cache "
                f"holds {readable(limit)}. Set shuffle_groups={ways}, so that each host reads and "
                f"caches only its own {readable(part)}."
            )
    elif limit < (part := int(sizes[worth].sum())) <= _spare_memory(cache):
        warn(
            f"This host's {readable(part)} of {storage.path} does not fit in its cache of "
            f"{readable(limit)}, but would fit in memory. Set cache_dir=/dev/shm/yt8m-grain and "
            f"cache_bytes={int(part * 1.05) + sum(m.index.size for m in storage.manifests)}."
        )


def _rows_here(counts: np.ndarray, positions: Positions, shuffle: bool) -> np.ndarray:
    """How many of the first `counts` rows, in stored order, this host expects in an epoch."""
    stream, mine = positions.stream, positions.rows
    if mine is None or (shuffle and not stream.groups):
        return counts * (positions.count / stream.batch_size)
    held = np.append(0, np.bincount(mine, minlength=stream.batch_size).cumsum())
    if not stream.groups:
        steps, rest = np.divmod(counts, stream.batch_size)
        return steps * len(mine) + np.interp(rest, np.arange(len(held)), held)
    per_group, length = stream.batch_size // stream.groups, stream.rows_per_epoch // stream.groups
    return np.interp(
        counts, np.arange(stream.groups + 1) * length, held[::per_group] / per_group * length
    )


def _used(storage: Storage, table: Table, rows: PerVideo) -> Float[np.ndarray, " records"]:
    """About how likely each record is to be read, if each video has this many rows."""
    if table == "segment":
        counts = storage.index.segments.counts()
        rows = (rows / np.maximum(counts, 1)).repeat(counts)
    return np.minimum(rows, 1)


def _spare_memory(cache: Cache) -> int:
    """What a cache in shared memory could hold, and leave half of the memory to the model."""
    if not os.path.isdir("/dev/shm") or cache.root.startswith("/dev/shm"):
        return 0
    return machine.usable_memory() // 2


def _announce(cache: Cache, size: int) -> None:
    if cache.root not in _announced and not cache.has_failed:
        _announced.add(cache.root)
        print(
            f"yt8m-grain: caching {readable(size)} of this data in {cache.root}, which may hold "
            f"up to {readable(cache.limit)}. Set cache_dir or cache_bytes to change that.",
            file=sys.stderr,
        )


def readable(size: float) -> str:
    """A count of bytes, such as "1.25GB"."""
    return tqdm.format_sizeof(size, "B")
