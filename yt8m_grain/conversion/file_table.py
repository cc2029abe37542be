"""Makes a dataset from a table with one row per example, and the files that the rows name."""

import collections
import csv
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from yt8m_grain.conversion.arrays import Quantization, Shape
from yt8m_grain.conversion.labels import LABEL_COLUMNS, LabelColumns, mostly
from yt8m_grain.conversion.write import write
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError
from yt8m_grain.stores import files as paths
from yt8m_grain.tables import delimited
from yt8m_grain.tables.vocabulary import Vocabulary

VOCABULARY = "vocabulary.csv"
_ARRAYS, _IMAGES = (".npy", ".npz"), (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif")
_ID_COLUMNS = ("id", "video_id")


def convert_table(
    table: paths.PathLike,
    destination: paths.PathLike,
    *,
    files: paths.PathLike | None = None,
    vocabulary: paths.PathLike | None = None,
    shapes: Mapping[str, Shape] | None = None,
    quantize: Mapping[str, Quantization] | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    shard_bytes: int = 2**30,
    accept: str | Sequence[str] = (),
) -> Dataset:
    """Converts a table whose rows name `.npy`, `.npz` or image files.

    The columns `id` and `labels` are the id and the classes. Without `labels`, each column of 1 and
    0 (or -1) is a class, and their names are saved as `vocabulary.csv` in the destination. Other
    columns are stored under their names in lower case.

    Args:
        table: A CSV or similar file in UTF-8, with a header.
        destination: A new or empty folder, local or `gs://`.
        files: The folder that the names of files are relative to. The default is the table's own.
        vocabulary: A table that gives indices to labels that are names.
        shapes: As in `write`.
        quantize: As in `write`.
        skip_bad: As in `write`.
        overwrite: As in `write`.
        shard_bytes: As in `write`.
        accept: As in `write`.

    Returns:
        The new dataset.
    """
    examples = _Examples(delimited.read_table(table), files, vocabulary)
    dataset = write(
        examples,
        destination,
        shapes=shapes,
        quantize=quantize,
        skip_bad=skip_bad,
        overwrite=overwrite,
        shard_bytes=shard_bytes,
        accept=accept,
    )
    if examples.classes:
        _save_vocabulary(examples.classes, f"{dataset.path}/{VOCABULARY}")
    return dataset


def _is_file(cell: str) -> bool:
    return cell.lower().endswith(_ARRAYS + _IMAGES)


class _Examples:
    """Gives each column a role, by its name or else by most of its cells."""

    def __init__(
        self,
        table: delimited.Table,
        folder: paths.PathLike | None,
        vocabulary: paths.PathLike | None,
    ) -> None:
        known = set(map(delimited.plain, (*_ID_COLUMNS, *LABEL_COLUMNS)))
        headed = table.headed_by(known.__contains__)
        is_above = headed and not any(
            _is_file(c) for _, r in table.every_row[: headed.top + 1] for c in r
        )
        self._table = table = (
            headed if headed and is_above and len(headed.header) >= table.width else table
        )
        self._folder = paths.normalize(folder) if folder else os.path.dirname(table.path)
        self._names = [name or "file" for name in table.header]
        everything = range(len(table.header))
        self._id, listed = table.column(*_ID_COLUMNS), table.column(*LABEL_COLUMNS)
        columns = [c for c in everything if c != listed]
        self._arrays = mostly(table, columns, lambda cell: cell.lower().endswith(_ARRAYS))
        self._images = mostly(table, columns, lambda cell: cell.lower().endswith(_IMAGES))
        self._check_header()
        rest = [c for c in columns if table.header[c] and c not in (self._id, *self._files)]
        self._labels = LabelColumns(
            table, rest, Vocabulary.from_csv(vocabulary) if vocabulary else None
        )
        self._texts = [c for c in rest if c not in self._labels.attributes]
        self.classes = [table.header[c] for c in self._labels.attributes]
        stored = [self._names[c].lower() for c in (*self._files, *self._texts)]
        for name, count in collections.Counter(stored + self.classes).items():
            if count > 1:
                raise DataError(f"{table.path} has two columns called {name}. Rename one.")
        # Under a blank header, pandas saves its index, which is the id unless it is a count.
        if self._id is None and not table.header[0] and not mostly(table, [0], str.isdecimal):
            self._id = 0
        # Every row is checked before the first file is read, which may be hours before the last.
        self._rows = [self._checked(line, cells) for line, cells in table.rows]

    @property
    def _files(self) -> list[int]:
        return self._arrays + self._images

    def _check_header(self) -> None:
        table = self._table
        for line, cells in table.every_row[: table.top + 1]:
            if any(
                _is_file(cell) and (line == table.every_row[table.top][0] or self._exists(cell))
                for cell in cells
            ):
                raise DataError(
                    f"{table.path} has no header: line {line} already names a file. Add a first "
                    "line that names the columns, such as `features,labels`."
                )
        if not self._files:
            raise DataError(
                f"{table.path} has the columns {table.header[:12]}, and no row under them names a "
                ".npy, .npz or image file. Give a header, then a row for each example."
            )

    def _path(self, cell: str) -> str:
        return cell if paths.is_remote(cell) else os.path.join(self._folder, cell)

    def _exists(self, cell: str) -> bool:
        """A file in a bucket is only looked for when it is read."""
        return paths.is_remote(path := self._path(cell)) or os.path.isfile(path)

    def _checked(self, line: int, cells: list[str]) -> tuple[str, list[str], np.ndarray]:
        place, labels = f"{self._table.path}, line {line}", self._labels.read(line, cells)
        cells = cells + [""] * (len(self._names) - len(cells))
        for column in self._files:
            if not cells[column]:
                raise DataError(f"{place} has no {self._names[column]}. Name its file.")
            if not self._exists(cells[column]):
                path = self._path(cells[column])
                raise DataError(f"{place}: {path} is no file. Mend the row, or set --files.")
        return place, cells, labels

    def __iter__(self) -> Iterator[dict[str, Any]]:
        identity = min(self._files) if self._id is None else self._id
        has_labels = self._labels.column is not None or self.classes
        for place, cells, labels in self._rows:
            example: dict[str, Any] = {self._names[c].lower(): cells[c] for c in self._texts}
            for column in self._files:
                name = "image" if self._images == [column] else self._names[column].lower()
                values = self._read(place, cells[column], name, column in self._arrays)
                if twice := values.keys() & example.keys():
                    raise DataError(f"{place} has two values called {min(twice)}. Rename one.")
                example |= values
            yield example | {"id": cells[identity]} | ({"labels": labels} if has_labels else {})

    def _read(self, place: str, cell: str, name: str, is_array: bool) -> dict[str, Any]:
        """An `.npz` file gives each of its arrays by name, unless its only one is unnamed."""
        try:
            with paths.filesystem(path := self._path(cell)).open(path, "rb") as file:
                if not cell.lower().endswith(".npz"):
                    return {name: np.lib.format.read_array(file) if is_array else file.read()}
                with np.lib.npyio.NpzFile(file) as saved:
                    if saved.files == ["arr_0"]:
                        return {name: saved["arr_0"]}
                    return {key.lower(): _text_as_str(saved[key]) for key in saved.files}
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise DataError(f"{place}: {cell} cannot be read ({error}). Save it anew.") from None


def _text_as_str(array: np.ndarray) -> Any:
    return array.tolist() if array.dtype.kind in "SU" else array


def _save_vocabulary(names: list[str], path: str) -> None:
    # The tab keeps a spreadsheet from running a name as a formula. Reading strips it.
    safe = [f"\t{name}" if name[0] in "=+-@" else name for name in names]
    with paths.replacing(path) as local, open(local, "w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
            [("index", "name"), *enumerate(safe)]
        )
