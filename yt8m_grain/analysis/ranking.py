"""Ranking for metrics and submissions. Equal scores go to the earlier row, or the lower class."""

import functools
import mmap
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from yt8m_grain.analysis.batches import to_host
from yt8m_grain.errors import DataError
from yt8m_grain.loading.shardings import by_rows

LOW_BITS = np.uint64(2**32 - 1)


def _flipped(bits: Any) -> np.ndarray:
    """A float32's bits as a number that rises as the float falls. It is its own inverse."""
    return np.where(bits >> 31, bits, bits ^ np.uint32(2**31 - 1))


def sort_keys(scores: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """uint64s that sort by falling score, then by rising `numbers`, which are their low 32 bits."""
    bits = (scores.astype(np.float32) + np.float32(0)).view(np.uint32)  # Adding 0 turns -0 into 0.
    return _flipped(bits).astype(np.uint64) << 32 | numbers.astype(np.uint64)


def width(num_classes: int | None, rows: int | None = None, **arrays: Any) -> int:
    """The columns of arrays that must all be `[rows, num_classes]`, as far as those are known."""
    for name, array in arrays.items():
        shape = np.shape(array)
        rows = shape[0] if rows is None and shape else rows
        if len(shape) != 2 or shape != (rows, num_classes or shape[1]):
            raise DataError(
                f"{name} has shape {list(shape)}. Give [{rows}, {num_classes or 'classes'}]: "
                "a row for each of the batch's, and a column for each class."
            )
        num_classes = shape[1]
    return num_classes or 0


def check_finite(finite_rows: np.ndarray, rows_before: int) -> None:
    if not finite_rows.all():
        raise DataError(
            f"The predictions for row {rows_before + int(np.argmin(finite_rows))} hold NaN or "
            "infinity. The model has probably diverged: lower the learning rate."
        )


def map_rows(function: Callable[..., Any], k: int, *arrays: Any) -> Any:
    """`function(k, *arrays)` on each device's own rows. Only its results go to every host."""
    arrays = tuple(a if isinstance(a, jax.Array) else np.asarray(a) for a in arrays)
    shardings = [getattr(array, "sharding", None) for array in arrays]
    sharding = next((by_rows(s) for s in shardings if isinstance(s, NamedSharding)), None)
    if sharding is not None:
        arrays = tuple(
            jax.device_put(array, sharding)
            if isinstance(own, NamedSharding)
            else jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
            for array, own in zip(arrays, shardings)
        )
    return jax.tree.map(to_host, _compiled(function, k, sharding)(*arrays))


@functools.lru_cache(maxsize=64)
def _compiled(function: Callable[..., Any], k: int, sharding: NamedSharding | None) -> Any:
    local = functools.partial(function, k)
    if sharding is None:
        return jax.jit(local)
    spec = sharding.spec
    return jax.jit(jax.shard_map(local, mesh=sharding.mesh, in_specs=spec, out_specs=spec))


def top_classes(k: int, predictions: Any) -> tuple[Any, Any, Any]:
    """Each row's `k` best scores and their classes, and whether all its scores are finite."""
    scores = predictions.astype(jnp.float32)
    # top_k would put -0 below 0.
    best, classes = jax.lax.top_k(jnp.where(scores == 0, 0, scores), min(k, scores.shape[1]))
    return best, classes, jnp.isfinite(scores).all(axis=1)


def ap_and_auc(scores: np.ndarray, positives: np.ndarray) -> tuple[float, float]:
    """A class's average precision and AUC, from all its scores and its positives', both sorted.

    Ties share a rank.
    """
    below, through = (scores.searchsorted(positives, side) for side in ("left", "right"))
    precisions = (len(positives) - positives.searchsorted(positives)) / (len(scores) - below)
    # Each positive beats the scores below it and half of its ties. Other positives do not count.
    wins = (below + through).mean() / 2 - len(positives) / 2
    negatives = len(scores) - len(positives)
    return precisions.mean(), wins / negatives if negatives else np.nan


class BestRows:
    """The `top_n` best rows of each class, as `sort_keys`: at most 10 bytes for each."""

    def __init__(self, num_classes: int, top_n: int) -> None:
        if top_n < 1:
            raise DataError(f"top_n is {top_n}. Give 1 or more.")
        self._top_n = top_n
        self._slack = max(top_n // 4, 256)
        capacity = top_n + self._slack
        # Mapped directly, so that only the pages that are filled take memory.
        pages = mmap.mmap(-1, num_classes * capacity * 8, flags=mmap.MAP_PRIVATE)
        self._keys = np.frombuffer(pages, np.uint64).reshape(num_classes, capacity)
        self._counts = np.zeros(num_classes, np.int64)
        self._lowest = np.full(num_classes, -np.inf, np.float32)  # A score must beat this.
        self.rows = 0

    def add(self, scores: np.ndarray) -> None:
        """Takes the next rows' scores, `[rows, num_classes]`."""
        step = min(self._slack, 1024)
        for first in range(0, len(scores), step):
            block = scores[first : first + step].astype(np.float32, copy=False).T
            for label in np.flatnonzero(self._counts + step > self._keys.shape[1]):
                self._prune(int(label))
            classes, rows = np.nonzero(block > self._lowest[:, None])
            added = np.bincount(classes, minlength=len(self._counts))
            firsts = np.cumsum(added) - added  # Where each class begins among the new entries.
            slots = (self._counts - firsts)[classes] + np.arange(len(classes))
            self._keys[classes, slots] = sort_keys(block[classes, rows], self.rows + rows)
            self._counts += added
            self.rows += block.shape[1]

    def _prune(self, label: int) -> None:
        keys = self._keys[label, : self._counts[label]]
        if len(keys) > self._top_n:
            keys.partition(self._top_n - 1)
            self._counts[label] = self._top_n
            falling = np.uint32(keys[self._top_n - 1] >> 32)
            self._lowest[label] = _flipped(falling).view(np.float32)

    def best(self, label: int) -> np.ndarray:
        """The keys of the class's best rows, best first."""
        self._prune(label)
        return np.sort(self._keys[label, : self._counts[label]])
