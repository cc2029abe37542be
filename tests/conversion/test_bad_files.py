"""Bad sources are named at conversion, and nothing loadable is left."""

import gzip
import json
import struct
import tracemalloc

import numpy as np
import pytest

import yt8m_grain as yt
from tests import programs, records
from yt8m_grain.conversion.tfrecords.framing import checksum


def cut(count):
    return lambda path, _: path.write_bytes(path.read_bytes()[:-count])


def rewritten(change):
    return lambda path, videos: records.write(path, change(videos))


def claim_a_terabyte(path, _):
    length = struct.pack("<Q", 10**12)
    path.write_bytes(length + struct.pack("<I", checksum(length)) + b"x" * 99)


def cut_gzip(path, _):
    path.write_bytes(gzip.compress(path.read_bytes())[:-5])


# Each file has 9 records.
DAMAGE = {
    "cut short": (cut(50), "record 8: the file is cut short"),
    "cut in the last checksum": (cut(2), "record 8: the file is cut short"),
    "cut in its compression": (cut_gzip, "the file is cut short"),
    "flipped bit": (lambda path, _: records.flip(path, -20), "record 8: it fails its checksum"),
    "flipped length": (lambda path, _: records.flip(path, 1), "record 0: its length fails"),
    "error page": (
        lambda path, _: path.write_text("<!DOCTYPE html><p>403"),
        "record 0: this is an HTML",
    ),
    "no example": (rewritten(lambda v: [v[0], b"hello, world"]), "record 1: it is not a tf.train"),
    "another dataset": (
        rewritten(lambda v: [{"id": b"x", "mean_rgb": [0.5]}]),
        "record 0: it shares no feature",
    ),
    "width between records": (
        rewritten(lambda v: [v[0], v[1] | {"rgb": records.frames(1, 3, 20)}]),
        "record 1: its 'rgb' is uint8[20] per frame, where the others have uint8[16]",
    ),
    "width between frames": (
        rewritten(lambda v: [v[1] | {"rgb": (b"\xff" * 16, b"\xff" * 15, b"\xff" * 17)}]),
        "record 0: its 'rgb' changes width",
    ),
    "uneven ratings": (
        rewritten(lambda v: [v[2] | {"segment_scores": [1.0]}]),
        "each rating needs",
    ),
    "a terabyte": (claim_a_terabyte, "record 0: it claims 1000000000000 bytes"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_bad_file_is_named_with_its_record_and_remedy(raw, videos, tmp_path, command, kind):
    damage, message = DAMAGE[kind]
    damage(raw[1], videos)
    result = command("convert", *raw, tmp_path / "data")
    assert (result.status, result.out) == (1, "")
    assert f"{raw[1]}, record " in result.err and message in result.err
    assert "--skip-bad" in result.err
    with pytest.raises(yt.DataError, match="unfinished conversion"):
        yt.Dataset(tmp_path / "data")


def test_all_bad_files_are_reported_at_once_and_good_work_is_kept(raw, stored, tmp_path, command):
    originals = {path: path.read_bytes() for path in raw[::2]}
    for path in originals:
        records.flip(path, -20)
    words = "convert", *raw, tmp_path / "data", "--shard-bytes=1"
    error = command(*words).err
    assert [str(path) in error for path in raw] == [True, False, True, False]
    kept = {path: path.stat().st_mtime_ns for path in (tmp_path / "data").glob("videos-*")}
    assert len(kept) == 2
    for path, data in originals.items():
        path.write_bytes(data)
    assert command(*words).status == 0
    assert {path: path.stat().st_mtime_ns for path in kept} == kept
    assert records.contents(tmp_path / "data") == records.contents(type(tmp_path)(stored))


@pytest.mark.parametrize("flags", [[], ["--shard-bytes=1"]])
@pytest.mark.parametrize("kind", ["cut short", "another dataset"])
def test_skip_bad_leaves_whole_files_out_and_lists_them(
    raw, videos, tmp_path, command, kind, flags
):
    DAMAGE[kind][0](raw[0], videos)
    result = command("convert", *raw, tmp_path / "data", "--skip-bad", *flags)
    assert result.status == 0 and "Left out part0000.tfrecord" in result.err
    assert yt.Dataset(tmp_path / "data").ids.tolist() == [video["id"] for video in videos[10:]]
    manifest = json.loads((tmp_path / "data/manifest.json").read_text())
    assert [entry["name"] for entry in manifest["origin"]["skipped"]] == ["part0000.tfrecord"]
    assert command("verify", tmp_path / "data").status == 0


def test_the_real_command_refuses_a_huge_length_under_a_memory_cap(raw, tmp_path):
    claim_a_terabyte(raw[1], None)
    words = *programs.COMMAND, "convert", *raw, tmp_path / "data"
    assert "a record's limit is" in programs.run(*words, status=1, limit="-v 4000000")


def test_memory_does_not_grow_with_the_size_of_the_features(tmp_path):
    frames = np.full((250, 1024), 255, np.uint8)
    path = records.write(tmp_path / "raw", [records.serialize({"rgb": frames})] * 200, "GZIP")
    tracemalloc.start()
    try:
        assert len(yt.convert(path, tmp_path / "data", workers=1)) == 200
        assert tracemalloc.get_traced_memory()[1] < 200 * frames.nbytes / 8
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("workers", [1, 2])
def test_one_bad_video_costs_one_video(videos, tmp_path, workers):
    silent = {name: value for name, value in videos[0].items() if name != "audio"}
    mixed = [silent, *videos[1:4], b"no example", *videos[5:12]]
    raw = records.write_shards(tmp_path / "raw", mixed, 3)
    records.flip(raw[0], -20)
    cut(5)(raw[2], None)
    with pytest.raises(yt.DataError, match=r"(?s)record 0: it lacks.*'v000'.*record 3: it fails"):
        yt.convert(raw, tmp_path / "data", shard_bytes=1)
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"and 3 more, and kept 8 .* ends .* 3809 bytes"):
            dataset = yt.convert(
                raw, tmp_path / "data", shard_bytes=1, skip_bad_videos=True, workers=workers
            )
    assert dataset.ids.tolist() == [videos[n]["id"] for n in (1, 2, 5, 6, 7, 8, 9, 10)]
    assert [entry["name"][4:] for entry in dataset.skipped] == [
        "0000.tfrecord, record 0 (id 'v000')",
        "0000.tfrecord, record 3",
        "0001.tfrecord, record 0",
        "0002.tfrecord, record 3",
    ]
    assert len(yt.export(dataset, tmp_path / "back", progress=False)) == 3
