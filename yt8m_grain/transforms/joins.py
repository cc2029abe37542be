"""Per-video arrays from a table of the user's own, such as a teacher's predictions."""

from collections.abc import Sequence

import numpy as np

from yt8m_grain.errors import DataError
from yt8m_grain.io import buffers
from yt8m_grain.store.dataset import Dataset
from yt8m_grain.store.index import hash_ids
from yt8m_grain.transforms.plan import Batch, Phase, Transform, plan_of


class Join(Transform):
    """Adds `batch[key]`: the row of `values` whose id is the video's, or zeros on a padding row.

    `values` may be memory-mapped. Each of `videos` (by default all) must be in `ids` once.
    """

    phase = Phase.PLAN

    def __init__(
        self,
        dataset: Dataset,
        key: str,
        ids: Sequence[bytes],
        values: np.ndarray,
        videos: np.ndarray | None = None,
    ) -> None:
        if values.shape[:1] != (len(ids),) or not len(ids) or values.dtype.kind not in "biuf":
            raise DataError(
                f"The join {key!r} has {len(ids)} ids and values of {values.dtype}"
                f"{list(values.shape)}. Give one row of numbers for each id."
            )
        hashes = hash_ids(ids)
        by_hash = np.argsort(hashes)
        hashes = hashes[by_hash]
        if len(twice := by_hash[1:][hashes[1:] == hashes[:-1]]):
            raise DataError(f"The join {key!r} has the id {ids[twice[0]]!r} twice. Keep one.")
        needed = np.arange(len(dataset)) if videos is None else videos
        wanted = dataset.storage.index.id_hashes[needed]
        places = np.minimum(np.searchsorted(hashes, wanted), len(hashes) - 1)
        if len(absent := needed[hashes[places] != wanted]):
            raise DataError(
                f"The join {key!r} lacks {len(absent)} videos of {dataset.path}, such as "
                f"{dataset.storage.index.ids(absent[:1])[0]!r}. Add them, or narrow with "
                "include_ids."
            )
        self._key, self._values = key, np.asarray(values)
        self._rows = np.zeros(len(dataset), np.int32)
        self._rows[needed] = by_hash[places]

    def map(self, batch: Batch) -> Batch:
        videos = plan_of(batch).videos
        joined = buffers.empty((len(videos), *self._values.shape[1:]), self._values.dtype)
        joined[...] = self._values[self._rows[videos]]
        joined[videos < 0] = 0
        return {**batch, self._key: joined}
