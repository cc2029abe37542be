"""Fields whose length differs between videos: strings, and lists of strings or numbers.

The index has their starts and counts, but not their types or the lengths of a list's strings, and
it has nothing of the ratings' lists. All that is in the record's header, which is read with them.
"""

import json
from typing import Any

import numpy as np
from jaxtyping import Int32, Shaped

from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError
from yt8m_grain.format import record
from yt8m_grain.format.index import Numbers, ranges
from yt8m_grain.format.schema import RATINGS
from yt8m_grain.reading.reader import Excerpts

Counts = Int32[np.ndarray, " B"]


def _column(dataset: Dataset, name: str, videos: Numbers) -> Numbers:
    """These videos' entries in a column of the index. Video -1 has 0."""
    return dataset.index.column("video", name)[videos].astype(np.int64) * (videos >= 0)


def next_start(dataset: Dataset, name: str, videos: Numbers) -> Numbers:
    """Where the first field after this name starts that the index has, or else the record's end.

    A record has its fields in the order of their names.
    """
    end = _column(dataset, "size", videos)
    for other in dataset.schema.fields:
        if other > name:
            starts = _column(dataset, f"start/{other}", videos)
            end = np.where(starts > 0, np.minimum(starts, end), end)
    return end


def _earliest_start(dataset: Dataset, name: str, videos: Numbers) -> Numbers:
    """For a list of ratings, a byte before which it cannot start."""
    earliest = np.zeros(len(videos), np.int64)
    for other, field in dataset.schema.fields.items():
        if other < name:
            is_stream = field.source == "feature" and field.width and field.dtype
            frame_bytes = field.width * np.dtype(field.dtype).itemsize if is_stream else 0  # type: ignore[operator]
            size = _column(dataset, f"count/{other}", videos) * frame_bytes
            size[_column(dataset, f"pitch/{other}", videos) > 0] = 0  # Its frames may be elsewhere.
            earliest = np.maximum(earliest, _column(dataset, f"start/{other}", videos) + size)
    return earliest


def are_surely_lists(dataset: Dataset, name: str) -> np.ndarray:
    """Which videos' strings the index shows to be lists, since their count is not their size."""
    videos = np.arange(len(dataset))
    starts = _column(dataset, f"start/{name}", videos)
    size = next_start(dataset, name, videos) - starts
    has_size = record.padded(_column(dataset, f"count/{name}", videos)) == size
    # Lists of ratings may lie between this field and the next one that the index has.
    following = [other for other in sorted(dataset.schema.fields) if other > name]
    for other in following:
        if other in RATINGS:
            return np.zeros(len(videos), bool)
        if dataset.schema.fields[other].always:
            break
    return (starts > 0) & ~has_size


class UnevenField:
    """One field of one batch. The reader fills `excerpts`, and then the values can be had.

    Args:
        dataset: The dataset that holds the field.
        name: The field.
        videos: Each row's video in that dataset, or -1.
    """

    def __init__(self, dataset: Dataset, name: str, videos: Numbers) -> None:
        self._dataset, self._name, self._videos = dataset, name, videos
        self._counts = _column(dataset, f"count/{name}", videos)
        starts = _column(dataset, f"start/{name}", videos)
        stops = next_start(dataset, name, videos) * (starts > 0)
        if name in RATINGS:
            starts = _earliest_start(dataset, name, videos)
            stops = next_start(dataset, name, videos)
        self._heads = Excerpts(np.zeros_like(starts), next_start(dataset, "", videos))
        self._bodies = Excerpts(starts, stops - starts)
        self.excerpts = [self._heads, self._bodies]

    def strings(self) -> list[bytes | list[bytes]]:
        """Each row's string or list of strings. A row that lacks the field has an empty list."""
        found: list[bytes | list[bytes]] = [[] for _ in self._videos]
        for row in np.flatnonzero(self._bodies.starts).tolist():
            node = record.header_of(self._heads[row].data)[0][self._name]
            body = self._bodies[row].tobytes()
            if isinstance(node, int):
                found[row] = body[:node]
            elif isinstance(node, list) and all(isinstance(size, int) for size in node):
                ends = np.cumsum(node).tolist()
                found[row] = [body[end - size : end] for size, end in zip(node, ends)]
            elif self._counts[row]:
                raise self.refusal(row, "is not a string or a list of strings, as in other videos")
        return found

    def numbers(self, dtype: np.dtype, length: int) -> tuple[Shaped[np.ndarray, "B L"], Counts]:
        """Each row's list, padded or cut to `length`, and its count before cutting."""
        counts, dtypes = self._arrays(self._name)
        is_odd = (counts > 0) & (dtypes != dtype.str)
        if self._name not in RATINGS:
            is_odd |= counts != self._counts
        for row in np.flatnonzero(is_odd)[:1]:
            raise self.refusal(row, f"is not a list of {dtype}, as in other videos")
        offsets = self._bodies.offsets
        if self._name in RATINGS:
            offsets = offsets + self._bodies.sizes - self._bytes_to_next_start()
        kept = np.minimum(counts, length)
        values = np.zeros((len(counts), length), dtype)
        data = self._bodies.data[ranges(offsets, kept * dtype.itemsize)]
        values[np.arange(length) < kept[:, None]] = data.view(dtype)
        return values, counts.astype(np.int32)

    def _bytes_to_next_start(self) -> Numbers:
        """The size of this list of ratings, and of those that directly follow it."""
        stops = self._bodies.starts + self._bodies.sizes
        size = np.zeros_like(stops)
        for other in sorted(name for name in RATINGS if name >= self._name):
            counts, dtypes = self._arrays(other)
            item_bytes = np.strings.lstrip(dtypes, "<|biuf").astype(np.int64)
            follows = next_start(self._dataset, other, self._videos) == stops
            size += record.padded(counts * item_bytes) * follows
        return size

    def _arrays(self, name: str) -> tuple[Numbers, np.ndarray]:
        """The count and NumPy's code for the type of each row's array. Other values count 0."""
        heads = self._heads
        text = np.zeros((len(heads.sizes), heads.sizes.max(initial=1)), np.uint8)
        text[np.arange(text.shape[1]) < heads.sizes[:, None]] = heads.data
        headers = text.view(f"S{text.shape[1]}")[:, 0]
        opening = f'{json.dumps(name)}:{{"dtype":"'.encode()
        from_dtype = np.strings.partition(headers, opening)[2]
        entries = np.strings.partition(from_dtype, b"}")[0]
        # Few rows differ in this part of the header, so each distinct one is parsed once.
        distinct, which = np.unique(entries, return_inverse=True)
        parsed: list[Any]
        parsed = [json.loads(b'{"dtype":"%s}' % text) if text else {} for text in distinct.tolist()]
        counts = np.array([np.prod(node.get("shape", 0)) for node in parsed], np.int64)
        dtypes = np.array([node.get("dtype", "|u1") for node in parsed])
        return counts[which], dtypes[which]

    def refusal(self, row: int, problem: str) -> DataError:
        id = self._dataset.index.ids(self._videos[row : row + 1])[0]
        return DataError(
            f"The {self._name!r} of the video {id!r} of {self._dataset.path} {problem}. Write the "
            "dataset again with one type for it, or leave it out."
        )
