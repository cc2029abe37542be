"""Rows of numbers of the user's own, such as a teacher's predictions."""

import numpy as np
import xxhash
from jaxtyping import Int32

from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError
from yt8m_grain.format.index import ABSENT, CHUNK, TWICE
from yt8m_grain.runtime import buffers
from yt8m_grain.tables import npy
from yt8m_grain.tables.id_files import Ids, hash_ids
from yt8m_grain.transforms import order
from yt8m_grain.transforms.plan import Batch, Phase, RowPlan, Transform, plan_of
from yt8m_grain.transforms.rows import ExplodeSegments, OrderRows, WholeVideos


def match(
    dataset: Dataset, hashes: np.ndarray, videos: np.ndarray | None, name: str
) -> Int32[np.ndarray, " videos"]:
    """For each video, its place among these hashes of ids. Each of `videos` (by default all) must
    be there once.
    """
    places = dataset.index.places_in(hashes)
    needed = places if videos is None else places[videos]

    def example(mark: int) -> bytes:
        first = np.flatnonzero(needed == mark)[:1]
        return dataset.index.ids(first if videos is None else videos[first])[0]

    if (needed == TWICE).any():
        raise DataError(f"{name} has the id {example(TWICE)!r} twice. Keep one.")
    absent = np.count_nonzero(needed == ABSENT)
    if absent:
        raise DataError(
            f"{name} lacks {absent} videos of {dataset.path}, such as {example(ABSENT)!r}. Add "
            "them, or narrow with include_ids."
        )
    return places


class Join(Transform):
    """Adds `batch[key]`: the row of `values` whose id is the video's, or zeros on a padding row."""

    phase = Phase.PLAN

    def __init__(self, key: str, ids: Ids, values: npy.Rows, rows: WholeVideos) -> None:
        if values.shape[:1] != (len(ids),) or not len(ids) or values.dtype.kind not in "biuf":
            raise DataError(
                f"The join {key!r} has {len(ids)} ids and values of {values.dtype}"
                f"{list(values.shape)}. Give one row of numbers for each id."
            )
        self.key, self._values = key, values
        self._places = self._match(hash_ids(ids), rows)

    def _match(self, hashes: np.ndarray, rows: WholeVideos) -> np.ndarray:
        return match(rows.dataset, hashes, rows.videos, f"The join {self.key!r}")

    def _places_of(self, plan: RowPlan) -> np.ndarray:
        """Each row's place among the values."""
        return self._places[plan.videos]

    def content_hash(self) -> str:
        return xxhash.xxh3_128_hexdigest(
            self._places.tobytes() + self._values.sample_hash().encode()
        )

    def map(self, batch: Batch) -> Batch:
        plan = plan_of(batch)
        dtype = self._values.dtype.newbyteorder("=")
        joined = buffers.empty((len(plan.videos), *self._values.shape[1:]), dtype)
        joined[...] = self._values.take(np.maximum(self._places_of(plan), 0))
        joined[plan.videos < 0] = 0
        return {**batch, self.key: joined}


class JoinByStart(Join):
    """A join of segments or windows, which are matched by their video's id and their start."""

    def __init__(
        self, key: str, ids: Ids, starts: np.ndarray, values: npy.Rows, rows: WholeVideos
    ) -> None:
        if not isinstance(rows, ExplodeSegments):
            raise DataError(
                f"The join {key!r} has a row for each segment or window, but the batches have "
                "whole videos. Predict and load with the same segment_labels and window_stride."
            )
        if starts.shape != (len(ids),):
            raise DataError(f"The join {key!r} has {len(ids)} ids, but {len(starts)} starts.")
        self._starts, self._id_hashes = starts, rows.dataset.index.id_hashes
        super().__init__(key, ids, values, rows)
        for first in range(0, rows.num_rows, CHUNK):
            self._check_rows(rows, np.arange(first, min(first + CHUNK, rows.num_rows)))

    def _match(self, hashes: np.ndarray, rows: WholeVideos) -> np.ndarray:
        """Sorts the rows by id and start. Of those that share both, the first is used."""
        self._keys, places = np.unique(order.derive(hashes, self._starts), return_index=True)
        return places

    def _places_of(self, plan: RowPlan) -> np.ndarray:
        assert plan.starts is not None
        keys = order.derive(self._id_hashes[plan.videos], plan.starts)
        found = self._keys.searchsorted(keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[found] == keys, self._places[found], ABSENT)

    def _check_rows(self, rows: WholeVideos, numbers: np.ndarray) -> None:
        plan = plan_of(rows.map(OrderRows(rows.num_rows).map(numbers)))
        absent = np.flatnonzero(self._places_of(plan) == ABSENT)[:1]
        if len(absent) and plan.starts is not None:
            id = rows.dataset.index.ids(plan.videos[absent])[0]
            start = plan.starts[absent[0]]
            raise DataError(
                f"The join {self.key!r} lacks the row of {id!r} that starts at frame {start}. "
                "Predict and load the same videos, with the same segment_labels, window_stride "
                "and max_frames."
            )
