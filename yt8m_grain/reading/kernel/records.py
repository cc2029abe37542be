"""The compiled reader: brings each record of a batch and has it gathered, without the GIL."""

import numpy as np
from numba import types

from yt8m_grain.reading.kernel.file_io import RECORD_START, major_faults, read_memory
from yt8m_grain.reading.kernel.tables import (
    GATHERING,
    PLACE,
    RANGE,
    READ,
    FileReads,
    SourceKind,
    Status,
)
from yt8m_grain.runtime.jit import xxh3
from yt8m_grain.runtime.jit.compiling import array_of, kernel
from yt8m_grain.runtime.jit.intrinsics import address_of, call, publish_writes

_DONE, _UNREADABLE, _DAMAGED = map(int, [Status.DONE, Status.UNREADABLE, Status.DAMAGED])
_NOWHERE, _MAPPED = int(SourceKind.NOWHERE), int(SourceKind.MAPPED)
_SECRET = xxh3.SECRET
_NO_FILES, _WHILE_QUICK, _ALL_FILES = map(int, FileReads)
# A mapping is cold if the disk had to bring this many pages, plus one for every four records.
_COLD_FAULTS = 8
_RECORDS_PER_LOOK = 32
_READ_BYTES = READ.itemsize


@kernel(
    *(array_of(READ), array_of(np.int64), array_of(RANGE), array_of(PLACE), array_of(GATHERING)),
    *(array_of(np.int64, 3), array_of(np.uint8), *[types.int64] * 4),
)
def read_records(
    reads: np.ndarray,
    chosen: np.ndarray,
    ranges: np.ndarray,
    places: np.ndarray,
    gathering: np.ndarray,
    traffic: np.ndarray,
    memory: np.ndarray,
    gatherer: int,
    file_reader: int,
    files: int,
    quick_nanoseconds: int,
) -> tuple[int, int, bool]:
    """Does the `chosen` of `reads` and sets their status. `tables.py` describes the tables.

    It adds the bytes that it reads and uses to `traffic[origin, is_cached]`. `gatherer` and
    `file_reader` are the addresses of `gather_rows` and `read_ranges`. `files` is one of
    `FileReads`, and a read is slow if it takes over `quick_nanoseconds` plus one for each byte.

    Returns:
        The count of the reads that succeeded, that of the slow ones, and whether it stopped early
        because a mapping turned out to be cold.
    """
    scratch = address_of(memory)
    job = gathering[0]
    job.scratch = scratch
    succeeded = 0
    slow = 0
    is_cold = False
    faults = major_faults(scratch)
    for done in range(len(chosen)):
        read = reads[chosen[done]]
        place = places[read.first_range]
        if files == _WHILE_QUICK and slow >= 3 and 8 * slow >= done:
            files = _NO_FILES
        is_allowed = files == _ALL_FILES or (files == _WHILE_QUICK and not place.is_direct)
        is_absent = place.origin == _NOWHERE or not (place.memory or is_allowed)
        if is_absent and not read.verified:
            continue
        address = address_of(reads) + chosen[done] * _READ_BYTES
        brought, used = 0, 0
        record = read.verified
        # The frames of a record that is in memory as one range are copied and checked one by one.
        is_in_place = read.by_frames and place.memory and read.last_range - read.first_range == 1
        shard = place.memory - place.base if is_in_place else 0
        read.status = _DONE
        if place.size and ranges[read.last_range - 1].file_stop > place.base + place.size:
            read.status = _UNREADABLE
        elif not (record or shard):
            for part in range(read.first_range, read.last_range):
                start = ranges[part].start
                size = ranges[part].stop - start
                brought += size
                if place.memory:
                    source = places[part].memory - places[part].base
                    read_memory(source, read.offset + start, size, scratch + RECORD_START + start)
            if not place.memory:
                tables = address, address_of(ranges), address_of(places), scratch
                slow += call(file_reader, tables) > quick_nanoseconds + brought
            if read.status == _DONE and not read.by_frames:
                record = scratch + RECORD_START
                if xxh3.digest(record, read.length, _SECRET.ctypes.data) != read.stored_digest:
                    read.status = _DAMAGED
        if read.status == _DONE:
            job.read, job.record, job.shard = address, record, shard
            used = call(gatherer, (address_of(gathering),))
        succeeded += read.status == _DONE
        if shard:
            only = ranges[read.first_range]
            brought = used if place.origin == _MAPPED else only.stop - only.start
        traffic[place.origin, place.is_cached, 0] += brought
        traffic[place.origin, place.is_cached, 1] += used

        # Asking for the faults takes a system call, so it is done ever more rarely.
        is_due = done & (done + 1) == 0 or done % _RECORDS_PER_LOOK == 0
        if (
            is_due
            and place.origin == _MAPPED
            and major_faults(scratch) - faults > _COLD_FAULTS + done // 4
        ):
            is_cold = True
            break
    publish_writes()
    return succeeded, slow, is_cold
