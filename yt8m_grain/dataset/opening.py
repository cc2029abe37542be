"""Reads a dataset's manifest and index, and checks the sizes of its other files."""

import contextlib

import numpy as np
import xxhash

from yt8m_grain.errors import DataError, ExplainedError, explained
from yt8m_grain.format import index, manifest
from yt8m_grain.format.manifest import REPAIR, Manifest
from yt8m_grain.format.record import decode_record
from yt8m_grain.reading import cache_files
from yt8m_grain.reading.cache import Cache
from yt8m_grain.stores import files, ranges
from yt8m_grain.tables.vocabulary import Vocabulary


def open_folder(folder: str, cache: Cache | None) -> tuple[Manifest, index.Columns]:
    try:
        stored = _manifest(folder)
        path = None
        if cache:
            kept = cache.claim(stored.index.hash, folder)
            path = cache_files.piece_path(kept, stored.index.hash, 0, stored.index.size)
        if (data := _cached_index(path, stored)) is None:
            data = _index(folder, stored)
            if cache and path:
                cache.keep(path, data)
    except OSError as error:
        raise DataError(f"{folder} cannot be read: {explained(error, REPAIR)}") from None
    return stored, decode_record(data.data.toreadonly())


def _manifest(folder: str) -> Manifest:
    if not files.is_remote(folder):
        return manifest.read(folder, files.listing(folder))
    path = f"{folder}/{manifest.NAME}"
    with contextlib.suppress(FileNotFoundError):
        if manifest.FORMAT.encode() in (data := ranges.read(path).tobytes())[:256]:
            return manifest.parse(data, path)
    return manifest.read(folder, ranges.listing(folder))  # This says what the folder is instead.


def _cached_index(path: str | None, stored: Manifest) -> np.ndarray | None:
    if path:
        with contextlib.suppress(OSError):
            if (
                xxhash.xxh3_128_hexdigest((data := np.fromfile(path, np.uint8)).data)
                == stored.index.hash
            ):
                return data
            cache_files.remove(path)
    return None


def _index(folder: str, stored: Manifest) -> np.ndarray:
    is_remote, path = files.is_remote(folder), f"{folder}/{stored.index.name}"
    try:
        entries = ranges.listing(folder) if is_remote else files.listing(folder)
    except ExplainedError as error:
        if error.status not in (401, 403):
            raise
    else:  # Reading a bucket does not need the right to list it.
        for file in stored.stored_files():
            if problem := file.size_problem(entries):
                raise DataError(f"{folder}/{file.name} {problem}. {REPAIR}")
    # The index is read and not mapped: overwriting a mapped file would kill the process.
    data = ranges.read(path, stored.index.size) if is_remote else np.fromfile(path, np.uint8)
    if xxhash.xxh3_128_hexdigest(data.data) != stored.index.hash:
        raise DataError(f"{path} is damaged or swapped. {REPAIR}")
    return data


def read_vocabulary(folder: str, stored: Manifest) -> Vocabulary | None:
    """The vocabulary that the manifest names. No other file is ever taken for it."""
    if stored.vocabulary is None:
        return None
    path = f"{folder}/{stored.vocabulary.name}"
    try:
        data = files.read(path)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {explained(error, REPAIR)}") from None
    if xxhash.xxh3_128_hexdigest(data) != stored.vocabulary.hash:
        raise DataError(f"{path} is damaged or swapped. {REPAIR}")
    return Vocabulary.from_json(data)
