"""Puts a folder's files into the page cache, or drops them from it."""

import os
from pathlib import Path


def warm(folder: str) -> None:
    """Brings the files into the page cache."""
    buffer = bytearray(2**20)
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def evict(folder: str) -> None:
    """Drops the files from the page cache. A virtual machine's host may still have them."""
    for entry in os.scandir(folder):
        with open(entry.path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
