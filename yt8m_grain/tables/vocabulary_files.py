"""Reads the files in which datasets publish their classes, and those that list some of them."""

import collections
import dataclasses
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from yt8m_grain.errors import DataError
from yt8m_grain.tables import delimited, npy
from yt8m_grain.tables.delimited import Row, TextTable

INDEX_COLUMNS = ("label_id", "class_id", "index", "id")
NAME_COLUMNS = ("name", "label_name", "display_name", "class_name")
OTHER_NAME_COLUMNS = ("class", "classes", "label", "labels", "category", "names")
MID_COLUMNS = ("mid", "knowledge_graph_id")
# A class's code: a Knowledge Graph id, a WordNet id such as n01440764, or Charades' c092.
_CODE = re.compile(r"/\w/\w+|[a-z]\d{3,}")
_KEYED_LINE = re.compile(rf'"?(\d+(?:\.0*)?|{_CODE.pattern})"? *([,;\t|: ]) *\S')
_FEWEST_DISTINCT = 0.9  # The share of names that differ.
_GIVE_HEADER = "Give it a header that calls the columns `index` and `name`."
_TEXT_COLUMNS = (*MID_COLUMNS, *NAME_COLUMNS, "class", "classes", "label", "labels")


class ClassEntry(NamedTuple):
    number: int
    name: str
    mid: str = ""


def read(path: str) -> list[ClassEntry]:
    if path.lower().endswith(".json"):
        return _from_json(path)
    table = delimited.read_table(path, delimited.among(*INDEX_COLUMNS, *MID_COLUMNS))
    # In a list of names, "index" or "id" can be a class.
    is_list = len(table.header) == 1 and not table.mostly([0], _is_number)
    if table.header and not is_list:
        indices = listed_indices(table)
        entries = _under_header(table, range(len(table.rows)) if indices is None else indices)
    else:
        entries = _without_header(dataclasses.replace(table, header=[], top=0))
    if not entries:
        raise DataError(f"{path} is empty, or has a header and no rows. Add a row for each class.")
    return entries


def listed_indices(table: TextTable) -> list[int] | None:
    """The table's column of class indices, in its own order. None if the header names none."""
    columns = [column for column in map(table.column, INDEX_COLUMNS) if column is not None]
    if not columns:
        return None
    numbers = {column: list(map(delimited.whole_number, table.cells(column))) for column in columns}
    whole = [column for column in columns if numbers[column].count(None) * 2 < len(table.rows)]
    chosen, *others = whole or columns
    found: dict[int, None] = {}
    for (line, _), cell, index in zip(table.rows, table.cells(chosen), numbers[chosen]):
        if index is None:
            raise DataError(
                f"{table.path}, line {line}: the index is {cell!r}, in the column "
                f"{table.header[chosen]!r}. Give a whole number."
            )
        if index in found:
            raise DataError(
                f"{table.path}, line {line}: class {index} is listed twice. Remove one."
            )
        found[index] = None
    for other in others:
        differing = sum(a != b for a, b in zip(numbers[chosen], numbers[other]))
        if differing:
            raise DataError(
                f"Two columns of {table.path} could be the class index, {table.header[chosen]!r} "
                f"and {table.header[other]!r}, and they differ in {differing} rows. Rename or "
                "remove the one that is not the index."
            )
    return list(found)


def _is_number(cell: str) -> bool:
    return delimited.whole_number(cell) is not None


def _under_header(table: TextTable, indices: Sequence[int]) -> list[ClassEntry]:
    column = table.column(*NAME_COLUMNS, *OTHER_NAME_COLUMNS)
    mid_column = table.column(*MID_COLUMNS)
    blank = [""] * len(indices)
    names = blank if column is None else table.cells(column)
    for row, (line, cells) in enumerate(table.rows):
        if any(cells[len(table.header) :]):
            if column != len(table.header) - 1:
                raise DataError(
                    f"{table.path}, line {line} has more cells than the header. Quote its text."
                )
            names[row] = table.tail(line, column)
    mids = blank if mid_column is None else table.cells(mid_column)
    is_declared = column == table.column(*NAME_COLUMNS)
    filled = list(filter(None, names))
    if column is not None and not is_declared and len(set(filled)) < _FEWEST_DISTINCT * len(filled):
        raise DataError(
            f"The column {table.header[column]!r} of {table.path} repeats its values, so it seems "
            f"to hold categories. Of the columns {table.header[:12]}, call that of the names "
            "`name`."
        )
    return list(map(ClassEntry, indices, names, mids))


def _without_header(table: TextTable) -> list[ClassEntry]:
    """A vocabulary with no header, or with one that names no column of indices."""
    rows = [row for row in table.rows if not delimited.is_comment(table.lines[row[0] - 1])]
    keys = [_KEYED_LINE.match(table.lines[line - 1].strip()) for line, _ in rows]
    keyed = [(line, key) for (line, _), key in zip(rows, keys) if key]
    if 2 * len(keyed) > len(rows):
        # A name may have commas, as in "n01440764 tench, Tinca tinca", so the key's end decides.
        return _keyed(dataclasses.replace(table, delimiter=keyed[-1][1][2], top=keyed[0][0] - 1))
    return _numbered_last(rows, table.delimiter) or _in_order(table, rows)


def _keyed(table: TextTable) -> list[ClassEntry]:
    """Rows that begin with an index or a code."""
    delimiter = table.delimiter
    rows = [(line, list(filter(None, cells))) for line, cells in table.rows]
    usual_width = min(len(cells) for _, cells in rows)
    has_three_columns = usual_width == 3 and delimiter != " " and len(rows) > 1
    has_codes = not _is_number(rows[0][1][0])
    joint = {",": ", ", " ": " "}.get(delimiter, delimiter)
    entries: dict[int, ClassEntry] = {}
    for line, (key, *rest) in rows:
        place = f"{table.path}, line {line}"
        number = len(entries) if has_codes else delimited.whole_number(key)
        if number is None or (has_codes and not _CODE.fullmatch(key)):
            raise DataError(f"{place} begins with {key!r}, unlike the rows above it. Mend it.")
        if number in entries:
            raise DataError(f"{place}: class {number} is listed twice. Remove one.")
        mid = key if has_codes else ""
        ends_in_code = len(rest) > 1 and _CODE.fullmatch(rest[-1])
        if len(rest) > 1 and _CODE.fullmatch(rest[0]):
            mid = rest.pop(0)
        elif ends_in_code or (has_three_columns and len(rest) == 2):
            mid = rest.pop()
        if len(rest) > 1 and usual_width > 3 and delimiter != " ":
            raise DataError(f"{place} has more than an index, a name and an id. {_GIVE_HEADER}")
        entries[number] = ClassEntry(number, joint.join(rest), mid)
    return list(entries.values())


def _numbered_last(rows: list[Row], delimiter: str) -> list[ClassEntry]:
    """Rows of `name,index`. The numbers must run from 0 or 1, or they could be counts."""
    filled = [list(filter(None, cells)) for _, cells in rows]
    while filled and not _is_number(filled[0][-1]) and 2 * len(filled) > len(rows) + 1:
        filled.pop(0)  # A title or a header.
    joint = ", " if delimiter == "," else delimiter
    names = [joint.join(cells[:-1]) for cells in filled]
    numbers = [delimited.whole_number(cells[-1]) for cells in filled]
    runs = set(range(len(filled))), set(range(1, len(filled) + 1))
    if set(numbers) not in runs or not all(names) or len(filled) < 2:
        return []
    if delimiter == " " and len(set(names)) < len(names):
        return []  # These are names such as "level 1".
    return [ClassEntry(number or 0, name) for number, name in zip(numbers, names)]


def _in_order(table: TextTable, rows: list[Row]) -> list[ClassEntry]:
    """One name on each line, numbered from 0."""
    is_spaced = table.delimiter == " "
    if not is_spaced and rows and all(sum(map(bool, cells)) > 1 for _, cells in rows):
        raise DataError(
            f"{table.path} has several columns, and none of class indices. {_GIVE_HEADER}"
        )
    names = []
    for line, cells in rows:
        is_one_cell = not any(cells[1:])
        names.append(cells[0] if is_one_cell else table.lines[line - 1].strip())
    if names and delimited.among(*NAME_COLUMNS, *OTHER_NAME_COLUMNS)(names[0]):
        names, rows = names[1:], rows[1:]
    if names and all(map(_is_number, names)):
        raise DataError(
            f"{table.path} has only numbers, which could be indices or names. {_GIVE_HEADER}"
        )
    gaps = [n for n in range(1, len(rows)) if rows[n][0] > rows[n - 1][0] + 1]
    if gaps in ([1], [2]) and len(rows) > gaps[0] + 1:
        raise DataError(
            f"{table.path}, line {rows[0][0]}: {names[0]!r} stands apart, so it could be a title "
            "or class 0. Remove the title, or the empty line below it."
        )
    return [ClassEntry(number, name) for number, name in enumerate(names)]


def _from_json(path: str) -> list[ClassEntry]:
    try:
        # As pairs, so that a key that is there twice is not lost.
        given = json.loads("".join(delimited.decoded_lines(path)), object_pairs_hook=tuple)
    except (json.JSONDecodeError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {error}. Mend that place.") from None
    if isinstance(given, list):
        pairs: list[Any] = list(enumerate(given))
    else:
        pairs = list(given) if isinstance(given, tuple) else []
        has_index_keys = all(_is_number(key) for key, _ in pairs)
        if not has_index_keys or not any(isinstance(value, str | list) for _, value in pairs):
            pairs = [(value, key) for key, value in pairs]
    entries = [_json_entry(path, *pair) for pair in pairs]
    counts = collections.Counter(entry.number for entry in entries)
    if not entries:
        raise DataError(f"{path} has no classes. Give a list of names, or a mapping.")
    if len(counts) < len(entries):
        raise DataError(f"{path}: class {counts.most_common(1)[0][0]} is listed twice. Remove one.")
    return entries


def _json_entry(path: str, index: Any, name: Any) -> ClassEntry:
    number = delimited.whole_number(str(index))
    mid = ""
    if isinstance(name, list) and len(name) == 2 and _CODE.fullmatch(str(name[0])):
        mid, name = name
    if number is None or not isinstance(name, str):
        raise DataError(
            f"{path} pairs {index!r:.60} with {name!r:.60}. Give a list of names, or a mapping "
            "between names and class indices."
        )
    return ClassEntry(number, name.strip(), mid)


def read_classes(path: str) -> Iterable[int | str]:
    """The classes in a table with or without a header, or in a `.npy` file."""
    if path.lower().endswith(".npy"):
        array = npy.read(path)
        listed = array.nonzero()[-1] if array.dtype == bool else array.astype(str).ravel()
        return listed.tolist()
    table = delimited.read_table(path, delimited.among(*INDEX_COLUMNS, *_TEXT_COLUMNS))
    indices = listed_indices(table)
    if indices is not None:
        return indices
    column = table.column(*_TEXT_COLUMNS)
    if column is None:
        return _classes_without_header(table)
    is_last = column == len(table.header) - 1
    return [
        table.tail(line, column) if is_last and any(cells[column + 1 :]) else cell
        for (line, cells), cell in zip(table.rows, table.cells(column))
    ]


def _classes_without_header(table: delimited.TextTable) -> list[str]:
    rows = [(line, list(filter(None, cells))) for line, cells in table.rows]
    rows = [row for row in rows if not delimited.is_comment(table.lines[row[0] - 1])]
    numbered = [cells for _, cells in rows if delimited.whole_number(cells[0]) is not None]
    if 2 * len(numbered) < len(rows):
        return [cells[0] if len(cells) == 1 else table.tail(line, 0) for line, cells in rows]
    if len(rows) == 1:
        return rows[0][1]
    if any(delimited.whole_number(cell) is not None for cells in numbered for cell in cells[1:]):
        raise DataError(
            f"{table.path} has several columns of numbers, and no header that says which has the "
            "classes. Call that column Index."
        )
    titles = [cells for _, cells in rows].index(numbered[0]) if rows else 0
    return [cells[0] for _, cells in rows[titles:]]
