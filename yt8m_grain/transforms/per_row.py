"""A user's function of one row, with randomness that is the same on any number of hosts."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from yt8m_grain.errors import DataError
from yt8m_grain.runtime import buffers
from yt8m_grain.transforms import order
from yt8m_grain.transforms.plan import PLAN, Batch, Phase, Transform, plan_of

# Far above any frame count, so that these draws are not SampleFrames' own.
_DRAW, _NEXT_KEY = 2**62, 2**62 + 1


def draw_seeds(batch: Batch) -> tuple[np.ndarray, Batch]:
    """A 32-bit seed for each row, and the batch with new keys for the next random transform."""
    plan = plan_of(batch)
    following = plan._replace(seeds=order.derive(plan.seeds, _NEXT_KEY))
    return order.derive(plan.seeds, _DRAW) >> 32, {**batch, PLAN: following}


@dataclasses.dataclass(frozen=True)
class PerRow(Transform):
    """Calls `fn(row, seed)` on each real row, and stacks the entries that it returns.

    `row` has every key of the batch, without the batch axis. `seed` is a 32-bit integer that
    depends only on the config's seed and the row's position. Keys that `fn` does not return are
    kept. A padding row keeps its values, or is zero where a key is new or has changed shape.

    Args:
        fn: Returns a dict with the same keys and shapes for every row. If the types differ between
            rows, the batch gets one that holds them all.

    Example:
        >>> energy = PerRow(lambda row, seed: {"energy": (row["video_matrix"] ** 2).mean()})
        >>> next(iter(yt.load(yt.DataConfig("data/train", 4), transforms=[energy])))["energy"].shape
        (4,)
    """

    fn: Callable[[dict[str, Any], int], Mapping[str, Any]]
    phase = Phase.HOST

    def map(self, batch: Batch) -> Batch:
        seeds, batch = draw_seeds(batch)
        # The plan, and labels that are still sparse, are tuples.
        arrays = {key: value for key, value in batch.items() if not isinstance(value, tuple)}
        padding = plan_of(batch).positions < 0
        stacked: Batch = {}
        # A share that is all padding still has to come out in the same shapes.
        for row in np.flatnonzero(~padding).tolist() or [0]:
            result = self.fn({key: array[row] for key, array in arrays.items()}, int(seeds[row]))
            if not isinstance(result, Mapping):
                raise DataError(
                    f"PerRow's function returned {type(result)}. Return a dict of arrays."
                )
            stacked = stacked or {key: _room(value, len(seeds)) for key, value in result.items()}
            _store(result, stacked, row)
        for key, array in stacked.items():
            if key in arrays and arrays[key].shape == array.shape:
                array[padding] = arrays[key][padding]
            else:
                array[padding] = b"" if array.dtype == object else 0
        return {**batch, **stacked}


def _store(result: Mapping[str, Any], stacked: Batch, row: int) -> None:
    """Puts one row's values into the arrays, and widens an array whose type cannot hold them."""
    shapes = {key: np.shape(value) for key, value in result.items()}
    first = {key: array.shape[1:] for key, array in stacked.items()}
    if shapes != first:
        raise DataError(
            f"PerRow's function returned {first} for one row and {shapes} for another. Return the "
            "same keys and shapes for every row."
        )
    for key, value in result.items():
        dtype = _common_type(stacked[key].dtype, value)
        if dtype != stacked[key].dtype:
            with np.errstate(invalid="ignore"):  # The rows still to come hold anything.
                stacked[key] = stacked[key].astype(dtype)
        stacked[key][row] = value


def _common_type(dtype: np.dtype, value: Any) -> np.dtype:
    """A type that holds both. Python's own numbers widen an array only if they must."""
    if type(value) in (int, float) and dtype.kind == "f":
        return dtype
    is_int = type(value) is int
    other = np.min_scalar_type(value) if is_int else np.asarray(value).dtype
    fits_int64 = is_int and dtype == np.int64 and abs(value) < 2**63
    if fits_int64 or np.can_cast(other, dtype):
        return dtype
    return np.dtype(object) if other.kind in "OSU" else np.result_type(dtype, other)


def _room(value: Any, rows: int) -> np.ndarray:
    """An empty array for this many values like this one."""
    array = np.asarray(value)
    shape = (rows, *array.shape)
    if array.dtype.kind in "OSU":
        return np.empty(shape, object)
    return buffers.empty(shape, array.dtype)
