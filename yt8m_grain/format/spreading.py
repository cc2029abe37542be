"""Rewrites a record with its frames in the spread order. docs/format.md has the layout."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from yt8m_grain.format import frame_checks, record, spread
from yt8m_grain.format.frame_checks import CHECK_BYTES, Extent


class Slots(NamedTuple):
    """Where the frames of one stream lie in a record."""

    start: int  # The first byte of the frame in slot 0.
    pitch: int  # The bytes from one slot to the next.


class SpreadRecord(NamedTuple):
    data: bytes
    starts: dict[str, int]  # Where each value starts, as `record.lay_out` gives them.
    streams: dict[str, Slots]


def spread_out(data: bytes, digest: int, streams: Mapping[str, Extent]) -> SpreadRecord:
    """The record, with each slot holding one frame and its check of all equally long streams.

    Args:
        data: The record in the time order.
        digest: Its digest.
        streams: Where the streams are in it.
    """
    values = record.decode_as_stored(data)
    groups: dict[int, list[str]] = {}
    for name in filter(streams.__contains__, values):
        groups.setdefault(streams[name].frames, []).append(name)
    for count, names in groups.items():
        sizes = [streams[name].frame_bytes + CHECK_BYTES for name in names]
        block = np.empty((count, sum(sizes)), np.uint8)
        for name, column in zip(names, np.cumsum([0, *sizes]).tolist()):
            values[name] = record.InSlots(values[name], block, column)
    # The pieces are views of the blocks, which can be filled only once their places are known.
    pieces, starts = record.lay_out(values)
    found = {}
    for count, names in groups.items():
        slots = spread.slots(count)
        for name in names:
            block, column = values[name].block, values[name].column
            found[name] = where = Slots(starts[names[0]] + column, block.shape[1])
            start, _, size = streams[name]
            frames = np.frombuffer(data, np.uint8, count * size, start).reshape(count, size)
            checks = frame_checks.of_frames(frames, digest, where.start + slots * where.pitch)
            block[slots, column : column + size] = frames
            block[slots, column + size : column + size + CHECK_BYTES] = checks
    return SpreadRecord(b"".join(pieces), starts, found)
