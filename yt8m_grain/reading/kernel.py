"""The compiled reader: reads records, checks them, and gathers their frames, without the GIL."""

import os
import time

import numpy as np
from numba import types

from yt8m_grain.format.riegeli import BLOCK_BYTES, BLOCK_HEADER, byte_range
from yt8m_grain.reading.tasks import FRAMES, STRING, Status
from yt8m_grain.runtime import xxh3
from yt8m_grain.runtime.compiling import copy, helper, kernel, libc, pointer, publish_writes

_open = libc("open", types.intc, types.int64, types.intc)
_close = libc("close", types.intc, types.intc)
_preadv = libc("preadv", types.int64, types.intc, types.int64, types.intc, types.int64)
_clock_gettime = libc("clock_gettime", types.intc, types.intc, types.int64)
_fadvise = libc("posix_fadvise", types.intc, types.intc, types.int64, types.int64, types.intc)
_byte_range = helper(byte_range)

# This is 0 where there is no posix_fadvise, as on macOS.
WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", 0)
_OPEN_FLAGS, _CLOCK = os.O_RDONLY | os.O_CLOEXEC, time.CLOCK_MONOTONIC
_DONE, _UNREADABLE, _DAMAGED, _NO_SUCH_FRAME = map(int, list(Status)[1:])
_MAX_VECTORS = 256
# The scratch memory holds the I/O vectors, a place to drop block headers, and then one record.
_DROPPED = 16 * _MAX_VECTORS
RECORD_START = _DROPPED + 64
# The page cache usually serves a read within the first time, and nearly always within the second,
# plus 1 ns per byte. A fast disk is between the two.
CACHED_NANOSECONDS, SLOW_NANOSECONDS = 12_000, 60_000


@helper
def _now(scratch: int) -> int:
    _clock_gettime(_CLOCK, scratch)
    parts = pointer(scratch, np.int64)
    return parts[0] * 10**9 + parts[1]


@helper
def _fetch(descriptor: int, memory: int, base: int, offset: int, size: int, scratch: int) -> bool:
    """Puts a record into the scratch memory, less the block headers that interrupt it.

    The shard's bytes from `base` on are at the address `memory` or, if that is 0, in an open file.
    """
    vectors, failures = pointer(scratch, np.int64), 0
    place, end = _byte_range(offset, size)
    while place < end and failures < 3:  # A signal can interrupt a read, or cut it short.
        count, at = 0, place
        while at < end and count < _MAX_VECTORS:
            block, within = at // BLOCK_BYTES, at % BLOCK_BYTES
            target, length = scratch + _DROPPED, BLOCK_HEADER - within
            if length <= 0:
                target = scratch + RECORD_START + at - (block + 1) * BLOCK_HEADER - offset
                length = min(BLOCK_BYTES - within, end - at)
            if memory:
                copy(target, memory + at - base, length, False)
            vectors[2 * count], vectors[2 * count + 1] = target, length
            count, at = count + 1, at + length
        arrived = at - place if memory else _preadv(descriptor, scratch, count, place - base)
        place, failures = place + max(arrived, 0), failures + (arrived <= 0)
    return place == end


@kernel
def read_ahead(reads: np.ndarray, chosen: np.ndarray, clock: np.ndarray) -> None:
    """Has the system start these reads. It gives up on a mount that makes it wait."""
    scratch: int = np.int64(clock.ctypes.data).item()
    deadline = _now(scratch) + 100 * SLOW_NANOSECONDS
    for number in chosen:
        read = reads[number]
        start, stop = _byte_range(read.offset, read.length)
        _fadvise(read.descriptor, start - read.base, stop - start, WILL_NEED)
        deadline += SLOW_NANOSECONDS + stop - start
        if _now(scratch) > deadline:
            break


@kernel
def read_records(
    reads: np.ndarray,
    chosen: np.ndarray,
    fields: np.ndarray,
    outputs: np.ndarray,
    rows: np.ndarray,
    frames: np.ndarray,
    scratch: int,
    secret: int,
    patience: int,
) -> int:
    """Does the `chosen` of `reads` and sets their status. `reads.py` describes the tables.

    Returns the count of slow reads. Unless `patience` is 0, it returns as soon as many take over
    that many nanoseconds, and leaves the rest pending.
    """
    slow, length = 0, frames.shape[1]
    for done in range(len(chosen)):
        if patience and slow >= 3 and 8 * slow >= done:
            break
        number = chosen[done]
        read, record = reads[number], scratch + RECORD_START
        if read.verified:
            record = read.memory
        else:
            started, descriptor = _now(scratch), read.descriptor
            opens = descriptor < 0 and not read.memory
            if opens:
                descriptor = _open(read.path, _OPEN_FLAGS)
            whole = _fetch(descriptor, read.memory, read.base, read.offset, read.length, scratch)
            if opens and descriptor >= 0:
                _close(descriptor)
            slow += _now(scratch) - started > (patience or SLOW_NANOSECONDS) + read.length
            if not whole or xxh3.digest(record, read.length, secret) != read.digest:
                read.status = _DAMAGED if whole else _UNREADABLE
                continue
        read.status = _DONE
        for place in range(read.first_row, read.last_row):
            row, stretched = rows[place].number, rows[place].stretched
            for feature in range(len(outputs)):
                output, field = outputs[feature], fields[feature, number]
                size, target = output.frame_bytes, output.address + row * output.row_stride
                if output.kind == STRING:
                    size, target = field.count, pointer(output.address, np.int64)[row]
                for step in range(1 if output.kind == STRING else length):
                    frame = 0 if output.kind == STRING else frames[row, step]
                    source, is_real = field.start, frame >= 0
                    if is_real and output.kind == FRAMES:
                        if stretched:
                            frame, is_real = frame * field.count // stretched, field.count > 0
                        frame -= read.first_frame
                        source += frame * size
                        if is_real and not 0 <= frame < field.count:
                            read.status, is_real = _NO_SUCH_FRAME, False
                    if is_real and source + size > read.length:
                        read.status, is_real = _DAMAGED, False
                    copy(target, record + source if is_real else 0, size, output.streaming)
                    target += output.frame_stride
    publish_writes()
    return slow
