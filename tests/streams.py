"""Every way to choose or cut rows. The resume and host-count tests run on each."""

from tests.programs import ROOT

STREAMS = {
    "several datasets": {
        "input_path": [ROOT / "tests/format/v1/dataset"] * 3,
        "max_frames": 3,
        "accept": "duplicates",
    },
    "videos": {"max_frames": 12},
    "random frames": {"num_sample_frames": 4},
    "random run": {"num_sample_frames": 4, "sample_random_frames": False},
    "segments": {"segment_labels": True},
    "context": {"segment_labels": True, "context_frames": 2, "num_sample_frames": 3},
    "windows": {"window_stride": 4, "segment_size": 6, "max_frames": 9},
    "rated windows": {"window_stride": 5, "segment_labels": True, "max_frames": 12},
    "sample": {"sample_ratio": 0.6, "sample_seed": 4, "max_frames": 3},
    "groups": {"shuffle_groups": 4, "num_sample_frames": 2},
    "grouped segments": {"shuffle_groups": 2, "segment_labels": True},
    "repeats": {"repeats": 2, "num_sample_frames": 3},
    "repeats of everything": {
        "repeats": 2,
        "shuffle_groups": 2,
        "class_balance": 1,
        "window_stride": 40,
        "num_sample_frames": 2,
    },
    "balanced": {"class_balance": 0.5, "max_frames": 3},
    "mixed": {
        "input_path": [ROOT / "tests/format/v1/dataset"] * 2,
        "input_weights": [3, 1],
        "accept": "duplicates",
        "num_sample_frames": 2,
    },
    "required": {"require_classes": range(20), "min_frames": 5, "max_frames": 3},
    "uniform": {"frame_sampling": "uniform", "num_sample_frames": 3, "frame_stride": 2},
    "spread": {"frame_sampling": "spread", "num_sample_frames": 3},
    "crops": {"frame_sampling": "crop", "num_sample_frames": 3, "frame_stride": 2},
    "even windows": {"num_windows": 2},
    "stretched": {"align_frames": "stretch", "frame_sampling": "jittered", "num_sample_frames": 3},
    "everything": {
        "segment_labels": True,
        "require_classes": range(35),
        "class_balance": 1,
        "shuffle_groups": 2,
        "frame_stride": 2,
        "num_folds": 4,
        "folds": [0, 1, 3],
    },
    "folds": {"num_folds": 3, "folds": [0, 2], "max_frames": 3},
    "ids": {
        "include_ids": [f"v{n:03d}" for n in range(20)],
        "exclude_ids": "v003",
        "max_frames": 3,
    },
}
