"""The files behind a `Dataset`: its manifests, its index and the readers of its shards."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash
from jaxtyping import Int32

from yt8m_grain.dataset.opening import open_folder
from yt8m_grain.errors import DataError
from yt8m_grain.format import index
from yt8m_grain.format.index import Index, Numbers, Ragged
from yt8m_grain.format.manifest import Manifest, Shard
from yt8m_grain.reading.cache import Cache
from yt8m_grain.reading.reader import RecordReader
from yt8m_grain.reading.shards import Shards
from yt8m_grain.stores import files


class Extra(NamedTuple):
    """Another dataset, joined by id."""

    storage: "Storage"
    places: Int32[np.ndarray, " videos"]  # The number that each of our videos has in it.


class Storage:
    """Opens one or more folders as one dataset, and checks all but the content of the shards.

    Attributes:
        fingerprint: A hash of the records in order, whatever their path and their shards.
        cache: The cache, if any of the folders uses it.
        extras: The fields that come from joined datasets, by name.
    """

    def __init__(
        self,
        folders: Sequence[str],
        cache_dir: files.PathLike | None = None,
        cache_bytes: int | None = None,
    ) -> None:
        if not folders:
            raise DataError("No dataset was given. Name the folder of a converted dataset.")
        self.folders, self.path = list(folders), ",".join(folders)
        self._set_cache(cache_dir, cache_bytes)
        self.manifests, parts = zip(*(open_folder(f, self._cache_of(f)) for f in folders))
        self.schema = self.manifests[0].schema
        for folder, other in zip(folders, self.manifests):
            self._absorb(folder, other)
        self.index = Index(parts[0] if len(parts) == 1 else index.concatenate(parts))
        self.fingerprint = xxhash.xxh3_128_hexdigest(self.index.digests("video").data)
        self.extras: dict[str, Extra] = {}
        self._make_readers()

    def home(self, name: str) -> "Storage":
        """The storage that holds this field: this one, or one that was joined to it."""
        return self.extras[name].storage if name in self.extras else self

    def in_home(self, name: str, videos: Numbers) -> Numbers:
        """These videos' numbers in the home of this field. Video -1 stays -1."""
        if name not in self.extras:
            return videos
        return np.where(videos < 0, -1, self.extras[name].places[videos]).astype(np.int64)

    def frame_counts(self, name: str, videos: Numbers | None = None) -> np.ndarray:
        """The frames of these videos, or of all of them, in the narrowest type that fits."""
        counts = self.home(name).index.narrow_frame_counts(name)
        if videos is None and name not in self.extras:
            return counts
        return counts[self.in_home(name, np.arange(len(self.index)) if videos is None else videos)]

    def with_cache(self, cache_dir: files.PathLike | None, cache_bytes: int | None) -> "Storage":
        """The same data with readers of its own. A setting that is None stays as it is."""
        other = copy.copy(self)
        limit = self.cache_bytes if cache_bytes is None else cache_bytes
        if (cache_dir or self.cache_dir, limit) != (self.cache_dir, self.cache_bytes):
            other._set_cache(cache_dir or self.cache_dir, limit)
        other.extras = dict(self.extras)
        other._make_readers()
        return other

    def _set_cache(self, cache_dir: files.PathLike | None, cache_bytes: int | None) -> None:
        self.cache_dir, self.cache_bytes = cache_dir, cache_bytes
        is_wanted = cache_bytes != 0 and (cache_dir or any(map(files.is_remote, self.folders)))
        self.cache = Cache(cache_dir, cache_bytes) if is_wanted else None

    def _cache_of(self, folder: str) -> Cache | None:
        return self.cache if self.cache_dir or files.is_remote(folder) else None

    def _make_readers(self) -> None:
        self.readers = {
            table: RecordReader(
                self.index, table, Shards(self.shards(table), self.index, table, self.cache)
            )
            for table in index.TABLES
        }

    def _absorb(self, folder: str, other: Manifest) -> None:
        try:
            self.schema = self.schema.merge(other.schema)
        except DataError as error:
            raise DataError(
                f"{folder} cannot be read as one with {self.folders[0]}: {error}. "
                "Load them separately."
            ) from None

    def shards(self, table: index.Table) -> list[Shard]:
        shards = []
        for folder, stored in zip(self.folders, self.manifests):
            cache = self._cache_of(folder)
            kept = cache.claim(stored.index.hash, folder) if cache else ""
            shards += [Shard(folder, file, kept) for file in stored.shards[table]]
        return shards

    def labels(self, label_field: str | None) -> Ragged:
        """The labels that the sources kept under this key."""
        if label_field is None or label_field == self.schema.label_field:
            return self.index.labels()
        if self.index.has_labels(label_field):
            return self.index.labels(label_field)
        if self.schema.label_field is None and label_field not in self.schema.fields:
            return self.index.labels()  # A test split, loaded with its training split's config.
        raise DataError(
            f"label_field is {label_field!r}, but the labels of {self.path} were found under "
            f"{self.schema.label_field!r}. Leave label_field out, or convert again with "
            f"--label-field {label_field}."
        )
