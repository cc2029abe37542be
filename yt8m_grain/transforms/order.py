"""Which row comes at which position, and each position's random draws.

All of it is integer arithmetic of our own, so no library's version can change it. Stored states
depend on every constant here: tests/test_order.py pins them.
"""

import functools
import math

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FEISTEL_ROUNDS = 8
# A Feistel network mixes a tiny domain poorly, so up to this size rows are sorted by a hash.
_LARGEST_SORTED = 1024
ORDER, DRAWS, SAMPLE, FOLD = range(4)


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
    """Unrelated keys for each seed and each of ORDER, DRAWS, SAMPLE and FOLD."""
    return derive(derive(np.array([seed % 2**64], np.uint64), 0), purpose)


def below(hashes: np.ndarray, bounds: np.ndarray | int) -> np.ndarray:
    """Hashes as uniform integers in `[0, bound)`, for bounds under 2**32."""
    return ((hashes >> 32) * np.asarray(bounds).astype(np.uint64) >> 32).view(np.int64)


def shuffled_rows(positions: np.ndarray, size: int, seed: int) -> np.ndarray:
    """The row at each position of a stream that permutes `range(size)` anew in every epoch."""
    epochs, places = np.divmod(positions, size)
    if size <= _LARGEST_SORTED:
        distinct, which = np.unique(epochs, return_inverse=True)
        keys = derive(root_key(seed, ORDER), distinct)
        return np.argsort(derive(keys[:, None], np.arange(size)), axis=1)[which, places]
    rows = np.empty_like(places)
    for epoch in set(epochs.tolist()):
        within = epochs == epoch
        rows[within] = _permute(places[within], size, _round_functions(size, seed, epoch))
    return rows


@functools.lru_cache(maxsize=16)
def _round_functions(size: int, seed: int, epoch: int) -> np.ndarray:
    """What each Feistel round adds to one half, for each value of the other: 8 x sqrt(size)."""
    side = math.isqrt(size - 1) + 1
    keys = derive(derive(root_key(seed, ORDER), epoch), np.arange(_FEISTEL_ROUNDS)[:, None])
    return below(derive(keys, np.arange(side)), side)


def _permute(values: np.ndarray, size: int, round_functions: np.ndarray) -> np.ndarray:
    side = round_functions.shape[1]
    left, right = np.divmod(values, side)
    for added in round_functions:
        left, right = right, (left + added[right]) % side
    rows = left * side + right
    # The network permutes a square a little larger than `size`. Stepping again from a value
    # outside `range(size)` until it is inside leaves a permutation of that range.
    if len(outside := np.flatnonzero(rows >= size)):
        rows[outside] = _permute(rows[outside], size, round_functions)
    return rows
