"""One record: a small JSON header of names, types and shapes, then the raw arrays."""

import dataclasses
import json
import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from yt8m_grain.errors import DataError
from yt8m_grain.format import spread

MAX_RECORD_BYTES = 2**29
_PREFIX = struct.Struct("<4sI")
PREFIX_BYTES = _PREFIX.size
# Earlier releases would misread frames that are in slots, so such a record begins otherwise.
_MAGIC, _SPREAD_MAGIC = b"YT8G", b"YT8S"
_ALIGNMENT = 8
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@dataclasses.dataclass(frozen=True)
class Scaled:
    """Floats kept as uint8 codes between the array's own minimum and maximum."""

    codes: np.ndarray
    low: float
    step: float

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, frames: slice) -> "Scaled":
        return Scaled(self.codes[frames], self.low, self.step)


@dataclasses.dataclass(frozen=True)
class InSlots:
    """A stream whose frames are in the spread order, from one column of a block of bytes on.

    Equally long streams share the block. It is stored as the value of the one in column 0.
    """

    frames: np.ndarray | Scaled
    block: np.ndarray
    column: int


class Codes(np.ndarray):
    """uint8 codes that remember their range, so that writing them elsewhere keeps it.

    This is a subclass because the array passes through the user's own code, from `dataset[i]` to
    `write`, where nothing else goes with it.
    """

    quantized: tuple[float, float] | None = None

    @classmethod
    def of(cls, codes: np.ndarray, quantized: tuple[float, float]) -> "Codes":
        marked = codes.view(cls)
        marked.quantized = quantized
        return marked

    def __array_finalize__(self, source: object) -> None:
        self.quantized = getattr(source, "quantized", None) if self.dtype == np.uint8 else None

    def __array_wrap__(
        self, array: np.ndarray, context: Any = None, is_scalar: bool = False
    ) -> Any:
        return array[()] if is_scalar else np.asarray(array)  # A sum of codes is not a code.


def restore(codes: np.ndarray, low: Any, step: Any) -> np.ndarray:
    return (codes * np.asarray(step, np.float64) + low).astype(np.float32)


def lay_out(values: Mapping[str, Any]) -> tuple[list[Any], dict[str, int]]:
    """The buffers that make up a record, in order, and the byte at which each value starts.

    A value is an array, a `Scaled`, an `InSlots`, bytes, or a list of values.
    """
    body: list[Any] = []
    header, starts, size = {}, {}, 0
    for name, value in values.items():
        starts[name] = size
        header[name], length = _append(value, body)
        body.append(bytes(-length % _ALIGNMENT))
        size += padded(length)
    text = _to_json(header).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    has_slots = InSlots in map(type, values.values())
    lead = _PREFIX.pack(_SPREAD_MAGIC if has_slots else _MAGIC, len(text)) + text
    return [lead, *body], {name: len(lead) + start for name, start in starts.items()}


def _append(value: Any, body: list[Any]) -> tuple[Any, int]:
    if isinstance(value, np.ndarray):
        body.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
        return {"dtype": _dtype_name(value.dtype), "shape": value.shape}, value.nbytes
    if isinstance(value, bytes):
        body.append(value)
        return len(value), len(value)
    if isinstance(value, Scaled):
        node, length = _append(value.codes, body)
        return {**node, "low": value.low, "step": value.step}, length
    if isinstance(value, InSlots):
        node = _append(value.frames, [])[0] | {
            "column": value.column,
            "pitch": value.block.shape[1],
        }
        return node, 0 if value.column else _append(value.block, body)[1]
    items = [_append(item, body) for item in value]
    return [node for node, _ in items], sum(length for _, length in items)


def _dtype_name(dtype: np.dtype) -> str:
    # `dtype.name` is computed in Python and costs more than the rest of a small record.
    return dtype.name if dtype.kind == "V" else dtype.str


def decode_record(record: Any) -> dict[str, Any]:
    """Decodes one record of a video shard, for reading the shards without this package's loader.

    Args:
        record: The record's bytes.

    Returns:
        The `id`, the `labels` and each named array, with frames as `[frames, width]`. Arrays may
        be views of `record`. Strings are bytes, and fields of uneven length are lists.
    """
    if len(record) < PREFIX_BYTES or record[:4] not in (_MAGIC, _SPREAD_MAGIC):
        raise DataError("This is not a yt8m-grain record. Read shards written by yt8m-grain.")
    values = decode_as_stored(record)
    for name, value in values.items():
        if isinstance(value, Scaled):
            values[name] = restore(value.codes, value.low, value.step)
    return values


def decode_as_stored(record: Any) -> dict[str, Any]:
    """The values from which `lay_out` makes this record in the time order."""
    header, offset = header_of(record)
    values = {}
    blocks: dict[int, np.ndarray] = {}
    for name, node in header.items():
        if isinstance(node, dict) and "pitch" in node:
            count = node["shape"][0]
            if count not in blocks:
                block = {"dtype": "u1", "shape": [count, node["pitch"]]}
                blocks[count], offset = _read(block, record, offset)
            values[name] = _out_of_slots(node, blocks[count])
        else:
            values[name], offset = _read(node, record, offset)
        offset = padded(offset)
    return values


def _out_of_slots(node: dict[str, Any], block: np.ndarray) -> np.ndarray | Scaled:
    frame_bytes = math.prod(node["shape"][1:]) * np.dtype(node["dtype"]).itemsize
    frames = block[spread.slots(len(block)), node["column"] : node["column"] + frame_bytes]
    return _read(node, frames, 0)[0]


def header_of(record: Any) -> tuple[dict[str, Any], int]:
    """The type and shape of each value, and the byte at which the first value starts."""
    offset = PREFIX_BYTES + _PREFIX.unpack_from(record)[1]
    return json.loads(bytes(record[PREFIX_BYTES:offset])), offset


def padded(size: Any) -> Any:
    """The bytes that a value of this size takes in a record."""
    return size + -size % _ALIGNMENT


def _read(node: Any, record: Any, offset: int) -> tuple[Any, int]:
    if isinstance(node, int):
        return bytes(record[offset : offset + node]), offset + node
    if isinstance(node, list):
        items = []
        for child in node:
            item, offset = _read(child, record, offset)
            items.append(item)
        return items, offset
    shape = node["shape"]
    array = np.frombuffer(record, node["dtype"], math.prod(shape), offset).reshape(shape)
    value = Scaled(array, node["low"], node["step"]) if "low" in node else array
    return value, offset + array.nbytes
