"""Which videos, segments and windows there are, and which of them comes at a position."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, Int64

from yt8m_grain.store.dataset import Dataset
from yt8m_grain.store.features import choose_features
from yt8m_grain.store.index import Numbers
from yt8m_grain.transforms import order
from yt8m_grain.transforms.plan import PLAN, Batch, Phase, Plan, Transform, plan_of


@dataclasses.dataclass(frozen=True)
class OrderRows(Transform):
    """Starts a batch from an array `[B]` of positions in the stream, where -1 is a padding row.

    Args:
        num_rows: The rows of one epoch.
        shuffle: Whether each epoch is a permutation that depends on `seed` and the epoch alone.
        seed: The seed of the order and of every row's random draws.
        groups: If set, rows are shuffled within this many runs, as with `shuffle_groups`.
    """

    num_rows: int
    shuffle: bool = False
    seed: int = 0
    groups: int | None = None
    phase = Phase.ROWS

    def map(self, positions: Int[np.ndarray, " B"]) -> Batch:
        positions = np.asarray(positions, np.int64)
        real = np.maximum(positions, 0)
        if self.shuffle and self.groups:
            rows = order.grouped_rows(real, self.num_rows, self.groups, self.seed)
        elif self.shuffle:
            rows = order.shuffled_rows(real, self.num_rows, self.seed)
        else:
            rows = real % self.num_rows
        seeds = order.derive(order.root_key(self.seed, order.DRAWS), real)
        return {PLAN: Plan(positions, seeds, np.where(positions < 0, -1, rows))}


@dataclasses.dataclass(frozen=True, eq=False)
class WholeVideos(Transform):
    """Makes each video one row, and adds `num_frames`, int32 `[B, 1]`.

    Args:
        dataset: The videos.
        feature_names: A video has as many frames as the shortest of these features.
        max_frames: The most frames that a video has.
        videos: The numbers of the videos to use, in order. The default is all of them.
    """

    dataset: Dataset
    _: dataclasses.KW_ONLY
    feature_names: Sequence[str] | None = None
    max_frames: int = 300
    videos: Int[np.ndarray, " videos"] | None = None
    _streams: list[str] = dataclasses.field(init=False, repr=False)
    phase = Phase.ROWS

    def __post_init__(self) -> None:
        features = choose_features(self.dataset, self.feature_names)
        object.__setattr__(self, "_streams", [f.name for f in features if f.has_frames])

    @property
    def num_rows(self) -> int:
        """The rows of one epoch, for `OrderRows`."""
        return len(self.dataset if self.videos is None else self.videos)

    def map(self, batch: Batch) -> Batch:
        plan = plan_of(batch)
        videos = self._videos(plan.rows)
        plan = plan._replace(videos=videos, first_frames=np.zeros_like(videos))
        return {**batch, PLAN: plan, "num_frames": self._lengths(videos).astype(np.int32)[:, None]}

    def row_counts(self) -> Int64[np.ndarray, " videos"]:
        """The rows that each video of the dataset has in one epoch."""
        counts = np.zeros(len(self.dataset), np.int64)
        counts[slice(None) if self.videos is None else self.videos] = self._chosen_counts()
        return counts

    def _chosen_counts(self) -> Numbers | int:
        return 1

    def _videos(self, places: Numbers) -> Numbers:
        if self.videos is None:
            return places
        return np.where(places < 0, -1, self.videos[places].astype(np.int64))

    def _lengths(self, videos: Numbers) -> Numbers:
        lengths = (videos >= 0) * (self.max_frames if self._streams else 1)
        for name in self._streams:
            np.minimum(lengths, self.dataset.storage.index.frame_counts(name, videos), out=lengths)
        return lengths


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class ExplodeSegments(WholeVideos):
    """Makes a row of each rated segment or each window, and adds `num_frames`, int32 `[B, 1]`.

    Before the video's start, frame 0 repeats. Frames past its end are not counted. The other
    arguments are those of `WholeVideos`.

    Args:
        segment_size: The frames of a segment or window.
        window_stride: If set, there is a row for every window, this many frames apart.
        context_frames: Extra frames on each side.
    """

    segment_size: int = 5
    window_stride: int | None = None
    context_frames: int = 0
    # The first row of each chosen video, and then the count of all rows.
    _bounds: Int64[np.ndarray, " videos"] = dataclasses.field(init=False, repr=False)
    phase = Phase.ROWS

    def __post_init__(self) -> None:
        super().__post_init__()
        videos = self._videos(np.arange(super().num_rows))
        if self.window_stride:
            counts = -(-self._lengths(videos) // self.window_stride)
        else:
            counts = self.dataset.storage.index.segments.spans(videos)[1]
        object.__setattr__(self, "_bounds", np.concatenate([[0], counts.cumsum()]))

    @property
    def num_rows(self) -> int:
        """The rows of one epoch, for `OrderRows`."""
        return int(self._bounds[-1])

    def _chosen_counts(self) -> Numbers:
        return np.diff(self._bounds)

    def map(self, batch: Batch) -> Batch:
        index, plan = self.dataset.storage.index, plan_of(batch)
        places, real = self._bounds.searchsorted(plan.rows, side="right") - 1, plan.rows >= 0
        videos, within = self._videos(places), plan.rows - self._bounds[places]
        if self.window_stride:
            starts = within * self.window_stride * real
            segments = index.find_segments(videos, starts, starts)
        else:
            segments = np.where(real, index.segments.spans(videos)[0] + within, -1)
            starts = index.segments.values[segments].astype(np.int64) * real
        counts = lengths = self._lengths(videos)
        first = starts - self.context_frames
        if self._streams:
            stop = np.minimum(starts + self.segment_size + self.context_frames, lengths)
            counts = np.maximum(stop - first, 0) * (lengths > 0)
        plan = plan._replace(videos=videos, starts=starts, segments=segments, first_frames=first)
        return {**batch, PLAN: plan, "num_frames": counts.astype(np.int32)[:, None]}


@dataclasses.dataclass(frozen=True)
class AddIds(Transform):
    """Adds `video_ids`, as bytes `[B, 1]`.

    For segments and windows they are `[B]`, beside `segment_start_times`, int32 `[B]`.

    Args:
        dataset: The videos.
    """

    dataset: Dataset
    phase = Phase.PLAN

    def map(self, batch: Batch) -> Batch:
        plan = plan_of(batch)
        ids = self.dataset.storage.index.ids(plan.videos)
        if plan.starts is None:
            return {**batch, "video_ids": ids[:, None]}
        return {**batch, "video_ids": ids, "segment_start_times": plan.starts.astype(np.int32)}
