"""`DataConfig`: everything that decides which rows come, in what order and in what form."""

import dataclasses
import reprlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from numpy.typing import ArrayLike

from yt8m_grain.config import kinds, yaml_files
from yt8m_grain.config.fields import documented, refuse_unknown, setting
from yt8m_grain.dataset import releases
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError, without_secrets
from yt8m_grain.stores.files import PathLike
from yt8m_grain.tables.vocabulary import Vocabulary

Values = PathLike | ArrayLike

_CUT = "segment_labels", "window_stride", "num_windows"
# Each of these settings can have no effect without one of those beside it.
_NEEDS = {
    "frame_sampling": ("num_sample_frames",),
    "sample_random_frames": ("num_sample_frames",),
    "sample_seed": ("sample_ratio",),
    "segment_size": _CUT,
    "context_frames": _CUT,
    "include_video_labels": _CUT,
}
# Each of these settings contradicts all of those beside it.
_EXCLUDES = {
    "length_buckets": ("num_sample_frames", *_CUT),
    "num_windows": ("segment_labels", "window_stride"),
}
# Long lists are cut short, but not text, since a URL that is cut could keep a part of its secret.
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = sys.maxsize


@documented
@dataclasses.dataclass(frozen=True, repr=False)
class DataConfig:
    """The settings of one `load`.

    Values are checked and normalized here: lists become tuples, and text becomes the field's type.
    A list may be a comma-separated string. Use `dataclasses.replace` to change a config.

    Args:
        {fields}

    Example:
        >>> yt.DataConfig("data/train", 128, feature_names="rgb, audio").feature_names
        ('rgb', 'audio')
    """

    input_path: PathLike | Dataset | Sequence[PathLike | Dataset] = setting(
        kinds.INPUTS,
        dataclasses.MISSING,
        "A dataset's folder or URL, or a `Dataset`. A list or a glob of them is read as one.",
        "resolved",
    )
    global_batch_size: int = setting(
        kinds.COUNT,
        dataclasses.MISSING,
        "The rows per step, over all hosts. It must divide over the devices that split the batch.",
        "none",
    )
    _: dataclasses.KW_ONLY

    is_training: bool = setting(
        kinds.FLAG,
        False,
        "If true, the stream is endless and shuffled. If false, it is one pass in stored order.",
        "none",
    )
    shuffle: bool | None = setting(
        kinds.FLAG,
        None,
        "Whether each epoch is a new permutation of all rows. The default follows `is_training`.",
        "resolved",
    )
    num_epochs: int | None = setting(
        kinds.COUNT,
        None,
        "The passes over the data. The default is endless in training, and otherwise 1.",
        "none",
    )
    drop_remainder: bool = setting(
        kinds.FLAG, False, "Drops the last short batch instead of padding it.", "none"
    )
    seed: int = setting(kinds.SEED, 0, "The seed of the order and of every random draw.", "value")
    shuffle_groups: int | None = setting(
        kinds.COUNT,
        None,
        "Shuffles within this many parts of the data, so that each host reads only its own part. "
        "Set it to the most data-parallel devices that you will use.",
        "resolved",
    )
    repeats: int = setting(
        kinds.COUNT,
        1,
        "When shuffling, gives each row this many times in succession, with independent random "
        "draws, and reads its video once. It must divide `global_batch_size`.",
        "resolved",
    )

    feature_names: Sequence[str] | None = setting(
        kinds.many(kinds.NAME),
        None,
        "The features to load. The default is the frame features or, if there are none, the "
        "per-video vectors, widest first. `[]` gives labels only, and reads no record.",
        "resolved",
    )
    side_features: Mapping[str, int | None] | None = setting(
        kinds.LENGTHS,
        None,
        "Stored values that are not on the time axis, such as spans, tokens and captions, as "
        "`{name: length}`. Each is padded or cut to its length, and `None` means the longest.",
        "none",
    )
    extra_inputs: PathLike | Dataset | Sequence[PathLike | Dataset] | None = setting(
        kinds.INPUTS,
        None,
        "Other datasets, joined by id, whose fields can be named in `feature_names` and "
        "`side_features`.",
        "resolved",
    )
    feature_sizes: Sequence[int] | None = setting(
        kinds.many(kinds.COUNT),
        None,
        "Each feature's width. If given, it is checked against the data.",
        "none",
    )
    feature_sources: Sequence[str] | None = setting(
        kinds.many(kinds.choice("feature", "context")),
        None,
        "For each feature, `feature` or `context`. If given, it is checked against the data.",
        "none",
    )
    feature_dtypes: Sequence[str] | Mapping[str, str] | None = setting(
        kinds.DTYPES,
        None,
        "How each feature's bytes are read: `uint8` for codes, `int8` for a mask, or a type such "
        "as `float32` for packed numbers. As `{name: type}`, it can name side features too.",
        "none",
    )
    feature_from_bytes: Sequence[bool] | None = setting(
        kinds.many(kinds.FLAG),
        None,
        "Whether each feature is stored as bytes. If given, it is checked against the data.",
        "none",
    )
    min_quantized_value: float | None = setting(
        kinds.NUMBER, None, "The low end of the codes' range. A release's is -2.", "none"
    )
    max_quantized_value: float | None = setting(
        kinds.NUMBER, None, "The high end of the codes' range. A release's is 2.", "none"
    )
    input_per_feature_l2_norm: bool | None = setting(
        kinds.FLAG, None, "If true, gives each feature of each frame length 1.", "none"
    )
    dtype: str = setting(
        kinds.choice("float32", "bfloat16", "uint8"),
        "float32",
        "The features' type: `float32`, `bfloat16`, or `uint8` for the codes themselves.",
        "none",
    )
    concat_features: bool = setting(
        kinds.FLAG,
        True,
        "If false, each feature comes under its own name, and not in `video_matrix`.",
        "none",
    )
    label_field: str | None = setting(
        kinds.NAME,
        None,
        "Another stored list of integers with `label` in its name, to use as the labels.",
        "resolved",
    )
    num_classes: int | None = setting(
        kinds.COUNT, None, "The count of all the dataset's classes, even with `classes`.", "none"
    )
    classes: Sequence[int | str] | PathLike | None = setting(
        kinds.CLASSES,
        None,
        "The classes that become the columns of `labels`, in order: indices, names, or a table of "
        "them.",
        "resolved",
    )
    vocabulary: PathLike | Vocabulary | None = setting(
        kinds.VOCABULARY,
        None,
        "A file of class names or a `Vocabulary`, for choosing classes by name. The default is "
        "the one that the dataset keeps.",
        "none",
        per_host=True,
    )
    include_video_id: bool = setting(
        kinds.FLAG,
        False,
        "Adds `video_ids` and, for segments and windows, `segment_start_times`.",
        "none",
    )
    include_frame_numbers: bool = setting(
        kinds.FLAG,
        False,
        "Adds `frame_numbers`: the video's frame at each place of a row, or -1 for padding.",
        "none",
    )
    include_video_labels: bool = setting(
        kinds.FLAG, False, "Adds the video's own labels to its segments, as `video_labels`.", "none"
    )
    joins: Mapping[str, PathLike | tuple[Values, Values]] | None = setting(
        kinds.JOINS,
        None,
        "Adds your own rows of numbers, as `{key: (ids, values)}`, each an array or a file. A "
        "folder from `predict --scores` can take the place of a pair.",
        "none",
        per_host=True,
    )

    max_frames: int | Literal["auto"] | None = setting(
        kinds.FRAME_LIMIT,
        "auto",
        "Videos are cut to this many frames, and padded to it. `None` means the longest video.",
        "resolved",
    )
    length_buckets: int | Sequence[int] | None = setting(
        kinds.BUCKETS,
        None,
        "Puts videos of similar length into a batch, and pads it only to the next of these "
        "lengths. A number says how many lengths to choose. The last is always `max_frames`.",
        "resolved",
    )
    num_sample_frames: int | None = setting(
        kinds.COUNT, None, "Samples this many frames of each row instead of padding.", "value"
    )
    sample_random_frames: bool = setting(
        kinds.FLAG,
        True,
        "If true, frames are drawn with replacement. If false, they are a run from a random start.",
        "resolved",
    )
    frame_sampling: str | None = setting(
        kinds.choice("random", "run", "uniform", "jittered", "spread", "crop"),
        None,
        "How `num_sample_frames` are taken: `random`, `run`, `crop` (a padded run), "
        "`uniform` (evenly spaced), "
        "`jittered` (a random one from each equal part) or `spread` (nearly even, from a random "
        "frame on). The default follows `sample_random_frames`.",
        "resolved",
    )
    frame_stride: int | None = setting(
        kinds.COUNT, None, "Keeps only the frames of a row that are this many apart.", "resolved"
    )
    align_frames: str | None = setting(
        kinds.choice("cut", "stretch"),
        None,
        "For streams of unequal length: `cut` them to the shortest, or `stretch` them to the "
        "longest by repeating frames.",
        "resolved",
    )
    segment_labels: bool = setting(kinds.FLAG, False, "Makes a row of each rated segment.", "value")
    segment_size: int = setting(kinds.COUNT, 5, "The frames in a segment or window.", "value")
    window_stride: int | None = setting(
        kinds.COUNT,
        None,
        "Makes a row of every window, with starts this many frames apart.",
        "value",
    )
    num_windows: int | None = setting(
        kinds.COUNT, None, "Makes this many evenly spaced windows of each video.", "value"
    )
    context_frames: int = setting(
        kinds.whole(0), 0, "Extra frames on each side of a segment or window.", "value"
    )

    sample_ratio: float = setting(
        kinds.NUMBER,
        1.0,
        "Keeps about this share of the videos. A smaller sample is part of a larger one.",
        "value",
    )
    sample_seed: int = setting(kinds.SEED, 0, "The seed of that sample.", "value")
    num_folds: int | None = setting(
        kinds.COUNT, None, "Splits the videos into this many disjoint folds.", "value"
    )
    folds: Sequence[int] | None = setting(
        kinds.many(kinds.whole(0)), None, "The folds to keep, counted from 0.", "resolved"
    )
    include_ids: Sequence[str | bytes] | PathLike | None = setting(
        kinds.IDS,
        None,
        "Keeps only these videos: a list of ids, or a table, `.txt` or `.npy` file of them.",
        "resolved",
    )
    exclude_ids: Sequence[str | bytes] | PathLike | None = setting(
        kinds.IDS, None, "Leaves these videos out. It takes what `include_ids` takes.", "resolved"
    )
    require_classes: Sequence[int | str] | PathLike | None = setting(
        kinds.CLASSES,
        None,
        "Keeps the rows that have one of these labels or, with `segment_labels`, a rating of one. "
        "It takes what `classes` takes.",
        "resolved",
    )
    min_frames: int | None = setting(
        kinds.whole(0),
        None,
        "Keeps the videos that have at least this many frames, after `align_frames`.",
        "value",
    )

    class_balance: float | None = setting(
        kinds.NUMBER,
        None,
        "Samples rare classes more often. It is a power in (0, 1]: a row weighs the sum, over its "
        "classes, of `count ** -power`.",
        "resolved",
    )
    input_weights: Sequence[float] | None = setting(
        kinds.WEIGHTS,
        None,
        "The share of an epoch's rows that comes from each dataset of `input_path`.",
        "resolved",
    )
    video_weights: PathLike | tuple[Values, Values] | None = setting(
        kinds.PAIR,
        None,
        "A weight for each video: a table of ids and weights, or `(ids, values)`, each an array "
        "or a file.",
        "resolved",
    )

    accept: Sequence[str] = setting(
        kinds.ACCEPT,
        (),
        "Says that unusual data is meant, which lifts the refusal of it. Each such refusal names "
        "the word to list here.",
        "none",
        per_host=True,
    )

    cache_dir: PathLike | None = setting(
        kinds.NAME,
        None,
        "Where this host keeps what it has fetched from a bucket. The default is your cache "
        "folder. If it is set, a path on a mounted file system is cached too.",
        "none",
        per_host=True,
    )
    cache_bytes: int | None = setting(
        kinds.whole(0, 2**62),
        None,
        "The most that the cache may hold, or 0 for no cache. The default is half of the free "
        "space, counting what the cache holds as free.",
        "none",
        per_host=True,
    )
    num_workers: int | None = setting(
        kinds.whole(1, 1024),
        None,
        "The cores that loading uses. The default is all that the process or its container has.",
        "none",
        per_host=True,
    )
    prefetch_bytes: int | None = setting(
        kinds.whole(0, 2**62),
        None,
        "The most that prefetched batches may take on each device or, without any, on the host. "
        "The default is about 1 GiB, but at least one batch, or three if the devices make the "
        "floats.",
        "none",
        per_host=True,
    )
    dequantize_on: str = setting(
        kinds.choice("auto", "host", "device"),
        "auto",
        "Where the floats are made: `host` or `device`. `auto` is `device` on accelerators.",
        "none",
    )

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            kind = field.metadata["kind"]
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, kind.checked(field.name, value))
        self._check_combinations()
        self._check_effects()

    @property
    def is_cut(self) -> bool:
        """Whether rows are segments or windows, and not whole videos."""
        return self.segment_labels or self.has_windows

    @property
    def has_windows(self) -> bool:
        """Whether rows are windows."""
        return bool(self.window_stride or self.num_windows)

    @property
    def is_shuffled(self) -> bool:
        """Whether the rows are shuffled: `shuffle` if it is set, and otherwise `is_training`."""
        return self.is_training if self.shuffle is None else self.shuffle

    @property
    def sampling(self) -> str:
        """`frame_sampling` if it is set, and otherwise what `sample_random_frames` asks for."""
        return self.frame_sampling or ("random" if self.sample_random_frames else "run")

    @property
    def code_range(self) -> tuple[float, float] | None:
        """The range that was given for codes. An end that was left out is the releases'."""
        low, high = self.min_quantized_value, self.max_quantized_value
        if low is None and high is None:
            return None
        usual_low, usual_high = releases.CODE_RANGE
        return usual_low if low is None else low, usual_high if high is None else high

    def _check_combinations(self) -> None:
        for name, others in _EXCLUDES.items():
            for other in others:
                if getattr(self, name) and getattr(self, other):
                    raise DataError(
                        f"{name} cannot be used with {other}, which also decides the frames of a "
                        "row. Leave one of them out."
                    )
        is_bounded = isinstance(self.length_buckets, tuple) and isinstance(self.max_frames, int)
        if is_bounded and self.length_buckets[-1] > self.max_frames:  # type: ignore[index, operator]
            raise DataError(
                f"length_buckets is {self.length_buckets}, but max_frames is {self.max_frames}. "
                "Leave the longer lengths out."
            )
        if not self.sample_random_frames and self.sampling != "run":
            raise DataError(
                f"frame_sampling is {self.frame_sampling!r}, but sample_random_frames=False asks "
                "for a run. Leave sample_random_frames out."
            )
        if self.align_frames == "stretch" and self.segment_labels:
            raise DataError(
                'align_frames is "stretch", which would move the frames that segment_labels rate. '
                "Unset one of them."
            )
        low, high = self.code_range or releases.CODE_RANGE
        if low >= high:
            raise DataError(
                f"min_quantized_value is {low}. Give one below max_quantized_value, {high}."
            )
        if not 0 < self.sample_ratio <= 1:
            raise DataError(f"sample_ratio is {self.sample_ratio}. Give a share in (0, 1].")
        if (self.num_folds is None) != (self.folds is None):
            raise DataError("num_folds and folds go together, as in num_folds=5, folds=[0, 1].")
        if self.folds and self.num_folds and max(self.folds) >= self.num_folds:
            raise DataError(
                f"folds has {max(self.folds)}. Give folds from 0 to {self.num_folds - 1}."
            )
        if self.dtype == "uint8" and self.input_per_feature_l2_norm:
            raise DataError(
                "dtype is uint8, and codes cannot hold an L2 norm. Use float32 or bfloat16, or "
                "unset input_per_feature_l2_norm and normalize in your own step."
            )

    def _check_effects(self) -> None:
        for name, needed in _NEEDS.items():
            is_set = getattr(self, name) != getattr(DataConfig, name)
            is_served = any(getattr(self, other) != getattr(DataConfig, other) for other in needed)
            if is_set and not is_served:
                raise DataError(
                    f"{name} has no effect without {' or '.join(needed)}. Set that too, or leave "
                    f"{name} out."
                )

    def __repr__(self) -> str:
        given = [
            f"{field.name}={_SHORT.repr(getattr(self, field.name))}"
            for field in dataclasses.fields(self)
            if getattr(self, field.name) != field.default
        ]
        return without_secrets(f"DataConfig({', '.join(given)})")

    @classmethod
    def from_yaml(cls, path_or_preset: PathLike, **overrides: Any) -> Self:
        """Reads a config from a file or a preset.

        Args:
            path_or_preset: A YAML file of fields, or frame, video, segment, video_2017 or audioset.
            overrides: Fields that replace the file's.

        Example:
            >>> yt.DataConfig.from_yaml("audioset", input_path="data/audioset").num_classes
            527
        """
        return cls._from_file(path_or_preset, yaml_files.read_settings(path_or_preset) | overrides)

    @classmethod
    def from_model_garden(cls, path: PathLike, split: str, **overrides: Any) -> Self:
        """Reads a config from a TensorFlow Model Garden experiment, with Model Garden's defaults.

        Args:
            path: The experiment's YAML file.
            split: "train" or "validation".
            overrides: Fields that replace the file's. `input_path` must be the converted dataset.
        """
        settings, is_training = yaml_files.read_model_garden(path, split)
        defaults = {
            "is_training": is_training,
            "drop_remainder": is_training,
            "num_sample_frames": releases.USUAL_FRAMES,
            "max_frames": releases.USUAL_FRAMES,
            "num_classes": releases.CLASSES_OF_2018,
            "min_quantized_value": releases.CODE_RANGE[0],
            "max_quantized_value": releases.CODE_RANGE[1],
            "align_frames": "cut",
        }
        settings = defaults | settings
        # An experiment file has these whether it uses them or not.
        given = settings | overrides
        is_rated = kinds.FLAG.checked("segment_labels", given.get("segment_labels", False))
        if not (given.get("window_stride") or is_rated):
            settings.pop("segment_size", None)
        if given["num_sample_frames"] is None:
            settings.pop("sample_random_frames", None)
        return cls._from_file(path, settings | overrides)

    @classmethod
    def _from_file(cls, place: PathLike, settings: dict[str, Any]) -> Self:
        try:
            refuse_unknown(settings, cls)
            for name in ("input_path", "global_batch_size"):
                if settings.get(name) is None:
                    raise DataError(f"{name} is not set. Add it there, or pass {name}=...")
            return cls(**settings)
        except DataError as error:
            raise DataError(f"In {place}: {error}") from None
