"""Things to do with the batches that `load` yields."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import grain
import jax
import numpy as np
from jax.experimental import multihost_utils

from yt8m_grain.errors import DataError
from yt8m_grain.loading.pipeline import pipeline_of
from yt8m_grain.loading.stream import ENDLESS, Stream
from yt8m_grain.transforms.plan import Batch, StridedStarts


def real_rows(batch: Mapping[str, Any]) -> Any:
    """Bool `[B]`, false on padding rows. Works under `jit`."""
    return batch["labels"].min(axis=1) >= 0


def to_host(array: Any) -> np.ndarray:
    """The whole array in NumPy. If it spans hosts, every host must make this call."""
    if isinstance(array, jax.Array) and not array.is_fully_addressable:
        return multihost_utils.process_allgather(array, tiled=True)
    return np.asarray(array)


def collect(batches: grain.IterDataset[Batch]) -> dict[str, np.ndarray]:
    """Reads all the rows of a finite `load` into memory.

    Args:
        batches: What `load` returned, or a Grain dataset that maps it.

    Returns:
        One NumPy array `[rows, ...]` for each key, without the padding rows.

    Example:
        >>> yt.collect(yt.load(yt.DataConfig("data/train", 16, feature_names=[])))["labels"].shape
        (24, 3862)
    """
    stream = pipeline_of(batches).stream
    if stream.length == ENDLESS:
        raise DataError("These batches never end. Set num_epochs, or is_training=False.")
    most = min(stream.length, len(stream.steps(0)) * stream.batch_size)
    arrays: dict[str, np.ndarray] = {}
    count, iterator = 0, iter(batches)
    for batch in iterator:
        if not isinstance(batch, Mapping):
            raise DataError(f"A batch is a {type(batch)}. Map each batch to a dict of arrays.")
        real = _real_rows_of_last(batch, iterator.get_state(), stream)
        for key, value in batch.items():
            rows = to_host(value)
            if rows.shape[:1] != real.shape:
                raise DataError(
                    f"batch[{key!r}] has shape {rows.shape}. To be collected, it needs all "
                    f"{len(real)} rows of the global batch."
                )
            if key not in arrays:
                arrays[key] = np.empty((most, *rows.shape[1:]), rows.dtype)
            elif not np.can_cast(rows.dtype, arrays[key].dtype):
                arrays[key] = arrays[key].astype(np.result_type(rows, arrays[key]))
            arrays[key][count : count + real.sum()] = rows if real.all() else rows[real]
        count += real.sum()
    return {key: array[:count] for key, array in arrays.items()}


def _real_rows_of_last(batch: Mapping[str, Any], state: object, stream: Stream) -> np.ndarray:
    """By position, since a transform may have changed the labels of padding rows."""
    while isinstance(state, Mapping) and "position" not in state:
        state = next((value for value in state.values() if isinstance(value, Mapping)), None)
    if not isinstance(state, Mapping):
        return to_host(real_rows(batch))
    return stream.batch((state["position"] - 1) // stream.batch_size * stream.batch_size) >= 0


def merge_windows(
    batches: Iterable[Mapping[str, Any]],
    key: str = "video_matrix",
    *,
    context_frames: int = 0,
    per_frame: bool = True,
) -> Iterator[tuple[bytes, np.ndarray]]:
    """The inverse of `window_stride`: each video's id, and its sequence of `batch[key]`.

    The batches must be unshuffled and unsampled, with `include_video_id`. With `per_frame`,
    `batch[key]` is `[B, T, ...]` and a sequence is `[frames, ...]`: context and padding are
    trimmed, and where windows overlap the earlier one counts. Without it, `batch[key]` is
    `[B, ...]` and a sequence is `[windows, ...]`.
    """
    video, last_start, covered = b"", 0, 0
    pieces: list[np.ndarray] = []
    for identity, start, count, values in _windows(batches, key):
        if start == 0:
            if pieces:
                yield video, np.concatenate(pieces)
            video, pieces, covered = identity, [], 0
        elif identity != video or start <= last_start:
            raise DataError(f"The windows of {identity!r} are out of order. Set shuffle=False.")
        last_start = start
        if not per_frame:
            pieces.append(values[None].copy())
            continue
        if start > covered:
            raise DataError(
                f"No window holds frames {covered} to {start - 1} of {identity!r}. Use a "
                "window_stride of at most segment_size, or per_frame=False."
            )
        stop = min(count, len(values) - context_frames)
        pieces.append(values[context_frames + covered - start : stop].copy())
        covered += len(pieces[-1])
    if pieces:
        yield video, np.concatenate(pieces)


def _windows(batches: Iterable[Mapping[str, Any]], key: str) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        if "segment_start_times" not in batch or "video_ids" not in batch:
            raise DataError("Merging needs ids: load with window_stride and include_video_id.")
        if isinstance(batch["segment_start_times"], StridedStarts):
            raise DataError(
                "These windows skip frames, so they cannot be merged. Unset frame_stride."
            )
        counts, values = to_host(batch["num_frames"]).ravel(), to_host(batch[key])
        rows = zip(
            batch["video_ids"], batch["segment_start_times"].tolist(), counts.tolist(), values
        )
        yield from (row for row in rows if row[0])
