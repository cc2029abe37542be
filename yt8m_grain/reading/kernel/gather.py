"""Compiled code that checks the frames of one record, and copies them into the batch."""

from typing import Any

import numpy as np
from numba import carray, types

from yt8m_grain.format import frame_checks
from yt8m_grain.format.frame_checks import CHECK_BYTES, LEAST_HASHED
from yt8m_grain.reading.kernel.file_io import (
    CHECK_START,
    PADDED_START,
    RECORD_START,
    address_in,
    read_memory,
)
from yt8m_grain.reading.kernel.ranges import (
    MISSING,
    frames_per_unit,
    locate_unit,
    planned_frame,
    shape_of,
    stored_frame,
)
from yt8m_grain.reading.kernel.tables import FIELD, GATHERING, OUTPUT, READ, ROW, STRING, Status
from yt8m_grain.runtime.jit import xxh3
from yt8m_grain.runtime.jit.compiling import callback, helper, pointer_to
from yt8m_grain.runtime.jit.intrinsics import LINE, copy, pointer, prefetch

_DONE, _DAMAGED, _NO_SUCH_FRAME = map(int, [Status.DONE, Status.DAMAGED, Status.NO_SUCH_FRAME])
_SECRET = xxh3.SECRET
_check_of = helper(frame_checks.check_of)
# The CPU is asked for frames this many steps ahead, and for this much of each.
_STEPS_AHEAD, _PREFETCHED_BYTES = 4, 2**13


@helper(inline="always")
def _prefetch_range(address: int, size: int) -> None:
    for line in range(address, address + min(size, _PREFETCHED_BYTES) + LINE - 1, LINE):
        prefetch(line)


@helper(forceinline=True)
def _prefetch_frame(
    read: np.record, field: np.record, output: np.record, shard: int, frame: int, size: int
) -> None:
    if shard and 0 <= frame < field.count:
        start, check = locate_unit(read, field, output, frame, size)
        _prefetch_range(address_in(shard, read.offset + start), size)
        prefetch(address_in(shard, read.offset + check))


@helper(forceinline=True)
def _checked_unit(
    read: np.record, shard: int, start: int, size: int, check: int, scratch: int
) -> int:
    """The address of a unit that has passed its check, or 0.

    With a `shard` in memory, the unit is first copied out of it, so that it cannot change after
    the check. Without one, it has been read into the scratch memory.
    """
    unit = scratch + RECORD_START + start
    stored = scratch + RECORD_START + check
    if check + CHECK_BYTES > read.length + read.check_bytes:
        return 0
    if shard:
        unit = scratch + RECORD_START
        stored = scratch + CHECK_START
        read_memory(shard, read.offset + start, size, unit)
        read_memory(shard, read.offset + check, np.int64(CHECK_BYTES), stored)
    if size < LEAST_HASHED:
        copy(scratch + PADDED_START, 0, LEAST_HASHED, False)
        copy(scratch + PADDED_START, unit, size, False)
        unit = scratch + PADDED_START
        size = LEAST_HASHED
    found = _check_of(xxh3.digest(unit, size, _SECRET.ctypes.data), read.digest, np.uint64(start))
    return unit if found == pointer(stored, np.uint32)[0] else 0


@helper
def _gather(
    read: np.record,
    field: np.record,
    output: np.record,
    row: np.record,
    frames: np.ndarray,
    record: int,
    shard: int,
    scratch: int,
) -> int:
    """Copies one feature of one row into the batch, and returns the bytes that were not padding.

    The frames come from a `record` that has passed its check or, if that is 0, from checked units.
    """
    count, size = shape_of(output, field)
    kind, stretched, first_frame = output.kind, row.stretched, read.first_frame
    steps = output.steps
    target = output.address + row.number * output.row_stride
    if kind == STRING:
        target = pointer(output.address, np.int64)[row.number]
    if field.start + (count - 1) * (field.pitch or size) + size > read.length:
        read.status = _DAMAGED
        return 0
    per_unit, used = frames_per_unit(field, size), 0
    unit, unit_frames, unit_first = 0, 0, 0  # The unit that was checked last.
    for step in range(steps):
        if step + _STEPS_AHEAD < steps:
            frame = planned_frame(kind, frames, row.number, step + _STEPS_AHEAD)
            _prefetch_frame(read, field, output, shard, frame, size)
        if output.prefetching:
            _prefetch_range(target + _STEPS_AHEAD * output.frame_stride, size)
        frame = stored_frame(
            kind, planned_frame(kind, frames, row.number, step), count, stretched, first_frame
        )
        source = 0
        if frame == MISSING:
            read.status = _NO_SUCH_FRAME
        elif frame >= 0 and record:
            source = record + locate_unit(read, field, output, frame, size)[0]
        elif frame >= 0 and size:
            if not unit_first <= frame < unit_first + unit_frames:
                number = frame if per_unit == 1 else frame // per_unit
                unit_first = number * per_unit
                unit_frames = min(per_unit, count - unit_first)
                start, check = locate_unit(read, field, output, number, per_unit * size)
                unit = _checked_unit(read, shard, start, unit_frames * size, check, scratch)
                if not unit:
                    read.status = _DAMAGED
                    return 0
            source = unit + (frame - unit_first) * size
        copy(target, source, size, output.streaming)
        target += output.frame_stride
        used += size if source else 0
    return used


@callback(types.int64(pointer_to(GATHERING)))
def gather_rows(address: Any) -> int:
    """Runs `_gather` on each feature of each row that a record serves, and sums the results.

    `read_records` calls this by its address, so that two processes can compile the two at once.
    """
    job = carray(address, 1)[0]
    read = carray(pointer(job.read, READ), 1)[0]
    fields = carray(pointer(job.fields, FIELD), (job.num_records, job.num_features))
    outputs = carray(pointer(job.outputs, OUTPUT), job.num_features)
    rows = carray(pointer(job.rows, ROW), job.batch_size)
    frames = carray(pointer(job.frames, np.int64), (job.batch_size, job.steps))
    record, shard, scratch = job.record, job.shard, job.scratch
    used = 0
    for entry in range(read.first_row, read.last_row):
        for feature in range(job.num_features):
            field = fields[read.fields, feature]
            output = outputs[feature]
            used += _gather(read, field, output, rows[entry], frames, record, shard, scratch)
            if read.status != _DONE:
                return used
    return used
