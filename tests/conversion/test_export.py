"""Back to TFRecords."""

import glob

import numpy as np
import pytest

import yt8m_grain as yt
from benchmarks import tfdata_peer
from tests import records, reference
from yt8m_grain.conversion import export

MEANS = {"video_level": True, "features": (("mean_rgb", 1024), ("mean_audio", 128))}
AUDIOSET = {"features": (("audio_embedding", 128),), "id_key": "video_id", "max_frames": 10}


def assert_round_trip(sources, tmp_path, workload=None, **options):
    dataset = yt.convert(sources, tmp_path / "data", **options)
    exported = yt.export(dataset.path, tmp_path / "back")
    again = yt.convert(tmp_path / "back", tmp_path / "again", **options)
    assert (again.fingerprint, again.schema) == (
        dataset.fingerprint,
        dataset.schema,
    )
    assert [path.split("/")[-1] for path in exported] == [str(p).split("/")[-1] for p in sources]
    if workload is not None:
        ours, theirs = (
            list(
                tfdata_peer.dataset(
                    list(map(str, paths)), tfdata_peer.Workload(**workload)
                ).as_numpy_iterator()
            )
            for paths in (exported, sources)
        )
        for batch, expected in zip(ours, theirs, strict=True):
            reference.assert_same(batch, expected)


@pytest.mark.parametrize(
    ("pattern", "workload"),
    [
        ("yt8m-2018-video/validate000[01]*", MEANS),
        ("yt8m-2018-video/test*", MEANS),
        ("yt8m-2017-video/validate*", MEANS | {"id_key": "video_id", "num_classes": 4716}),
        ("audioset/*", AUDIOSET),
        ("odd/features.pb", None),
    ],
)
def test_real_files_come_back_as_they_were(real, tmp_path, pattern, workload):
    assert_round_trip(sorted(glob.glob(str(real / pattern))), tmp_path, workload)


@pytest.mark.parametrize("workload", [{}, {"segment_size": 5}])
def test_frames_and_segments_come_back_as_they_were(tmp_path, workload):
    videos = [records.video(number, records.OFFICIAL, overhang=False) for number in range(12)]
    assert_round_trip(records.write_shards(tmp_path / "raw", videos, 3), tmp_path, workload)


def test_compression_odd_keys_and_missing_ids_come_back(tmp_path):
    example = {
        "x": (np.float32([1, 2]),) * 2,
        "labels": "cat",
        "words": (b"a", [b"b", b"c"]),
        "e": (),
    }
    assert_round_trip(
        [records.write(tmp_path / "raw", [example] * 2, "GZIP")], tmp_path, accept="unlabelled"
    )
    assert (tmp_path / "back/raw").read_bytes().startswith(b"\x1f\x8b")


def test_written_arrays_give_the_same_rows(tmp_path):
    rng = np.random.default_rng(0)
    examples = [
        {"id": n, "labels": [n], "x": rng.random((4, 2, 3)), "y": rng.random((4, 2))}
        for n in range(3)
    ]
    dataset = yt.write(examples, tmp_path / "data", quantize={"x": (0, 1), "y": "minmax"})
    again = yt.convert(yt.export(dataset, tmp_path / "back"), tmp_path / "again")
    reference.assert_same(*(yt.collect(yt.load(yt.DataConfig(d, 2))) for d in (again, dataset)))


def test_it_is_all_or_nothing_and_replaces_nothing(stored, tmp_path, command, monkeypatch):
    serialize = export._serialize

    def failing(video, *arguments, **keys):
        if video["id"] == b"v030":
            raise OSError(28, "No space left on device")
        return serialize(video, *arguments, **keys)

    with monkeypatch.context() as patch:
        patch.setattr(export, "_serialize", failing)
        assert "Free disk space" in command("export", stored, tmp_path / "back").err
    assert not list(tmp_path.iterdir())
    assert "4 TFRecord files" in command("export", stored, tmp_path / "back").out
    assert "not an empty folder" in command("export", stored, tmp_path / "back").err


def test_an_empty_folder_is_filled_from_inside_and_a_killed_draft_is_removed(stored, tmp_path):
    for left in (
        "disk/lost+found",
        "disk/UNFINISHED-EXPORT/files/x",
        "new.UNFINISHED-EXPORT/files/x",
    ):
        (tmp_path / left).mkdir(parents=True)
    inode = (tmp_path / "disk").stat().st_ino
    for name in ("disk", "new"):
        yt.export(stored, tmp_path / name)
    assert (tmp_path / "disk").stat().st_ino == inode
    assert sorted(path.name for path in tmp_path.iterdir()) == ["disk", "new"]
    expected = records.contents(tmp_path / "new") | {"lost+found": False}
    assert records.contents(tmp_path / "disk") == expected and len(expected) == 5
