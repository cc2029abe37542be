"""Features as other tools write them. The files and their right results are in `layouts/`."""

import re
import shlex
import shutil

import numpy as np
import pytest
import yaml

import yt8m_grain as yt
from tests import records


def frames(video, width=8):
    return 10 * video + np.arange(3 + video)[:, None] + np.arange(width) / 8


def assert_frames(config, width=8, dtype="float32"):
    rows = yt.collect(yt.load(config))
    assert rows["num_frames"].ravel().tolist() == [3, 4, 5]
    for video, row in enumerate(rows["video_matrix"]):
        assert (row[: 3 + video] == frames(video, width).astype(dtype).astype("f4")).all()


def suggested(summary, **more):
    return yt.DataConfig(**yaml.safe_load(summary.partition("loads it:")[2]) | more)


@pytest.fixture
def convert(real, tmp_path, command):
    return lambda name, *flags: command(
        "convert", real / "layouts" / name, tmp_path / "out", *flags
    )


@pytest.mark.parametrize("dtype", ["float16", "float64", "bfloat16"])
def test_packed_floats_are_refused_until_their_type_is_given(convert, tmp_path, dtype):
    summary = convert(f"packed_{dtype}.tfrecord").out
    assert f"{dtype} (8 wide: 0, 0.125, 0.25)" in summary
    assert suggested(summary).feature_dtypes in (None, (dtype,))
    with pytest.raises(yt.DataError, match="feature_dtypes"):
        yt.load(yt.DataConfig(tmp_path / "out", 3))
    assert_frames(yt.DataConfig(tmp_path / "out", 3, feature_dtypes=dtype), dtype=dtype)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int32", "int8"])
@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_no_summary_suggests_a_wrong_type(tmp_path, dtype, scale):
    def clip(n):
        values = np.random.default_rng(n).normal(size=(9, 1024 // np.dtype(dtype).itemsize)) * scale
        values = values > 0 if dtype.startswith("int") else values
        return {"id": n, "rgb" if "float" in dtype else "x": values.astype(dtype).view("u1")}

    dataset = yt.write(map(clip, range(9)), tmp_path)
    assert re.search(rf"\b{dtype} \(", dataset.summary)
    assert suggested(dataset.summary).feature_dtypes in (None, (dtype,))
    with pytest.raises(yt.DataError, match="feature_dtypes"):
        yt.load(yt.DataConfig(dataset, 3))


@pytest.mark.parametrize("form", ["a_list", "one_step", "one_string"])
def test_all_frames_in_one_value_load_after_the_settings_in_the_summary(convert, form):
    name = f"frames_in_{form}.tfrecord"
    flags = re.search(r"--overwrite --shape \S+", convert(name).out)[0]
    assert_frames(suggested(convert(name, *flags.split()).out))
    assert convert(name, "--overwrite", "--shape", "clip=-1,7").status == 1


def test_labels_in_a_feature_list(convert, tmp_path):
    name = "labels_in_a_feature_list.tfrecord"
    flags = re.search(r"--label-field \w+", convert(name).err)[0]
    assert convert(name, *flags.split()).status == 0
    dataset = yt.Dataset(tmp_path / "out")
    assert [set(dataset.labels(n)) for n in range(3)] == [{2, 9}, {3, 9}, {4, 9}]


@pytest.mark.parametrize(
    ("name", "cause", "remedy"),
    [
        ("gap", "train-00002-of-00004", "--accept missing_shards"),
        ("two_sets", r"train-\*-of-00002 and train-\*-of-00003", "*-of-00003"),
        ("two_splits", "clips-test.* and clips-train", "*-train.*"),
        ("other_keys", "shares no feature", "--skip-bad --accept unlabelled"),
    ],
)
def test_files_that_are_not_one_whole_set_are_refused(convert, tmp_path, name, cause, remedy):
    refused = convert(name)
    assert refused.status == 1 and re.search(cause, refused.err)
    assert name == "other_keys" or not (tmp_path / "out").exists()
    is_flag = remedy.startswith("--")
    assert (convert(name, *remedy.split()) if is_flag else convert(f"{name}/{remedy}")).status == 0


def test_indices_and_markers_are_no_records(convert):
    assert ": 3 videos" in convert("with_index").out


@pytest.mark.parametrize(
    ("name", "width"), [("batch_axis", 8), ("timestamps", 16), ("two_floats", 8)]
)
def test_arrays_give_their_frames_with_no_setting(convert, tmp_path, name, width):
    summary = convert(name).out
    assert_frames(yt.DataConfig(tmp_path / "out", 3), width)
    assert_frames(suggested(summary), width)
    if name == "timestamps":
        both = yt.DataConfig(tmp_path / "out", 3, feature_names="clip, timestamps_ms")
        assert yt.collect(yt.load(both))["video_matrix"].shape[2] == 17


def test_a_shape_reshapes_flat_arrays_and_keeps_a_declared_first_axis(tmp_path):
    flat = ({"id": n, "x": frames(n).ravel()} for n in range(3))
    assert_frames(yt.DataConfig(yt.write(flat, tmp_path / "flat", shapes={"x": (None, 8)}), 3))
    images = [{"id": n, "x": np.full((1, 4, 8), n, "f4")} for n in range(3)]
    dataset = yt.write(images, tmp_path / "images", shapes={"x": (None, 4, 8)})
    assert dataset[0]["x"].shape == (1, 4, 8)


def test_bfloat16_stays_bfloat16(tmp_path, command):
    (tmp_path / "raw").mkdir()
    for n in range(3):
        np.save(tmp_path / f"raw/v{n}.npy", frames(n).astype("bfloat16"))
    written = yt.write(
        ({"id": n, "x": frames(n).astype("bfloat16")} for n in range(3)), tmp_path / "a"
    )
    for dataset in (written, yt.convert(tmp_path / "raw", tmp_path / "b")):
        ((name, field),) = dataset.schema.fields.items()
        assert field.dtype == dataset[1][name].dtype == "bfloat16"
        assert_frames(yt.DataConfig(dataset, 3, feature_dtypes="bfloat16"), dtype="bfloat16")
    assert "bfloat16[3, 8], from 0 to 2.875" in command("show", written.path).out
    again = yt.convert(yt.export(written, tmp_path / "exported"), tmp_path / "c")
    assert_frames(yt.DataConfig(again, 3), dtype="bfloat16")


def test_subfolders_and_matrices_of_text_get_a_remedy_that_fits(tmp_path, command):
    for n, folder in enumerate(["cat", "cat", "dog"]):
        (tmp_path / "raw" / folder).mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / f"raw/{folder}/v{n}.npy", frames(n))
        (tmp_path / "text").mkdir(exist_ok=True)
        np.savetxt(tmp_path / f"text/v{n}.txt", frames(n))
    pattern = re.search(
        "give the glob (\\S+)\\.", command("convert", tmp_path / "raw", tmp_path / "a").err
    )
    assert_frames(yt.DataConfig(yt.convert(shlex.split(pattern[1]), tmp_path / "a"), 3))
    for source in ("text", "text/*.txt", "text/v0.txt"):
        assert "np.loadtxt" in command("convert", tmp_path / source, tmp_path / "b").err


@pytest.fixture
def named(tmp_path):
    """Makes a folder of files with these names, each with a video of a release's width."""

    def make(names, id_field="id"):
        shutil.rmtree(tmp_path / "raw", ignore_errors=True)
        for name in names:
            video = {id_field: name, "labels": [1], "mean_audio": np.ones(128, "f4")}
            records.write(tmp_path / "raw" / name, [video])
        return tmp_path / "raw"

    return make


LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
TAGS = [first + second for first in LETTERS + "-_" for second in LETTERS + "-_"]


def test_most_of_a_release_is_refused_unless_the_user_chose_it(named, tmp_path):
    raw = named([f"train{n:04d}.tfrecord" for n in range(2000) if n != 7])
    with pytest.raises(yt.DataError, match=r"1999 of the 3844 .* train0007.tfrecord"):
        yt.convert(raw, tmp_path / "a")
    assert len(yt.convert(raw / "train0*", tmp_path / "a")) == 999
    records.write(raw / "train0007.tfrecord", [{"labels": [1], "mean_audio": np.zeros(128)}])
    assert len(yt.convert(raw / "train[01]*", tmp_path / "b")) == 2000


def test_names_that_collided_by_case_are_refused_but_2017_may_lack_some(named, tmp_path):
    survivors = {tag.lower(): tag for tag in TAGS if tag.isalnum()}.values()
    with pytest.raises(yt.DataError, match=r"1296 of the 3844 .* letter case"):
        yt.convert(named([f"train{tag}.tfrecord" for tag in survivors]), tmp_path / "a")
    raw = named([f"train{tag}.tfrecord" for tag in TAGS[30:]], "video_id")
    assert len(yt.convert(raw, tmp_path / "a")) == 4066


def test_what_the_user_lists_or_leaves_out_is_meant(named, tmp_path):
    raw = named([f"{split}-{n:05d}-of-00004" for split in ("train", "test") for n in range(4)])
    for count, sources in (
        (8, [raw / "train*", raw / "test*"]),
        (8, sorted(raw.iterdir())),
        (3, raw / "train-0000[0-2]*"),
        (3, sorted(raw.glob("train*"))[1:]),
    ):
        assert len(yt.convert(sources, tmp_path / "out", overwrite=True)) == count
