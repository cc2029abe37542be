"""Names for classes."""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping, Sequence

from yt8m_grain.errors import DataError, nearest, warn
from yt8m_grain.stores import files
from yt8m_grain.tables import delimited

INDEX_COLUMNS = ("label_id", "class_id", "index", "id")
NAME_COLUMNS = ("name", "label_name", "display_name", "class_name")
MID_COLUMNS = ("mid", "knowledge_graph_id")
_MOST_COMMAS = 8  # In one name.


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """The names of a dataset's classes.

    Args:
        names: Each class's name by its index, or "" if it has none.
        mids: The index for each Knowledge Graph id, such as AudioSet's `/m/09x0r`.

    Example:
        >>> yt.Vocabulary({3: "Concert", 7: "Dance"}).indices(["dance", 3])
        [7, 3]
    """

    names: Mapping[int, str] = dataclasses.field(hash=False)
    mids: Mapping[str, int] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def from_csv(cls, path: files.PathLike) -> "Vocabulary":
        """Reads a table with a column of indices and, optionally, one of names.

        Args:
            path: A UTF-8 table. The indices are under `Index`, `label_id`, `class_id` or `id`, and
                the names under `Name`, `label_name`, `display_name` or `class_name`.

        Returns:
            The vocabulary, in index order.
        """
        table = with_header(delimited.read_table(path), INDEX_COLUMNS)
        indices, name_column = listed_indices(table), table.column(*NAME_COLUMNS)
        if not indices:
            raise DataError(
                f"{table.path} has the columns {table.header[:12]} and {len(table.rows)} rows. A "
                "vocabulary needs rows, under a header with one of index, label_id, class_id, id."
            )
        names = [""] * len(indices) if name_column is None else table.cells(name_column)
        for row, (line, cells) in enumerate(table.rows):
            if any(cells[len(table.header) :]):
                if name_column != len(table.header) - 1:
                    raise DataError(
                        f"{table.path}, line {line} has more cells than the header. Quote its text."
                    )
                names[row] = table.tail(line, name_column)
        mid_column = table.column(*MID_COLUMNS)
        mids = {} if mid_column is None else dict(zip(table.cells(mid_column), indices))
        return cls(dict(sorted(zip(indices, names))), mids)

    def __len__(self) -> int:
        return len(self.names)

    def indices(self, classes: Iterable[int | str] | None = None) -> list[int]:
        """Looks classes up.

        Args:
            classes: Names in any letter case, Knowledge Graph ids or indices. The default is all.

        Returns:
            The index of each.
        """
        if classes is None:
            return list(self.names)
        if isinstance(classes, str):
            return indices_in_text(self, classes)
        found = []
        for wanted in classes:
            matches = self._matches(wanted) if isinstance(wanted, str) else [int(wanted)]
            if len(matches) > 1:
                raise DataError(f"{wanted!r} names the classes {matches[:5]}. Choose by index.")
            if not matches:
                hint = nearest(str(wanted), self.names.values()) or " Check it, or choose by index."
                raise DataError(f"The vocabulary has no class called {wanted!r}.{hint}")
            found += matches
        return found

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def _matches(self, name: str) -> list[int]:
        if (index := delimited.whole_number(name)) is not None:
            return [index]
        exact, folded = self._by_name
        return exact.get(name.strip()) or folded.get(_folded(name), [])

    @functools.cached_property
    def _by_name(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """The classes of each name: as it is written, and in any letter case."""
        exact, folded = collections.defaultdict(list), collections.defaultdict(list)
        for index, name in self.names.items():
            exact[name].append(index)
            folded[_folded(name)].append(index)
        return {mid: [index] for mid, index in self.mids.items() if mid} | exact, folded


def named(vocabulary: Vocabulary, index: int) -> str:
    """A class for people to read: its index, and its name if it has one."""
    return f"{index} ({name})" if (name := vocabulary.names.get(index)) else str(index)


def _folded(name: str) -> str:
    return re.sub(r"\s*,\s*", ",", name.strip().casefold())


def indices_in_text(vocabulary: Vocabulary, text: str) -> list[int]:
    """The classes in a list that was typed as text. A comma may be part of a name."""
    parts = [text] if "," not in text and text in vocabulary else re.split("[;|]", text)
    names: list[str] = []
    for part in parts:
        pieces = [piece.strip() for piece in part.split(",") if piece.strip()]
        # Where semicolons separate the classes, a comma is more likely to be inside a name.
        names += (
            [part]
            if len(parts) > 1 and pieces and part in vocabulary
            else _rejoined(vocabulary, pieces)
        )
    return vocabulary.indices(names)


def _rejoined(vocabulary: Vocabulary, pieces: Sequence[str]) -> list[str]:
    each_is_a_class = all(piece in vocabulary for piece in pieces)
    names: list[str] = []
    start = 0
    while start < len(pieces):
        stops = range(min(len(pieces), start + _MOST_COMMAS + 1), start + 1, -1)
        stop = next((n for n in stops if ", ".join(pieces[start:n]) in vocabulary), start + 1)
        names.append(", ".join(pieces[start:stop]))
        start = stop
    if each_is_a_class and len(names) < len(pieces):
        name = next(name for name in names if name not in pieces)
        warn(
            f"{name!r} is read as several classes, though it is also the name of one. To say which "
            "you mean, separate classes with semicolons and end the list with one."
        )
    return list(pieces) if each_is_a_class else names


def with_header(table: delimited.Table, names: Iterable[str]) -> delimited.Table:
    return table.headed_by(set(map(delimited.plain, names)).__contains__) or table


def listed_indices(table: delimited.Table) -> list[int] | None:
    """The table's column of class indices, in its own order. None if the header names none."""
    columns = [c for name in INDEX_COLUMNS if (c := table.column(name)) is not None]
    if not columns:
        return None
    numbers = {column: list(map(delimited.whole_number, table.cells(column))) for column in columns}
    whole = [column for column in columns if numbers[column].count(None) * 2 < len(table.rows)]
    chosen, *others = whole or columns
    found: dict[int, None] = {}
    for (line, _), cell, index in zip(table.rows, table.cells(chosen), numbers[chosen]):
        if index is None:
            raise DataError(
                f"{table.path}, line {line}: the index is {cell!r}. Give a whole number."
            )
        if index in found:
            raise DataError(
                f"{table.path}, line {line}: class {index} is listed twice. Remove one."
            )
        found[index] = None
    for other in others:
        if differing := sum(a != b for a, b in zip(numbers[chosen], numbers[other])):
            warn(
                f"Two columns of {table.path} could be the class index, and they differ in "
                f"{differing} rows. {table.header[chosen]!r} is used. Rename or remove the column "
                f"that is not the index, such as {table.header[other]!r}."
            )
    return list(found)
