"""Splits a TFRecord file, plain, GZIP or ZLIB, into checked records.

TensorFlow's own reader takes only paths, so it could not read a bucket through fsspec, or
hash a source in the same pass. TensorFlow parses the records (`examples.py`).
"""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any

import google_crc32c

from yt8m_grain.errors import DataError
from yt8m_grain.store.record import MAX_RECORD_BYTES

_HEADER = struct.Struct("<QI")
_CUT_SHORT = "the file is cut short"


def checksum(data: bytes) -> int:
    """The masked CRC-32C that guards each length and each record."""
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class _Hashing(io.RawIOBase):
    """Feeds `hasher` everything that is read, so that a source is read only once."""

    def __init__(self, file: IO[bytes], hasher: Any) -> None:
        self._file, self._hasher = file, hasher

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(buffer)  # type: ignore[attr-defined]
        self._hasher.update(buffer[:count])
        return count


class _Inflating(io.RawIOBase):
    """GZIP or ZLIB streams, one after another, decompressed no further than is asked for."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._stream: Any = None
        self._pending = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            data = self._pending or self._file.read(2**16)
            if not data and self._stream is None:
                return 0
            self._stream = self._stream or zlib.decompressobj(zlib.MAX_WBITS | 32)
            try:
                plain = self._stream.decompress(data, len(buffer))
            except zlib.error as error:
                raise DataError(f"its compression is damaged ({error})") from None
            self._pending = self._stream.unconsumed_tail
            if self._stream.eof:
                self._pending, self._stream = self._stream.unused_data, None
            elif not data and not plain:
                raise DataError(_CUT_SHORT)
            if plain:
                buffer[: len(plain)] = plain
                return len(plain)


def _is_header(header: bytes) -> bool:
    return len(header) == _HEADER.size and checksum(header[:8]) == _HEADER.unpack(header)[1]


def records(file: IO[bytes], hasher: Any) -> Iterator[bytes]:
    """Each record of `file`. A `DataError` says what is wrong with the next one."""
    stream: io.BufferedReader = io.BufferedReader(_Hashing(file, hasher), 2**16)
    start = stream.peek(_HEADER.size)[:512]
    if start and not _is_header(start[: _HEADER.size]):
        is_zlib = start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0
        if start.startswith(b"\x1f\x8b") or is_zlib:
            stream = io.BufferedReader(_Inflating(stream), 2**16)
        elif start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<") and b"\0" not in start:
            raise DataError("this is an HTML or XML page, probably a server's error, no TFRecord")
    while header := stream.read(_HEADER.size):
        if len(header) < _HEADER.size:
            raise DataError(_CUT_SHORT)
        if not _is_header(header):
            raise DataError("its length fails its checksum, so the file is damaged or no TFRecord")
        length = _HEADER.unpack(header)[0]
        if length > MAX_RECORD_BYTES:
            raise DataError(f"it claims {length} bytes; a record's limit is {MAX_RECORD_BYTES}")
        record, footer = stream.read(length), stream.read(4)
        if len(footer) < 4:
            raise DataError(_CUT_SHORT)
        if checksum(record) != int.from_bytes(footer, "little"):
            raise DataError("it fails its checksum, so the file is damaged")
        yield record
