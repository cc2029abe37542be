"""Reads a dataset's manifest and index, and its vocabulary."""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from yt8m_grain.errors import DataError, explained
from yt8m_grain.format import index, manifest
from yt8m_grain.format.manifest import REPAIR, Manifest, StoredFile
from yt8m_grain.format.record import decode_record
from yt8m_grain.format.schema import Schema
from yt8m_grain.reading.cache import storage
from yt8m_grain.reading.cache.filling import Cache
from yt8m_grain.stores import files, ranges
from yt8m_grain.tables.vocabulary import Vocabulary


class Opened(NamedTuple):
    """What some folders hold together. It never changes, so datasets can share it."""

    folders: list[str]
    manifests: list[Manifest]
    schema: Schema
    records: index.Index
    fingerprint: str


def open_folders(folders: Sequence[str], cache_of: Callable[[str], Cache | None]) -> Opened:
    manifests, parts = zip(*(open_folder(folder, cache_of(folder)) for folder in folders))
    return joined(folders, manifests, parts)


def joined(
    folders: Sequence[str], manifests: Sequence[Manifest], parts: Sequence[index.Columns]
) -> Opened:
    """The folders that have these manifests and indices, as one."""
    schema = manifests[0].schema
    for folder, stored in zip(folders, manifests):
        try:
            schema = schema.merge(stored.schema)
        except DataError as error:
            raise DataError(
                f"{folder} cannot be read as one with {folders[0]}: {error}. Load them separately."
            ) from None
    records = index.Index(parts[0] if len(parts) == 1 else index.concatenate(parts))
    fingerprint = xxhash.xxh3_128_hexdigest(records.digests("video").data)
    return Opened(list(folders), list(manifests), schema, records, fingerprint)


def open_folder(folder: str, cache: Cache | None) -> tuple[Manifest, index.Columns]:
    try:
        stored = manifest.read(folder)
        path = None
        if cache:
            kept = cache.folder_for(stored.index.hash, folder)
            path = f"{kept}/{storage.piece_name(stored.index.hash, 0, stored.index.size)}"
        data = _cached_index(path, stored) if path else None
        if data is None:
            _check_sizes(folder, stored)
            data = _checked(folder, stored.index)
            if cache and path:
                cache.keep(path, data)
    except OSError as error:
        raise DataError(f"{folder} cannot be read: {explained(error, REPAIR)}") from None
    return stored, decode_record(data.data.toreadonly())


def _cached_index(path: str, stored: Manifest) -> np.ndarray | None:
    with contextlib.suppress(OSError):
        data = np.fromfile(path, np.uint8)
        if xxhash.xxh3_128_hexdigest(data.data) == stored.index.hash:
            return data
        storage.remove(path)
    return None


def _check_sizes(folder: str, stored: Manifest) -> None:
    """Checks the sizes of a local dataset's files. A remote folder is never listed."""
    if not files.is_remote(folder):
        entries = files.listing(folder)
        for file in stored.stored_files():
            problem = file.size_problem(entries)
            if problem:
                raise DataError(f"{folder}/{file.name} {problem}. {REPAIR}")


def _checked(folder: str, file: StoredFile) -> np.ndarray:
    """A whole file. It is read and not mapped, so overwriting it later does no harm."""
    path = f"{folder}/{file.name}"

    def read() -> np.ndarray:
        data = (
            ranges.read(path, file.size) if files.is_remote(path) else np.fromfile(path, np.uint8)
        )
        if xxhash.xxh3_128_hexdigest(data.data) != file.hash:
            raise DataError(f"{path} is damaged or swapped. {REPAIR}")
        return data

    try:
        return files.checked(path, read)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {explained(error, REPAIR)}") from None


def read_vocabulary(folder: str, stored: Manifest) -> Vocabulary | None:
    """The vocabulary that the manifest names. No other file is ever taken for it."""
    if stored.vocabulary is None:
        return None
    return Vocabulary.from_json(_checked(folder, stored.vocabulary).tobytes())
