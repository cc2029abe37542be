"""Makes examples from the user's own files, which a table names or a folder holds."""

import collections
import csv
import io
import os
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from yt8m_grain.conversion.arrays.examples import Examples, Unreadable
from yt8m_grain.conversion.options import FOR_RECORDS, ConversionOptions
from yt8m_grain.conversion.summary import Interpretation
from yt8m_grain.conversion.tfrecords.discovery import SourceFile
from yt8m_grain.errors import DataError, ExplainedError, warn_unless
from yt8m_grain.runtime import threads
from yt8m_grain.stores import files
from yt8m_grain.tables.file_rows import ARRAYS, IMAGES, FileRow, FileTable
from yt8m_grain.tables.vocabulary import Vocabulary, as_vocabulary

_MOST_LISTED = 1000
_NOT_RECORDS = "is for TFRecords, which the sources are not"
VOCABULARY = "vocabulary.csv"


class _FileExamples:
    """The examples that some rows name. Rows whose files are missing are refused at once."""

    def __init__(
        self, rows: Sequence[FileRow], sizes: Mapping[str, int | None], options: ConversionOptions
    ) -> None:
        self._rows = rows
        self._problems = _missing(rows, sizes, options)

    def __iter__(self) -> Iterator[dict[str, Any] | Unreadable]:
        for row in self._rows:
            try:
                if row.place in self._problems:
                    raise DataError(self._problems[row.place])
                yield _example(row)
            except DataError as error:
                yield Unreadable(row.id, f"{row.place}: {error}")


def of_table(
    path: files.PathLike, folder: files.PathLike | None, options: ConversionOptions
) -> Examples:
    options.refuse([*FOR_RECORDS, "labels"], _NOT_RECORDS)
    vocabulary = as_vocabulary(options.vocabulary)
    table = FileTable(path, folder, options.layout, vocabulary, options.accepted)
    labels = table.labels
    paths = sorted({path for row in table.rows for path in row.paths.values()} - {""})
    sizes = dict(zip(paths, threads.overlap(files.size, paths, 16)))
    rows = labels.rows if labels else None
    source = Examples(_FileExamples(table.rows, sizes, options), options, paths, rows)
    source.interpretation = Interpretation(table.id_origin, labels.origin() if labels else "")
    source.vocabulary = labels.vocabulary
    return source


def of_folder(sources: Sequence[SourceFile], options: ConversionOptions) -> Examples:
    """Each file is one video."""
    options.refuse(FOR_RECORDS, _NOT_RECORDS)
    ids = _ids_of(sources, options.accepted)
    listed = options.label_table()
    table = listed.read(options.accepted) if listed else None
    found, stray = table.labels_of(list(map(os.fsencode, ids))) if table else ([], 0)
    rows = []
    for number, (source, id) in enumerate(zip(sources, ids)):
        labels = np.array(found[number], np.int64) if table else None
        rows.append(FileRow(source.path, id, labels, {"features": source.path}, {}))
    sizes = {source.path: source.size for source in sources}
    if len(sources) == 1:
        warn_unless(
            options.accepted,
            "one_video",
            f"{sources[0].path} becomes only one video, since each file is one. If it holds many, "
            'pass them to yt.write: see "Other containers" in docs/own-data.md.',
        )
    if not table and not any(source.name.lower().endswith(".npz") for source in sources):
        message = "No video has labels. Give them with --labels TABLE."
        warn_unless(options.accepted, "unlabelled", message)
    label_form = table.rows if table else None
    examples = Examples(_FileExamples(rows, sizes, options), options, list(sizes), label_form)
    examples.interpretation = (
        Interpretation.of(table).with_stray(stray)._replace(ids="the files' names")
    )
    examples.vocabulary = table.vocabulary if table else examples.vocabulary
    return examples


def _ids_of(sources: Sequence[SourceFile], accept: Collection[str]) -> list[str]:
    """The files' names without the ending or, if two of those collide, their paths."""
    ids = [os.path.splitext(source.file_name)[0] for source in sources]
    if len(set(ids)) < len(ids):
        ids = [os.path.splitext(source.name)[0] for source in sources]
    id, count = collections.Counter(ids).most_common(1)[0]
    if count > 1:
        message = (
            f"{count} files have the id {id!r}, so they are duplicates of one video. Keep one."
        )
        warn_unless(accept, "duplicates", message)
    return ids


def save_vocabulary(vocabulary: Vocabulary, folder: str) -> None:
    """Saves the names for people and for `--vocabulary`. The dataset itself never reads this."""
    path = f"{folder}/{VOCABULARY}"
    # The tab keeps a spreadsheet from running a name as a formula. Reading strips it.
    safe = [f"\t{name}" if name[0] in "=+-@" else name for name in vocabulary.names.values()]
    text = io.StringIO(newline="")
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([("index", "name"), *enumerate(safe)])
    if not files.size(path) or files.read(path) != text.getvalue().encode():
        files.write(path, text.getvalue().encode())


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
