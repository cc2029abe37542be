"""A converted dataset, open for reading."""

import functools
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np
from jaxtyping import Int64, Shaped

from yt8m_grain.dataset.storage import Storage
from yt8m_grain.errors import DataError
from yt8m_grain.format import index
from yt8m_grain.format.record import Codes, decode_record
from yt8m_grain.stores import files


class Dataset:
    """A converted dataset, or several read as one, and a Grain random-access source.

    Only `dataset[i]` and `by_id` read a record. Everything else comes from the index.

    Args:
        path: The folder of a converted dataset, local or `gs://`, or a list of such folders.
        cache_dir: Where data from a bucket is cached, as in `DataConfig`.
        cache_bytes: The most that the cache may hold, as in `DataConfig`.

    Attributes:
        path: The folders, separated by commas.
        schema: The stored fields. `schema.fields[name]` has a `source`, a `dtype` and a `width`.
        storage: Private: the files behind the dataset.

    Example:
        >>> dataset = yt.Dataset("data/train")
        >>> len(dataset), dataset[0]["rgb"].shape[1], dataset[0]["rgb"].dtype.name
        (24, 1024, 'uint8')
    """

    def __init__(
        self,
        path: "files.PathLike | Dataset | Sequence[files.PathLike | Dataset]",
        cache_dir: files.PathLike | None = None,
        cache_bytes: int | None = None,
    ) -> None:
        if isinstance(path, Dataset):
            self.storage: Storage = path.storage.with_cache(cache_dir, cache_bytes)
        else:
            self.storage = Storage(folders(path), cache_dir, cache_bytes)
        self.path, self.schema = self.storage.path, self.storage.schema

    @property
    def shard_paths(self) -> list[str]:
        """The ArrayRecord files that hold one record per video, in order."""
        return [shard.path for shard in self.storage.shards("video")]

    @property
    def num_segments(self) -> int:
        """The count of rated segments: distinct starts, over all videos."""
        return len(self.storage.index.segments.values)

    @property
    def skipped(self) -> list[dict[str, Any]]:
        """The `name` and `problem` of each source or example that `skip_bad` left out."""
        return [entry for stored in self.storage.manifests for entry in stored.origin["skipped"]]

    @functools.cached_property
    def ids(self) -> Shaped[np.ndarray, " videos"]:
        """Every video's id, as an object array of bytes."""
        return self.storage.index.ids(np.arange(len(self)))

    @property
    def frame_counts(self) -> dict[str, Int64[np.ndarray, " videos"]]:
        """For each field that has frames, how many every video has."""
        return {
            name: self.storage.index.frame_counts(name, slice(None))
            for name, field in self.schema.fields.items()
            if field.source == "feature"
        }

    def labels(self, video: SupportsIndex) -> Int64[np.ndarray, " labels"]:
        """The labels of the video with this number, in their stored order."""
        labels = self.storage.index.labels()
        (start,), (count,) = labels.spans(np.array([self._number(video)]))
        return labels.values[start : start + count].astype(np.int64)

    def videos_with(self, classes: int | Sequence[int]) -> Int64[np.ndarray, " found"]:
        """The numbers of the videos that have this label, or one of these labels, in order."""
        if (wanted := np.ravel(classes)).dtype.kind not in "iu" and len(wanted):
            raise DataError(
                f"classes is {classes!r}. Give indices, such as Vocabulary.indices does."
            )
        return self.storage.index.labels().owners_of(wanted.tolist())

    def by_id(self, id: str | bytes) -> dict[str, Any]:
        """The first video with this id, as `dataset[i]` gives it. Raises `KeyError` if there is
        none.
        """
        key = id.encode() if isinstance(id, str) else bytes(id)
        matches = np.flatnonzero(self.storage.index.id_hashes == index.hash_ids([key]))
        if not len(matches):
            raise KeyError(f"{self.path} has no video with the id {id!r}.")
        return self[matches[0]]

    def __len__(self) -> int:
        return len(self.storage.index)

    def __getitem__(self, video: SupportsIndex) -> dict[str, Any]:
        """The `id`, the `labels` and each named array as stored. Frames are `[frames, width]`."""
        values = decode_record(self.storage.readers["video"].record(self._number(video)).data)
        for name, field in self.schema.fields.items():
            if field.is_feature and isinstance(values[name], list):
                # This video's frames were absent, or happened to look like text.
                frames = np.frombuffer(b"".join(values[name]), field.dtype)
                values[name] = frames.reshape(len(values[name]), field.width or 0)
            if isinstance(field.quantized, tuple):
                values[name] = Codes.of(values[name], field.quantized)
        return values

    def _number(self, video: SupportsIndex) -> int:
        return range(len(self))[operator.index(video)]

    def __repr__(self) -> str:
        return f"Dataset({self.path!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Lets Grain's own worker processes open the dataset again.
        return Dataset, (self.storage.folders, self.storage.cache_dir, self.storage.cache_bytes)


def folders(paths: files.PathLike | Dataset | Iterable[files.PathLike | Dataset]) -> list[str]:
    if isinstance(paths, str | bytes | os.PathLike | Mapping):
        return files.split_paths(paths)
    if isinstance(paths, Dataset):
        return paths.storage.folders
    return [folder for path in paths for folder in folders(path)]
