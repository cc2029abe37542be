"""The lengths that a batch can have, with `length_buckets`."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from yt8m_grain.transforms import WholeVideos

# Lengths are chosen from up to this many quantiles of the videos' lengths.
_CANDIDATES = 512


def settle(buckets: int | Sequence[int], rows: WholeVideos) -> list[int]:
    """The lengths in frames of the videos, ascending. The last is the most that a video has."""
    if isinstance(buckets, int):
        return _best_lengths(rows.frame_counts(), buckets, rows.max_frames)
    return sorted({min(length, rows.max_frames) for length in buckets} | {rows.max_frames})


def _best_lengths(frames: Int[np.ndarray, " videos"], count: int, last: int) -> list[int]:
    """Up to `count` lengths that end with `last`, and leave these videos the least padding."""
    frames = np.sort(frames)
    quantiles = frames[np.linspace(0, len(frames) - 1, _CANDIDATES).astype(np.int64)]
    candidates = np.unique(np.append(quantiles, last).clip(1))
    held = frames.searchsorted(candidates, side="right")
    # What a length costs for the videos that it holds, after the next shorter one.
    costs = (held[:, None] - held) * candidates[:, None].astype(np.float64)
    costs[np.triu_indices(len(candidates), 1)] = np.inf
    least = held * candidates.astype(np.float64)
    shorter = []
    for _ in range(min(count, len(candidates)) - 1):
        shorter.append((least + costs).argmin(axis=1))
        least = (least + costs).min(axis=1)
    chosen = [len(candidates) - 1]
    for before in reversed(shorter):
        chosen.append(before[chosen[-1]])
    return np.unique(candidates[chosen]).tolist()
