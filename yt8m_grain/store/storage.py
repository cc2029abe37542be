"""The files behind a `Dataset`: its manifests, its index and the readers of its shards."""

from collections.abc import Sequence

import numpy as np
import xxhash

from yt8m_grain.errors import DataError
from yt8m_grain.io import files
from yt8m_grain.store import index, manifest
from yt8m_grain.store.index import Index, Ragged
from yt8m_grain.store.manifest import REPAIR, Manifest
from yt8m_grain.store.reader import RecordReader
from yt8m_grain.store.record import decode_record
from yt8m_grain.store.shards import Shard, Shards, remedy_for


class Storage:
    """Opens one or more folders as one dataset, and checks all but the content of the shards.

    Attributes:
        fingerprint: A hash of the records in order, whatever their path and their shards.
    """

    def __init__(self, folders: Sequence[str]) -> None:
        if not folders:
            raise DataError("No dataset was given. Name the folder of a converted dataset.")
        self.folders, self.path = list(folders), ",".join(folders)
        try:
            self.manifests, parts = zip(*map(_open, folders))
        except OSError as error:
            remedy = remedy_for(error) or "Check the path."
            raise DataError(f"{self.path} cannot be read: {error}. {remedy}") from None
        self.schema = self.manifests[0].schema
        for folder, other in zip(folders, self.manifests):
            self._absorb(folder, other)
        self.index = Index(parts[0] if len(parts) == 1 else index.concatenate(parts))
        self.fingerprint = xxhash.xxh3_128_hexdigest(self.index.digests("video").data)
        self.readers = {
            table: RecordReader(self.index, table, Shards(self.shards(table)))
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
        parts = zip(self.folders, self.manifests)
        return [Shard(folder, file) for folder, stored in parts for file in stored.shards[table]]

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


def _open(folder: str) -> tuple[Manifest, index.Columns]:
    entries = files.listing(folder)
    stored = manifest.read(folder, entries)
    for file in stored.stored_files():
        if problem := file.size_problem(entries):
            raise DataError(f"{folder}/{file.name} {problem}. {REPAIR}")
    # The index is read and not mapped: overwriting a mapped file would kill the process.
    path = f"{folder}/{stored.index.name}"
    data = files.read(path) if files.is_remote(path) else np.fromfile(path, np.uint8).data
    if xxhash.xxh3_128_hexdigest(data) != stored.index.hash:
        raise DataError(f"{path} is damaged or swapped. {REPAIR}")
    return stored, decode_record(memoryview(data).toreadonly())
