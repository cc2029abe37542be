"""Turns a setting that lists video ids, directly or in files, into the ids."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError
from yt8m_grain.format.index import hash_ids
from yt8m_grain.tables import delimited, npy

# Headers of the id's column, without case and punctuation. The first kind is preferred.
ID_NAMES = (
    re.compile(r"(video|clip|yt|youtube|example|sample|vid|test|train|heldout)?ids?"),
    re.compile(r"(video|clip|file|image)s?(name|path)?|(clipdata)?path|f?name|key"),
)
# How pandas writes bytes, and integers in a column that has a gap.
_DECORATED = re.compile(r"b'(.*)'|(\d+)\.0+")
# A longer list is taken to hold ids alone, and the disk is not searched for each.
_MOST_FILES = 1000


class Listed(NamedTuple):
    ids: Sequence[bytes] | np.ndarray
    # The titles and header of a `.txt` file. Format version 1 has them in a state's fingerprint.
    headings: Sequence[bytes] = ()


class _Known:
    def __init__(self, dataset: Dataset) -> None:
        self.path, self._hashes = dataset.path, np.sort(dataset.index.id_hashes)
        self.example = os.fsdecode(dataset.index.ids(np.zeros(1, int))[0])

    def has(self, ids: Sequence[str]) -> np.ndarray:
        hashes = hash_ids(list(map(_encoded, ids)))
        return self._hashes.take(self._hashes.searchsorted(hashes), mode="clip") == hashes

    def is_title(self, text: str) -> bool:
        """For text above the first id of the dataset, whether it is surely no id of another."""
        is_prose = " " in text and " " not in self.example
        return is_prose or delimited.is_comment(text) or text.lower().startswith("sep=")

    def undecorated(self, cells: Sequence[str]) -> list[str]:
        cleaned = [(m[1] or m[2] or "") if (m := _DECORATED.fullmatch(c)) else c for c in cells]
        if cleaned == cells:
            return cleaned
        return [
            a if use else b
            for a, b, use in zip(cleaned, cells, self.has(cleaned) > self.has(cells))
        ]


def _encoded(id: object) -> bytes:
    return id if isinstance(id, bytes) else str(id).encode(errors="surrogateescape")


def resolve(given: str | Sequence[str | bytes | os.PathLike[str]], dataset: Dataset) -> Listed:
    """The ids in a file, or in a list. An item that is not an id of the dataset may be a file."""
    if isinstance(given, str):
        return read(given, dataset)
    ids, known = list(map(_encoded, given)), _Known(dataset)
    if len(given) <= _MOST_FILES:
        for item, is_id in zip(given, known.has(list(map(os.fsdecode, given)))):
            if not is_id and not isinstance(item, bytes) and _is_file(item, known.example):
                ids.remove(_encoded(item))
                ids += list(read(os.fspath(item), dataset).ids)
    return Listed(ids)


def _is_file(item: str | os.PathLike[str], example: str) -> bool:
    text = os.fspath(item)
    if (ending := os.path.splitext(example)[1]) and text.endswith(ending):
        return False  # The ids are themselves names of files like this one.
    is_path = "/" not in example and "/" in text
    return is_path or isinstance(item, os.PathLike) or delimited.is_file_name(text)


def read(path: str, dataset: Dataset) -> Listed:
    """The ids in a `.npy` file, in a text file with one on each line, or in a table, in order."""
    if path.lower().endswith(".npy"):
        if (array := npy.read(path).ravel()).dtype.kind == "S":
            return Listed(array)
        return Listed(
            list(map(_encoded, _Known(dataset).undecorated(list(map(str, array.tolist())))))
        )
    known = _Known(dataset)
    lines = known.undecorated([line.strip() for line in delimited.read_lines(path) if line.strip()])
    if not lines:
        return Listed([])
    matches, is_text = known.has(lines), path.lower().endswith(".txt")
    if not matches.all():
        try:
            cells = _column(delimited.read_table(path), known)
        except DataError:
            if not matches.any():
                raise
        else:
            gain = known.has(cells).sum() - matches.sum()
            if gain > 0 or (gain == 0 and not is_text):
                return Listed(list(map(_encoded, cells)))
    top = lines[: int(matches.argmax())]
    titles = max((n + 1 for n, s in enumerate(top) if known.is_title(s) or _is_name(s)), default=0)
    encoded = list(map(_encoded, lines))
    return Listed(encoded[titles:], encoded[:titles] if is_text else ())


def for_rows(path: str, dataset: Dataset, shape: tuple[int, ...]) -> Sequence[bytes] | np.ndarray:
    """The ids that name the rows of an array of this shape."""
    ids, headings = read(path, dataset)
    # An id that is not in the dataset can look like a heading.
    return [*headings, *ids] if headings and shape[:1] == (len(headings) + len(ids),) else ids


def _is_name(cell: str) -> bool:
    return any(names.fullmatch(delimited.plain(cell)) for names in ID_NAMES)


def named_column(table: delimited.Table) -> tuple[delimited.Table, int] | None:
    """The table under the header that names an id, and that column."""
    for names in ID_NAMES:
        if headed := table.headed_by(names.fullmatch):
            plain = [delimited.plain(name) for name in headed.header]
            return headed, next(n for n, name in enumerate(plain) if names.fullmatch(name))
    return None


def _column(table: delimited.Table, known: _Known) -> list[str]:
    """The ids of a table. Without a header that names them, they are its first column."""
    rows, column, header = table.every_row, 0, []
    named = named_column(table)
    if (
        named
        and not known.has([c for _, cells in rows[: named[0].top + 1] for c in cells[:1]]).any()
    ):
        rows, column, header = named[0].rows, named[1], named[0].header
    else:
        above = rows[: table.top]
        is_id = known.has([cells[0] for _, cells in above])
        rows = [row for row, keep in zip(above, is_id) if keep] + rows[table.top :]
        while len(rows) > 1 and known.is_title(rows[0][1][0]) and not known.has(rows[0][1]).any():
            rows = rows[1:]
        if len(rows) == 1 and known.has(rows[0][1]).sum() > 1:
            return list(filter(None, rows[0][1]))
        if len(rows) > 1 and not rows[0][1][0]:  # pandas' header, above its index.
            rows = rows[1:]
            column = int(all(cells[0] == str(n) for n, (_, cells) in enumerate(rows)))

    def cells_of(number: int) -> list[str]:
        return known.undecorated([c[number] for _, c in rows if number < len(c) and c[number]])

    ids = cells_of(column)
    matches = known.has(ids).sum()
    for other in range(column if not header else 0, max((len(c) for _, c in rows), default=0)):
        # Without a header, another column that matches as well could be the one that is meant.
        if other != column and not (matches and header):
            count = known.has(cells_of(other)).sum()
            if count and count >= matches:
                name = repr(header[other]) if other < len(header) else f"number {other + 1}"
                raise DataError(
                    f"{table.path}: {matches} ids in column {column + 1} are in {known.path}, but "
                    f"{count} in the column {name} are. Give the column of ids the header `id`, "
                    "and rename the other."
                )
    return ids
