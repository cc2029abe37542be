"""Compiled code that chooses, for each record, between all of it and the ranges that are used."""

import numpy as np

from yt8m_grain.format import frame_checks, spread
from yt8m_grain.format.frame_checks import CHECK_BYTES
from yt8m_grain.reading.kernel.file_io import compiled_byte_range
from yt8m_grain.reading.kernel.tables import (
    FIELD,
    FIRST_FRAMES,
    FRAMES,
    OUTPUT,
    RANGE,
    READ,
    ROW,
    STRING,
    VECTOR,
)
from yt8m_grain.runtime.jit.compiling import array_of, helper, kernel
from yt8m_grain.runtime.jit.intrinsics import address_of, pointer

# The types of the tables of `BatchTables`.
WORK_TYPES = (
    array_of(FIELD, 2),
    array_of(OUTPUT),
    array_of(ROW),
    array_of(np.int64, 2, readonly=True),
)
# In place of a frame's number: the row has padding here, or the field has no such frame.
PADDING, MISSING = -1, -2
# Ranges are read if they cost no more than this share of the whole record.
_WORTHWHILE = 0.6
_frames_per_unit = helper(frame_checks.frames_per_unit)
_slot_of = helper(spread.slot_of, forceinline=True)


@helper(inline="always")
def shape_of(output: np.record, field: np.record) -> tuple[int, int]:
    """The count of a field's frames and the bytes of each. Other values count as one frame."""
    if output.kind in (FRAMES, FIRST_FRAMES):
        return field.count, output.frame_bytes
    if output.kind == STRING:
        return 1, field.count
    return min(field.count, 1), output.frame_bytes


@helper(inline="always")
def planned_frame(kind: int, frames: np.ndarray, row: int, step: int) -> int:
    """The frame for one step of a row. Only features on the time axis follow the plan."""
    return frames[row, step] if kind <= VECTOR else step


@helper(inline="always")
def stored_frame(kind: int, planned: int, count: int, stretched: int, first_frame: int) -> int:
    """Which of a field's `count` frames serves the frame that is planned."""
    if kind > VECTOR:
        return planned if planned < count else PADDING
    if planned < 0:
        return PADDING
    if kind == VECTOR:
        return 0
    if stretched and not count:
        return PADDING
    frame = (planned * count // stretched if stretched else planned) - first_frame
    return frame if 0 <= frame < count else MISSING


@helper(inline="always")
def frames_per_unit(field: np.record, frame_bytes: int) -> int:
    return 1 if field.pitch else _frames_per_unit(frame_bytes)


@helper(forceinline=True)
def locate_unit(
    read: np.record, field: np.record, output: np.record, unit: int, unit_bytes: int
) -> tuple[int, int]:
    """Where one of a field's units starts in the record, and where its check does."""
    if field.pitch:
        slot = _slot_of(unit, field.count, pointer(output.wrap_sums, np.int64))
        start = field.start + slot * field.pitch
        return start, start + unit_bytes
    check = read.length + (field.first_check - 1 + unit) * CHECK_BYTES
    return field.start + unit * unit_bytes, check


@helper(inline="always")
def _note(cells: int, gap: int, start: int, stop: int) -> None:
    """Widens the wanted bytes of the cell in which `start` lies."""
    cell = pointer(cells + start // gap * 16, np.int64)
    cell[0], cell[1] = min(cell[0], start), max(cell[1], stop)


@helper
def _note_wanted(
    read: np.record,
    fields: np.ndarray,
    outputs: np.ndarray,
    rows: np.ndarray,
    frames: np.ndarray,
    cells: int,
    gap: int,
) -> None:
    """Notes each unit that the record's rows use, and its check."""
    end = read.length + read.check_bytes
    for feature in range(len(outputs)):
        output = outputs[feature]
        field = fields[read.fields, feature]
        count, size = shape_of(output, field)
        per_unit = frames_per_unit(field, size)
        for place in range(read.first_row, read.last_row):
            row = rows[place]
            for step in range(output.steps):
                planned = planned_frame(output.kind, frames, row.number, step)
                frame = stored_frame(output.kind, planned, count, row.stretched, read.first_frame)
                if frame < 0:
                    continue
                unit = frame // per_unit
                start, check = locate_unit(read, field, output, unit, per_unit * size)
                stop = start + min(per_unit, count - unit * per_unit) * size
                if start < stop <= read.length and check + CHECK_BYTES <= end:
                    _note(cells, gap, start, stop)
                    _note(cells, gap, check, check + CHECK_BYTES)


@helper
def _merge(cells: int, count: int, gap: int, ranges: np.ndarray, first: int) -> tuple[int, int]:
    """Appends the cells' bytes to `ranges`. Returns their new count, and what they cost."""
    last, cost = first, -gap
    for number in range(count):
        cell = pointer(cells + number * 16, np.int64)
        start, stop = cell[0], cell[1]
        if not stop:
            continue
        if last > first and start - ranges[last - 1].stop <= gap:
            cost += max(stop - ranges[last - 1].stop, 0)
            ranges[last - 1].stop = max(ranges[last - 1].stop, stop)
        else:
            ranges[last].start, ranges[last].stop = start, stop
            last = last + 1
            cost = cost + gap + stop - start
    return last, cost


@helper
def _locate(part: np.record, read: np.record) -> None:
    """Notes where a range of a record is in its file."""
    part.record = read.record
    size = part.stop - part.start
    part.file_start, part.file_stop = compiled_byte_range(read.offset + part.start, size)


@kernel(array_of(READ), array_of(FIELD, 2), array_of(RANGE))
def whole_ranges(reads: np.ndarray, fields: np.ndarray, ranges: np.ndarray) -> None:
    """Gives each record one range, and notes whether it can be checked frame by frame."""
    for number in range(len(reads)):
        read = reads[number]
        read.by_frames = read.check_bytes > 0 or read.stored_digest != read.digest
        for feature in range(fields.shape[1]):
            field = fields[read.fields, feature]
            if field.count and not (field.first_check or field.pitch):
                read.by_frames = False
        read.first_range, read.last_range = number, number + 1
        ranges[number].start = 0
        ranges[number].stop = read.length + read.check_bytes * read.by_frames
        _locate(ranges[number], read)


@kernel(array_of(READ), array_of(np.int64), *WORK_TYPES, array_of(RANGE), array_of(np.int64, 2))
def used_ranges(
    reads: np.ndarray,
    gaps: np.ndarray,
    fields: np.ndarray,
    outputs: np.ndarray,
    rows: np.ndarray,
    frames: np.ndarray,
    ranges: np.ndarray,
    memory: np.ndarray,
) -> int:
    """Fills `ranges` with what to read of each record, and returns their count.

    Wanted bytes that are up to the record's gap apart are merged. To do that without sorting, the
    record is divided into cells of that size, and `memory` has room for two numbers for each.
    `whole_ranges` must have run first.
    """
    cells = address_of(memory)
    count: int = np.int64(0).item()  # A literal 0 would have `_merge` compiled twice.
    for number in range(len(reads)):
        read = reads[number]
        gap = gaps[number]
        size = read.length + read.check_bytes * read.by_frames
        last, cost = count, size
        if read.by_frames and gap:
            for cell in range(size // gap + 1):
                bounds = pointer(cells + cell * 16, np.int64)
                bounds[0], bounds[1] = size, 0
            _note_wanted(read, fields, outputs, rows, frames, cells, gap)
            last, cost = _merge(cells, size // gap + 1, gap, ranges, count)
        if last == count or cost > _WORTHWHILE * size:
            ranges[count].start, ranges[count].stop = 0, size
            last = count + 1
        read.first_range, read.last_range = count, last
        for part in range(count, last):
            _locate(ranges[part], read)
        count = last
    return count
