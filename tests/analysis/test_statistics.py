"""Statistics equal plain NumPy on the same rows."""

import grain
import numpy as np
import pytest

import yt8m_grain as yt
from tests import reference
from yt8m_grain.statistics import Statistics, compute


def assert_describes(found, frames):
    np.testing.assert_allclose(found.mean, frames.mean(axis=0, dtype=float), atol=1e-6, rtol=1e-9)
    np.testing.assert_allclose(found.variance, frames.var(axis=0, ddof=1, dtype=float), 1e-5, 1e-12)


@pytest.mark.parametrize(
    ("pattern", "preset"),
    [("audioset/*.tfrecord", "audioset"), ("yt8m-2018-video/validate*", "video")],
)
def test_real_files(converted, pattern, preset):
    config = yt.DataConfig.from_yaml(preset, input_path=converted(pattern), is_training=True)
    videos, found = list(yt.Dataset(config.input_path)), compute(config)
    assert_describes(
        found, np.concatenate([reference.matrix(v, config.feature_names) for v in videos])
    )
    counts = np.bincount(
        np.concatenate([v["labels"] for v in videos]), minlength=config.num_classes
    )
    np.testing.assert_array_equal(found.label_counts, counts)
    np.testing.assert_allclose(found.label_priors, counts / len(videos))


@pytest.mark.parametrize("concat_features", [True, False])
def test_only_real_frames_count_and_features_split_by_name(config, videos, concat_features):
    found, matrices = (
        compute(config(concat_features=concat_features)),
        map(reference.matrix, videos),
    )
    frames = np.concatenate(list(matrices))
    assert (found.num_rows, found.num_frames) == (37, len(frames))
    assert_describes(found, frames)
    assert_describes(found["audio"], frames[:, 16:])


def test_a_large_mean_costs_no_precision(tmp_path):
    frames = np.random.default_rng(0).normal(1e4, 1e-2, (60, 200, 3)).astype("f4")
    yt.write(({"id": n, "x": x} for n, x in enumerate(frames)), tmp_path)
    found = compute(config := yt.DataConfig(tmp_path, 7, max_frames=200))
    assert_describes(found, frames.reshape(-1, 3))
    standard = yt.collect(yt.load(config, transforms=[yt.transforms.Standardize(found)]))
    assert abs(standard["video_matrix"].mean()) < 1e-4 > abs(standard["video_matrix"].std() - 1)


def test_after_a_transform_that_changes_the_width(config, videos):
    class Squares(grain.transforms.Map):
        def map(self, batch):
            return batch | {"video_matrix": batch["video_matrix"][..., 4:9] ** 2 + 1}

    frames = np.concatenate([reference.matrix(video) for video in videos])
    assert_describes(compute(config(), [Squares()]), frames[:, 4:9] ** 2 + 1)


def test_standardize_leaves_padding_at_zero(config):
    transforms = [yt.transforms.Standardize(compute(config()))]
    after = compute(config(), transforms)
    np.testing.assert_allclose(after.mean, 0, atol=1e-4)
    np.testing.assert_allclose(after.variance[4:16], 1, atol=1e-4)
    for batch in yt.load(config(), transforms=transforms):
        assert not batch["video_matrix"][np.arange(300) >= batch["num_frames"]].any()


def test_priors_are_smoothed_and_log_odds_are_finite(config):
    found = compute(config(feature_names=[], num_classes=60), smoothing=2)
    np.testing.assert_allclose(found.label_priors, (found.label_counts + 2) / (37 + 4))
    np.testing.assert_allclose(1 / (1 + np.exp(-found.log_odds)), found.label_priors)
    assert np.isfinite(compute(config(feature_names=[], num_classes=60)).log_odds).all()


def test_priors_of_segments_count_only_the_rows_that_rate_a_class(config, videos):
    rows = reference.rows(videos, made := config(segment_labels=True))
    expected = rows["labels"].sum(axis=0) / np.maximum(rows["label_weights"].sum(axis=0), 1)
    np.testing.assert_allclose(compute(made).label_priors, expected, 1e-6)


def test_the_command_saves_and_plots_them(config, stored, tmp_path, command):
    flags = "--output", tmp_path / "s.npz", "--plot", tmp_path / "s.png", "--smoothing=1"
    assert command("stats", stored, *flags, "num_classes=50", "max_frames=300").out.startswith(
        "37 rows"
    )
    assert (tmp_path / "s.png").read_bytes().startswith(b"\x89PNG")
    found, expected = Statistics.load(tmp_path / "s.npz"), compute(config(), smoothing=1)
    np.testing.assert_allclose(found["rgb"].variance, expected["rgb"].variance, 1e-5, 1e-12)
    np.testing.assert_array_equal(found.label_priors, expected.label_priors)
    np.savez(tmp_path / "newer.npz", version=2)
    for name, message in (("newer.npz", "Upgrade"), ("s.png", "holds no statistics")):
        with pytest.raises(yt.DataError, match=message):
            Statistics.load(tmp_path / name)
