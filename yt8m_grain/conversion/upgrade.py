"""Rewrites a dataset in the current format, without its TFRecords."""

import contextlib
from typing import NamedTuple

import numpy as np

from yt8m_grain.conversion import summary
from yt8m_grain.conversion.jobs import Receipt
from yt8m_grain.conversion.options import Options
from yt8m_grain.conversion.scanning import Progress
from yt8m_grain.dataset import consistency
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError
from yt8m_grain.format import checks, index, manifest
from yt8m_grain.format.destination import OVERWRITE, Destination, claim
from yt8m_grain.format.index import TABLES, Table
from yt8m_grain.format.manifest import StoredFile
from yt8m_grain.format.shard_writer import Part
from yt8m_grain.format.table_writer import TableWriter
from yt8m_grain.runtime import machine, threads
from yt8m_grain.runtime.progress import progress_bar
from yt8m_grain.stores import files
from yt8m_grain.tables.vocabulary import Vocabulary, as_vocabulary

# The columns that depend on the format. The others are kept as they are.
_REWRITTEN = ("offset", "check_bytes", "first_check")


class _OldFile(NamedTuple):
    table: Table
    number: int
    first_record: int
    stored: StoredFile


def upgrade_advice(dataset: Dataset) -> list[str]:
    """A sentence for each folder that would load faster in the current format."""
    advice, first = [], 0
    for folder, stored in zip(dataset.folders, dataset.manifests):
        sizes = dataset.index.column("video", "size")[first : first + stored.index.records]
        first += stored.index.records
        if stored.version < manifest.VERSION and sizes.mean() > checks.LARGEST_UNCHECKED:
            advice.append(
                f"{folder} has format version {stored.version}, whose videos are always read "
                "whole. If you sample frames or leave features out, upgrade it with "
                "`yt8m-grain convert OLD NEW`. Saved states stay valid."
            )
    return advice


def upgrade(
    source: str, destination: files.PathLike, options: Options, workers: int | None, progress: bool
) -> Dataset:
    """Copies a dataset record by record. After a failure, it keeps the finished files."""
    old = Dataset([source], cache_bytes=0)
    (stored,) = old.manifests
    vocabulary = as_vocabulary(options.vocabulary) or old.vocabulary
    with claim(destination, options.overwrite) as place:
        if place.finished:
            _check_same(old, Dataset([place.folder], cache_bytes=0), vocabulary)
            place.tidy(place.finished)
        else:
            place.begin()
            parts = _rewrite_all(old, place, workers or machine.usable_cores(), progress)
            shards: dict[str, list[StoredFile]] = {
                table: [part.shards[table] for part in parts if table in part.shards]
                for table in TABLES
            }
            columns = _columns(old, parts)
            place.commit_files(shards, columns, stored.schema, stored.origin, vocabulary)
    new = Dataset([place.folder])
    consistency.check(new, options.accepted)
    new.summary = summary.of_conversion(new, summary.Account())
    return new


def _rewrite_all(old: Dataset, place: Destination, workers: int, progress: bool) -> list[Part]:
    old_files = _files_of(old.manifests[0])
    size = sum(file.stored.size for file in old_files)
    with progress_bar("Converting", size, progress) as bar:
        return threads.overlap(
            lambda file: _rewritten(old, file, place, bar.update), old_files, workers
        )


def _check_same(old: Dataset, new: Dataset, vocabulary: Vocabulary | None) -> None:
    if new.fingerprint != old.fingerprint or new.vocabulary != vocabulary:
        raise DataError(f"{new.path} holds another dataset than {old.path}. {OVERWRITE}.")
    version = new.manifests[0].version
    if version < manifest.VERSION:
        raise DataError(f"{new.path} holds this dataset in format version {version}. {OVERWRITE}.")


def _files_of(stored: manifest.Manifest) -> list[_OldFile]:
    found = []
    for table in TABLES:
        first = 0
        for file in stored.shards[table]:
            found.append(_OldFile(table, int(file.name.split("-")[1]), first, file))
            first += file.records
    return found


def _rewritten(old: Dataset, file: _OldFile, place: Destination, progress: Progress) -> Part:
    """The new file, from an earlier run if that finished it."""
    path = f"{place.work}/{file.stored.hash}-{file.number}.upgraded"
    with contextlib.suppress(FileNotFoundError):
        part = Receipt.load(path).part
        assert part is not None
        if not part.shards[file.table].size_problem(files.listing(place.folder)):
            progress(file.stored.size)
            return part
    part = _rewrite(old, file, place)
    Receipt({}, part).save(path)
    progress(file.stored.size)
    return part


def _rewrite(old: Dataset, file: _OldFile, place: Destination) -> Part:
    table = file.table
    reader = old.reader(file.table)
    names = [name for name in old.schema.fields if old.index.has_field(table, name)]
    starts = {name: old.index.column(table, f"start/{name}") for name in names}
    counts = {name: old.index.column(table, f"count/{name}") for name in names}
    numbers = np.arange(file.first_record, file.first_record + file.stored.records)
    with files.draft(place.work) as path, contextlib.closing(TableWriter(table, path)) as writer:
        for number, record in zip(numbers.tolist(), reader.records(numbers)):
            places = {
                name: (int(starts[name][number]), int(counts[name][number])) for name in names
            }
            writer.add_record(record.tobytes(), places, old.schema.fields)
        columns = writer.columns()
        stored = writer.publish(place.folder, file.number, file.stored.name, columns)
    return Part({table: stored}, columns)


def _columns(old: Dataset, parts: list[Part]) -> index.Columns:
    columns = dict(old.index.columns)
    for table in TABLES:
        columns[f"{table}/check_bytes"] = np.zeros(0, np.uint8)
        new = index.concatenate([part.columns for part in parts if table in part.shards])
        columns |= {name: new[name] for name in new if name.split("/")[1] in _REWRITTEN}
    return dict(sorted(columns.items()))
