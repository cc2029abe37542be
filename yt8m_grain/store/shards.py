"""Where the records of one table are: in which shard, and how the kernel reaches them."""

import errno
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int64

from yt8m_grain.errors import DataError
from yt8m_grain.io import machine
from yt8m_grain.store.manifest import REPAIR, StoredFile
from yt8m_grain.store.open_files import OpenFiles
from yt8m_grain.store.reads import Status


class Shard(NamedTuple):
    folder: str
    file: StoredFile

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.file.name}"


class Shards:
    """Shards that are read in place, as local files. Records are numbered across them."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.paths = [shard.path for shard in shards]
        self._firsts = np.cumsum([0, *(shard.file.records for shard in shards)])
        self._files = OpenFiles(self.paths)

    def shard_of(self, numbers: Int64[np.ndarray, " R"]) -> Int64[np.ndarray, " R"]:
        return self._firsts.searchsorted(numbers, side="right") - 1

    def supply(
        self, numbers: Int64[np.ndarray, " R"], reads: np.ndarray, wanted: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Fills in where `reads[wanted]` are, and yields each group that is ready for the kernel.

        The caller does a group's reads before it asks for the next group.
        """
        shards = self.shard_of(numbers[wanted])
        self._files.direct(reads, wanted, shards)
        yield wanted
        for shard in set(shards[self._failed(reads, wanted)].tolist()):
            self._files.refresh(shard)

    @staticmethod
    def _failed(reads: np.ndarray, which: np.ndarray) -> np.ndarray:
        status = reads["status"][which]
        return (status == Status.UNREADABLE.value) | (status == Status.DAMAGED.value)

    def explain(self, number: int, read: np.void) -> DataError:
        """The error for a record that the kernel could not deliver."""
        shard = int(self.shard_of(np.array([number]))[0])
        path, cause = (
            self.paths[shard],
            "it is not what was written, so the file is damaged or swapped",
        )
        remedy = f"{REPAIR} `yt8m-grain verify` lists every bad file."
        if read["status"] == Status.UNREADABLE:
            try:
                with open(path, "rb") as file:
                    os.pread(file.fileno(), int(read["length"]), int(read["offset"]))
                cause = "the file is cut short, or was being replaced"
            except OSError as error:
                cause, remedy = error.strerror or str(error), remedy_for(error) or remedy
        return DataError(
            f"{path}, record {number - self._firsts[shard]}, cannot be read: {cause}. {remedy}"
        )


def remedy_for(error: OSError) -> str | None:
    """What to do about a failure to read that is no fault of the data."""
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return (
            f"This process may have {machine.descriptor_limit()} open files. Close some, or raise "
            "the limit with `ulimit -n`."
        )
    if isinstance(error, FileNotFoundError):
        return None
    return "Check the file's permissions, and the disk or the mount that holds it."
