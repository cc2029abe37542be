"""Works out what this host will read, and so what it maps and caches."""

import os
import shutil
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from yt8m_grain.config.data_config import DataConfig
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import tell, warn_unless
from yt8m_grain.format.index import Table
from yt8m_grain.loading.stages import Stages
from yt8m_grain.loading.stream import Positions
from yt8m_grain.reading.cache import Cache
from yt8m_grain.reading.pieces import Pieces
from yt8m_grain.reading.source import ReadPlan
from yt8m_grain.runtime import machine

# One request for each record this small is too slow, and more than a bucket allows.
_SMALL_RECORD_BYTES = 2**15
# In stored order, hosts take turns within the same pieces. A host caches a piece only if nearly all
# of its rows are its own, or the hosts together would fetch much more than they use.
_NEARLY_ALL = 0.85
_announced: set[str] = set()

PerVideo = Float[np.ndarray, " videos"]
PerRecord = Float[np.ndarray, " records"]


def plan_reads(stages: Stages, positions: Positions, ways: int) -> Dataset:
    """Gives the dataset readers that know this host's part, and says what the cache will hold.

    Args:
        stages: The stages that will read.
        positions: This host's share of the stream.
        ways: The count of devices that split the batch.
    """
    dataset = stages.dataset
    tables = list(stages.tables())
    stored = [shard for name, table in tables for shard in dataset.home(name).shards(table)]
    all_fits = machine.fits_in_memory(sum(shard.file.size for shard in stored))
    if all_fits and not any(shard.cache_folder for shard in stored):
        plans = [ReadPlan(True)] * len(tables)
    else:
        parts = [_Part.of(stages, name, table, positions) for name, table in tables]
        fits = all_fits or machine.fits_in_memory(sum(part.bytes_here for part in parts))
        plans = [_plan(part, fits, positions, stages.config, ways) for part in parts]
    for (name, table), plan in zip(tables, plans):
        dataset = dataset.with_plan(name, table, plan)
    return dataset


class _Part(NamedTuple):
    """How likely each record of a table is to be read in an epoch, by any host and by this one."""

    dataset: Dataset
    table: Table
    by_all: PerRecord
    by_this: PerRecord

    @classmethod
    def of(cls, stages: Stages, name: str, table: Table, positions: Positions) -> "_Part":
        home = stages.dataset.home(name)
        before = _rows_before(stages)
        videos = stages.dataset.in_home(name, stages.rows.videos_at(np.arange(len(before) - 1)))
        before_here = _rows_here(before, positions, stages.config.is_shuffled)
        rows = np.bincount(videos, np.diff(before), len(home))
        rows_here = np.bincount(videos, np.diff(before_here), len(home))
        return cls(home, table, _used(home, table, rows), _used(home, table, rows_here))

    @property
    def bytes_here(self) -> int:
        """The size of all the records that this host may read."""
        sizes = self.dataset.index.column(self.table, "size")
        return int(sizes[self.by_this > 0].sum(dtype=np.int64))


def _rows_before(stages: Stages) -> np.ndarray:
    """How many rows of an epoch come from the chosen videos before each one, and then from all."""
    bounds = stages.rows.bounds
    if stages.weights:
        return stages.weights.slots_before(bounds)
    return np.arange(stages.rows.num_rows + 1) if bounds is None else bounds


def _plan(part: _Part, fits: bool, positions: Positions, config: DataConfig, ways: int) -> ReadPlan:
    """Chooses the pieces that are worth fetching whole."""
    dataset = part.dataset
    cache = part.dataset.cache
    shards = part.dataset.shards(part.table)
    is_cached = np.array([bool(shard.cache_folder) for shard in shards], bool)
    if cache is None or not is_cached.any():
        return ReadPlan(fits)
    shuffle = config.is_shuffled
    pieces = Pieces(dataset.index, part.table, shards)
    limit = cache.limit
    sizes = pieces.sizes * is_cached[pieces.shards]
    by_all = pieces.share(part.by_all)
    by_this = pieces.share(part.by_this)
    needed = int(sizes[by_this > 0].sum())
    is_small = pieces.sizes.sum() < _SMALL_RECORD_BYTES * len(part.by_all)
    worth = by_this >= 0.5
    if not shuffle:
        worth &= by_this >= _NEARLY_ALL * by_all
    elif is_small and needed <= limit:
        worth = by_this > 0
    cached = int(sizes[worth].sum())
    _announce(cache, min(limit, cached))
    share = positions.count / positions.stream.batch_size
    advice = None
    if shuffle and share < 1 and not positions.stream.groups and needed > limit:
        advice = _suggest_groups(dataset, cache, needed, int(needed * share), ways)
    elif cached > limit:
        advice = (
            f"This host's {readable(cached)} of {dataset.path} does not fit in its cache of "
            f"{readable(limit)}, so the rest is requested again in every epoch. "
            + _suggest_room(dataset, cache, cached)
        )
    if advice:
        warn_unless(config.accept, "small_cache", advice)
    return ReadPlan(fits, (by_this > 0) & (sizes > 0), worth)


def _suggest_groups(dataset: Dataset, cache: Cache, whole: int, part: int, ways: int) -> str:
    room = _suggest_room(dataset, cache, part) if part > cache.limit else ""
    return (
        f"Every host shuffles all {readable(whole)} of {dataset.path}, and its cache holds "
        f"{readable(cache.limit)}. Set shuffle_groups={ways}, so that each host reads and caches "
        f"only its own {readable(part)}. {room}"
    ).strip()


def _suggest_room(dataset: Dataset, cache: Cache, part: int) -> str:
    """How to cache a part. Shared memory is suggested only if it really has the room."""
    size = int(part * 1.05) + sum(stored.index.size for stored in dataset.manifests)
    if size <= _spare_memory(cache):
        return f"It would fit in memory. Set cache_dir=/dev/shm/yt8m-grain and cache_bytes={size}."
    return f"Set cache_dir to a disk with room for it and cache_bytes={size}, or use more hosts."


def _rows_here(counts: np.ndarray, positions: Positions, shuffle: bool) -> np.ndarray:
    """How many of the first `counts` rows, in stored order, this host expects in an epoch."""
    stream, mine = positions.stream, positions.rows
    if mine is None or (shuffle and not stream.groups):
        return counts * (positions.count / stream.batch_size)
    held = np.append(0, np.bincount(mine, minlength=stream.batch_size).cumsum())
    if not stream.groups:
        steps, rest = np.divmod(counts, stream.batch_size)
        return steps * len(mine) + np.interp(rest, np.arange(len(held)), held)
    per_group = stream.batch_size // stream.groups
    length = stream.rows_per_epoch // stream.groups
    return np.interp(
        counts, np.arange(stream.groups + 1) * length, held[::per_group] / per_group * length
    )


def _used(dataset: Dataset, table: Table, rows: PerVideo) -> PerRecord:
    """About how likely each record is to be read, if each video has this many rows."""
    if table == "segment":
        counts = dataset.index.segments.counts()
        rows = (rows / np.maximum(counts, 1)).repeat(counts)
    return np.minimum(rows, 1)


def _spare_memory(cache: Cache) -> int:
    """What a cache in shared memory could hold, and leave half of the memory to the model."""
    if not os.path.isdir("/dev/shm") or cache.root.startswith("/dev/shm"):
        return 0
    return min(shutil.disk_usage("/dev/shm").free, machine.usable_memory() // 2)


def _announce(cache: Cache, size: int) -> None:
    if cache.root not in _announced and not cache.has_failed:
        _announced.add(cache.root)
        tell(
            f"yt8m-grain: caching {readable(size)} of this data in {cache.root}, which may hold "
            f"up to {readable(cache.limit)}. Set cache_dir or cache_bytes to change that."
        )


def readable(size: int | float) -> str:
    """A count of bytes, such as "1.25GB"."""
    return tqdm.format_sizeof(size, "B")
