"""Makes examples from the user's own files, which a table names or a folder holds."""

import collections
import os
import zipfile
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from yt8m_grain.conversion.arrays.examples import Examples, Stamped, Unreadable
from yt8m_grain.conversion.options import FOR_RECORDS, ConversionOptions
from yt8m_grain.conversion.summary import Interpretation
from yt8m_grain.conversion.tfrecords.discovery import SourceFile
from yt8m_grain.errors import DataError, ExplainedError, refuse_unless
from yt8m_grain.runtime import threads
from yt8m_grain.stores import files
from yt8m_grain.stores.store import FileInfo
from yt8m_grain.tables.file_rows import ARRAYS, IMAGES, FileRow, FileTable
from yt8m_grain.tables.vocabulary import as_vocabulary

_MOST_LISTED = 1000
_NOT_RECORDS = "is for TFRecords, which the sources are not"


def of_table(
    path: files.PathLike, folder: files.PathLike | None, options: ConversionOptions
) -> Examples:
    options.refuse([*FOR_RECORDS, "labels"], _NOT_RECORDS)
    vocabulary = as_vocabulary(options.vocabulary)
    table = FileTable(path, folder, options.layout, vocabulary, options.label_form)
    labels = table.labels
    if not labels and labels.rivals():
        refuse_unless(
            options.accept,
            "unlabelled",
            f"No video has labels, because {path} has no column called `labels`. If one of "
            f"{labels.rivals()[:12]} holds them, say so with --label-column NAME.",
        )
    if labels and not any(len(row.labels) for row in table.rows if row.labels is not None):
        message = f"No video has a label in {path}, read from {labels.origin()}. Fill it in."
        refuse_unless(options.accept, "unlabelled", message)
    paths = sorted({path for row in table.rows for path in row.paths.values()} - {""})
    entries = dict(zip(paths, threads.overlap(files.entry, paths, 16)))
    rows = labels.rows if labels else None
    source = Examples(_stamped(table.rows, entries, options), options, paths, rows)
    source.interpretation = Interpretation(table.id_origin, labels.origin() if labels else "")
    source.vocabulary = labels.vocabulary
    source.saves_vocabulary = vocabulary is None
    return source


def of_folder(sources: Sequence[SourceFile], options: ConversionOptions) -> Examples:
    """Each file is one video."""
    options.refuse(FOR_RECORDS, _NOT_RECORDS)
    ids = _ids_of(sources, options.accept)
    rows = [FileRow(s.path, id, None, {"features": s.path}, {}) for s, id in zip(sources, ids)]
    if len(rows) == 1 and not options.shapes:
        _check_one_video(rows[0])
    listed = options.label_table()
    table = listed.read() if listed else None
    interpretation = Interpretation.of(table)._replace(ids="the files' names")
    if table:
        coverage = table.cover(list(map(os.fsencode, ids)))
        missed = [id for id in map(os.fsencode, ids) if id not in coverage.labels]
        if missed and not options.skip_unlabelled:
            refuse_unless(options.accept, "unlabelled", table.describe_gap(missed, len(ids)))
        labels = (coverage.labels.get(os.fsencode(id), ()) for id in ids)
        rows = [row._replace(labels=np.array(own, np.int64)) for row, own in zip(rows, labels)]
        interpretation = interpretation.with_unused(coverage.strays)
    entries = {source.path: FileInfo(source.size, source.stamp) for source in sources}
    label_form = table.rows if table else None
    examples = Examples(_stamped(rows, entries, options), options, list(entries), label_form)
    examples.interpretation = interpretation
    examples.vocabulary = table.vocabulary if table else examples.vocabulary
    return examples


def _ids_of(sources: Sequence[SourceFile], accept: Collection[str]) -> list[str]:
    """The files' names without the ending or, if two of those collide, their paths."""
    ids = [os.path.splitext(source.file_name)[0] for source in sources]
    if len(set(ids)) < len(ids):
        ids = [os.path.splitext(source.name)[0] for source in sources]
    id, count = collections.Counter(ids).most_common(1)[0]
    if count > 1:
        message = f"{count} files have the id {id!r}, so they are duplicates of one video."
        refuse_unless(accept, "duplicates", f"{message} Keep one.")
    return ids


def _check_one_video(row: FileRow) -> None:
    """Refuses a lone file that seems to hold a whole split, with a row for each video."""
    arrays = [np.asarray(value) for value in _read(row.place, "features").values()]
    counts = {len(array) for array in arrays if array.ndim > 1} - {1}
    has_ids_or_labels = any(
        a.ndim == 1 and a.dtype.kind != "f" and len(a) in counts for a in arrays
    )
    if has_ids_or_labels or any(array.ndim > 2 and len(array) > 1 for array in arrays):
        raise DataError(
            f"{row.place} would become only one video, since each file is one, but it seems to "
            'hold many. Pass them to yt.write: see "Other containers" in docs/own-data.md. If it '
            "is one video, give the --shape of its features."
        )


def _stamped(
    rows: Sequence[FileRow], entries: Mapping[str, FileInfo | None], options: ConversionOptions
) -> Stamped:
    """The examples that some rows name. Rows whose files are missing are refused at once."""
    sizes = {p: None if not e or e.is_folder else e.size for p, e in entries.items()}
    problems = _missing(rows, sizes, options)

    def read(number: int) -> dict[str, Any] | Unreadable:
        row = rows[number]
        try:
            if row.place in problems:
                raise DataError(problems[row.place])
            return _example(row)
        except DataError as error:
            return Unreadable(row.id, f"{row.place}: {error}")

    def stamp(row: FileRow) -> str:
        labels = None if row.labels is None else row.labels.tolist()
        found = {name: entries.get(path) for name, path in row.paths.items()}
        return repr((row.id, labels, row.texts, found))

    return Stamped(list(map(stamp, rows)), read)


def _missing(
    rows: Sequence[FileRow], sizes: Mapping[str, int | None], options: ConversionOptions
) -> dict[str, str]:
    """By place, what is wrong with the rows whose files are missing or empty."""
    problems = {}
    for row in rows:
        for name, path in row.paths.items():
            if not path:
                problems[row.place] = f"it has no {name}"
            elif not sizes[path]:
                problems[row.place] = f"{path} is {'empty' if sizes[path] == 0 else 'no file'}"
    if problems and not options.may_skip:
        bad = [row for row in rows if row.place in problems]
        lines = [f"{row.place}: {problems[row.place]} (id {row.id!r})." for row in bad]
        if len(lines) > _MOST_LISTED:
            lines[_MOST_LISTED:] = [f"There are {len(lines) - _MOST_LISTED} more."]
        raise DataError(
            f"{len(bad)} of the {len(rows)} examples lack their files:\n" + "\n".join(lines) + "\n"
            "Mend them, or leave them out with --skip-bad. If a table's files are in another "
            "folder, set --files."
        )
    return problems


def _example(row: FileRow) -> dict[str, Any]:
    example: dict[str, Any] = dict(row.texts)
    for name, path in row.paths.items():
        values = _read(path, name)
        twice = values.keys() & example.keys()
        if twice:
            raise DataError(f"it has two values called {min(twice)}")
        example |= values
    example["id"] = row.id
    if row.labels is not None:
        example["labels"] = row.labels
    return example


def _read(path: str, name: str) -> dict[str, Any]:
    """The values in a file, by name. Those of an `.npz` file keep their own, if they have one."""
    ending = os.path.splitext(files.public(path))[1].lower()
    try:
        with files.open_seekable(path) as file:
            if ending in IMAGES or (name == "image" and ending not in ARRAYS):
                return {name: file.read()}
            if ending != ".npz":
                return {name: np.lib.format.read_array(file)}
            with np.lib.npyio.NpzFile(file) as saved:
                if saved.files == ["arr_0"]:
                    return {name: saved["arr_0"]}
                return {key.lower(): _text_as_str(saved[key]) for key in saved.files}
    except ExplainedError:
        raise  # The store is at fault, not the file.
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} cannot be read ({error})") from None


def _text_as_str(array: np.ndarray) -> Any:
    return array.tolist() if array.dtype.kind in "SU" else array
