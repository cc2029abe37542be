"""Which row comes at which position, and each position's random draws.

All of it is integer arithmetic of our own, so no library's version can change it. Stored states
depend on every constant here: tests/transforms/test_order.py pins them.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float64, Int64

from yt8m_grain.transforms.plan import PLAN, Batch, Phase, Transform, plan_of

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FEISTEL_ROUNDS = 8
# A Feistel network mixes a tiny domain poorly, so up to this size rows are sorted by a hash.
_LARGEST_SORTED = 1024
# A batch draws on many groups at once, so sorting pays only for much shorter runs.
_LARGEST_SORTED_RUN = 64
ORDER, DRAWS, SAMPLE, FOLD, GROUPS, SLOTS, COPIES, BATCHES = range(8)


def derive(keys: np.ndarray, counters: np.ndarray | int) -> np.ndarray:
    """The uint64 at each counter of each key's SplitMix64 stream. The arguments broadcast."""
    mixed = keys + (np.atleast_1d(counters).astype(np.uint64) + 1) * _GOLDEN
    mixed ^= mixed >> 30
    mixed *= 0xBF58476D1CE4E5B9
    mixed ^= mixed >> 27
    mixed *= 0x94D049BB133111EB
    mixed ^= mixed >> 31
    return mixed


@functools.lru_cache(maxsize=64)
def root_key(seed: int, purpose: int) -> np.ndarray:
    """Unrelated keys for each seed and each purpose, such as ORDER."""
    return derive(derive(np.array([seed % 2**64], np.uint64), 0), purpose)


def below(hashes: np.ndarray, bounds: np.ndarray | int) -> np.ndarray:
    """Hashes as uniform integers in `[0, bound)`, for bounds under 2**32."""
    return ((hashes >> 32) * np.asarray(bounds).astype(np.uint64) >> 32).view(np.int64)


def shuffled_rows(positions: np.ndarray, size: int, seed: int) -> np.ndarray:
    """The row at each position of a stream that permutes `range(size)` anew in every epoch."""
    epochs, places = np.divmod(positions, size)
    if size <= _LARGEST_SORTED:
        return _sorted_by_hash(places, size, derive(root_key(seed, ORDER), epochs))
    rows = np.empty_like(places)
    for epoch in set(epochs.tolist()):
        within = epochs == epoch
        rows[within] = _shuffled(places[within], size, seed, epoch)
    return rows


def _shuffled(places: np.ndarray, size: int, seed: int, epoch: int) -> np.ndarray:
    tables = _round_tables(size, seed, epoch)
    return _permute(places, size, lambda number, halves, _: tables[number][halves])


def grouped_rows(positions: np.ndarray, size: int, groups: int, seed: int) -> np.ndarray:
    """As `shuffled_rows`, but position `p` takes the next row of the run numbered `p % groups`.

    The rows are `groups` runs of equal length, each permuted anew in every epoch, and then the
    spare rows, which end the epoch.
    """
    epochs, places = np.divmod(positions, size)
    length = size // groups
    runs = positions % groups
    keys = derive(derive(root_key(seed, GROUPS), epochs), runs)
    within = np.minimum(places // groups, length - 1)
    if length <= _LARGEST_SORTED_RUN:
        within = _sorted_by_hash(within, length, keys)
    else:
        side = _side(length)

        def added(round: int, halves: np.ndarray, which: np.ndarray) -> np.ndarray:
            return below(derive(keys[which], round * side + halves), side)

        within = _permute(within, length, added)
    return np.where(places < groups * length, runs * length + within, places)


def _sorted_by_hash(places: np.ndarray, size: int, keys: np.ndarray) -> np.ndarray:
    distinct, which = np.unique(keys, return_inverse=True)
    return np.argsort(derive(distinct[:, None], np.arange(size)), axis=1)[which, places]


def _side(size: int) -> int:
    return math.isqrt(size - 1) + 1


@functools.lru_cache(maxsize=16)
def _round_tables(size: int, seed: int, epoch: int) -> np.ndarray:
    """What each Feistel round adds to one half, for each value of the other: 8 x sqrt(size)."""
    keys = derive(derive(root_key(seed, ORDER), epoch), np.arange(_FEISTEL_ROUNDS)[:, None])
    return below(derive(keys, np.arange(_side(size))), _side(size))


def _permute(
    values: np.ndarray, size: int, added: Callable[[int, np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """A Feistel network. `added(round, halves, which)` is the round function of `values[which]`."""
    side = _side(size)
    rows = values.copy()
    which = np.arange(len(values))
    # The network permutes a square a little larger than `size`. Stepping again from a value
    # outside `range(size)` until it is inside leaves a permutation of that range.
    while len(which):
        left, right = np.divmod(rows[which], side)
        for number in range(_FEISTEL_ROUNDS):
            left, right = right, (left + added(number, right, which)) % side
        rows[which] = left * side + right
        which = which[rows[which] >= size]
    return rows


@dataclasses.dataclass(frozen=True, eq=False)
class WeighRows(Transform):
    """Takes the rows of `OrderRows` as slots, and fills each slot by systematic sampling.

    A span is a run of rows that have one weight, such as the windows of a video.

    Args:
        totals: The integer weight of all the rows before each span, and then that of all rows.
        edges: The first row of each span, and then the count of rows. None if each is one row.
        seed: The seed of each epoch's offset.
    """

    totals: Int64[np.ndarray, " spans"]
    edges: Int64[np.ndarray, " spans"] | None
    seed: int
    phase = Phase.ROWS

    @property
    def num_rows(self) -> int:
        return len(self.totals) - 1 if self.edges is None else int(self.edges[-1])

    def map(self, batch: Batch) -> Batch:
        plan = plan_of(batch)
        count = self.num_rows
        total = int(self.totals[-1])
        draws = derive(root_key(self.seed, SLOTS), plan.positions // count)
        offsets = (draws % np.uint64(total)).astype(np.int64)
        slots = np.maximum(plan.rows, 0).astype(np.int64 if count < 2**31 else object)
        # This is (slots * total + offsets) // count, which itself would overflow.
        targets = slots * (total // count) + (slots * (total % count) + offsets) // count
        targets = targets.astype(np.int64)
        rows = spans = self.totals.searchsorted(targets, side="right") - 1
        if self.edges is not None:
            span_weights = self.totals[spans + 1] - self.totals[spans]
            row_weights = span_weights // (self.edges[spans + 1] - self.edges[spans])
            rows = self.edges[spans] + (targets - self.totals[spans]) // row_weights
        return {**batch, PLAN: plan._replace(rows=np.where(plan.rows < 0, -1, rows))}

    def slots_before(self, rows: Int64[np.ndarray, " R"]) -> Float64[np.ndarray, " R"]:
        """How many slots the rows before each of these edges of spans fill, on average."""
        spans = rows if self.edges is None else self.edges.searchsorted(rows)
        return self.totals[spans] * (self.num_rows / self.totals[-1])
