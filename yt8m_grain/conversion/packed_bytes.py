"""Tells, from a few videos, which types the bytes of a field could have."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from yt8m_grain.format.schema import Schema

# How many videos are looked at, and how many bytes of each.
SAMPLED, _SAMPLED_BYTES = 8, 2**12
# A TensorProto: its type, its shape, and then its values.
_TENSOR = re.compile(rb"(?s)\x08[\x01-\x17]\x12.(\x12.\x08[\x80-\xff]{0,4}[\x00-\x7f])*[\x22\x2a]")
_IMAGE = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF|GIF8|BM")
_FEWEST_FLOATS = 16
# Features that are not zero are between these sizes.
_SMALLEST, _LARGEST, _LARGEST_FLOAT16 = 2.0**-40, 2.0**20, 2.0**12


class Packing(NamedTuple):
    """What the bytes of a field seem to be.

    Attributes:
        kind: "tensor", "text", "floats" if they can only be floats, and otherwise "bytes".
        types: The types that fit, as `feature_dtypes` names them. Codes are "uint8".
        piece: The most bytes that a frame could have, if a value is several frames.
        start: The first bytes.
    """

    kind: str
    types: tuple[str, ...] = ()
    piece: int = 0
    start: bytes = b""

    def describe(self, dtype: str) -> str:
        """A type, with the width and the first values that it gives."""
        size = np.dtype(dtype).itemsize
        first = np.frombuffer(self.start, dtype, min(len(self.start) // size, 3))
        values = ", ".join(f"{float(value):.4g}" for value in first)
        return f"{dtype}{' codes' * (dtype == 'uint8')} ({self.piece // size} wide: {values})"


def packings(examples: Iterable[dict[str, Any]], schema: Schema) -> dict[str, Packing]:
    """The packing of each field of bytes that was not quantized."""
    samples: dict[str, list[list[bytes]]] = {}
    for values in examples:
        for name, field in schema.fields.items():
            is_bytes = field.dtype in ("bytes", "uint8") and not field.quantized
            pieces = list(_pieces(values.get(name, []))) if is_bytes else []
            if pieces:
                samples.setdefault(name, []).append(pieces)
    return {name: _packing(videos) for name, videos in samples.items()}


def unusual(packed: dict[str, Packing]) -> dict[str, str]:
    """What the manifest notes of them, so that `load` can refuse without reading."""
    kinds = {name: packed[name].kind for name in sorted(packed)}
    return {name: kind for name, kind in kinds.items() if kind in ("floats", "tensor")}


def _pieces(value: Any) -> Iterator[bytes]:
    """The frames or strings in a value, up to about `_SAMPLED_BYTES`."""
    if isinstance(value, list) or np.ndim(value) > 1:
        size = 0
        for item in value:
            for piece in _pieces(item) if size < _SAMPLED_BYTES else ():
                size += len(piece)
                yield piece
    elif len(value):
        yield bytes(value)


def _packing(videos: list[list[bytes]]) -> Packing:
    firsts = [pieces[0] for pieces in videos]
    if all(map(_TENSOR.match, firsts)):
        return Packing("tensor")
    if all(_IMAGE.match(first) or _is_text(first) for first in firsts):
        return Packing("text")
    piece = math.gcd(*(len(piece) for pieces in videos for piece in pieces))
    data = b"".join(b"".join(pieces)[:_SAMPLED_BYTES] for pieces in videos)

    def fitting(*names: str) -> list[str]:
        return [name for name in names if not piece % np.dtype(name).itemsize and _fits(data, name)]

    # Float32 values fit as float64 too, but the low halves of real float64 values fit nothing.
    floats = fitting("float16", "bfloat16") + fitting("float32", "float64")[:1]
    integers = fitting("int8", "int16", "int32", "int64")
    if not integers and any(_rules_out_codes(data, name) for name in floats):
        return Packing("floats", tuple(floats), piece, data[:24])
    return Packing("bytes", ("uint8", *integers, *floats), piece, data[:24])


def _is_text(data: bytes) -> bool:
    return data.decode(errors="replace").replace("\ufffd", "\0").isprintable()


@np.errstate(invalid="ignore")  # Bytes of another type give all kinds of NaN.
def _fits(data: bytes, dtype: str) -> bool:
    size = np.dtype(dtype).itemsize
    sizes = abs(np.frombuffer(data, dtype, len(data) // size).astype(np.float64))
    if dtype.startswith("int"):  # A mask, or integers that leave their highest byte unused.
        return bool(sizes.max() <= 256 ** (size - 1) / (2 if size > 1 else 1))
    # A wider float with few digits looks like zeros and numbers in turn.
    is_of_wider = size < 8 and sizes.any() and not sizes[::2].any()
    largest = _LARGEST_FLOAT16 if dtype == "float16" else _LARGEST
    is_usual = (sizes == 0) | ((sizes > _SMALLEST) & (sizes < largest))
    return bool(is_usual.all()) and not is_of_wider


def _rules_out_codes(data: bytes, dtype: str) -> bool:
    """Codes that vary little can pass for floats, but then they do so from any offset."""
    size = np.dtype(dtype).itemsize
    is_shifted_too = all(_fits(data[shift:], dtype) for shift in range(1, size))
    return len(data) >= size * _FEWEST_FLOATS and not is_shifted_too
