"""Tables that fit their data only nearly give the right result, or say what is wrong."""

import json
import warnings

import numpy as np
import pytest

import yt8m_grain as yt
from tests import records
from yt8m_grain.tables import matching

NESTED = "up/001", "up/002", "down/001", "down/003"


def labels(dataset):
    return {video["id"].decode(): video["labels"].tolist() for video in dataset}


@pytest.fixture
def convert(real, tmp_path, monkeypatch):
    """Converts arrays or TFRecords with these ids. Tables are named within `mismatched/`."""
    monkeypatch.chdir(real / "mismatched")

    def run(ids="abcd", as_records=False, **options):
        for id in ids:
            (tmp_path / "raw" / id).parent.mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / f"raw/{id}.npy", np.full((3, 2), len(id), np.float32))
        sources = f"{tmp_path}/raw/**/*.npy"
        if as_records:
            videos = [records.video(n + 1) for n in range(len(ids))]
            videos = [{"id": id.encode(), "rgb": v["rgb"]} for id, v in zip(ids, videos)]
            sources = records.write_shards(tmp_path / "records", videos, 2)
        return yt.convert(sources, tmp_path / "data", overwrite=True, **options)

    return run


@pytest.fixture
def own(convert):
    return convert(labels="abcd.csv", vocabulary="own_classes.csv")


def ids_loaded(dataset, **settings):
    config = yt.DataConfig(dataset, 1, num_classes=9, include_video_id=True, **settings)
    return b"".join(yt.collect(yt.load(config))["video_ids"].ravel()).decode()


@pytest.mark.parametrize(
    ("cells", "ids", "expected"),
    [
        ("a a.wav x/a", "a", {"a": ["a"]}),
        ("a.wav x/a", "a", {"a": ["a.wav"]}),
        ("x/y/a.wav y/a.wav", "a", {"a": ["y/a.wav"]}),
        ("a.wav a.mp3", "a", {"a": ["a.wav", "a.mp3"]}),
        ("a", "x/a.mp4", {"x/a.mp4": ["a"]}),
        ("x\\a.wav", "x/a y/a", {"x/a": ["x\\a.wav"]}),
        ("take", "take take.alt", {"take": ["take"]}),
        ("a x/a y/a", "x/a y/a", {"x/a": ["x/a"], "y/a": ["y/a"]}),
        ("x/a b.wav n/a", "y/a b.mp4", {}),
    ],
)
def test_a_cell_serves_the_id_that_it_fits_best(cells, ids, expected):
    paired = matching.pair(cells.encode().split(), matching.Names(ids.encode().split()), "t")
    assert {id.decode(): [c.decode() for c in found] for id, found in paired.items()} == expected


def test_a_cell_that_fits_two_ids_is_refused_if_it_rivals_their_own():
    with pytest.raises(yt.DataError, match="'a', which fits both"):
        matching.pair([b"a", b"p/x/a", b"p/y/a"], matching.Names([b"x/a", b"y/a"]), "t")


@pytest.mark.parametrize("as_records", [False, True])
def test_nested_files_keep_their_folders(convert, as_records, tmp_path):
    found = labels(convert(NESTED, as_records, labels="nested_all.csv"))
    assert found == {"up/001": [0], "up/002": [0], "down/001": [1], "down/003": [1]}
    with pytest.raises(yt.DataError, match=r"1 of the 4 videos without .* 'down/001'"):
        convert(NESTED, as_records, labels="nested_some.csv")
    kept = convert(NESTED, as_records, labels="nested_some.csv", accept="unlabelled")
    assert labels(kept)["down/001"] == []
    for rows, message in [
        ("001,0", "fits both of the ids"),
        ("003.wav,0\n003.mp3,1", "labels differ"),
    ]:
        (tmp_path / "t.csv").write_text(f"id,label\n{rows}\n")
        with pytest.raises(yt.DataError, match=message):
            convert(["003", *NESTED], as_records, labels=tmp_path / "t.csv")


def test_a_row_is_not_used_for_a_second_video(convert):
    found = labels(convert(["take", "take.alt"], labels="dotted.csv", accept="unlabelled"))
    assert found == {"take": [5], "take.alt": []}
    with pytest.raises(yt.DataError, match=r"no row for the id 'take\.alt'"):
        convert(["take", "take.alt"], as_records=True, labels="dotted.csv")


def test_lists_weights_and_joins_match_paths_too(own, tmp_path):
    (tmp_path / "list.txt").write_text("up/a.wav 1\nup/b.wav 2\n")
    for given in ("split_of_paths.txt", ["up/a.wav", "features/b.npy"], tmp_path / "list.txt"):
        assert ids_loaded(own, include_ids=given) == "ab"
        assert ids_loaded(own, exclude_ids=given) == "cd"
    paths = np.array(["x/d.wav", "x/c.wav", "x/b.wav", "x/a.wav"])
    assert ids_loaded(own, shuffle=True, video_weights=(paths, np.array([0, 1, 0, 0]))) == "cccc"
    joined = yt.DataConfig(own, 4, num_classes=9, joins={"n": (paths, np.arange(4))})
    assert next(iter(yt.load(joined)))["n"].tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "stray_id.csv"}, "nearly so: it has 'B', and the data has 'b'"),
        (
            {"labels": "folds.csv", "where": "fold=1"},
            "2 of the 4 videos without labels, such as 'c', 'd'",
        ),
        ({"labels": "fold_beside_marks.csv"}, r"\['fold'\].*--label-column dog,cat"),
        ({"labels": "empty_labels.csv"}, "No video has a label"),
    ],
)
def test_what_may_be_meant_otherwise_is_refused(convert, options, message):
    with pytest.raises(yt.DataError, match=message):
        convert(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "decimal_comma.csv"}, "decimal comma"),
        ({"labels": "annotations.json"}, "Labels from JSON"),
        ({"vocabulary": "key_and_category.csv"}, "'category'.*'key'.* `name`"),
        ({"vocabulary": "classes.yml"}, "a YAML list"),
        ({"vocabulary": "error_page.csv"}, "a web page"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(convert, options, message):
    with pytest.raises(yt.DataError, match=message):
        convert(**options)


def test_a_file_is_known_by_its_content_whatever_its_name(convert, tmp_path):
    with open(tmp_path / "a.csv", "wb") as file:
        np.save(file, np.arange(4))
    (tmp_path / "b.csv").write_text(json.dumps({"a": [1]}, indent=1))
    for name, kind in (("a.csv", "a NumPy file"), ("b.csv", "JSON")):
        with pytest.raises(yt.DataError, match=kind):
            convert(labels=tmp_path / name)


def test_a_table_of_more_videos_gets_only_a_count(convert):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert "labels of 2 ids that no video has" in convert("ab", labels="abcd.csv").summary


def test_long_numbers_are_compared_in_full(convert):
    dataset = convert(
        labels="long_numbers.csv", where="user=7012345678901234567", accept="unlabelled"
    )
    assert labels(dataset) == {"a": [1], "b": [], "c": [], "d": []}


def test_another_datasets_vocabulary_is_refused(own, command):
    with pytest.raises(yt.DataError, match="horn"):
        ids_loaded(own, vocabulary="shorter_classes.csv", classes=["horn"])
    assert command("show", own.path, "--vocabulary=shorter_classes.csv").status == 1


def test_weights_with_two_decimal_marks_are_refused(own):
    with pytest.raises(yt.DataError, match=r"line 3.*'1\.500', whose mark"):
        ids_loaded(own, shuffle=True, video_weights="two_decimal_marks.csv")


def test_arrays_with_time_last_or_a_whole_split_are_pointed_to_a_recipe(tmp_path):
    for number in range(6):
        np.save(tmp_path / f"{number}.npy", np.ones((8, 20 + number), np.float32))
    with pytest.raises(yt.DataError, match="Arrays with time last"):
        yt.convert(tmp_path / "*.npy", tmp_path / "a", skip_bad=True, accept="unlabelled")
    np.savez(tmp_path / "split.npz", x=np.ones((50, 8)), y=np.arange(50))
    with pytest.raises(yt.DataError, match=r"only one video.*yt\.write"):
        yt.convert(tmp_path / "split.npz", tmp_path / "b")


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_vocabulary_of_the_segment_classes_fits_rated_data(real, tmp_path):
    names = real / "vocabulary/segment_vocabulary.csv"
    video = records.video(3, records.OFFICIAL) | {"labels": np.array([3, 3000])}
    video["segment_labels"] = np.full_like(video["segment_labels"], 3)
    source = records.write(tmp_path / "rated", [video])
    assert "num_classes: 3862" in yt.convert(source, tmp_path / "data", vocabulary=names).summary


def test_the_remedies_for_folds_give_the_right_labels(convert):
    assert labels(convert(labels="folds.csv", where="fold=1", skip_unlabelled=True)) == {
        "a": [0],
        "b": [1],
    }
    marks = convert(labels="fold_beside_marks.csv", label_column="dog,cat")
    assert labels(marks) == {"a": [0], "b": [1], "c": [0, 1], "d": [1]}
