"""Ids, frame counts, labels, ratings and record positions, as flat arrays.

A column named `video/...` has one entry per video and `segment/...` one per rated segment. A list
called `x` keeps its items in `values/x`, and where each owner's items end in `<owner>/ends/x`.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float64, Int32, Int64, Shaped, UInt64

from yt8m_grain.format import record, spread

Columns = Mapping[str, np.ndarray]
RecordKind = Literal["video", "segment"]
TABLES: tuple[RecordKind, ...] = ("video", "segment")
Numbers = Int64[np.ndarray, " R"]
ABSENT, TWICE = -1, -2
# Passes over all videos take this many at a time, which bounds their temporary arrays.
CHUNK = 2**18


def ranges(starts: Numbers, counts: Numbers) -> Int64[np.ndarray, " items"]:
    """`arange(start, start + count)` for each pair, end to end."""
    return (starts - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())


def narrow(column: np.ndarray) -> np.ndarray:
    """Non-negative integers in the smallest type that holds them."""
    if column.dtype.kind == "i" and column.min(initial=0) >= 0:
        largest = int(column.max(initial=0))
        return column.astype(np.min_scalar_type(largest) if largest < 2**32 else np.int64)
    return column


def concatenate(parts: Sequence[Columns]) -> dict[str, np.ndarray]:
    """The index of the parts' videos, one after another. A column that a part lacks is zero."""
    merged = {}
    for name in sorted({name for part in parts for name in part}):
        table, _, rest = name.partition("/")
        pieces, items = [], 0
        for part in parts:
            rows = 0 if table == "values" else len(part[f"{table}/size"])
            piece = part.get(name, np.zeros(rows, np.uint8))
            if rest.startswith("ends/"):
                piece = piece.astype(np.int64) + items
                items += len(part.get(f"values/{rest.removeprefix('ends/')}", ()))
            pieces.append(piece)
        merged[name] = narrow(np.concatenate(pieces))
    return merged


def save(columns: Columns, file: IO[bytes]) -> None:
    # The newline is part of the format. Some upload tools lose a final carriage return.
    file.writelines([*record.lay_out(columns)[0], b"\n"])
    file.flush()


def _sorted_part(hashes: np.ndarray, chosen: np.ndarray) -> Numbers:
    places = chosen.nonzero()[0]
    return places[hashes[places].argsort()]


class Ragged(NamedTuple):
    """A list for each video or segment. Both arrays have the narrowest type that fits."""

    ends: np.ndarray
    values: np.ndarray

    def spans(self, owners: Numbers) -> tuple[Numbers, Numbers]:
        """Where each owner's items start in `values`, and their counts. Owner -1 has none."""
        if not len(self.ends):
            return np.zeros(len(owners), np.int64), np.zeros(len(owners), np.int64)
        starts = self.ends.take(owners - 1, mode="clip").astype(np.int64) * (owners > 0)
        return starts, (self.ends[owners] - starts) * (owners >= 0)

    def owners(self, items: Numbers) -> Numbers:
        # In the column's own type, or NumPy would widen the whole column to search it.
        return self.ends.searchsorted(items.astype(self.ends.dtype), side="right")

    def owners_of(self, wanted: Sequence[int]) -> Numbers:
        """The owners that have one of these values, in order."""
        firsts = range(0, len(self.values), CHUNK)
        items = [
            first + np.isin(self.values[first : first + CHUNK], wanted).nonzero()[0]
            for first in firsts
        ]
        has = np.zeros(len(self.ends), bool)
        for part in items:
            has[self.owners(part)] = True
        return has.nonzero()[0]

    def of_run(self, first: int, count: int) -> np.ndarray:
        """The items of `count` owners, from `first` on."""
        start = self.ends[first - 1] if first else 0
        return self.values[start : self.ends[first + count - 1]]

    def counts(self) -> np.ndarray:
        return np.diff(self.ends, prepend=self.ends.dtype.type(0))


class Index:
    """Looks things up in the columns. Records are numbered across all shards.

    Attributes:
        id_hashes: The XXH3-64 of each video's id.
        segments: For each video, the starts of its rated segments. Their places number them.
        ratings: For each rated segment, its classes.
        scores: The score of each item of `ratings`.
    """

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.id_hashes: UInt64[np.ndarray, " videos"] = columns["video/id_hash"]
        self.segments, self.ratings = self._list("segments"), self._list("ratings", "segment")
        self.scores = columns["values/scores"]

    def __len__(self) -> int:
        return len(self.id_hashes)

    def _list(self, name: str, table: RecordKind = "video") -> Ragged:
        return Ragged(self.columns[f"{table}/ends/{name}"], self.columns[f"values/{name}"])

    def _take(self, column: str, numbers: Numbers | slice) -> Numbers:
        return self.columns[column][numbers].astype(np.int64)

    def labels(self, field: str | None = None) -> Ragged:
        """Each video's labels, or the other list that the sources kept under `field`."""
        return self._list("labels" if field is None else f"labels/{field}")

    def has_labels(self, field: str) -> bool:
        return f"values/labels/{field}" in self.columns

    def ids(self, videos: Numbers) -> Shaped[np.ndarray, " R"]:
        """An object array of bytes. Video -1 has the empty id."""
        stored = self._list("id")
        (starts, counts) = stored.spans(videos)
        text = stored.values.data
        ids = np.empty(len(videos), object)
        ids[:] = [bytes(text[a:b]) for a, b in zip(starts.tolist(), (starts + counts).tolist())]
        return ids

    def each_id(self, videos: Numbers) -> Iterator[bytes]:
        """The ids of these videos, of which only a few are in memory at a time."""
        for first in range(0, len(videos), CHUNK):
            yield from self.ids(videos[first : first + CHUNK])

    def id_text(self) -> np.ndarray:
        """The bytes of all ids, one after another."""
        return self._list("id").values

    def places_in(self, hashes: UInt64[np.ndarray, " ids"]) -> Int32[np.ndarray, " videos"]:
        """Where each video's id is among these hashes of ids, or else `ABSENT` or `TWICE`."""
        places = np.full(len(self), ABSENT, np.int32)
        # One range of hashes at a time, so that sorting and searching stay in the CPU's caches.
        bits = (max(len(self), len(hashes)) // CHUNK).bit_length()
        ours, theirs = (
            h.view(np.uint8)[7::8] >> max(8 - bits, 4) for h in (self.id_hashes, hashes)
        )
        for part in range(1 << min(bits, 4)):
            videos = _sorted_part(self.id_hashes, ours == part)
            found = _sorted_part(hashes, theirs == part)
            if len(found):
                wanted = self.id_hashes[videos]
                listed = hashes[found]
                found[:-1][listed[1:] == listed[:-1]] = TWICE
                at = listed.searchsorted(wanted).clip(max=len(listed) - 1)
                places[videos] = np.where(listed[at] == wanted, found[at], ABSENT)
        return places

    def column(self, table: RecordKind, name: str) -> np.ndarray:
        """A column in its stored type. One that is not stored, as in version 1, is all zero."""
        stored = self.columns.get(f"{table}/{name}")
        if stored is None:
            return np.broadcast_to(np.uint8(0), len(self.digests(table)))
        return stored

    def records(self, table: RecordKind, numbers: Numbers | slice) -> tuple[Numbers, Numbers]:
        """Each record's offset in its shard, and its size with its checks."""
        sizes = self._take(f"{table}/size", numbers) + self.column(table, "check_bytes")[numbers]
        return self._take(f"{table}/offset", numbers), sizes

    def digests(self, table: RecordKind) -> UInt64[np.ndarray, " records"]:
        return self.columns[f"{table}/digest"]

    def are_spread(self, table: RecordKind, numbers: Numbers) -> Bool[np.ndarray, " R"]:
        """Whether these records have frames in the spread order."""
        return self.column(table, "stored_digest")[numbers] != 0

    @functools.cached_property
    def wrap_sums(self) -> Int64[np.ndarray, " sums"]:
        """The table with which the slots of all spread frames are found."""
        streams = [name for name in self.columns if name.startswith("video/pitch/")]
        counts = [self.columns[name.replace("pitch", "count", 1)] for name in streams]
        return spread.wrap_sums(max((int(column.max()) for column in counts), default=0))

    def has_field(self, table: RecordKind, name: str) -> bool:
        return f"{table}/start/{name}" in self.columns

    def frame_counts(self, name: str, videos: Numbers | slice) -> Numbers:
        return self.column("video", f"count/{name}")[videos].astype(np.int64)

    def id_lengths(self) -> np.ndarray:
        return self._list("id").counts()

    def scales(
        self, name: str, videos: Numbers
    ) -> tuple[Float64[np.ndarray, " R"], Float64[np.ndarray, " R"]]:
        """Each video's `low` and `step`, for a feature quantized between its own extremes."""
        lows, steps = (self.columns[f"video/{part}/{name}"][videos] for part in ("low", "step"))
        return lows, steps

    def find_segments(self, videos: Numbers, starts: Numbers) -> Numbers:
        """For each video, its rated segment that has this start, or -1."""
        first, counts = self.segments.spans(videos)
        segments = ranges(first, counts)
        rows = np.arange(len(videos)).repeat(counts)
        is_wanted = self.segments.values[segments] == starts[rows]
        found = np.full(len(videos), -1)
        found[rows[is_wanted]] = segments[is_wanted]
        return found
