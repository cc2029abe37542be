"""Reads a table that gives each video's id a weight."""

import dataclasses
import re

import numpy as np

from yt8m_grain.errors import DataError
from yt8m_grain.tables import delimited, id_files
from yt8m_grain.tables.delimited import TextTable

_WEIGHT_COLUMNS = ("weight", "weights", "video_weight", "sample_weight")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf", re.IGNORECASE)
# Its mark could separate decimals or thousands.
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


def read(path: str) -> tuple[np.ndarray, np.ndarray]:
    """The ids and the weights."""
    table, id_column, weight_column = _columns(path)
    marks = set("".join(table.cells(weight_column))) & set(".,")
    weights = []
    for (line, cells), cell in zip(table.rows, table.cells(weight_column)):
        place = f"{table.path}, line {line}: the column {table.header[weight_column]!r} has"
        if not _NUMBER.fullmatch(cell) or any(cells[len(table.header) :]):
            raise DataError(
                f"{place} {table.tail(line, weight_column)!r}. Give one number, such as 0.5."
            )
        ambiguous = _AMBIGUOUS.fullmatch(cell)
        if ambiguous and (len(marks) > 1 or (ambiguous[1] == "," and table.delimiter != ";")):
            raise DataError(
                f"{place} {cell!r}, whose mark could separate decimals or thousands. Write every "
                "weight with a decimal point and no other mark, such as 0.5."
            )
        weights.append(float(cell.replace(",", ".")))
    return np.array(table.cells(id_column), object), np.array(weights)


def _columns(path: str) -> tuple[TextTable, int, int]:
    """The table under its header, its column of ids, and its column of weights."""
    is_weight = delimited.among(*_WEIGHT_COLUMNS)
    table = delimited.read_table(path, lambda cell: is_weight(cell) or id_files.is_id_name(cell))
    headed = table.under_first_row()
    if not table.header and len(headed.header) == 2 and _NUMBER.fullmatch(headed.header[1]):
        return dataclasses.replace(headed, header=["id", "weight"], top=headed.top - 1), 0, 1
    table, named = headed, id_files.id_column(headed)
    id_column = named or 0
    others = [n for n, name in enumerate(table.header) if name and n != id_column]
    weight_column = table.column(*_WEIGHT_COLUMNS)
    if weight_column is None and len(others) == 1:
        weight_column = others[0]
    if weight_column in (None, id_column) or (named is None and len(others) > 1):
        raise DataError(
            f"{table.path} has the columns {table.header[:12]}. In a table of weights, call one "
            "`id` and one `weight`."
        )
    return table, id_column, weight_column or 0
