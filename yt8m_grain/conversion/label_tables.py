"""Attaches labels from a table, by id, to sources that have none."""

import dataclasses
import functools
import os
from typing import NamedTuple

import numpy as np

from yt8m_grain.conversion.labels import LABEL_COLUMNS, LabelColumns, Reading
from yt8m_grain.errors import DataError, explained
from yt8m_grain.format.schema import Example
from yt8m_grain.selection.id_lists import named_column
from yt8m_grain.stores import files
from yt8m_grain.tables import delimited
from yt8m_grain.tables.vocabulary import Vocabulary


class LabelTable(NamedTuple):
    """What a worker needs to read the table. It is part of a conversion's options."""

    path: str
    vocabulary: str | None
    accept: bool  # Whether zeros and ones are class indices.
    digest: str

    @classmethod
    def open(
        cls, path: files.PathLike, vocabulary: files.PathLike | None, accept: bool
    ) -> "LabelTable":
        paths = files.normalize(path), files.normalize(vocabulary) if vocabulary else None
        try:
            table = cls(*paths, accept, "".join(files.digest(p) for p in paths if p))
        except OSError as error:
            raise DataError(f"A table cannot be read: {explained(error)}") from None
        _labels_by_id(table)
        return table

    @property
    def first_id(self) -> str:
        return os.fsdecode(next(iter(_labels_by_id(self))))

    def attach(self, example: Example) -> Example | None:
        """The example with its labels, or None if the table does not list it."""
        if (labels := _labels_by_id(self).get(example.id)) is None:
            return None
        schema = dataclasses.replace(
            example.schema, label_field=example.schema.label_field or "labels"
        )
        return dataclasses.replace(example, labels=np.array(labels, np.int64), schema=schema)


@functools.lru_cache(maxsize=1)
def _labels_by_id(source: LabelTable) -> dict[bytes, tuple[int, ...]]:
    table, id_column = named_column(table := delimited.read_table(source.path)) or (table, None)
    if id_column is None and (
        headed := table.headed_by(set(map(delimited.plain, LABEL_COLUMNS)).__contains__)
    ):
        table, id_column = headed, 0
    vocabulary = Vocabulary.from_csv(source.vocabulary) if source.vocabulary else None
    others = [n for n, name in enumerate(table.header) if name and n != id_column]
    columns = LabelColumns(table, others, vocabulary)
    if id_column is None or not table.rows or (columns.column is None and not columns.attributes):
        raise DataError(
            f"{table.path} has the columns {table.header[:12]} and {len(table.rows)} rows. A table "
            "of labels needs rows, under a header with `id` and `labels`."
        )
    # Columns of marks are numbered by the vocabulary if there is one, and otherwise in order.
    names = [table.header[column] for column in columns.attributes]
    classes = np.array(vocabulary.indices(names)) if vocabulary and names else None
    first = [columns.read(*row) for row in table.rows[:1000]]
    reading = Reading(first, ["label_indices"] * source.accept)
    found: dict[bytes, tuple[int, ...]] = {}
    for (line, cells), id in zip(table.rows, table.cells(id_column)):
        given = columns.read(line, cells)
        try:
            labels = reading.indices(given)
        except DataError as error:
            raise DataError(f"{table.path}, line {line}: {error}. Mend it.") from None
        # A video can have a row for each of its labels.
        labels = labels if classes is None else classes[labels]
        found[id.encode()] = tuple(dict.fromkeys([*found.get(id.encode(), ()), *labels.tolist()]))
    reading.report()
    return found
