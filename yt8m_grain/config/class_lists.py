"""Turns a setting that lists classes, by index, by name or in a file, into indices."""

import os
from collections.abc import Iterable

from yt8m_grain.config import kinds
from yt8m_grain.config.data_config import DataConfig
from yt8m_grain.errors import DataError, if_meant, warn
from yt8m_grain.tables import delimited, npy
from yt8m_grain.tables import vocabulary as vocabularies
from yt8m_grain.tables.vocabulary import Vocabulary

_TEXT_COLUMNS = (
    *vocabularies.MID_COLUMNS,
    *vocabularies.NAME_COLUMNS,
    "class",
    "classes",
    "label",
    "labels",
)


def vocabulary_of(config: DataConfig) -> Vocabulary:
    """The config's vocabulary, or an empty one."""
    if isinstance(config.vocabulary, Vocabulary | None):
        return config.vocabulary or Vocabulary({})
    return Vocabulary.from_csv(config.vocabulary)


def resolve(config: DataConfig, option: str) -> list[int] | None:
    """The indices that this field of the config lists, in order, or None if it is not set."""
    if (given := getattr(config, option)) is None:
        return None
    vocabulary = vocabulary_of(config)
    items: list[int | str] = []
    for item in given:
        is_file = isinstance(item, str) and item not in vocabulary and delimited.is_file_name(item)
        items += _read(os.fspath(item)) if is_file or isinstance(item, os.PathLike) else [item]
    names = [c for c in items if isinstance(c, str) and delimited.whole_number(c) is None]
    if names and config.vocabulary is None:
        raise DataError(
            f"{option} has the name {names[0]!r}, which is not a file. Set vocabulary, or give "
            "indices or the path of a table."
        )
    if isinstance(given, kinds.Split) and items == list(given):
        classes = vocabulary.indices(",".join(given))
    else:
        classes = vocabulary.indices(items)
    _check_vocabulary(config, vocabulary, is_used=bool(names))
    if not classes or (option == "classes" and len(set(classes)) < len(classes)):
        raise DataError(f"{option} is empty or names a class twice. List each wanted class once.")
    if max(classes) >= config.num_classes or min(classes) < 0:
        raise DataError(
            f"{option} has {max(classes) if min(classes) >= 0 else min(classes)}, but num_classes "
            f"is {config.num_classes}. Leave num_classes at the count of all the dataset's classes."
        )
    return classes


def check_vocabulary(config: DataConfig) -> None:
    """Notices a vocabulary of another dataset, even where no class is looked up in it."""
    if config.vocabulary is not None and config.classes is config.require_classes is None:
        _check_vocabulary(config, vocabulary_of(config), is_used=False)


def _check_vocabulary(config: DataConfig, vocabulary: Vocabulary, is_used: bool) -> None:
    beyond = sum(index >= config.num_classes for index in vocabulary.names)
    releases = {len(vocabulary), config.num_classes} == {3862, 4716}
    if "vocabulary" in config.accept or not (beyond or releases):
        return
    message = (
        f"The vocabulary has {len(vocabulary)} classes, with indices up to {max(vocabulary.names)}"
        f", but num_classes is {config.num_classes}. It may be of another dataset or release, in "
        "which the numbers mean other classes. Use the data's own vocabulary and num_classes."
    )
    if releases and is_used:
        raise DataError(message + if_meant("vocabulary"))
    warn(message, "vocabulary")


def _read(path: str) -> Iterable[int | str]:
    """The classes in a table with or without a header, or in a `.npy` file."""
    if path.lower().endswith(".npy"):
        if (array := npy.read(path)).dtype == bool:
            return array.nonzero()[-1].tolist()
        return array.astype(str).ravel().tolist()
    table = vocabularies.with_header(
        delimited.read_table(path), (*vocabularies.INDEX_COLUMNS, *_TEXT_COLUMNS)
    )
    if (indices := vocabularies.listed_indices(table)) is not None:
        return indices
    if (column := table.column(*_TEXT_COLUMNS)) is not None:
        is_last = column == len(table.header) - 1
        return [
            table.tail(line, column) if is_last and any(cells[column + 1 :]) else cell
            for (line, cells), cell in zip(table.rows, table.cells(column))
        ]
    rows = [
        (n, list(filter(None, cells))) for n, cells in table.every_row if not table.is_comment(n)
    ]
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
