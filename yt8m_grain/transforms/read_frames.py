"""The one reader: fetches the planned frames of each feature, whatever made the plan."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int64

from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.dataset.features import Feature, choose_features
from yt8m_grain.dataset.storage import Storage
from yt8m_grain.errors import DataError
from yt8m_grain.format.index import Numbers
from yt8m_grain.format.shard_writer import SEGMENT_FRAMES
from yt8m_grain.reading.reader import Target, Wanted
from yt8m_grain.runtime import buffers
from yt8m_grain.transforms.plan import (
    DEFAULT_RANGE,
    Batch,
    Phase,
    Plan,
    Transform,
    plan_of,
    range_key,
)


@dataclasses.dataclass(frozen=True)
class ReadFrames(Transform):
    """Adds each feature under its name, as `[B, T, width]` in its stored type, padded with 0.

    A per-video feature repeats on every real frame, and a string is an object array `[B]`. Each
    video is read at most once per batch.

    Args:
        dataset: The videos.
        feature_names: The features to read. The default is that of `DataConfig`.
        feature_dtypes: How each feature's bytes are read, as in `DataConfig`.
        adjacent: Whether features of one type are columns of one buffer, so that `ConcatFeatures`
            need not copy them.
        quantized_range: The range of the codes that were not stored with one. Codes whose range is
            not (-2, 2) come with it, under `NAME_range`, for `Dequantize`.
    """

    dataset: Dataset
    feature_names: Sequence[str] | None = None
    feature_dtypes: Sequence[str] | None = None
    adjacent: bool = True
    quantized_range: tuple[float, float] = DEFAULT_RANGE
    _features: list[Feature] = dataclasses.field(init=False, repr=False, compare=False)
    phase = Phase.HOST

    def __post_init__(self) -> None:
        features = choose_features(self.dataset, self.feature_names, self.feature_dtypes)
        object.__setattr__(self, "_features", features)

    def map(self, batch: Batch) -> Batch:
        plan = plan_of(batch)
        if plan.frames is None:
            raise DataError(
                "No frames are planned. Put PadFrames or SampleFrames before ReadFrames."
            )
        frames = np.ascontiguousarray(plan.frames)
        arrays = self._allocate(frames.shape)
        scaled = {f.name: f.width for f in self._features if f.quantized == "minmax"}
        stored = arrays | {
            n: buffers.empty((*frames.shape, w), np.uint8) for n, w in scaled.items()
        }
        storage = self.dataset.storage
        for home in dict.fromkeys(storage.home(feature.name) for feature in self._features):
            features = [f for f in self._features if storage.home(f.name) is home]
            targets = [Target(f.name, f.has_frames, stored[f.name]) for f in features]
            videos = storage.in_home(features[0].name, plan.videos)
            _read(home, plan._replace(videos=videos), frames, targets)
        for name in scaled:
            from yt8m_grain.transforms.value_kernel import restore_frames

            scales = storage.home(name).index.scales(name, storage.in_home(name, plan.videos))
            restore_frames(stored[name], frames, *scales, arrays[name])
        for feature in self._features:
            limits = feature.quantized or self.quantized_range
            may_be_empty = plan.stretched is not None and feature.name in self._sometimes_empty
            if feature.dtype == np.uint8 and (limits != DEFAULT_RANGE or may_be_empty):
                ranges = np.tile(np.array(limits, np.float32)[:, None], (len(frames), 1, 1))
                if may_be_empty:
                    ranges[storage.frame_counts(feature.name, plan.videos) == 0] = 0
                arrays[range_key(feature.name)] = ranges
        return {**batch, **arrays}

    @functools.cached_property
    def _sometimes_empty(self) -> set[str]:
        streams = [feature.name for feature in self._features if feature.has_frames]
        return {name for name in streams if not self.dataset.storage.frame_counts(name).all()}

    def _allocate(self, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        arrays = {f.name: np.empty(shape[0], object) for f in self._features if f.is_string}
        numeric = [feature for feature in self._features if not feature.is_string]
        if not (self.adjacent and len({feature.dtype for feature in numeric}) == 1):
            return arrays | {f.name: buffers.empty((*shape, f.width), f.dtype) for f in numeric}
        ends = list(itertools.accumulate(feature.width for feature in numeric))
        shared = buffers.empty((*shape, ends[-1]), numeric[0].dtype)
        return arrays | {f.name: shared[..., end - f.width : end] for f, end in zip(numeric, ends)}


def _read(
    storage: Storage, plan: Plan, frames: Int64[np.ndarray, "B T"], targets: list[Target]
) -> None:
    has_strings = any(target.array.dtype == object for target in targets)
    needed = (plan.videos if has_strings else frames[:, 0]) >= 0
    for target in () if needed.all() else targets:
        target.array[~needed] = b"" if target.array.dtype == object else 0
    rows, is_cut = needed.nonzero()[0], plan.starts is not None
    if is_cut and plan.stretched is None and _segment_records_serve(storage, targets):
        segments = _stored_segments(storage, plan.videos[rows], frames[rows])
        if (found := segments >= 0).any():
            storage.readers["segment"].gather(Wanted(rows[found], segments[found], frames), targets)
        rows = rows[~found]
    if len(rows):
        wanted = Wanted(rows, plan.videos[rows], frames, plan.stretched, will_return=is_cut)
        storage.readers["video"].gather(wanted, targets)


def _segment_records_serve(storage: Storage, targets: list[Target]) -> bool:
    videos, segments = (storage.readers[table].shards for table in ("video", "segment"))
    # A whole video from the cache is quicker than a segment from a bucket.
    is_nearer = videos.must_wait() or not segments.must_wait()
    return is_nearer and all(storage.index.has_field("segment", t.name) for t in targets)


def _stored_segments(
    storage: Storage, videos: Numbers, frames: Int64[np.ndarray, "R T"]
) -> Numbers:
    """For each row, a small stored record that holds all its frames, or -1."""
    lowest = np.where(frames < 0, frames[:, :1], frames).min(axis=1)
    earliest = frames.max(axis=1) - SEGMENT_FRAMES + 1
    segments = storage.index.find_segments(videos, earliest, lowest)
    if (missing := segments < 0).any():
        # A video that one row needs whole serves its other rows too.
        segments[np.isin(videos, videos[missing])] = -1
    return segments
