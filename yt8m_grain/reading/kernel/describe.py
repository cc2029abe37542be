"""Compiled code that fills the tables of `tables.py` from the columns of the index."""

import numpy as np

from yt8m_grain.reading.kernel.tables import FIELD, READ, ROW
from yt8m_grain.runtime.jit.compiling import array_of, helper, kernel
from yt8m_grain.runtime.jit.intrinsics import pointer

_NUMBERS = array_of(np.int64, layout="A", readonly=True)


@helper
def _entry(address: int, item_bytes: int, number: int) -> int:
    """An entry of a column of unsigned integers. A column with the address 0 is all zero."""
    if not address:
        return 0
    if item_bytes == 1:
        return np.int64(pointer(address, np.uint8)[number]).item()
    if item_bytes == 2:
        return np.int64(pointer(address, np.uint16)[number]).item()
    if item_bytes == 4:
        return np.int64(pointer(address, np.uint32)[number]).item()
    return pointer(address, np.int64)[number]


@kernel(
    *(_NUMBERS, _NUMBERS, _NUMBERS, array_of(np.int64, 2)),
    *(array_of(READ), array_of(FIELD, 2), array_of(ROW)),
)
def describe(
    wanted_rows: np.ndarray,
    records: np.ndarray,
    by_record: np.ndarray,
    columns: np.ndarray,
    reads: np.ndarray,
    fields: np.ndarray,
    rows: np.ndarray,
) -> tuple[int, int]:
    """Fills zeroed tables with one read for each distinct record. `by_record` sorts the records.

    `columns` has the address and the item size of the records' offsets, sizes, check bytes,
    digests, stored digests and first frames. Then come each feature's starts, counts, first checks,
    pitches and starts of slots.

    Returns:
        The count of the reads, and the size of the largest.
    """
    count, largest = 0, 0
    for entry in range(len(by_record)):
        record = records[by_record[entry]]
        rows[entry].number = wanted_rows[by_record[entry]]
        if not count or reads[count - 1].record != record:
            read = reads[count]
            read.record, read.fields, read.first_row = record, count, entry
            read.offset = _entry(columns[0, 0], columns[0, 1], record)
            read.length = _entry(columns[1, 0], columns[1, 1], record)
            read.check_bytes = _entry(columns[2, 0], columns[2, 1], record)
            read.digest = _entry(columns[3, 0], columns[3, 1], record)
            read.stored_digest = _entry(columns[4, 0], columns[4, 1], record)
            if not read.stored_digest:
                read.stored_digest = read.digest
            read.first_frame = _entry(columns[5, 0], columns[5, 1], record)
            for feature in range(fields.shape[1]):
                field = fields[count, feature]
                at = 6 + 5 * feature
                field.start = _entry(columns[at, 0], columns[at, 1], record)
                field.count = _entry(columns[at + 1, 0], columns[at + 1, 1], record)
                field.first_check = _entry(columns[at + 2, 0], columns[at + 2, 1], record)
                field.pitch = _entry(columns[at + 3, 0], columns[at + 3, 1], record)
                if field.pitch:
                    field.start = _entry(columns[at + 4, 0], columns[at + 4, 1], record)
            count = count + 1
            largest = max(largest, read.length + read.check_bytes)
        reads[count - 1].last_row = entry + 1
    return count, largest
