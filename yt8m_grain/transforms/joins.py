"""Per-video arrays from a table of the user's own, such as a teacher's predictions."""

from collections.abc import Sequence

import numpy as np
import xxhash
from jaxtyping import Int32

from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError
from yt8m_grain.format.index import ABSENT, TWICE
from yt8m_grain.runtime import buffers
from yt8m_grain.tables import npy
from yt8m_grain.tables.id_files import hash_ids
from yt8m_grain.transforms.plan import Batch, Phase, Transform, plan_of


def match(
    dataset: Dataset, hashes: np.ndarray, videos: np.ndarray | None, name: str
) -> Int32[np.ndarray, " videos"]:
    """For each video, its place among these hashes of ids. Each of `videos` (by default all) must
    be there once.
    """
    places = dataset.index.places_in(hashes)
    needed = places if videos is None else places[videos]
    for mark, fault, remedy in (
        (TWICE, "has the id {id!r} twice", "Keep one."),
        (
            ABSENT,
            "lacks {count} videos of {path}, such as {id!r}",
            "Add them, or narrow with include_ids.",
        ),
    ):
        if len(bad := np.flatnonzero(needed == mark)):
            id = dataset.index.ids(bad[:1] if videos is None else videos[bad[:1]])[0]
            raise DataError(
                f"{name} {fault.format(id=id, count=len(bad), path=dataset.path)}. {remedy}"
            )
    return places


class Join(Transform):
    """Adds `batch[key]`: the row of `values` whose id is the video's, or zeros on a padding row."""

    phase = Phase.PLAN

    def __init__(
        self,
        dataset: Dataset,
        key: str,
        ids: Sequence[bytes] | np.ndarray,
        values: npy.Rows,
        videos: np.ndarray | None = None,
    ) -> None:
        if values.shape[:1] != (len(ids),) or not len(ids) or values.dtype.kind not in "biuf":
            raise DataError(
                f"The join {key!r} has {len(ids)} ids and values of {values.dtype}"
                f"{list(values.shape)}. Give one row of numbers for each id."
            )
        self.key, self._values = key, values
        self._rows = match(dataset, hash_ids(ids), videos, f"The join {key!r}")

    def content_hash(self) -> str:
        return f"{xxhash.xxh3_64_hexdigest(self._rows.data)}-{self._values.sample_hash()}"

    def map(self, batch: Batch) -> Batch:
        videos, dtype = plan_of(batch).videos, self._values.dtype.newbyteorder("=")
        joined = buffers.empty((len(videos), *self._values.shape[1:]), dtype)
        joined[...] = self._values.take(np.maximum(self._rows[videos], 0))
        joined[videos < 0] = 0
        return {**batch, self.key: joined}
