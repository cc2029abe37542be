"""Writes examples into one shard, and builds that shard's part of the index."""

import array
import contextlib
import dataclasses
import os
from collections.abc import Collection
from typing import Any

import numpy as np
import xxhash

from yt8m_grain.errors import DataError
from yt8m_grain.format import index, manifest, record, riegeli
from yt8m_grain.format.growing_file import RecordFile
from yt8m_grain.format.manifest import StoredFile
from yt8m_grain.format.schema import RATINGS, Example
from yt8m_grain.stores import files

# The frames of each rated segment that are also kept as a small record of their own.
SEGMENT_FRAMES = 5


@dataclasses.dataclass(frozen=True)
class Part:
    """A finished shard: its files by table, and its columns of the index."""

    shards: dict[str, StoredFile]
    columns: index.Columns


def is_label_list(name: str, value: Any) -> bool:
    """Whether the index keeps this field too, so that `label_field` can choose it later."""
    integers = isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind == "i"
    return integers and "label" in name.lower() and name not in RATINGS


class _Table:
    """The records of one file, with their columns of the index."""

    def __init__(self, name: str, path: str) -> None:
        self.name, self.path = name, path
        # Packed arrays, because a source can have millions of records.
        self.sizes, self.digests = array.array("q"), array.array("Q")
        self._entries: dict[str, array.array[Any]] = {}
        self._items: dict[str, array.array[int]] = {}
        self.file: RecordFile | None = None

    def add(self, values: dict[str, Any], located: list[str]) -> None:
        pieces, starts = record.lay_out(values)
        data = b"".join(pieces)
        if len(data) > record.MAX_RECORD_BYTES:
            raise DataError(f"it takes {len(data)} bytes; the limit is {record.MAX_RECORD_BYTES}")
        self.file = self.file or RecordFile(self.path)
        self.file.write(data)
        self.sizes.append(len(data))
        self.digests.append(xxhash.xxh3_64_intdigest(data))
        for name in located:
            value = values[name]
            self._note(f"start/{name}", starts[name])
            self._note(f"count/{name}", len(value))
            if isinstance(value, record.Scaled):
                self._note(f"low/{name}", value.low, "d")
                self._note(f"step/{name}", value.step, "d")

    def _note(self, name: str, value: float, kind: str = "i") -> None:
        """Sets the latest record's entry in a column. Records that have none get zero."""
        if (column := self._entries.get(name)) is None:
            column = self._entries[name] = array.array(kind)
        if gap := len(self.sizes) - 1 - len(column):
            column.frombytes(bytes(gap * column.itemsize))
        column.append(value)

    def add_list(self, name: str, items: Collection[int]) -> None:
        """Gives the latest record these items of a list."""
        self._note(f"ends/{name}", len(items))
        if name not in self._items:
            self._items[name] = array.array("B" if isinstance(items, bytes) else "q")
        self._items[name].extend(items)

    def columns(self, lists: tuple[str, ...]) -> dict[str, np.ndarray]:
        """The table's part of the index. This empties the table, so its memory is reused."""
        sizes = np.asarray(self.sizes)
        found = {"size": index.narrow(sizes), "offset": index.narrow(riegeli.offsets(sizes))}
        found["digest"] = np.asarray(self.digests)
        for name in {*self._entries, *(f"ends/{name}" for name in lists)}:
            column = np.asarray(self._entries.pop(name, array.array("i")))
            column = np.pad(column, (0, len(sizes) - len(column)))
            found[name] = index.narrow(column.cumsum() if name.startswith("ends/") else column)
        return {f"{self.name}/{name}": column for name, column in found.items()} | {
            f"values/{name}": index.narrow(np.asarray(self._items.pop(name, array.array("q"))))
            for name in {*self._items, *lists}
        }

    def check_layout(self, offset: int) -> None:
        """Reads the last record back by position, as training will."""
        start, stop = riegeli.byte_range(offset, self.sizes[-1])
        with open(self.path, "rb") as file:
            stored = np.fromfile(file, np.uint8, stop - start, offset=start)
        cuts = np.arange(-start % riegeli.BLOCK_BYTES, len(stored), riegeli.BLOCK_BYTES)
        data = np.delete(stored, (cuts[:, None] + np.arange(riegeli.BLOCK_HEADER)).ravel()).data
        if xxhash.xxh3_64_intdigest(data) != self.digests[-1]:
            raise OSError("a shard does not read back as it was written")


class ShardWriter(contextlib.AbstractContextManager["ShardWriter"]):
    """Takes examples one at a time. Nothing appears in `folder` before `finish`."""

    def __init__(self, folder: str, number: int) -> None:
        self._folder, self._number = folder, number
        self._cleanup = contextlib.ExitStack()
        self._videos, self._segments = self._table("video"), self._table("segment")
        self._id_hashes, self._scores = array.array("Q"), array.array("f")
        self.size = 0

    def _table(self, name: str) -> _Table:
        draft = files.draft(f"{self._folder}/{manifest.WORK}")
        return _Table(name, self._cleanup.enter_context(draft))

    def __len__(self) -> int:
        return len(self._videos.sizes)

    def add(self, example: Example) -> None:
        """Writes one video. A `DataError` leaves the shard as it was."""
        ratings, fields = example.ratings(), example.schema.fields
        # Sorted, because the order of keys in TFRecords varies from record to record.
        values = {name: example.values[name] for name in sorted(example.values)}
        located = [name for name in values if name not in RATINGS]
        self._videos.add({"id": example.id, "labels": example.labels, **values}, located)
        self.size += self._videos.sizes[-1]
        self._id_hashes.append(xxhash.xxh3_64_intdigest(example.id))
        self._videos.add_list("id", example.id)
        self._videos.add_list("labels", example.labels.tolist())
        self._videos.add_list("segments", ratings)
        for name, value in values.items():
            if is_label_list(name, value):
                self._videos.add_list(f"labels/{name}", value.tolist())
        for start, scores in ratings.items():
            frames = slice(start, start + SEGMENT_FRAMES)
            clip = {
                name: values[name][frames] if fields[name].source == "feature" else values[name]
                for name in located
                if fields[name].is_feature or fields[name].source == "feature"
            }
            self._segments.add(clip, list(clip))
            self._segments.add_list("ratings", scores)
            self._scores.extend(scores.values())

    def finish(self, salt: str = "") -> Part:
        """Publishes the files, named by their content and `salt`."""
        for table in (self._videos, self._segments):
            if table.file:
                table.file.close()
        columns = {
            **self._videos.columns(("id", "labels", "segments")),
            **self._segments.columns(("ratings",)),
            "video/id_hash": np.asarray(self._id_hashes),
            "values/scores": np.asarray(self._scores),
        }
        shards = {}
        for table in (self._videos, self._segments):
            if table.file:
                table.check_layout(int(columns[f"{table.name}/offset"][-1]))
                size, digest = table.file.size, table.file.digest
                tag = xxhash.xxh3_64_hexdigest(os.fsencode(digest + salt))[:12]
                name = manifest.shard_name(table.name, self._number, tag)
                files.publish(table.path, f"{self._folder}/{name}")
                shards[table.name] = StoredFile(name, size, digest, len(table.sizes))
        return Part(shards, columns)

    def __exit__(self, *exception: object) -> None:
        for table in (self._videos, self._segments):
            if table.file:
                with contextlib.suppress(OSError):
                    table.file.close()
        self._cleanup.close()
