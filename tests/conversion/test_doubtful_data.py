"""Own data that is probably not what the user meant."""

import dataclasses

import numpy as np
import pytest

import yt8m_grain as yt
from tests import records
from yt8m_grain.tables import id_files


def clips(more=lambda n: {}, first=0):
    return [
        {"id": f"c{n}", "labels": [n], "x": np.full((4 + n, 2), first + n, "f4"), **more(n)}
        for n in range(3)
    ]


def test_labels_of_frames_point_to_the_way_that_works(tmp_path):
    per_frame = clips(lambda n: {"labels": np.arange(4 + n) % 3})
    with pytest.raises(yt.DataError, match=r"Labels for each frame.*--label-form indices"):
        yt.write(per_frame, tmp_path)
    assert yt.write(per_frame, tmp_path, label_form="indices").labels(0).tolist() == [0, 1, 2, 0]
    for wrong in (np.arange, lambda count: np.zeros((count, 1), np.uint8)):
        examples = clips(lambda n, wrong=wrong: {"frame_labels": wrong(4 + n)})
        dataset = yt.write(examples, tmp_path, overwrite=True)
        with pytest.raises(yt.DataError, match="Labels for each frame"):
            yt.load(yt.DataConfig(dataset, 2, feature_names="x,frame_labels"))


def test_the_same_video_with_other_labels_is_a_duplicate(tmp_path):
    relabelled = clips(lambda n: {"labels": [n + 5]})
    with pytest.raises(yt.DataError, match=r"1 of the 4 videos .* duplicates.*'c2'"):
        yt.write(clips() + relabelled[2:], tmp_path / "twice")
    paths = [
        yt.write(examples, tmp_path / str(n)).path
        for n, examples in enumerate([clips(), relabelled, clips(first=9)])
    ]
    with pytest.raises(yt.DataError, match=r"3 of the 6 videos"):
        yt.load(yt.DataConfig(paths[:2], 2))
    assert yt.load(yt.DataConfig(paths[::2], 2)).rows_per_epoch == 6


def test_multi_hot_rows_among_indices_are_refused_when_written_and_when_loaded(tmp_path):
    examples = clips(lambda n: {"labels": [0, 1, 0] if n else [1]})
    with pytest.raises(yt.DataError, match="like a multi-hot row"):
        yt.write(examples, tmp_path / "a")
    stored = yt.write(examples, tmp_path / "a", label_form="indices")
    yt.load(yt.DataConfig(stored, 2))
    (declared,) = stored.manifests  # The first release stored such rows without a word.
    origin = dataclasses.replace(declared.origin, accepted=())
    (tmp_path / "a/manifest.json").write_bytes(
        dataclasses.replace(declared, origin=origin).to_bytes()
    )
    with pytest.raises(yt.DataError, match="Convert it again"):
        yt.load(yt.DataConfig(tmp_path / "a", 2))
    yt.load(yt.DataConfig(yt.write(clips(lambda n: {"labels": [n % 2]}), tmp_path / "b"), 2))


def test_keys_may_be_bytes(tmp_path):
    assert yt.write([{b"id": "a", b"x": [1.0]}], tmp_path / "a")[0]["x"] == [1]
    with pytest.raises(yt.DataError, match="the key 3, where every key must be a string"):
        yt.write([{"id": "a", 3: [1.0]}], tmp_path / "b")


def test_an_array_record_file_is_not_called_damaged(stored, tmp_path):
    with open(yt.Dataset(stored).shard_paths[0], "rb") as shard:
        (tmp_path / "own.array_record").write_bytes(shard.read())
    with pytest.raises(yt.DataError, match="an ArrayRecord file, not a TFRecord"):
        yt.convert(tmp_path / "own.array_record", tmp_path / "data")


def test_nan_in_tfrecords_names_the_first_ids(tmp_path):
    videos = [{"id": b"%d" % n, "x": [np.inf if n % 2 else 0.0]} for n in range(4)]
    with pytest.raises(yt.DataError, match=r"2 videos have NaN.*\['1', '3'\]"):
        yt.convert(records.write_shards(tmp_path / "raw", videos, 2), tmp_path / "data")


@pytest.mark.parametrize("mode", [{}, {"num_sample_frames": 4}, {"window_stride": 100}])
def test_long_videos_are_not_cut_in_silence(tmp_path, mode):
    examples = [{"id": n, "x": records.frames(n, 200 + 400 * n, 8)} for n in range(3)]
    dataset = yt.write(examples, tmp_path)
    longest, number = (
        iter(yt.load(yt.DataConfig(dataset, 4, max_frames=limit, dtype="uint8", **mode)))
        for limit in ("auto", 1000)
    )
    np.testing.assert_array_equal(next(longest)["video_matrix"], next(number)["video_matrix"])
    assert longest.get_state() == number.get_state()


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [("a.txt", "", "{}"), ("a.csv", "id\n", '"{}"'), ("a.txt", "n;id\n", "7;{}")],
)
def test_a_long_list_of_ids_is_read_past_its_sample(
    config, tmp_path, monkeypatch, name, header, row
):
    monkeypatch.setattr(id_files, "_SAMPLE_LINES", 10)
    monkeypatch.setattr(id_files, "_HASHED_AT_ONCE", 7)
    ids = [f"absent{n}" for n in range(30)] + ["v003", "b'v020'"]
    (tmp_path / name).write_text(header + "\n".join(map(row.format, ids)))
    batches = yt.load(config(include_ids=tmp_path / name, include_video_id=True))
    assert yt.collect(batches)["video_ids"].ravel().tolist() == [b"v003", b"v020"]
