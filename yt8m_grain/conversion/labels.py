"""Labels as users give them: class indices or multi-hot rows, in arrays or in a table's cells."""

import ast
import contextlib
import itertools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from yt8m_grain.errors import DataError, warn
from yt8m_grain.format.schema import RATINGS, Schema
from yt8m_grain.tables import delimited
from yt8m_grain.tables.vocabulary import Vocabulary

LABEL_COLUMNS = ("labels", "label", "positive_labels")
_MARK = re.compile(r"[+-]?[01](\.0*)?([eE][+-]?0+)?|true|false", re.IGNORECASE)
_LABEL_LIKE = re.compile(
    r"(.*[/_ ])?(labels?|class(es)?|targets?|category|categories|tags?)([/_ ].*)?"
)


def as_array(labels: Any) -> np.ndarray:
    """One example's labels as a new 1-D array of bools or of integers from 0."""
    listed = sorted(labels) if isinstance(labels, set | frozenset) else labels
    try:
        given = np.array(() if labels is None else listed)
    except ValueError:
        raise DataError("its labels are lists of different lengths, not class indices") from None
    flat = given.ravel()
    if len(flat) and flat.dtype.kind not in "biu":
        is_whole = flat.dtype.kind == "f" and abs(flat).max() < 2**53 and not (flat % 1).any()
    else:
        is_whole = True
    if not is_whole or (len(flat) and flat.min() < 0):
        raise DataError(f"its labels must be class indices from 0, not {flat[:5].tolist()}")
    if given.squeeze().ndim > 1 and flat.max(initial=0) == 1:
        raise DataError(f"its labels are a 0/1 matrix of shape {given.shape}, not class indices")
    return flat if flat.dtype == bool else flat.astype(np.int64)


class Reading:
    """Decides from the first examples whether labels are indices or multi-hot rows.

    They are multi-hot if all have one length and only zeros and ones, and as indices some would
    repeat a class.
    """

    def __init__(self, first: Sequence[np.ndarray], accept: Collection[str]) -> None:
        self._is_accepted = "label_indices" in accept
        rows = [row for row in first if len(row) and row.dtype != bool]
        binary = [row for row in rows if len(row) > 1 and row.max() <= 1]
        self._width, self._doubtful, self._count, self._repeats = 0, 0, 0, False
        if binary and not self._is_accepted:
            width = int(np.bincount(list(map(len, binary))).argmax())
            alike = [row for row in binary if len(row) == width]
            if len(alike) >= 0.9 * len(rows) and (width > 2 or any(r[0] == r[1] for r in alike)):
                self._width = width

    def indices(self, labels: np.ndarray) -> np.ndarray:
        if labels.dtype == bool or (
            self._width and len(labels) in (0, self._width) and labels.max(initial=0) <= 1
        ):
            return labels.nonzero()[0].astype(np.int64)
        if self._width:
            raise DataError(
                f"its labels are {labels[:9].tolist()}, where the others are multi-hot rows of "
                f"{self._width} zeros and ones"
            )
        if len(labels):
            self._count += 1
            self._doubtful += len(labels) > 1 and labels.max() <= 1
            self._repeats |= len(labels) > 2 and labels.max() <= 1
        return labels

    def report(self) -> None:
        is_doubtful = self._repeats or self._doubtful == self._count > 1
        if is_doubtful and not self._is_accepted:
            warn(
                f"The labels of {self._doubtful} of {self._count} examples are only zeros and "
                "ones, and were read as the class indices 0 and 1. If they are multi-hot, give "
                "them as bools, or as np.flatnonzero(labels).",
                "label_indices",
            )


def check_unused(schema: Schema, has_labels: bool, accept: Collection[str], remedy: str) -> None:
    """Warns if a dataset has no labels, but a field whose name suggests that it holds them."""
    others = [
        n for n, field in schema.fields.items() if not field.is_feature or "label" in n.lower()
    ]
    names = [name for name in others if _LABEL_LIKE.fullmatch(name.lower()) and name not in RATINGS]
    if names and not has_labels and "unlabelled" not in accept:
        field = schema.fields[names[0]]
        warn(
            f"No video has labels, but there is a field {names[0]!r} ({field}). {remedy}",
            "unlabelled",
        )


def mostly(
    table: delimited.Table, columns: Sequence[int], test: Callable[[str], object]
) -> list[int]:
    """The columns in which half or more of the first filled cells pass the test."""
    chosen = []
    for column in columns:
        filled = (row[column] for _, row in table.rows if column < len(row) and row[column])
        passed = [bool(test(cell)) for cell in itertools.islice(filled, 200)]
        chosen += [column] if passed and 2 * sum(passed) >= len(passed) else []
    return chosen


class LabelColumns:
    """A table's labels: one column that lists them, or else a column of marks for each class."""

    def __init__(
        self, table: delimited.Table, candidates: Sequence[int], vocabulary: Vocabulary | None
    ) -> None:
        self._table, self._vocabulary = table, vocabulary
        self.column = table.column(*LABEL_COLUMNS)
        self.attributes = mostly(table, candidates, _MARK.fullmatch) if self.column is None else []

    def read(self, line: int, cells: list[str]) -> np.ndarray:
        """A row's labels, as from `as_array`."""
        try:
            if any(cells[len(self._table.header) :]):
                raise DataError("it has more cells than the header. Quote its lists.")
            cells = cells + [""] * len(self._table.header)
            if self.column is not None:
                return self._listed(cells[self.column])
            marks = [cells[column].lower() for column in self.attributes]
            if odd := [mark for mark in marks if not _MARK.fullmatch(mark)]:
                raise DataError(f"an attribute is {odd[0]!r}. Give 1, or -1 or 0.")
            return np.array([m == "true" or (m != "false" and float(m) > 0) for m in marks], bool)
        except DataError as error:
            raise DataError(f"{self._table.path}, line {line}: {error}") from None

    def _listed(self, cell: str) -> np.ndarray:
        words = re.findall(r"[^\s,;|\[\](){}]+", cell.lower())
        if None not in (numbers := list(map(delimited.whole_number, words))):
            return np.array(numbers, np.int64)
        if len(words) > 1 and set(words) <= {"true", "false"}:
            return np.array(words) == "true"
        if self._vocabulary is None:
            raise DataError(f"the labels are {cell!r}. Give indices, or add --vocabulary.")
        names: Any = " ;".join(cell.split()) if re.fullmatch(r"(/\w/\w+\s*)+", cell) else cell
        if re.match(r"""[\[({]['"]""", cell):  # A Python list of names, as pandas writes one.
            with contextlib.suppress(ValueError, SyntaxError):
                names = list(map(str, ast.literal_eval(cell)))
        # Without repeats, so that the classes 0 and 1 are never taken for a multi-hot row.
        return np.array(list(dict.fromkeys(self._vocabulary.indices(names))), np.int64)
