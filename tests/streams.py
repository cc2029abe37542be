"""Every way to choose or cut rows. The resume and host-count tests run on each."""

from tests.programs import ROOT

STREAMS = {
    "several datasets": {"input_path": [ROOT / "tests/format_v1/dataset"] * 3, "max_frames": 3},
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
    "folds": {"num_folds": 3, "folds": [0, 2], "max_frames": 3},
    "ids": {
        "include_ids": [f"v{n:03d}" for n in range(20)],
        "exclude_ids": "v003",
        "max_frames": 3,
    },
}
