"""The tables that tell the kernel what to read and where to put it."""

import enum

import numpy as np


class Status(enum.IntEnum):
    PENDING = 0
    DONE = 1
    UNREADABLE = 2
    DAMAGED = 3
    NO_SUCH_FRAME = 4


# What a field holds: a value for each frame, one vector that repeats on every frame, or a string.
FRAMES, VECTOR, STRING = range(3)

# One entry for each record.
READ = np.dtype(
    [
        ("offset", "i8"),  # Where it starts in its shard, not counting block headers.
        ("length", "i8"),
        ("digest", "u8"),
        ("memory", "i8"),  # The address of bytes that were fetched already, or 0 to read a file.
        ("descriptor", "i8"),  # The open file, or -1 to open `path` for this read alone.
        ("path", "i8"),  # The address of a C string.
        ("base", "i8"),  # The byte of the shard at which the file or the memory starts.
        ("verified", "i8"),  # Whether `memory` is the record itself, whole and checked.
        ("first_frame", "i8"),  # The frame of the video at which the record starts.
        ("first_row", "i8"),  # The range of the ROW table that the record serves.
        ("last_row", "i8"),
        ("status", "i8"),
    ]
)
# One entry for each feature of each record. `count` is its frames, or a string's bytes.
FIELD = np.dtype([("start", "i8"), ("count", "i8")])
# One entry for each row of the batch that is read. `stretched` is the length that every stream of
# its video is stretched to, or 0.
ROW = np.dtype([("number", "i8"), ("stretched", "i8")])
# One entry for each feature. A string's `address` is that of a table with an address for each row.
OUTPUT = np.dtype(
    [
        ("kind", "i8"),
        ("address", "i8"),
        ("row_stride", "i8"),
        ("frame_stride", "i8"),
        ("frame_bytes", "i8"),
        ("streaming", "?"),
    ],
    align=True,
)


def failed(reads: np.ndarray, which: np.ndarray) -> np.ndarray:
    """For each of `reads[which]`, whether its record could not be read or failed its check."""
    status = reads["status"][which]
    return (status == Status.UNREADABLE.value) | (status == Status.DAMAGED.value)
