"""The mean and variance of each column, from parts that can be added in one stable pass."""

import dataclasses

import numpy as np

# Sums of this many float32 values are exact enough, and stay in cache. Their totals are float64.
_BLOCK_FRAMES = 128
_SAMPLED_BLOCKS = 32


@dataclasses.dataclass(frozen=True)
class Moments:
    count: int
    mean: np.ndarray
    squares: np.ndarray  # The sum of squared distances from the mean.

    @classmethod
    def of(cls, frames: np.ndarray, counts: np.ndarray) -> "Moments":
        """The moments of the first `counts [B]` frames of each row of `frames [B, T, D]`."""
        blocks = _real_blocks(frames, counts)
        width = frames.shape[-1]
        sums, squares = np.zeros((2, width))
        if not blocks:
            return cls(0, sums, squares)
        dtype = np.float64 if frames.dtype == np.float64 else np.float32
        origin: np.ndarray = _origin(blocks).astype(dtype)
        needs_shift = origin.any() or frames.dtype != dtype
        scratch = np.empty((_BLOCK_FRAMES, width), dtype)
        ones = np.ones(_BLOCK_FRAMES, dtype)
        for block in blocks:
            if needs_shift:
                block = np.subtract(block, origin, out=scratch[: len(block)], dtype=dtype)
            squares += np.einsum("ij,ij->j", block, block)
            sums += ones[: len(block)] @ block
        count = sum(map(len, blocks))
        return cls(count, origin + sums / count, squares - sums**2 / count)

    def __add__(self, other: "Moments") -> "Moments":
        """The moments of both parts together, by Chan's formula."""
        count = self.count + other.count
        gap = other.mean - self.mean
        share = other.count / max(count, 1)
        squares = self.squares + other.squares + gap**2 * self.count * share
        return Moments(count, self.mean + gap * share, squares)


def _real_blocks(frames: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    if (counts == frames.shape[1]).all():
        runs = [frames.reshape(-1, frames.shape[-1])]
    elif frames.shape[1] < _BLOCK_FRAMES // 2:
        runs = [frames[np.arange(frames.shape[1]) < counts[:, None]]]
    else:
        runs = [row[:count] for row, count in zip(frames, counts.tolist())]
    return [run[a : a + _BLOCK_FRAMES] for run in runs for a in range(0, len(run), _BLOCK_FRAMES)]


def _origin(blocks: list[np.ndarray]) -> np.ndarray:
    """Where to measure from, so that a large mean costs no precision. Zero spares a pass."""
    sampled = blocks[:: -(-len(blocks) // _SAMPLED_BLOCKS)]
    sample = np.concatenate([block[:: _BLOCK_FRAMES // 2] for block in sampled])
    mean = sample.mean(axis=0, dtype=np.float64)
    return mean * (mean**2 > 9 * sample.var(axis=0, dtype=np.float64)).any()
