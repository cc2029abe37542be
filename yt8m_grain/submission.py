"""The two competition files. Every host calls `update`, and host 0 writes.

A file appears, whole, when the `with` block ends without an error.
"""

import array
import contextlib
import csv
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from yt8m_grain.analysis import ranking
from yt8m_grain.analysis.batches import to_host
from yt8m_grain.errors import DataError
from yt8m_grain.io import files

__all__ = ["SegmentWriter", "VideoWriter"]


class _Writer:
    _HEADER: tuple[str, str]

    def __init__(self, path: files.PathLike, classes: Sequence[int] | None) -> None:
        self._path = files.normalize(path)
        self._classes = None if classes is None else np.asarray(classes)
        self._width = None if classes is None else len(classes)
        self._rows = 0
        self._csv: Any = None
        self._stack: contextlib.ExitStack | None = None

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            if jax.process_index() == 0:
                try:
                    local = stack.enter_context(files.replacing(self._path))
                    text: Any = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}
                    file = stack.enter_context(open(local, "w", **text))
                except OSError as error:
                    raise DataError(
                        f"{self._path} cannot be written: {error}. Choose another path."
                    ) from None
                self._csv = csv.writer(file, lineterminator="\n")
                self._csv.writerow(self._HEADER)
                stack.push(self._finish)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        stack, self._stack = self._stack, None
        assert stack is not None
        stack.__exit__(*exception)

    def _finish(self, error: Any, *_: Any) -> None:
        """Writes what could not be written as it came."""

    def _real_ids(self, batch: Mapping[str, Any], predictions: Any) -> tuple[np.ndarray, list[str]]:
        """Which rows are not padding, and their ids."""
        if self._stack is None:
            raise RuntimeError("Call update inside the writer's `with` block.")
        if "video_ids" not in batch:
            raise DataError("The batch has no video_ids. Load with include_video_id=True.")
        ids = np.ravel(batch["video_ids"]).tolist()
        ranking.check_shapes(self._width, len(ids), predictions=predictions)
        self._width = np.shape(predictions)[1]
        names = [i if isinstance(i, str) else i.decode(errors="surrogateescape") for i in ids if i]
        return np.array([bool(i) for i in ids], bool), names


class VideoWriter(_Writer):
    """Writes each video's `top_k` classes. `classes` gives the original class of each column."""

    _HEADER = "VideoId", "LabelConfidencePairs"

    def __init__(
        self, path: files.PathLike, top_k: int = 20, classes: Sequence[int] | None = None
    ) -> None:
        if top_k < 1:
            raise DataError(f"top_k is {top_k}. Give 1 or more.")
        super().__init__(path, classes)
        self._top_k = top_k

    def update(self, batch: Mapping[str, Any], predictions: Any) -> None:
        real, ids = self._real_ids(batch, predictions)
        scores, classes, finite = ranking.map_rows(ranking.top_classes, self._top_k, predictions)
        ranking.check_finite(finite[real], self._rows)
        self._rows += len(ids)
        if self._csv:
            classes = classes if self._classes is None else self._classes[classes]
            for identity, labels, values in zip(ids, classes[real].tolist(), scores[real].tolist()):
                self._csv.writerow([identity, " ".join(map("{} {:.6g}".format, labels, values))])


class SegmentWriter(_Writer):
    """Writes each class's `top_n` segments. `classes` gives the original class of each column."""

    _HEADER = "Class", "Segments"

    def __init__(
        self, path: files.PathLike, top_n: int = 100_000, classes: Sequence[int] | None = None
    ) -> None:
        super().__init__(path, classes)
        self._top_n = top_n
        self._best: ranking.BestRows | None = None
        # A video has dozens of windows, so each row keeps only its place in `_ids`, and its start.
        self._ids: list[str] = []
        self._videos, self._starts = array.array("i"), array.array("i")

    def update(self, batch: Mapping[str, Any], predictions: Any) -> None:
        real, ids = self._real_ids(batch, predictions)
        if "segment_start_times" not in batch:
            raise DataError("The batch has whole videos. Set window_stride or segment_labels.")
        scores = to_host(predictions)[real].astype(np.float32, copy=False)
        ranking.check_finite(np.isfinite(scores).all(axis=1), self._rows)
        self._rows += len(ids)
        if self._csv:
            self._best = self._best or ranking.BestRows(scores.shape[1], self._top_n)
            self._best.add(scores)
            self._starts.extend(np.ravel(batch["segment_start_times"])[real].tolist())
            for identity in ids:
                if not self._ids or self._ids[-1] != identity:
                    self._ids.append(identity)
                self._videos.append(len(self._ids) - 1)

    def _finish(self, error: Any, *_: Any) -> None:
        if error or not self._best:
            return
        ids = np.array(self._ids, object)
        videos, starts = np.asarray(self._videos), np.asarray(self._starts)
        for column, label in enumerate(
            range(self._width or 0) if self._classes is None else self._classes
        ):
            rows = self._best.best(column) & ranking.LOW_BITS
            names = map("{}:{}".format, ids[videos[rows]].tolist(), starts[rows].tolist())
            self._csv.writerow([label, " ".join(names)])
