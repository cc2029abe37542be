"""Configs from Python, YAML and Model Garden, and what is refused before the first batch."""

import dataclasses

import pytest

import yt8m_grain as yt
from tests import programs, records

EXPERIMENT = """
task:
  model: {cluster_size: 3000}
  train_data:
    name: 'yt8m'
    split: 'train'
    feature_sizes: !!python/tuple
      - 1024
      - 128
    feature_names: !!python/tuple
      - "rgb"
      - "audio"
    segment_size: 1
    segment_labels: false
    temporal_stride: 1
    max_frames: 300
    num_frames: 30
    random_seed: 123
    num_classes: 3862
    num_devices: 1
    num_examples: 3888919
    shuffle_buffer_size: 100
    tfds_name: ''
    input_path: 'gs://youtube8m-ml/2/frame/train/train*.tfrecord'
  validation_data:
    name: 'yt8m'
    segment_size: 5
    segment_labels: true
    global_batch_size: 64
    input_path: 'validate*.tfrecord'
"""


def from_text(tmp_path, text, **overrides):
    (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return yt.DataConfig.from_yaml(tmp_path / "c.yaml", **overrides)


@pytest.mark.parametrize(
    "text",
    [
        "input_path: d\nglobal_batch_size: 8\nfeature_names: [rgb, audio]\nis_training: true",
        "\ufeff---\r\n\r\nInput_Path: 'd'\r\nglobal-batch-size: \"8\"\r\n# why\r\n"
        "feature_names: rgb, audio\r\nis_training: Yes\r\nnum_epochs:\r\n",
        "input_path: d\nglobal_batch_size: 8.0\nfeature_names:\n- rgb\n- audio\nis_training: on",
    ],
)
def test_yaml_as_people_type_it_gives_the_same_config(tmp_path, text):
    expected = yt.DataConfig("d", 8, feature_names=["rgb", "audio"], is_training=True)
    assert from_text(tmp_path, text) == expected


def test_ids_that_look_like_numbers_or_flags_stay_text(tmp_path):
    text = "input_path: d\nglobal_batch_size: 8\ninclude_ids: [0012, no, 1e10]"
    assert from_text(tmp_path, text).include_ids == ("0012", "no", "1e10")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_frame: 3", "Did you mean 'max_frames'"),
        ("seed: 1\nseed: 2", "seed is set twice at line 2"),
        ("seed: [1", "line 2"),
        ("seed:1", "space after each colon"),
        ("max_frames: 0", "max_frames is '0'. Give a whole number from 1"),
        ("seed: !!python/object/apply:os.getpid []", "not valid"),
        ("task: {}", "from_model_garden"),
        ("seed: " + "[" * 500 + "]" * 500, "levels of nesting"),
        ("seed: &a [*a]", "over the limit"),
        ("#" * 5_000_000, "over the limit"),
        ("label_field: é".encode("latin-1"), "UTF-8"),
    ],
    ids=range(11),
)
def test_bad_yaml_is_refused_with_its_place(tmp_path, text, message):
    with pytest.raises(yt.DataError, match=message) as caught:
        from_text(tmp_path, text, input_path="d", global_batch_size=8)
    assert "c.yaml" in str(caught.value)


def test_an_alias_bomb_is_refused_under_a_memory_cap(tmp_path):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    (tmp_path / "bomb.yaml").write_text("\n".join(["a0: &a0 [x]", *lines]))
    words = "stats", "data", "--config", tmp_path / "bomb.yaml"
    assert "over the limit" in programs.run(*programs.COMMAND, *words, status=1, limit="-v 4000000")


def test_presets_take_overrides_and_a_wrong_name_gets_a_suggestion():
    config = yt.DataConfig.from_yaml("segment", input_path="d", global_batch_size=16)
    assert (config.segment_labels, config.global_batch_size) == (True, 16)
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.seed = 1
    with pytest.raises(yt.DataError, match="Did you mean 'frame'"):
        yt.DataConfig.from_yaml("frames")
    with pytest.raises(yt.DataError, match="input_path is not set"):
        yt.DataConfig.from_yaml("frame")


def test_model_garden_experiments_get_its_defaults(tmp_path):
    (path := tmp_path / "experiment.yaml").write_text(EXPERIMENT)
    theirs = records.AS_RELEASE | {"num_classes": 3862, "align_frames": "cut"}
    train = yt.DataConfig.from_model_garden(path, "train", input_path="d", global_batch_size=8)
    assert train == yt.DataConfig(
        "d",
        8,
        is_training=True,
        drop_remainder=True,
        seed=123,
        num_sample_frames=30,
        **theirs,
        feature_names="rgb, audio",
        feature_sizes=[1024, 128],
    )
    validation = yt.DataConfig.from_model_garden(path, "validation", input_path="d")
    assert validation == yt.DataConfig(
        "d", 64, segment_labels=True, num_sample_frames=300, **theirs
    )
    with pytest.raises(yt.DataError, match="global_batch_size is not set"):
        yt.DataConfig.from_model_garden(path, "train")
    path.write_text(EXPERIMENT + "    add_noise: true\n")
    with pytest.raises(yt.DataError, match="'add_noise' is not a setting"):
        yt.DataConfig.from_model_garden(path, "validation")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_sample_frame": 3}, "Did you mean 'num_sample_frames'"),
        ({"global_batch_size": 0}, "global_batch_size is 0"),
        ({"global_batch_size": 12}, "multiple of 8, such as 16"),
        ({"dtype": "float16"}, "one of float32, bfloat16, uint8"),
        ({"dtype": "uint8", "input_per_feature_l2_norm": True}, "cannot hold an L2 norm"),
        ({"num_classes": 20}, "has label 49, but num_classes is 20. Set num_classes"),
        ({"feature_names": "mean_rgb"}, r"no feature 'mean_rgb'.* rgb: uint8\[16\] per frame"),
        ({"feature_sizes": [1024, 128]}, r"has \[16, 8\]"),
        ({"feature_sources": ["context", "feature"]}, "feature_sources is"),
        ({"label_field": "tags"}, "found under 'labels'"),
        ({"sample_ratio": 0}, r"in \(0, 1\]"),
        ({"sample_ratio": 1e-9}, "No rows"),
        ({"folds": [0]}, "go together"),
        ({"num_folds": 2, "folds": [2]}, "from 0 to 1"),
        ({"context_frames": 2}, "no effect without segment_labels"),
        ({"global_batch_size": 64, "drop_remainder": True}, "leaves no batch"),
        ({"max_frames": 10**9, "global_batch_size": 8000}, "would take 832000.0 GB"),
        ({"input_path": "nowhere"}, "does not exist"),
    ],
)
def test_what_is_wrong_fails_in_load(config, settings, message):
    with pytest.raises(yt.DataError, match=message):
        yt.load(config(**settings), yt.data_parallel())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_classes": 3862}, 'set num_classes=4716, or start from the preset "video_2017"'),
        ({"segment_labels": True}, "has no rated segments"),
        ({"window_stride": 5}, "needs frames"),
        ({"dtype": "uint8"}, "not codes"),
    ],
)
def test_what_the_real_2017_files_cannot_give_fails_in_load(converted, settings, message):
    path = converted("yt8m-2017-video/val*")
    with pytest.raises(yt.DataError, match=message):
        yt.load(yt.DataConfig.from_yaml("video_2017", input_path=path, **settings))
