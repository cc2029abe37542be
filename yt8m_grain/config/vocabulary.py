"""Names for classes."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Mapping

from yt8m_grain.errors import DataError, nearest
from yt8m_grain.io import files, tables

_INDEX_COLUMNS = ("index", "label_id", "class_id", "id")
_NAME_COLUMNS = ("name", "label_name", "display_name", "class_name")


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """`names` maps each class's index to its name, or to "" if it has none, in index order."""

    names: Mapping[int, str] = dataclasses.field(hash=False)

    @classmethod
    def from_csv(cls, path: files.PathLike) -> "Vocabulary":
        """Reads a table with a column of indices and, optionally, one of names."""
        table = tables.read_table(path)
        index_column, name_column = table.column(*_INDEX_COLUMNS), table.column(*_NAME_COLUMNS)
        # With one column, nothing but its name tells the header from a title above it.
        while index_column is None and len(table.header) == 1 and len(table.rows) > 1:
            if table.rows[0][1][0].isdecimal():
                break
            table = dataclasses.replace(table, header=table.rows[0][1], rows=table.rows[1:])
            index_column = table.column(*_INDEX_COLUMNS)
        if index_column is None or not table.rows:
            raise DataError(
                f"{table.path} has the columns {table.header[:12]} and {len(table.rows)} rows. A "
                f"vocabulary needs rows, under a header with one of {', '.join(_INDEX_COLUMNS)}."
            )
        names: dict[int, str] = {}
        for line, cells in table.rows:
            place, columns = f"{table.path}, line {line}", len(table.header)
            if any(cells[columns:]):
                if name_column != columns - 1:
                    raise DataError(f"{place} has more cells than the header. Quote its text.")
                cells = [*cells[:name_column], table.tail(line, name_column)]
            cells = cells + [""] * columns
            text = cells[index_column].removesuffix(".0")
            if not text.isdecimal():
                raise DataError(f"{place}: the index is {text!r}. Give a whole number.")
            if int(text) in names:
                raise DataError(f"{place}: class {text} is listed twice. Remove one.")
            names[int(text)] = "" if name_column is None else cells[name_column]
        return cls(dict(sorted(names.items())))

    def __len__(self) -> int:
        return len(self.names)

    def indices(self, classes: Iterable[int | str] | None = None) -> list[int]:
        """The index of each of `classes`, given by name or index; by default, of every class."""
        if classes is None:
            return list(self.names)
        found = []
        for wanted in classes:
            if not isinstance(wanted, str) or wanted.strip().isdecimal():
                found.append(int(wanted))
                continue
            exact, folded = self._by_name
            matches = exact.get(wanted) or folded.get(wanted.strip().casefold(), [])
            if len(matches) > 1:
                raise DataError(f"{wanted!r} names the classes {matches[:5]}. Choose by index.")
            if not matches:
                hint = nearest(wanted, self.names.values()) or " Check it, or choose by index."
                raise DataError(f"The vocabulary has no class called {wanted!r}.{hint}")
            found += matches
        return found

    @functools.cached_property
    def _by_name(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """The classes of each name: as it is written, and in any letter case."""
        exact, folded = collections.defaultdict(list), collections.defaultdict(list)
        for index, name in self.names.items():
            exact[name].append(index)
            folded[name.casefold()].append(index)
        return exact, folded
