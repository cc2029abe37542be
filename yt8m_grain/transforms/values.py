"""The transforms that give features their values. They take NumPy and JAX arrays alike.

They also take one record, as `Dataset` and `decode_record` give it, which has no `num_frames`.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Protocol

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from yt8m_grain.dataset.releases import CODE_RANGE
from yt8m_grain.errors import DataError
from yt8m_grain.format.record import Codes
from yt8m_grain.runtime import buffers
from yt8m_grain.transforms.arithmetic import Formula, Frames
from yt8m_grain.transforms.plan import Batch, Phase, Transform, range_key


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
        ranges = [rest.pop(range_key(name), None) for name in self.feature_names]
        if any(limits is not None for limits in ranges):
            rest[range_key("video_matrix")] = _range_of_each_column(parts, ranges)
        if len(parts) == 1:
            return {**rest, "video_matrix": parts[0]}
        self._check_alike(parts)
        if not isinstance(parts[0], np.ndarray):
            return {**rest, "video_matrix": jnp.concatenate(parts, axis=-1)}
        shape = (*parts[0].shape[:-1], sum(part.shape[-1] for part in parts))
        if _adjacent(parts):
            matrix = np.lib.stride_tricks.as_strided(parts[0], shape)
        else:
            matrix = np.concatenate(
                parts, axis=-1, out=buffers.empty(shape, np.result_type(*parts))
            )
        if isinstance(parts[0], Codes):
            matrix = Codes.of(matrix, _range_of(parts[0]))
        return {**rest, "video_matrix": matrix}

    def _check_alike(self, parts: list[Frames]) -> None:
        if len({part.shape[:-1] for part in parts}) > 1:
            shapes = {name: part.shape for name, part in zip(self.feature_names, parts)}
            raise DataError(
                f"The features have the shapes {shapes}. Cut them to the same count of frames "
                "first, as load does."
            )
        if len({part.dtype == np.uint8 and _range_of(part) for part in parts}) > 1:
            raise DataError(
                f"{list(self.feature_names)} are not all codes of one range. Put "
                "Dequantize(key=NAME) for each of them before ConcatFeatures."
            )


def _range_of_each_column(parts: list[Frames], ranges: list[Frames | None]) -> Frames:
    xp = np if isinstance(parts[0], np.ndarray) else jnp
    default = np.array(CODE_RANGE, np.float32)[:, None]
    columns = [
        xp.broadcast_to(default if limits is None else limits, (len(part), 2, part.shape[-1]))
        for part, limits in zip(parts, ranges)
    ]
    return xp.concatenate(columns, axis=-1)


def _adjacent(parts: Sequence[np.ndarray]) -> bool:
    """Whether each part's columns follow the last one's, in one buffer."""
    for left, right in itertools.pairwise(parts):
        shares_buffer = left.base is not None and left.base is right.base
        is_alike = left.dtype == right.dtype and left.strides == right.strides
        has_same_rows = left.shape[:-1] == right.shape[:-1]
        end = left.ctypes.data + left.shape[-1] * left.strides[-1]
        if not (shares_buffer and is_alike and has_same_rows and end == right.ctypes.data):
            return False
    return True


@dataclasses.dataclass(frozen=True)
class Dequantize(Transform):
    """Turns integer codes `[B, T, D]` into floats, and zeroes what lies beyond `num_frames`.

    A code `q` becomes `q * (max - min) / 255 + (max - min) / 512 + min`. Floats are only cast.
    Without a range, it uses the one that the codes carry, which is (-2, 2) if the batch has none.

    Args:
        min_quantized_value: The low end of the codes' range.
        max_quantized_value: The high end.
        dtype: The type of the result.
        key: The frames' key in the batch.
    """

    min_quantized_value: float | None = None
    max_quantized_value: float | None = None
    dtype: DTypeLike = "float32"
    key: str = "video_matrix"
    phase = Phase.HOST_OR_DEVICE

    def map(self, batch: Batch) -> Batch:
        frames = batch[self.key]
        formula = Formula()
        rest = dict(batch)
        if frames.dtype == self.dtype:
            return batch
        own = rest.pop(range_key(self.key), None)
        on_host = isinstance(frames, np.ndarray)
        if frames.dtype.kind in "iu":
            low, high = _range_of(frames)
            if own is not None:
                low, high = _widest(own) if on_host else (own[:, :1], own[:, 1:])
            low = low if self.min_quantized_value is None else self.min_quantized_value
            high = high if self.max_quantized_value is None else self.max_quantized_value
            formula = Formula((high - low) / 255, (high - low) / 512 + low)
        values = formula.apply(frames, batch.get("num_frames"), self.dtype)
        if own is not None:
            is_empty = own[:, :1] == own[:, 1:]
            if not on_host:
                values = jnp.where(is_empty, 0, values)
            for row in is_empty.any(axis=(1, 2)).nonzero()[0] if on_host else ():
                np.copyto(values[row], 0, where=is_empty[row], casting="unsafe")  # type: ignore[arg-type]
        return {**rest, self.key: values}


def dequantize(codes: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """`Dequantize`, for one stored array of any shape."""
    return Dequantize(*limits).map({"video_matrix": np.asarray(codes)})["video_matrix"]


def _range_of(codes: Frames) -> tuple[float, float]:
    """The range that a record's codes carry, or else the releases'."""
    return getattr(codes, "quantized", None) or CODE_RANGE


def _widest(ranges: np.ndarray) -> np.ndarray:
    """Each column's range, from a row in which its stream is not empty."""
    rows = (ranges[:, 1] - ranges[:, 0]).argmax(axis=0)
    return ranges[rows, :, np.arange(len(rows))].T.astype(np.float64)


@dataclasses.dataclass(frozen=True)
class CastToFloat32(Transform):
    """Turns float64, and integers that are not codes, into float32 of nearly the same value."""

    key: str
    phase = Phase.HOST

    def map(self, batch: Batch) -> Batch:
        changed = changed_by_float32(batch[self.key])
        if changed is not None:
            raise DataError(
                f"{self.key} has the value {changed}, which float32 would change by 0.5 or more. "
                "Name that field in side_features, where numbers keep their type, or store it with "
                "an offset subtracted."
            )
        return {**batch, self.key: batch[self.key].astype(np.float32)}


def changed_by_float32(values: np.ndarray) -> float | None:
    """One of the values that float32 would change by 0.5 or more, if there is any."""
    # Below this size, neighbouring float32s are at most 0.5 apart.
    if not values.size or -(2**23) < values.min() <= values.max() < 2**23:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        changed = values[abs(values.astype(np.float32) - values) >= 0.5]
    return changed[0].item() if len(changed) else None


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
        if frames.dtype.kind in "iu":
            raise DataError(
                f"L2Normalize was given {self.key} as {frames.dtype} codes, whose norm is not that "
                "of the values. Put Dequantize before it, or load floats."
            )
        formula = Formula(unit_sizes=self.sizes or frames.shape[-1:])
        return {**batch, self.key: formula.apply(frames, batch.get("num_frames"), self.dtype)}


class _MeanAndVariance(Protocol):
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

    statistics: _MeanAndVariance
    key: str = "video_matrix"
    phase = Phase.HOST_OR_DEVICE

    def map(self, batch: Batch) -> Batch:
        frames = batch[self.key]
        mean = np.asarray(self.statistics.mean)
        variance = np.asarray(self.statistics.variance)
        if frames.shape[-1:] != mean.shape or frames.dtype.kind in "iu":
            raise DataError(
                f"Standardize has statistics of {len(mean)} float columns, but {self.key} is "
                f"{frames.dtype}{list(frames.shape)}. Compute them with the same features, and "
                "dequantize first."
            )
        # In two parts, because float32 alone rounds a large mean by more than a small spread.
        coarse = mean.astype(np.float32)
        scale = 1 / np.sqrt(np.where(variance > 0, variance, 1))
        formula = Formula(scale, coarse=coarse, fine=mean - coarse)
        return {**batch, self.key: formula.apply(frames, batch.get("num_frames"), frames.dtype)}
