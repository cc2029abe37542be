"""Turns a setting that lists video ids, directly or in files, into the ids."""

import os
from collections.abc import Sequence

import numpy as np

from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.tables import delimited, id_files
from yt8m_grain.tables.id_files import KnownIds, Listed

# A longer list is taken to hold ids alone, and the disk is not searched for each.
_MOST_FILES = 1000


def known_ids(dataset: Dataset) -> KnownIds:
    example = os.fsdecode(dataset.index.ids(np.zeros(1, int))[0])
    return KnownIds(dataset.path, dataset.index.id_hashes, example)


def resolve(given: str | Sequence[str | bytes | os.PathLike[str]], dataset: Dataset) -> Listed:
    """The ids in a file, or in a list. An item that is not an id of the dataset may be a file."""
    known = known_ids(dataset)
    if isinstance(given, str):
        return id_files.read(given, known)
    ids = list(map(id_files.encoded, given))
    if len(given) <= _MOST_FILES:
        for item, is_id in zip(given, known.has(list(map(os.fsdecode, given)))):
            if not is_id and not isinstance(item, bytes) and _is_file(item, known.example):
                ids.remove(id_files.encoded(item))
                ids += list(id_files.read(os.fspath(item), known).ids)
    return Listed(ids)


def _is_file(item: str | os.PathLike[str], example: str) -> bool:
    text = os.fspath(item)
    ending = os.path.splitext(example)[1]
    if ending and text.endswith(ending):
        return False  # The ids are themselves names of files like this one.
    is_path = "/" not in example and "/" in text
    return is_path or isinstance(item, os.PathLike) or delimited.is_file_name(text)


def for_rows(
    given: str | np.ndarray, dataset: Dataset, shape: tuple[int, ...]
) -> Sequence[bytes] | np.ndarray:
    """The ids that name the rows of an array of this shape."""
    known = known_ids(dataset)
    if isinstance(given, np.ndarray):
        return id_files.from_array(given, known).ids
    ids, headings = id_files.read(given, known)
    # An id that is not in the dataset can look like a heading.
    return [*headings, *ids] if headings and shape[:1] == (len(headings) + len(ids),) else ids
