"""The YouTube-8M metrics, streamed over batches. docs/training.md defines them.

Every host calls `update` with the same global batch: sharded `jax.Array`s, or NumPy. Padding rows
are ignored. `compute` is local, so host 0 alone may call it. Scores are compared as float32,
except that `ClassMetrics` keeps float64.
"""

from statistics import NormalDist
from typing import Any

import jax.numpy as jnp
import numpy as np

from yt8m_grain.analysis import ranking
from yt8m_grain.analysis.batches import real_rows, to_host
from yt8m_grain.errors import DataError
from yt8m_grain.runtime import machine

__all__ = ["ClassMetrics", "SegmentMetrics", "VideoMetrics"]

# PERR ranks as many classes as a video has labels. No video of a release has more than this.
_USUAL_DEPTH = 32
_BLOCK = 2**20
_CLASSES_AT_ONCE = 16
_UNLABELLED = (
    "No row had a positive label, so there is nothing to score. Test splits have no labels: "
    "evaluate on a validation split."
)


def _summarize(k: int, predictions: Any, labels: Any) -> dict[str, Any]:
    scores, classes, finite = ranking.top_classes(k, predictions)
    positive = labels > 0
    return {
        "scores": scores,
        "classes": classes,
        "hits": jnp.take_along_axis(positive, classes, axis=1),
        "finite": finite,
        "lowest": predictions.min(axis=1),
        "real": real_rows({"labels": labels}),
        "num_labels": positive.sum(axis=1, dtype=jnp.int32),
        # This has one row per device, while all the others have one per video.
        "positives": positive.sum(axis=0, dtype=jnp.int32)[None],
    }


def _precision_sum(hits: np.ndarray) -> float:
    """The sum of the precision at each hit of a ranked list."""
    ranks = np.flatnonzero(hits) + 1
    return float(np.sum(np.arange(1, len(ranks) + 1) / ranks))


def _over_classes(per_class: np.ndarray) -> dict[str, Any]:
    """MAP from each class's average precision, which is NaN for a class that is left out."""
    return {
        "map": float(np.nanmean(per_class)),
        "per_class_ap": per_class,
        "classes_left_out": int(np.isnan(per_class).sum()),
    }


class VideoMetrics:
    """GAP, Hit@1, Hit@5, PERR and MAP, as the YouTube-8M starter code defines them.

    This `map` counts only each row's `top_k` classes, so it is lower than the uncut one that
    `ClassMetrics` gives. It keeps 7 bytes for each of those classes of each video.

    Args:
        num_classes: The columns of the predictions and labels. None means the first batch's.
        top_k: The classes of each video that GAP and MAP count.

    Example:
        >>> metrics = VideoMetrics(3)
        >>> metrics.update(np.array([[0.9, 0.5, 0.1]]), np.array([[0, 1, 0]]))
        >>> metrics.compute()["gap"]
        0.5
    """

    def __init__(self, num_classes: int | None = None, top_k: int = 20) -> None:
        if top_k < 1:
            raise DataError(f"top_k is {top_k}. Give 1 or more.")
        self._num_classes = num_classes or 0
        self._top_k = top_k
        self._depth = max(top_k, _USUAL_DEPTH)
        # Byte arrays grow in place, where a list of small arrays would fragment the heap.
        self._scores = bytearray()
        self._classes = bytearray()
        self._hits = bytearray()
        self._positives: Any = np.int64(0)
        self._perr_hits: Any = np.int64(0)  # By the video's count of labels.
        self._videos = self._hits_at_five = 0

    @property
    def _class_type(self) -> np.dtype:
        return np.min_scalar_type(self._num_classes)

    def update(self, predictions: Any, labels: Any) -> None:
        """Takes probabilities and labels, both `[B, num_classes]`."""
        self._num_classes = ranking.width(self._num_classes, predictions=predictions, labels=labels)
        self._top_k = min(self._top_k, self._num_classes)
        summary = ranking.map_rows(_summarize, self._depth, predictions, labels)
        most = int(summary["num_labels"].max(initial=0))
        if most > self._depth:
            self._depth = 1 << most.bit_length()
            summary = ranking.map_rows(_summarize, self._depth, predictions, labels)
        positives = summary.pop("positives").sum(axis=0)
        rows = {name: values[summary["real"]] for name, values in summary.items()}
        ranking.check_finite(rows["finite"], self._videos)
        if (rows["lowest"] < 0).any():
            raise DataError(
                f"The predictions go down to {float(rows['lowest'].min()):.3g}, so they seem to be "
                "logits. PERR counts only scores above 0. Pass jax.nn.sigmoid(logits)."
            )
        scores = rows["scores"]
        hits = rows["hits"]
        counts = rows["num_labels"]
        counted = hits & (scores > 0) & (np.arange(hits.shape[1]) < counts[:, None])
        self._perr_hits += np.bincount(counts, counted.sum(axis=1), self._num_classes + 1)
        self._positives += positives
        self._videos += len(hits)
        self._hits_at_five += int(hits[:, :5].any(axis=1).sum())
        self._scores += scores[:, : self._top_k].tobytes()
        self._classes += rows["classes"][:, : self._top_k].astype(self._class_type).tobytes()
        self._hits += hits[:, : self._top_k].tobytes()

    def compute(self) -> dict[str, Any]:
        """Returns `gap`, `hit_at_one`, `hit_at_five`, `perr`, `map` and `per_class_ap`.

        A class with no positive is NaN in `per_class_ap`, and is left out of `map`.
        `classes_left_out` counts those.
        """
        if not self._positives.any():
            raise DataError(_UNLABELLED)
        scores = np.frombuffer(self._scores, np.float32)
        hits = np.frombuffer(self._hits, bool)
        classes = np.frombuffer(self._classes, self._class_type)
        # One array of keys, rewritten and sorted in place, is all the memory that ranking takes.
        keys = np.empty(len(scores), np.uint64)
        blocks = [slice(a, min(a + _BLOCK, len(keys))) for a in range(0, len(keys), _BLOCK)]
        for block in blocks:
            keys[block] = ranking.sort_keys(scores[block], np.arange(block.start, block.stop))
        keys.sort()
        # The keys now become each entry's class and rank, so that sorting groups them by class.
        ranked_hits = np.empty(len(keys), bool)
        for block in blocks:
            entries = keys[block] & ranking.LOW_BITS
            ranks = np.arange(block.start, block.stop)
            ranked_hits[block] = hits[entries]
            keys[block] = classes[entries].astype(np.uint64) << 32 | ranks.astype(np.uint64)
        keys.sort()
        edges = np.searchsorted(keys, np.arange(self._num_classes + 1, dtype=np.uint64) << 32)
        per_class = np.full(self._num_classes, np.nan)
        for label in np.flatnonzero(self._positives):
            own = ranked_hits[keys[edges[label] : edges[label + 1]] & ranking.LOW_BITS]
            per_class[label] = _precision_sum(own) / self._positives[label]
        perr = np.sum(self._perr_hits[1:] / np.arange(1, self._num_classes + 1))
        return {
            "gap": _precision_sum(ranked_hits) / int(self._positives.sum()),
            "hit_at_one": float(hits[:: self._top_k].mean()),
            "hit_at_five": self._hits_at_five / self._videos,
            "perr": float(perr) / self._videos,
            **_over_classes(per_class),
        }


class SegmentMetrics:
    """MAP@`top_n`: each class's segments are ranked and cut, and then the unrated are dropped.

    Args:
        num_classes: The columns of the predictions and labels. None means the first batch's.
        top_n: The segments of each class that count. Each takes up to 10 bytes.
    """

    def __init__(self, num_classes: int | None = None, top_n: int = 100_000) -> None:
        self._num_classes, self._top_n = num_classes or 0, top_n
        self._best = ranking.BestRows(num_classes or 1, top_n)
        self._ratings: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def update(self, predictions: Any, labels: Any, label_weights: Any) -> None:
        """Takes three arrays of `[B, num_classes]`. A weight above 0 marks a rating."""
        arrays = {"predictions": predictions, "labels": labels, "label_weights": label_weights}
        width = ranking.width(self._num_classes, **arrays)
        if not self._num_classes:
            self._num_classes, self._best = width, ranking.BestRows(width, self._top_n)
        scores, labels, weights = map(to_host, arrays.values())
        real = real_rows({"labels": labels})
        scores = scores[real].astype(np.float32, copy=False)
        ranking.check_finite(np.isfinite(scores).all(axis=1), self._best.rows)
        rows, classes = np.nonzero(weights[real] > 0)
        keys = ranking.sort_keys(scores[rows, classes], self._best.rows + rows)
        self._ratings.append((classes, keys, labels[real][rows, classes] > 0))
        self._best.add(scores)

    def compute(self) -> dict[str, Any]:
        """Returns `map`, `per_class_ap` and `classes_left_out`.

        A class with no rating has nothing ranked: it is NaN, and is left out of `map`. A class
        whose ratings are all negative counts as 0.
        """
        if not any(positive.any() for _, _, positive in self._ratings):
            raise DataError(_UNLABELLED)
        classes, keys, positive = map(np.concatenate, zip(*self._ratings))
        ranked = np.lexsort((keys, classes))
        edges = np.searchsorted(classes[ranked], np.arange(self._num_classes + 1))
        per_class = np.full(self._num_classes, np.nan)
        for label in np.unique(classes):
            own = ranked[edges[label] : edges[label + 1]]
            kept = own[keys[own] <= self._best.best(label)[-1]]
            per_class[label] = _precision_sum(positive[kept]) / max(positive[own].sum(), 1)
        return _over_classes(per_class)


class ClassMetrics:
    """Mean average precision, ROC AUC and d-prime with no cut, as AudioSet papers report them.

    Every host keeps every score: 4 bytes for each row and class, or 8 if they are float64. That is
    42 MB for AudioSet's evaluation set, and 17 GB for all of YouTube-8M's validation videos. More
    than half of the memory that the process may use is refused.

    Args:
        num_classes: The columns of the predictions and labels. None means the first batch's.
        rows: The rows to come, if known, so that too many are refused at once.

    Example:
        >>> metrics = ClassMetrics(1)
        >>> metrics.update(np.array([[0.9], [0.5], [0.1]]), np.array([[0], [1], [0]]))
        >>> metrics.compute()["auc"]
        0.5
    """

    def __init__(self, num_classes: int | None = None, *, rows: int = 0) -> None:
        self._num_classes = num_classes or 0
        self._rows = 0
        self._limit = machine.usable_memory() // 2
        self._scores: list[np.ndarray] = []
        self._positives: list[tuple[np.ndarray, np.ndarray]] = []  # Their classes and scores.
        self._check_fits(rows, 4)

    def _check_fits(self, rows: int, itemsize: int) -> None:
        size = rows * self._num_classes * itemsize
        if size > self._limit:
            raise DataError(
                f"The scores of {rows} rows and {self._num_classes} classes take {size / 1e9:.1f} "
                f"GB, over the {self._limit / 1e9:.1f} GB that is half of this process's memory. "
                "Choose fewer with `classes` or sample_ratio, or use VideoMetrics."
            )

    def update(self, predictions: Any, labels: Any) -> None:
        """Takes scores and labels, both `[B, num_classes]`. A label above 0 is a positive."""
        self._num_classes = ranking.width(self._num_classes, predictions=predictions, labels=labels)
        scores = to_host(predictions)
        labels = to_host(labels)
        real = real_rows({"labels": labels})
        dtype = np.dtype("f8" if scores.dtype == "f8" else "f4")
        self._check_fits(self._rows + int(real.sum()), dtype.itemsize)
        scores = scores[real].astype(dtype, copy=False)
        ranking.check_finite(np.isfinite(scores).all(axis=1), self._rows)
        rows, classes = np.nonzero(labels[real] > 0)
        self._scores.append(scores)
        self._positives.append((classes, scores[rows, classes]))
        self._rows += len(scores)

    def compute(self) -> dict[str, Any]:
        """Returns `map`, `auc`, `d_prime`, `classes_left_out` and three `[num_classes]` arrays.

        Those are `per_class_ap`, `per_class_auc` and `per_class_positives`. A class with no
        positive is NaN and is left out of the means, and so is the AUC of a class with no negative.
        """
        if not any(len(classes) for classes, _ in self._positives):
            raise DataError(_UNLABELLED)
        classes, scores = map(np.concatenate, zip(*self._positives))
        counts = np.bincount(classes, minlength=self._num_classes)
        positives = np.split(scores[np.lexsort((scores, classes))], counts.cumsum())
        ap, auc = np.full((2, self._num_classes), np.nan)
        for first in range(0, self._num_classes, _CLASSES_AT_ONCE):
            block = np.concatenate([s[:, first : first + _CLASSES_AT_ONCE] for s in self._scores])
            for label in first + np.flatnonzero(counts[first : first + _CLASSES_AT_ONCE]):
                ordered = np.sort(block[:, label - first])
                ap[label], auc[label] = ranking.ap_and_auc(ordered, positives[label])
        mean = np.nan if np.isnan(auc).all() else float(np.nanmean(auc))
        d_prime = 2**0.5 * NormalDist().inv_cdf(mean) if 0 < mean < 1 else (mean - 0.5) * np.inf
        found = {
            "auc": mean,
            "d_prime": d_prime,
            "per_class_auc": auc,
            "per_class_positives": counts,
        }
        return _over_classes(ap) | found


def __dir__() -> list[str]:
    return __all__
