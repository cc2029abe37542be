"""Choosing videos and classes, and joining arrays by id."""

import dataclasses

import numpy as np
import pytest

import yt8m_grain as yt
from tests import records, reference


def collect(config, **settings):
    return yt.collect(yt.load(dataclasses.replace(config, include_video_id=True, **settings)))


def ids(config, **settings):
    return collect(config, **settings)["video_ids"].ravel().tolist()


@pytest.fixture
def release(converted):
    return yt.DataConfig.from_yaml("video", input_path=converted("yt8m-2018-video/validate*"))


def test_real_folds_are_disjoint_complete_and_hold_the_same_rows(release):
    whole = collect(release)
    folds = [collect(release, num_folds=4, folds=[fold]) for fold in range(4)]
    assert sorted(i for fold in folds for i in fold["video_ids"].ravel()) == sorted(ids(release))
    for fold in folds:
        assert abs(len(fold["labels"]) - 2376 / 4) < 90
        kept = np.isin(whole["video_ids"].ravel(), fold["video_ids"])
        reference.assert_same(fold, {key: value[kept] for key, value in whole.items()})


def test_real_samples_nest_and_are_independent_of_folds_and_of_each_other(release):
    tenth, half = (set(ids(release, sample_ratio=ratio)) for ratio in (0.1, 0.5))
    assert tenth < half and abs(len(half) - 1188) < 100
    assert abs(len(half & set(ids(release, sample_ratio=0.5, sample_seed=1))) - 594) < 90
    assert abs(len(ids(release, sample_ratio=0.5, num_folds=2, folds=[0])) - 594) < 90


def test_the_choice_does_not_move_with_file_order_or_the_shuffle_seed(config, videos, tmp_path):
    yt.convert(records.write(tmp_path / "raw", videos[::-1]), tmp_path / "data")
    chosen = config(sample_ratio=0.7, num_folds=2, folds=[1])
    assert sorted(ids(chosen, input_path=tmp_path / "data", shuffle=True, seed=5)) == ids(chosen)


def test_ids_can_be_listed_or_kept_in_a_file(config, tmp_path):
    (tmp_path / "ids.txt").write_bytes(b"\xef\xbb\xbfv030\r\n\r\n v002 \r\nv011\r\n")
    np.save(tmp_path / "ids.npy", ["v030", "v002", "v011"])
    for given in ("v030, v002,v011", tmp_path / "ids.txt", tmp_path / "ids.npy"):
        assert ids(config(include_ids=given, exclude_ids=[b"v011"])) == [b"v002", b"v030"]
    assert ids(config(include_ids=["v001", "nobody"])) == [b"v001"]


@pytest.mark.parametrize("settings", [{}, {"segment_labels": True}, {"window_stride": 7}])
def test_several_datasets_load_as_one_less_a_hold_out(config, videos, tmp_path, settings):
    unrated = [video for video in videos if "segment_labels" not in video]
    parts = unrated, [video for video in videos if "segment_labels" in video], unrated[:1]
    paths = [
        yt.convert(records.write(tmp_path / f"raw{n}", part), tmp_path / str(n)).path
        for n, part in enumerate(parts)
    ]
    made = config(input_path=paths, exclude_ids=["v002", "v005"], accept="duplicates", **settings)
    kept = [video for part in parts for video in part if video["id"] not in (b"v002", b"v005")]
    reference.assert_same(collect(made), reference.rows(kept, made), 1e-6)


def test_datasets_with_other_features_are_not_mixed(config, stored, tmp_path):
    yt.write([{"id": 1, "rgb": np.ones((2, 3), "f4")}], tmp_path)
    with pytest.raises(yt.DataError, match="cannot be read as one"):
        yt.load(config(input_path=[stored, tmp_path]))


@pytest.mark.parametrize("dequantize_on", ["host", "device"])
def test_classes_narrow_every_kind_of_label_and_map_back(config, tmp_path, dequantize_on):
    (tmp_path / "v.csv").write_text("Index,Name\n7,Cat\n41,Dog\n")
    full = config(segment_labels=True, include_video_labels=True, dequantize_on=dequantize_on)
    narrow = dataclasses.replace(full, classes="dog, 3, Cat", vocabulary=tmp_path / "v.csv")
    batches, expected = yt.load(narrow, yt.data_parallel()), yt.collect(yt.load(full))
    assert batches.classes.tolist() == [41, 3, 7]
    for key in ("labels", "label_weights", "video_labels"):
        expected[key] = expected[key][:, [41, 3, 7]]
        assert expected[key].any()
    reference.assert_same(yt.collect(batches), expected, 1e-6)
    with pytest.raises(yt.DataError, match="Did you mean 'Cat'"):
        yt.load(config(classes=["Cats"], vocabulary=yt.Vocabulary({7: "Cat"})))


def join(tmp_path, numbers):
    np.save(tmp_path / "ids.npy", [b"v%03d" % number for number in numbers])
    np.save(tmp_path / "values.npy", np.float16(numbers)[:, None] + np.float16([0.5, 1]))
    return {"teacher": (tmp_path / "ids.npy", tmp_path / "values.npy")}


def test_a_join_follows_the_id_onto_every_segment_and_pads_with_zeros(config, tmp_path):
    joins = join(tmp_path, range(50, -1, -1))
    made = config(joins=joins, segment_labels=True, shuffle=True, include_video_id=True)
    for batch in yt.load(made, yt.data_parallel()):
        expected = [[int(i[1:]) + 0.5, int(i[1:]) + 1] if i else [0, 0] for i in batch["video_ids"]]
        assert batch["teacher"].tolist() == expected


def test_an_id_that_a_join_lacks_or_repeats_fails_in_load(config, tmp_path):
    with pytest.raises(yt.DataError, match=r"lacks 1 videos .* b'v036'"):
        yt.load(config(joins=join(tmp_path, range(36))))
    assert yt.load(config(joins=join(tmp_path, range(36)), exclude_ids="v036")).rows_per_epoch == 36
    with pytest.raises(yt.DataError, match="b'v004' twice"):
        yt.load(config(joins=join(tmp_path, [*range(37), 4])))


def test_endless_batches_cannot_be_collected(config):
    with pytest.raises(yt.DataError, match="never end"):
        yt.collect(yt.load(config(is_training=True)))
