"""Data that does not belong together is refused, and the official files are not."""

import shutil

import numpy as np
import pytest

import yt8m_grain as yt
from tests import records, reference

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
OLD, NEW = "yt8m-2017-video/validatea0.tfrecord", "yt8m-2018-video/validate0000.tfrecord"
TEST = "yt8m-2018-video/test0z.tfrecord"


@pytest.mark.parametrize(
    ("pattern", "preset"),
    [
        ("yt8m-2018-video/validate*", "video"),
        ("yt8m-2018-video/validate0003*", "video"),
        ("yt8m-2018-video/test*", "video"),
        ("yt8m-2018-frame", "frame"),
        ("yt8m-2017-video/validate*", "video_2017"),
        ("yt8m-2017-video/test*", "video_2017"),
        ("audioset", "audioset"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*zero bytes")
def test_each_real_split_loads_with_no_setting_as_with_its_preset(real, tmp_path, pattern, preset):
    dataset = yt.convert(real / pattern, tmp_path)
    bare = yt.collect(yt.load(yt.DataConfig(dataset, 64), yt.data_parallel()))
    expected = yt.collect(yt.load(yt.DataConfig.from_yaml(preset, input_path=dataset)))
    bare["video_matrix"] = bare["video_matrix"][:, : 10 if preset == "audioset" else None]
    reference.assert_same(bare, expected)
    assert len(bare["labels"]) == len(dataset)


def test_the_two_releases_are_not_mixed_unless_that_is_meant(real, converted, tmp_path):
    with pytest.raises(yt.DataError, match=r"2017 release.*validatea0.*2018 release"):
        yt.convert([real / OLD, real / NEW], tmp_path)
    both = [converted(OLD), converted(NEW)]
    for classes in (3862, 4716):
        with pytest.raises(yt.DataError, match="number their classes differently"):
            yt.load(yt.DataConfig(both, 8, num_classes=classes))
    yt.load(yt.DataConfig(both, 8, num_classes=4716, accept="mixed_releases"))
    mixed = yt.convert([real / OLD, real / NEW], tmp_path, accept="mixed_releases")
    assert len(yt.load(yt.DataConfig(mixed, 8)).classes) == 4716
    with pytest.raises(yt.DataError, match="mixes the 2017 and 2018"):
        yt.load(yt.DataConfig(mixed, 8, num_classes=3862))


def test_test_shards_beside_labelled_ones_are_refused(real, converted, tmp_path, command):
    both = real / NEW, real / TEST
    said = command("convert", *both, tmp_path).err
    assert "305 of the 589 videos come from sources with no labels, such as test0z" in said
    assert "Videos without labels: 305" in command("inspect", *both).out
    assert command("convert", *both, tmp_path, "--accept", "unlabelled").status == 0
    assert yt.load(yt.DataConfig(tmp_path, 8)).rows_per_epoch == 589
    apart = [converted(NEW), converted(TEST)]
    assert len(yt.Dataset(apart)) == 589
    with pytest.raises(yt.DataError, match=r'305 of the 589 .* accept="unlabelled"'):
        yt.load(yt.DataConfig(apart, 8))
    assert yt.load(yt.DataConfig(apart, 8, accept="unlabelled")).rows_per_epoch == 589


def test_even_a_small_dataset_without_labels_is_refused_beside_a_labelled_one(tmp_path):
    labelled = yt.write([{"id": "a", "labels": [1], "x": np.ones(8)}], tmp_path / "a")
    bare = yt.write([{"id": "b", "x": np.ones(8)}], tmp_path / "b")
    assert yt.load(yt.DataConfig(bare, 1)).classes.tolist() == [0]
    with pytest.raises(yt.DataError, match="no labels"):
        yt.load(yt.DataConfig([labelled, bare], 1))


def test_a_source_or_a_dataset_that_is_there_twice_is_refused(
    raw, videos, stored, config, tmp_path
):
    shutil.copy(raw[0], f"{raw[0]}.1")
    records.write(raw[0].with_name("z.gz"), videos[10:13], "GZIP")
    with pytest.raises(yt.DataError, match=r"13 of the 50 .* part0000.tfrecord.1 repeats part0000"):
        yt.convert(raw[0].parent, tmp_path / "twice")
    assert len(yt.convert(raw[0].parent, tmp_path / "twice", accept="duplicates")) == 50
    part = yt.write(videos[3:8], tmp_path / "part")
    with pytest.raises(yt.DataError, match=r"5 of the 42 videos .* are duplicates"):
        yt.load(config(input_path=[stored, part]))
    assert yt.load(config(input_path=[stored, part], accept="duplicates")).rows_per_epoch == 42


def test_a_vocabulary_of_other_data_is_refused(config):
    with pytest.raises(yt.DataError, match="indices up to 50, but num_classes is 50"):
        yt.load(config(vocabulary=yt.Vocabulary({3: "Cat", 50: "Dog"})))
    with pytest.raises(yt.DataError, match="the vocabulary ends at 1"):
        yt.load(config(vocabulary=yt.Vocabulary({0: "Cat", 1: "Dog"})))
    assert len(yt.load(config(vocabulary=yt.Vocabulary({3: "Cat", 49: "Dog"}))).classes) == 50
    of_2017 = yt.Vocabulary({n: f"class {n}" for n in range(4716)})
    with pytest.raises(yt.DataError, match="another dataset or release"):
        yt.load(config(vocabulary=of_2017, num_classes=3862, classes="class 3"))


def test_a_mapping_of_inputs_points_to_weights(config, stored):
    with pytest.raises(yt.DataError, match="input_weights"):
        config(input_path={stored: 0.7})
