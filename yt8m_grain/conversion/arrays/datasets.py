"""A converted dataset as a source: a copy in the current format, perhaps with fewer features."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from yt8m_grain.conversion import packed_bytes, refusals, worker_count
from yt8m_grain.conversion.census import Census
from yt8m_grain.conversion.driver import Source, Written
from yt8m_grain.conversion.judging import Rules
from yt8m_grain.conversion.options import FOR_ARRAYS, FOR_SKIPPING, FOR_TABLES, ConversionOptions
from yt8m_grain.conversion.receipts import Receipt, receipt_name
from yt8m_grain.conversion.summary import Interpretation
from yt8m_grain.conversion.tfrecords import discovery
from yt8m_grain.dataset import class_names
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError
from yt8m_grain.format import frame_checks, index, manifest, record
from yt8m_grain.format.destination import Destination
from yt8m_grain.format.index import TABLES, Numbers
from yt8m_grain.format.manifest import Origin, StoredFile
from yt8m_grain.format.schema import Example, Field, Schema
from yt8m_grain.format.shard_writer import ShardWriter, WrittenShard
from yt8m_grain.format.table_writer import TableWriter
from yt8m_grain.runtime import threads
from yt8m_grain.runtime.progress import progress_bar
from yt8m_grain.stores import files

# The columns that depend on the format. A plain copy keeps the others as they are.
_REWRITTEN = (
    *("offset", "size", "start", "check_bytes", "first_check"),
    *("stored_digest", "slot_start", "pitch"),
)
_REFUSED = (
    *("id_field", "label_field", "labels", "label_form", "shard_bytes"),
    *(*FOR_ARRAYS, *FOR_TABLES, *FOR_SKIPPING),
)


def stands_for_dataset(
    path: str, destination: files.PathLike | None, options: ConversionOptions
) -> bool:
    """Whether a source is a dataset to copy, and not a folder of sources that has become one."""
    if not discovery.is_dataset(path):
        return False
    if destination is None or files.normalize(destination) != path:
        return True
    entries = files.listing(path)
    others = {n for n, e in entries.items() if not (e.is_folder or discovery.is_clutter(n))}
    if not others or manifest.NAME not in entries:
        return not others
    old = Dataset([path], cache_bytes=0)
    originals = {source.name for source in old.manifests[0].origin.sources}
    if not originals:  # Arrays are named after their ids.
        originals, others = set(map(os.fsdecode, old.ids)), {os.path.splitext(n)[0] for n in others}
    if originals <= others:
        only_renames = options.vocabulary and not options.labels and originals == others
        return bool(only_renames)
    are_sources = originals & others or any(".tfrecord" in name for name in entries)
    if are_sources and others - originals:
        raise DataError(
            f"{path} has {min(others - originals)}, which its dataset was not made of, but no "
            f"longer {min(originals - others)}. To convert the files that are there, give "
            f"'{path}/*'. To copy the dataset, move the new files away."
        )
    return True


def upgrade_advice(dataset: Dataset) -> list[str]:
    """A sentence for each folder that would load faster in the current format."""
    advice, first = [], 0
    for folder, stored in zip(dataset.folders, dataset.manifests):
        sizes = dataset.index.column("video", "size")[first : first + stored.index.records]
        first += stored.index.records
        if stored.version == 1 and sizes.mean() > frame_checks.LARGEST_UNCHECKED:
            advice.append(
                f"{folder} has format version {stored.version}, whose videos are always read "
                "whole. If you sample frames or leave features out, upgrade it with "
                "`yt8m-grain convert OLD NEW`. Saved states stay valid."
            )
    return advice


class DatasetCopy(Source):
    """Copies a dataset shard by shard. With fewer features, it equals converting its sources so."""

    kind = manifest.FORMAT

    def __init__(self, path: str, options: ConversionOptions) -> None:
        options.refuse(_REFUSED, f"cannot change the dataset {path}, which is copied")
        super().__init__([path], options)
        self._old = old = Dataset([path], cache_bytes=0)
        self._stored = old.manifests[0]
        self.vocabulary = self.vocabulary or old.vocabulary
        self.frame_order = options.frame_order or self._stored.frame_order
        self._parser = parser = options.parser()
        refusals.check_fields(parser, old.schema)
        if options.vocabulary and self.vocabulary:
            class_names.check_covers(old, self.vocabulary)
        self.interpretation = Interpretation.of(None, parser)
        # The parser knows a field by its key, which is the stored name without these prefixes.
        keys = {n: n.removeprefix("context/").removeprefix("frames/") for n in old.schema.fields}
        kept = {name: old.schema.fields[name] for name in keys if parser.keeps(keys[name])}
        self._schema = dataclasses.replace(old.schema, fields=kept)
        self._is_plain = not options.choices()

    def difference(self, finished: Dataset) -> str | None:
        if not self._is_plain:
            return super().difference(finished)
        if finished.fingerprint != self._old.fingerprint or finished.vocabulary != self.vocabulary:
            return f"holds another dataset than {self._old.path}"
        return (
            "holds this dataset in format version 1" if finished.manifests[0].version == 1 else None
        )

    def scan(self) -> Written:
        census = Census()
        first = self._examples(np.arange(min(len(self._old), packed_bytes.SAMPLED)))
        self.packed = packed_bytes.packings((example.values for example in first), self._schema)
        for example in self._examples(np.arange(len(self._old))):
            census.add(example)
        return Written([], census.columns(), self._schema, self._origin())

    def write(self, place: Destination) -> Written:
        old, options = self._old, self.options
        is_current = self._is_plain and self._stored.version == manifest.VERSIONS[self.frame_order]
        if is_current and place.folder == old.folders[0]:  # No shard would change.
            numbers = range(len(self._stored.shards["video"]))
            shards = [WrittenShard(self._stored.files_of(number), {}) for number in numbers]
            return Written(shards, old.index.columns, self._schema, self._origin())
        rewrite = self._copy_records if self._is_plain else self._write_videos
        noted, present = files.listing(place.work), files.listing(place.folder)
        sizes = [file.size for file in self._stored.shards["video"]]

        def finish(number: int) -> WrittenShard:
            file = self._stored.shards["video"][number]
            name = receipt_name(file.hash, number, self.choices())
            receipt = Receipt.load(f"{place.work}/{name}") if name in noted else None
            if not (receipt and receipt.serves(Rules(), present)):
                receipt = Receipt(Rules(), [], [], rewrite(number, place))
                receipt.save(f"{place.work}/{name}")
            bar.update(file.size)
            assert receipt.shard
            return receipt.shard

        count = worker_count.usual_count(sizes, files.is_remote(old.path), place.folder)
        with progress_bar("Converting", sum(sizes), options.progress) as bar:
            shards = threads.overlap(finish, range(len(sizes)), options.workers or count)
        columns = index.concatenate([shard.columns for shard in shards])
        if self._is_plain:
            new = {name: columns[name] for name in columns if name.split("/")[1] in _REWRITTEN}
            kept = {k: v for k, v in old.index.columns.items() if k.split("/")[1] not in _REWRITTEN}
            columns = dict(sorted((kept | new).items()))
        return Written(shards, columns, self._schema, self._origin())

    def _origin(self) -> Origin:
        accepted = sorted({*self._stored.origin.accepted, *self.options.accepted})
        origin = dataclasses.replace(self._stored.origin, accepted=accepted)
        if self._is_plain:
            return origin
        settings = origin.options and dict(origin.options)
        if settings:
            if self._parser.features is not None:
                settings["features"] = self._parser.features
            settings["exclude"] = sorted({*settings["exclude"], *self._parser.exclude})
        packed = {
            name: origin.packed[name] for name in origin.packed if name in self._schema.fields
        }
        return dataclasses.replace(origin, options=settings, packed=packed)

    def _records_of(self, table: str, file: StoredFile) -> Numbers:
        """The numbers of the records in one of the old files."""
        listed = self._stored.shards[table]
        first = sum(earlier.records for earlier in listed[: listed.index(file)])
        return first + np.arange(file.records)

    def _examples(self, videos: Numbers) -> Iterator[Example]:
        fields = self._schema.fields
        for data in self._old.reader("video").records(videos):
            stored = record.decode_as_stored(data.data)
            values = {name: stored[name] for name in fields if name in stored}
            own = {name: _own_field(fields[name], value) for name, value in values.items()}
            yield Example(stored["id"], stored["labels"], values, Schema(own))

    def _write_videos(self, number: int, place: Destination) -> WrittenShard:
        old = self._stored.files_of(number)
        file = old["video"]
        with ShardWriter(place.folder, number, self.frame_order) as writer:
            for example in self._examples(self._records_of("video", file)):
                writer.add(example)
            # A shard is named after its first source too, which is the one that fits its old name.
            names = [source.name for source in self._stored.origin.sources]
            salts = (name for name in names if manifest.tag_of(file.hash, name) in file.name)
            return writer.finish(next(salts, ""), list(old.values()))

    def _copy_records(self, number: int, place: Destination) -> WrittenShard:
        """Stores each record again, with its frame checks and in the order that is wanted."""
        old, fields = self._old, self._schema.fields
        stored = self._stored.files_of(number)
        columns: dict[str, np.ndarray] = {}
        for table in TABLES:
            file = stored.get(table)
            numbers = self._records_of(table, file) if file else np.zeros(0, np.int64)
            names = [name for name in fields if old.index.has_field(table, name)]
            counts = {name: old.index.column(table, f"count/{name}") for name in names}
            with (
                files.draft(place.work) as path,
                contextlib.closing(TableWriter(table, path, self.frame_order)) as writer,
            ):
                for n, data in zip(numbers.tolist(), old.reader(table).records(numbers)):
                    pieces, starts = record.lay_out(record.decode_as_stored(data.data))
                    places = {name: (starts.get(name, 0), int(counts[name][n])) for name in names}
                    writer.add_record(b"".join(pieces), places, fields)
                columns |= writer.columns()
                if file:
                    stored[table] = writer.publish(place.folder, number, file.name, columns, [file])
        return WrittenShard(stored, columns)


def _own_field(field: Field, value: Any) -> Field:
    """The field as one video has it. The dataset's has no width if that varies between videos."""
    if field.width is not None or not isinstance(value, np.ndarray):
        return field
    width = math.prod(value.shape[field.source == "feature" :])
    return field._replace(dtype=value.dtype.name, width=width)
