"""Crops, and evenly spaced windows."""

import numpy as np
import pytest

import yt8m_grain as yt
from tests import records


def length_of(video):
    return min(len(video["rgb"]), len(video["audio"]), 300)


@pytest.mark.parametrize(("count", "stride"), [(8, 1), (4, 8), (16, 8)])
def test_a_crop_starts_at_any_frame_and_pads_a_short_video(config, videos, count, stride):
    crop = {"frame_sampling": "crop", "num_sample_frames": count, "frame_stride": stride}
    rows = yt.collect(yt.load(config(**crop, include_ids=["v006", "v009", "v011"], num_epochs=900)))
    assert rows["video_matrix"].shape[1] == count
    seen = {6: set(), 9: set(), 11: set()}
    for (number, frames), row in zip(records.frames_in(rows), rows["video_matrix"]):
        length = length_of(videos[number])
        assert frames == list(range(frames[0], length, stride))[:count]
        assert len(frames) == count or (frames[0] < stride and length <= (count - 1) * stride)
        assert not row[len(frames) :].any()
        seen[number].update(frames)
    assert all(seen[number] == set(range(length_of(videos[number]))) for number in seen)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_windows_are_evenly_spaced_from_the_start_to_the_end(config, videos, count):
    loader = yt.load(config(num_windows=count, segment_size=8, include_video_id=True))
    found = records.frames_in(yt.collect(loader))
    expected = []
    for number, length in enumerate(map(length_of, videos)):
        last = max(length - 8, 0)
        starts = np.linspace(0, last, count).astype(int) if count > 1 else [last // 2]
        expected += [(number, list(range(start, min(start + 8, length)))) for start in starts]
    assert found == expected
    merged = list(yt.merge_windows(loader, "labels", per_frame=False))
    assert [(id, len(rows)) for id, rows in merged] == [(video["id"], count) for video in videos]


def test_the_count_of_windows_is_part_of_the_stream(config):
    state = iter(yt.load(config(num_windows=2))).get_state()
    for settings in ({"num_windows": 3}, {"num_windows": 2, "segment_size": 9}):
        with pytest.raises(yt.DataError, match="another stream"):
            iter(yt.load(config(**settings))).set_state(state)
    with pytest.raises(yt.DataError, match="num_windows cannot be used with window_stride"):
        config(num_windows=2, window_stride=5)


def test_hit_at_five_counts_five_classes_whatever_top_k_is():
    metrics = yt.metrics.VideoMetrics(top_k=2)
    for label in (0, 4, 5, 7):
        metrics.update(np.linspace(1, 0.1, 8)[None], np.eye(8)[[label]])
    assert (metrics.compute()["hit_at_one"], metrics.compute()["hit_at_five"]) == (0.25, 0.5)
