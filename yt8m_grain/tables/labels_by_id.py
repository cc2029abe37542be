"""Reads a table that gives labels by id, for videos that have none of their own."""

import re
from collections.abc import Collection

from yt8m_grain.errors import DataError
from yt8m_grain.tables import delimited, id_files
from yt8m_grain.tables.label_columns import LABEL_COLUMNS, LabelColumns
from yt8m_grain.tables.layout import Layout
from yt8m_grain.tables.vocabulary import Vocabulary

_FILE_ENDING = re.compile(rb"\.([a-z][a-z0-9]{0,4}|3gp)$", re.IGNORECASE)


class LabelsById:
    """The whole table, in memory. A video can have a row for each of its labels."""

    def __init__(
        self, path: str, layout: Layout, vocabulary: Vocabulary | None, accept: Collection[str]
    ) -> None:
        table, id_column = _with_ids(layout.read(path), layout)
        columns = LabelColumns(table, [id_column], layout, vocabulary, accept)
        if not columns or columns.column == id_column or not table.rows:
            raise _unclear(table)
        self.path, self.vocabulary, self.rows = table.path, columns.vocabulary, columns.rows
        self.origin = f"{columns.origin()}, joined by the column {table.header[id_column]!r}"
        self.unused = [table.header[column] for column in columns.unused]
        # A video whose rows are all left out is still listed, with no labels.
        self._labels: dict[bytes, tuple[int, ...]] = {
            id.encode(): () for id in table.cells(id_column)
        }
        ids = columns.table.cells(id_column)
        for row, id in zip(columns.table.rows, map(str.encode, ids)):
            labels = [*self._labels[id], *columns.read(*row).tolist()]
            self._labels[id] = tuple(dict.fromkeys(labels))
        columns.report(ids)
        self.first_id = ids[0]
        self._by_stem: dict[bytes, list[bytes]] = {}
        for id in filter(_FILE_ENDING.search, self._labels):
            for stem in {_stem(id), _stem(id).rpartition(b"/")[2]}:
                self._by_stem.setdefault(stem, []).append(id)

    def get(self, id: bytes) -> tuple[int, ...] | None:
        """The labels of a video, or None if it is not listed. Either side may lack the ending."""
        if id in self._labels:
            return self._labels[id]
        names = self._by_stem.get(id, [])
        if len({self._labels[name] for name in names}) > 1:
            raise DataError(
                f"its id matches both {names[0].decode()!r} and {names[1].decode()!r} of "
                f"{self.path}, whose labels differ. Make the ids the same on both sides"
            )
        return self._labels.get(names[0] if names else _stem(id))

    def unmatched(self, example: str) -> DataError:
        """The error for a table that lists none of the videos, of which `example` is one."""
        return DataError(
            f"{self.path} has no id of the sources. It has such ids as {self.first_id!r}, and they "
            f"have {example!r}. Make them the same, or choose another column with --id-column."
        )


def _stem(id: bytes) -> bytes:
    return _FILE_ENDING.sub(b"", id)


def _with_ids(table: delimited.Table, layout: Layout) -> tuple[delimited.Table, int]:
    """The table under its header, and the column of ids. If none is named, that is the first."""
    labelled = table.headed_by(set(map(delimited.plain, LABEL_COLUMNS)).__contains__)
    declared = layout.find_id(table)
    if declared is not None:
        return table, declared
    named = id_files.named_column(table)
    if named:
        return named
    if labelled or layout.label_column:
        return labelled or table, 0
    raise _unclear(table)


def _unclear(table: delimited.Table) -> DataError:
    return DataError(
        f"{table.path} has the columns {table.header[:20]} and {len(table.rows)} rows. A table of "
        "labels needs rows, under a header with `id` and `labels`. Choose other columns with "
        "--id-column and --label-column. If it has no header, add --columns id,labels."
    )
