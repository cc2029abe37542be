"""The compiled arithmetic on frames and labels. It runs without the GIL."""

import numpy as np
from numba import types

from yt8m_grain.runtime.jit.compiling import array_of, helper, kernel
from yt8m_grain.runtime.jit.intrinsics import (
    LINE,
    address_of,
    copy,
    pointer,
    publish_writes,
    scale_codes,
)

_STREAMED_BYTES = 2**22
_LAYOUT = types.UniTuple(types.int64, 3)


@helper(fastmath={"reassoc"})
def _normalize(values: np.ndarray) -> None:
    # Reordering the sum lets it use SIMD. Float64 keeps the order from showing in the result.
    squares = 0.0
    for column in range(len(values)):
        squares += np.float64(values[column]) * np.float64(values[column])
    scale = np.float32(1 / np.sqrt(max(squares, 1e-12)))
    for column in range(len(values)):
        values[column] *= scale


@kernel(
    *(_LAYOUT, types.boolean, _LAYOUT, types.boolean, array_of(np.int64), types.int64),
    *(array_of(np.float32, 2), array_of(np.int64), array_of(np.float32, 2), types.boolean),
)
def map_frames(
    source: tuple[int, int, int],
    is_codes: bool,
    target: tuple[int, int, int],
    is_bfloat16: bool,
    counts: np.ndarray,
    length: int,
    terms: np.ndarray,
    edges: np.ndarray,
    scratch: np.ndarray,
    streaming: bool,
) -> None:
    """Computes the first `counts[row]` of each row's `length` frames, and zeroes the others.

    `source` (uint8 or float32) and `target` (float32 or bfloat16) are each an address, a row stride
    and a frame stride. With the four rows of `terms`, a code becomes `x * a + b`, and a float
    `(x - c - d) * a + b`. Then the columns between each pair of `edges` are given length 1.
    """
    width = terms.shape[1]
    size = width * (2 if is_bfloat16 else 4)
    scale = terms[0]
    offset = terms[1]
    coarse = terms[2]
    fine = terms[3]
    values = scratch[0]
    rounded = scratch[1].ctypes.data
    is_aligned = (target[0] | target[1] | target[2] | size) % LINE == 0
    is_plain = is_codes and len(edges) == 1 and not is_bfloat16
    for row in range(len(counts)):
        start = target[0] + row * target[1]
        count = max(0, min(counts[row], length))
        for frame in range(count):
            address = source[0] + row * source[1] + frame * source[2]
            if is_plain and is_aligned and streaming:  # The usual case needs no scratch memory.
                place = start + frame * target[2]
                scale_codes(place, address, width, scale.ctypes.data, offset.ctypes.data)
                continue
            if is_codes:
                codes = pointer(address, np.uint8)
                for column in range(width):
                    values[column] = np.float32(codes[column]) * scale[column] + offset[column]
            else:
                floats = pointer(address, np.float32)
                for column in range(width):
                    centred = floats[column] - coarse[column] - fine[column]
                    values[column] = centred * scale[column] + offset[column]
            for run in range(len(edges) - 1):
                _normalize(values[edges[run] : edges[run + 1]])
            result = values.ctypes.data
            if is_bfloat16:
                bits = pointer(result, np.uint32)
                halves = pointer(rounded, np.uint16)
                for column in range(width):
                    word = bits[column]
                    nearest_even = (word + 0x7FFF + ((word >> 16) & 1)) >> 16
                    is_nan = word & 0x7FFFFFFF > 0x7F800000
                    halves[column] = (word >> 16) & 0x8000 | 0x7FC0 if is_nan else nearest_even
                result = rounded
            copy(start + frame * target[2], result, size, streaming)
        copy(start + count * target[2], 0, (length - count) * size, streaming)
    publish_writes()


@kernel(
    *(array_of(np.uint8, 3), array_of(np.int64, 2, readonly=True)),
    *(array_of(np.float64), array_of(np.float64), array_of(np.float32, 3, "A")),
)
def restore_frames(
    codes: np.ndarray, frames: np.ndarray, lows: np.ndarray, steps: np.ndarray, target: np.ndarray
) -> None:
    """Decodes codes `[B, T, D]` that lie between each row's own extremes. Padding becomes 0."""
    for row in range(codes.shape[0]):
        for frame in range(codes.shape[1]):
            low, step = (lows[row], steps[row]) if frames[row, frame] >= 0 else (0.0, 0.0)
            for column in range(codes.shape[2]):
                target[row, frame, column] = codes[row, frame, column] * step + low


@kernel(
    *(array_of(np.int32, 2, "A", readonly=True), array_of(np.float32, 2, "A", readonly=True)),
    *(types.int64, types.float64, array_of(np.float32, 2)),
)
def dense_labels(
    classes: np.ndarray, scores: np.ndarray, padding_mark: int, on_padding: float, dense: np.ndarray
) -> bool:
    """Writes scores at each row's classes, and zeros elsewhere. False if a class is too large."""
    width = dense.shape[1]
    fits = True
    size = 4 * dense.size
    start = address_of(dense)
    # Only whole cache lines can be streamed.
    head = min(-start % 64, size)
    lines = (size - head) // 64 * 64
    for at, count in ((0, head), (head, lines), (head + lines, size - head - lines)):
        copy(start + at, 0, count, size >= _STREAMED_BYTES)
    publish_writes()
    for row in range(len(classes)):
        if classes[row, 0] == padding_mark:
            for column in range(width):
                dense[row, column] = on_padding
        for slot in range(classes.shape[1]):
            if classes[row, slot] >= width:
                fits = False
            elif classes[row, slot] >= 0:
                dense[row, classes[row, slot]] = scores[row, slot]
    return fits
