"""The spread order of a video's frames, in which any neighbours cover the video evenly.

It sorts the frames by `frame * GOLDEN` modulo 2⁶⁴, which is the fractional part of the frame's
number times the golden ratio. A frame's place in that order is its *slot*.
"""

from typing import Any

import numpy as np
from jaxtyping import Int, Int64

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
TIME, SPREAD = FRAME_ORDERS = "time", "spread"


def _fibonacci(most: int) -> Int64[np.ndarray, " numbers"]:
    numbers = [1, 1]
    while numbers[-1] < most:
        numbers.append(numbers[-1] + numbers[-2])
    return np.array(numbers)


_FIBONACCI = _fibonacci(2**31)
# With a Fibonacci count of frames, the next in the order is always this far ahead, going round.
_STEPS = np.array([pow(int(a), -1, int(b)) for a, b in zip([1, *_FIBONACCI], _FIBONACCI)])


def wrap_sums(longest: int) -> Int64[np.ndarray, " sums"]:
    """The table that `slot_of` needs. It serves all videos of up to `longest` frames.

    Entry `n` is the sum of `floor(frame * GOLDEN / 2⁶⁴)` over the first `n` frames.
    """
    keys = np.arange(longest, dtype=np.uint64) * GOLDEN
    whole_parts = (keys[1:] < keys[:-1]).cumsum()
    return np.concatenate([[0, 0], whole_parts.cumsum()])


def slot_of(frame: Any, count: int, sums: Any) -> Any:
    """The slot of a frame among `count`, which is the count of the frames with a smaller key.

    With `w` for the whole part, frame `g` has the smaller key if `w(g) - w(frame) - w(g - frame)`
    is 1, and otherwise that is 0. This is its sum over all `g`.
    """
    whole_part = sums[frame + 1] - sums[frame]
    return sums[count] - sums[count - frame] + sums[frame + 1] + frame - count * whole_part


def slots(count: int) -> Int64[np.ndarray, " count"]:
    """The slot of each frame."""
    return slot_of(np.arange(count), count, wrap_sums(count))


def following(
    firsts: Int[np.ndarray, "B 1"], counts: Int[np.ndarray, "B 1"], wanted: int
) -> Int64[np.ndarray, "B wanted"]:
    """For each row of `counts` frames, the `wanted` frames of the order from its first one on.

    The order of fewer frames is that of the next Fibonacci count, with the others left out.
    No two of those are neighbours, so the next frame is at one of three distances.
    """
    nearest = _FIBONACCI.searchsorted(counts)
    frames = (firsts + np.arange(2 * wanted) * _STEPS[nearest]) % _FIBONACCI[nearest]
    exists = frames < counts
    is_taken = exists & (exists.cumsum(axis=1, dtype=np.int32) <= wanted)
    return frames[is_taken].reshape(len(counts), wanted)
