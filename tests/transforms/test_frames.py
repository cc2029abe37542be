"""Sampling, stride, stretching and extra inputs, against plain NumPy."""

import dataclasses

import numpy as np
import pytest

import yt8m_grain as yt
from tests import records, reference
from tests.loading.test_state import check_resuming

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def collect(config, sharding=None, **settings):
    return yt.collect(yt.load(dataclasses.replace(config, **settings), sharding))


def test_uniform_frames_of_real_clips_follow_the_stride(converted):
    config = yt.DataConfig.from_yaml("audioset", input_path=converted("audioset"))
    plain, strided = collect(config), collect(config, frame_stride=3)
    counts = -(-plain["num_frames"] // 3)
    expected = plain | {"video_matrix": plain["video_matrix"][:, ::3], "num_frames": counts}
    reference.assert_same(strided, expected)
    found = collect(config, frame_stride=3, frame_sampling="uniform", num_sample_frames=3)
    steps = (2 * np.arange(3) + 1) * counts // 6
    expected = np.take_along_axis(strided["video_matrix"], steps[..., None], axis=1)
    np.testing.assert_array_equal(found["video_matrix"], expected)


def test_jittered_frames_come_one_from_each_part_and_are_pinned(config):
    made = config(include_ids="v001", is_training=True, num_sample_frames=4, global_batch_size=2000)
    batch = next(iter(yt.load(dataclasses.replace(made, frame_sampling="jittered"))))
    frames = np.array([frames for _, frames in records.frames_in(batch)])
    assert [set(column) for column in frames.T] == [
        {(i * 29 + r) // 4 for r in range(29)} for i in range(4)
    ]
    assert frames[:2].tolist() == [[2, 11, 20, 26], [0, 9, 21, 22]]


@pytest.mark.parametrize(("name", "is_random"), [("random", True), ("run", False)])
def test_the_released_draws_keep_their_rows_and_states(config, name, is_random):
    new = iter(yt.load(config(num_sample_frames=3, frame_sampling=name)))
    old = iter(yt.load(config(num_sample_frames=3, sample_random_frames=is_random)))
    reference.assert_same(next(new), next(old))
    assert new.get_state() == old.get_state()


def test_settings_that_cannot_work_as_meant_are_noticed(config):
    with pytest.raises(yt.DataError, match="Leave sample_random_frames out"):
        config(frame_sampling="uniform", sample_random_frames=False)
    with pytest.raises(yt.DataError, match="segment_labels"):
        config(align_frames="stretch", segment_labels=True)
    windows = yt.load(
        config(window_stride=1, frame_stride=2, include_video_id=True), yt.data_parallel()
    )
    with pytest.raises(yt.DataError, match="Unset frame_stride"):
        next(yt.merge_windows(batch | {} for batch in windows))


@pytest.mark.parametrize(
    "settings", [{"segment_labels": True, "context_frames": 1}, {"window_stride": 9}]
)
def test_a_stride_applies_within_each_segment_or_window(config, settings):
    plain = collect(config(**settings))
    expected = {
        "video_matrix": plain["video_matrix"][:, ::2],
        "num_frames": -(-plain["num_frames"] // 2),
    }
    reference.assert_same(collect(config(frame_stride=2, **settings)), plain | expected)


LENGTHS = [(8, 4), (3, 7), (5, 0), (0, 0), (40, 13)]


@pytest.fixture
def uneven(tmp_path):
    examples = [
        {"id": n, "rgb": records.frames(n, a, 6), "audio": records.frames(n, b, 5)}
        for n, (a, b) in enumerate(LENGTHS)
    ]
    return examples, yt.write(examples, tmp_path / "uneven")


@pytest.mark.parametrize("dequantize_on", ["host", "device"])
@pytest.mark.parametrize("normalize", [False, True])
def test_streams_are_stretched_before_they_are_cut(uneven, dequantize_on, normalize):
    examples, dataset = uneven
    config = yt.DataConfig(
        dataset,
        8,
        align_frames="stretch",
        max_frames=20,
        dequantize_on=dequantize_on,
        max_quantized_value=2,
    )
    found = collect(config, yt.data_parallel(), input_per_feature_l2_norm=normalize)
    for row, (count,), video, lengths in zip(
        found["video_matrix"], found["num_frames"], examples, LENGTHS
    ):
        n = max(lengths)
        assert count == min(n, 20) and not row[count:].any()
        for name, columns, m in zip(("rgb", "audio"), (slice(6), slice(6, 11)), lengths):
            own = reference.matrix(video, [name], l2_norm=normalize)
            expected = own[np.arange(count) * m // n] if m else 0
            np.testing.assert_allclose(row[:count, columns], expected, atol=1e-6)
    assert collect(config, min_frames=6, feature_names=[])["labels"].shape[0] == 3
    with pytest.raises(yt.DataError, match="no uint8 code"):
        collect(config, dtype="uint8")


def split(videos, tmp_path):
    """The rgb with the labels, and the audio in two other datasets, in another order."""
    main = yt.write(
        [{k: v for k, v in video.items() if k != "audio"} for video in videos], tmp_path / "main"
    )
    audio = [{"id": video["id"], "audio": video["audio"]} for video in videos[::-1]]
    return main, [yt.write(part, tmp_path / str(len(part))).path for part in (audio[:7], audio[7:])]


@pytest.mark.parametrize(
    "settings",
    [
        {"min_frames": 30},
        {"segment_labels": True},
        {"window_stride": 7, "align_frames": "stretch"},
        {"num_sample_frames": 5, "shuffle": True, "shuffle_groups": 2, "class_balance": 1},
    ],
)
def test_an_extra_input_gives_what_one_dataset_gives(config, videos, uploaded, tmp_path, settings):
    main, extras = split(videos, tmp_path)
    joined = {
        "input_path": main,
        "extra_inputs": [extras[0], uploaded(extras[1])],
        "feature_names": "rgb,audio",
    }
    reference.assert_same(collect(config(**joined, **settings)), collect(config(**settings)))
    check_resuming(config, joined | settings, steps=2)


def test_an_extra_input_that_does_not_fit_fails_in_load(config, stored, videos, tmp_path):
    main, extras = split(videos, tmp_path)

    def load(extra, path=main, **settings):
        return yt.load(
            config(input_path=path, extra_inputs=extra, feature_names="rgb,audio", **settings)
        )

    with pytest.raises(yt.DataError, match="lacks 7 videos"):
        load(extras[1])
    with pytest.raises(yt.DataError, match="has the id b'v030' twice"):
        load([*extras, extras[0]])
    with pytest.raises(yt.DataError, match="'audio' is in both"):
        load(extras, stored)
    state = iter(load(extras, include_ids="v001")).get_state()
    with pytest.raises(yt.DataError, match="extra_inputs was"):
        iter(load(extras[1], include_ids="v001")).set_state(state)
