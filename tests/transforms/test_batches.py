"""What a batch holds, against plain NumPy."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import yt8m_grain as yt
from tests import records, reference

CUTS = st.fixed_dictionaries(
    {"segment_size": st.integers(1, 8), "context_frames": st.sampled_from([0, 0, 1, 3, 40])},
    optional={"include_video_labels": st.just(True)},
)
ROWS = st.one_of(
    st.just({}),
    CUTS.map(lambda cut: cut | {"segment_labels": True}),
    st.builds(
        lambda cut, stride, rated: cut | {"window_stride": stride, "segment_labels": rated},
        CUTS,
        st.integers(4, 11),
        st.booleans(),
    ),
)


@settings(max_examples=60)
@given(
    rows=ROWS,
    names=st.sampled_from([None, ["rgb"], ["audio"], ["audio", "rgb"]]),
    max_frames=st.sampled_from([1, 6, 30, 70, 300, 400]),
    l2_norm=st.booleans(),
    batch_size=st.integers(20, 90),
    sides=st.dictionaries(
        st.sampled_from(["audio", "segment_labels", "segment_scores", "segment_end_times"]),
        st.sampled_from([1, 4, 9]),
    ),
    with_numbers=st.booleans(),
)
def test_any_config_equals_plain_numpy(
    config, videos, rows, names, max_frames, l2_norm, batch_size, sides, with_numbers
):
    if "audio" in (names or ()):
        sides.pop("audio", None)
    made = config(
        **rows,
        feature_names=names,
        max_frames=max_frames,
        input_per_feature_l2_norm=l2_norm,
        global_batch_size=batch_size,
        include_video_id=True,
        side_features=sides,
        include_frame_numbers=with_numbers,
    )
    reference.assert_same(yt.collect(yt.load(made)), reference.rows(videos, made), 1e-6)


def test_rated_segments_read_only_their_small_records(config, fetched):
    yt.collect(yt.load(config(segment_labels=True, shuffle=True)))
    assert {table for table, _ in fetched} == {"segment"}


def test_a_video_is_read_once_a_batch(config, fetched):
    next(iter(yt.load(config(window_stride=5, global_batch_size=64, prefetch_bytes=0))))
    assert fetched == [("video", [0, 1, 2, 3])]


def test_what_the_index_can_answer_reads_no_record(config, videos, fetched):
    dataset = yt.Dataset(config().input_path)
    assert dataset.ids.tolist() == [video["id"] for video in videos]
    assert dataset.frame_counts["rgb"].tolist() == [len(video["rgb"]) for video in videos]
    assert dataset.labels(6).tolist() == videos[6]["labels"].tolist()
    assert yt.load(config(num_folds=2, folds=[0], window_stride=3)).element_spec
    labels_only = yt.collect(yt.load(config(feature_names=[])))
    assert labels_only.keys() == {"labels", "num_frames"}
    np.testing.assert_array_equal(labels_only["labels"], reference.rows(videos, config())["labels"])
    assert fetched == []


@pytest.mark.parametrize("dequantize_on", ["host", "device"])
def test_the_last_batch_is_padded_and_every_shape_is_as_declared(config, dequantize_on):
    made = config(
        segment_labels=True,
        include_video_id=True,
        global_batch_size=64,
        dequantize_on=dequantize_on,
    )
    batches = yt.load(made, yt.data_parallel())
    for last in batches:
        for key, spec in batches.element_spec.items():
            assert (last[key].shape, last[key].dtype) == (spec.shape, spec.dtype)
    real = batches.rows_per_epoch % 64
    assert last.pop("video_ids")[real:].tolist() == [b""] * (64 - real)
    assert isinstance(last.pop("segment_start_times"), np.ndarray)
    assert jax.jit(yt.real_rows)(last).tolist() == [True] * real + [False] * (64 - real)
    assert last.keys() == {"video_matrix", "labels", "num_frames", "label_weights"}
    for key, value in last.items():
        assert (np.asarray(value)[real:] == (-1 if key == "labels" else 0)).all()


@pytest.mark.parametrize(("size", "steps"), [(8, 4), (12, 3), (19, 1), (37, 1)])
def test_drop_remainder_drops_the_short_batch_and_no_other(config, size, steps):
    batches = list(yt.load(config(global_batch_size=size, drop_remainder=True)))
    assert [yt.real_rows(batch).sum() for batch in batches] == [size] * steps


def test_one_draw_serves_every_feature(config, videos):
    made = config(num_sample_frames=6, shuffle=True)
    joined = yt.collect(yt.load(made))
    for (video, frames), row in zip(records.frames_in(joined), joined["video_matrix"]):
        np.testing.assert_allclose(row, reference.matrix(videos[video])[frames], atol=1e-6)
    apart = yt.collect(yt.load(dataclasses.replace(made, concat_features=False)))
    assert apart.keys() == {"rgb", "audio", "labels", "num_frames"}
    np.testing.assert_array_equal(np.dstack([apart["rgb"], apart["audio"]]), joined["video_matrix"])


@pytest.mark.parametrize("settings", [{}, {"num_sample_frames": 3}])
def test_a_video_with_no_frames_gives_zeros(tmp_path, settings):
    examples = [records.video(1) | {"rgb": ()}, records.video(2)]
    yt.convert(records.write(tmp_path / "raw", examples), tmp_path / "data")
    settings = settings | records.SETTINGS | {"align_frames": "cut"}
    (batch,) = yt.load(yt.DataConfig(tmp_path / "data", 2, **settings))
    assert batch["num_frames"].ravel().tolist() == [0, settings.get("num_sample_frames", 30)]
    assert not batch["video_matrix"][0].any() and yt.real_rows(batch).all()


def test_another_quantization_range(config, videos):
    made = config(min_quantized_value=0, max_quantized_value=8, feature_names="rgb")
    expected = videos[1]["rgb"] * (8 / 255) + 8 / 512
    np.testing.assert_allclose(next(iter(yt.load(made)))["video_matrix"][1, :29], expected, 1e-6)


@pytest.mark.parametrize("dequantize_on", ["host", "device"])
@pytest.mark.parametrize("l2_norm", [False, True])
def test_bfloat16_is_within_one_step(config, dequantize_on, l2_norm):
    made = config(input_per_feature_l2_norm=l2_norm, dequantize_on=dequantize_on)
    exact = yt.collect(yt.load(made))["video_matrix"]
    narrow = yt.load(dataclasses.replace(made, dtype="bfloat16"), yt.data_parallel())
    found = yt.collect(narrow)["video_matrix"]
    assert found.dtype == jax.numpy.bfloat16
    np.testing.assert_allclose(found.astype("f4"), exact, rtol=2**-7, atol=0)


def test_uint8_hands_over_codes_for_the_users_own_step(config, videos):
    codes = next(iter(yt.load(config(dtype="uint8"), yt.data_parallel())))
    assert codes["video_matrix"].dtype == np.uint8
    np.testing.assert_array_equal(codes["video_matrix"][1, :29, :16], videos[1]["rgb"])
    assert not codes["video_matrix"][1, 29:].any()
    values = jax.jit(yt.transforms.Dequantize().map)(codes)
    reference.assert_same(values, next(iter(yt.load(config()))), 1e-6)


def test_an_accelerator_is_sent_codes_and_label_indices(config, monkeypatch):
    sent, transfer = [], jax.make_array_from_callback

    def noting(*arguments):
        sent.append(transfer(*arguments))
        return sent[-1]

    monkeypatch.setattr(jax, "make_array_from_callback", noting)
    batch = next(iter(yt.load(config(dequantize_on="device"), yt.data_parallel())))
    assert {array.dtype.name for array in sent} == {"uint8", "int32"}
    reference.assert_same(batch, next(iter(yt.load(config()))), 1e-6)
