"""An ArrayRecord file in the making, which is hashed and sent to the disk as it grows."""

import contextlib
import os
from collections.abc import Iterator

import xxhash
from array_record.python.array_record_module import ArrayRecordWriter

from yt8m_grain.errors import system_error
from yt8m_grain.format import riegeli

_SETTLE_BYTES = 2**22


class GrowingFile:
    """Fails with `OSError`. `size` and `digest` are those of the whole file once it is closed."""

    def __init__(self, path: str) -> None:
        # First, because ArrayRecord would report a failure to open only when it closes.
        self._reader = open(path, "w+b", buffering=0)  # noqa: SIM115
        self._writer = ArrayRecordWriter(os.fsencode(path), riegeli.OPTIONS)
        self._hasher = xxhash.xxh3_128()
        self._unsettled = 0
        self.size = 0

    @property
    def digest(self) -> str:
        return self._hasher.hexdigest()

    def write(self, record: bytes) -> None:
        with _as_os_error():
            self._writer.write(record)
        self._unsettled += len(record)
        if self._unsettled >= _SETTLE_BYTES:
            self._settle()

    def _settle(self) -> None:
        while block := self._reader.read(2**18):
            self._hasher.update(block)
            self.size += len(block)
        # This starts the write to disk, and frees the pages that an earlier call started on.
        # In a virtual machine, a fresh page for every byte took half of a conversion's time.
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self._reader.fileno(), 0, self.size, os.POSIX_FADV_DONTNEED)
        self._unsettled = 0

    def close(self) -> None:
        if not self._reader.closed:
            with self._reader, _as_os_error():
                self._writer.close()
                self._settle()


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise system_error(str(error)) from None
