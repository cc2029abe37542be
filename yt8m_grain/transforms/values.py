"""The transforms that give features their values. They take NumPy and JAX arrays alike."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Protocol

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from yt8m_grain.errors import DataError
from yt8m_grain.io import buffers
from yt8m_grain.transforms.arithmetic import Formula
from yt8m_grain.transforms.plan import Batch, Phase, Transform


@dataclasses.dataclass(frozen=True)
class ConcatFeatures(Transform):
    """Replaces features with `video_matrix`, `[B, T, sum of widths]`.

    Args:
        feature_names: The keys to concatenate, in order.
    """

    feature_names: Sequence[str]
    phase = Phase.HOST_OR_DEVICE

    def map(self, batch: Batch) -> Batch:
        rest = dict(batch)
        parts = [rest.pop(name) for name in self.feature_names]
        if len(parts) == 1:
            return {**rest, "video_matrix": parts[0]}
        if not isinstance(parts[0], np.ndarray):
            return {**rest, "video_matrix": jnp.concatenate(parts, axis=-1)}
        shape = (*parts[0].shape[:-1], sum(part.shape[-1] for part in parts))
        if _adjacent(parts):
            matrix = np.lib.stride_tricks.as_strided(parts[0], shape)
        else:
            matrix = np.concatenate(
                parts, axis=-1, out=buffers.empty(shape, np.result_type(*parts))
            )
        return {**rest, "video_matrix": matrix}


def _adjacent(parts: Sequence[np.ndarray]) -> bool:
    """Whether each part's columns follow the last one's, in one buffer."""
    return all(
        left.base is right.base is not None
        and (left.dtype, left.strides, left.shape[:-1])
        == (right.dtype, right.strides, right.shape[:-1])
        and left.ctypes.data + left.shape[-1] * left.strides[-1] == right.ctypes.data
        for left, right in itertools.pairwise(parts)
    )


@dataclasses.dataclass(frozen=True)
class Dequantize(Transform):
    """Turns integer codes `[B, T, D]` into floats, and zeroes what lies beyond `num_frames`.

    A code `q` becomes `q * (max - min) / 255 + (max - min) / 512 + min`. Floats are only cast.

    Args:
        min_quantized_value: The low end of the codes' range.
        max_quantized_value: The high end.
        dtype: The type of the result.
        key: The frames' key in the batch.
    """

    min_quantized_value: float = -2.0
    max_quantized_value: float = 2.0
    dtype: DTypeLike = "float32"
    key: str = "video_matrix"
    phase = Phase.HOST_OR_DEVICE

    def map(self, batch: Batch) -> Batch:
        frames, formula = batch[self.key], Formula()
        if frames.dtype == self.dtype:
            return batch
        if frames.dtype.kind in "iu":
            span = self.max_quantized_value - self.min_quantized_value
            formula = Formula(span / 255, span / 512 + self.min_quantized_value)
        return {**batch, self.key: formula.apply(frames, batch["num_frames"], self.dtype)}


@dataclasses.dataclass(frozen=True)
class L2Normalize(Transform):
    """Gives each real frame of `[B, T, D]` length 1.

    Args:
        sizes: If set, each run of this many columns is normalized by itself.
        dtype: The type of the result.
        key: The frames' key in the batch.
    """

    sizes: Sequence[int] | None = None
    dtype: DTypeLike = "float32"
    key: str = "video_matrix"
    phase = Phase.HOST_OR_DEVICE

    def map(self, batch: Batch) -> Batch:
        frames = batch[self.key]
        formula = Formula(unit_sizes=self.sizes or frames.shape[-1:])
        return {**batch, self.key: formula.apply(frames, batch["num_frames"], self.dtype)}


class _Moments(Protocol):
    @property
    def mean(self) -> np.ndarray: ...

    @property
    def variance(self) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Standardize(Transform):
    """Gives each column of `[B, T, D]` mean 0 and variance 1, and leaves padding at zero.

    A constant column becomes 0.

    Args:
        statistics: The result of `statistics.compute`, or anything with a `mean` and a `variance`.
        key: The frames' key in the batch.
    """

    statistics: _Moments
    key: str = "video_matrix"
    phase = Phase.HOST_OR_DEVICE

    def map(self, batch: Batch) -> Batch:
        frames = batch[self.key]
        mean, variance = np.asarray(self.statistics.mean), np.asarray(self.statistics.variance)
        if frames.shape[-1:] != mean.shape or frames.dtype.kind in "iu":
            raise DataError(
                f"Standardize has statistics of {len(mean)} float columns, but {self.key} is "
                f"{frames.dtype}{list(frames.shape)}. Compute them with the same features, and "
                "dequantize first."
            )
        # In two parts, because float32 alone rounds a large mean by more than a small spread.
        coarse, scale = mean.astype(np.float32), 1 / np.sqrt(np.where(variance > 0, variance, 1))
        formula = Formula(scale, coarse=coarse, fine=mean - coarse)
        return {**batch, self.key: formula.apply(frames, batch["num_frames"], frames.dtype)}
