"""A dataset in the spread order gives what one in the time order does, in fewer bytes."""

import json
import os
from pathlib import Path

import grain
import numpy as np
import pytest
import xxhash

import yt8m_grain as yt
from tests import records, reference
from yt8m_grain.analysis.profiling import traffic_of
from yt8m_grain.format import table_writer
from yt8m_grain.reading.cache import filling
from yt8m_grain.runtime import machine

SAMPLED = {"num_sample_frames": 30, "frame_sampling": "spread", "shuffle": True}


def varied(number):
    """Unequal streams of every kind, with other fields before, between and after them."""
    video = records.video(number, {"rgb": 200, "audio": 8})
    rng = np.random.default_rng(number)
    count = len(video["rgb"])
    return video | {
        "caption": b"word " * number,
        "flow": rng.random((count, 20), np.float32),
        "packed": rng.random((count, 3), np.float32).view(np.uint8),
        "scaled": rng.random((count, 2, 3), np.float32),
        "summary": rng.random(6, np.float32),
        "tokens": rng.random((number % 5, 4), np.float32),
        "words": np.arange(number),
    }


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    options = {"quantize": {"scaled": "minmax"}, "shard_bytes": 2**17}
    return [
        yt.write(
            map(varied, range(26)), tmp_path_factory.mktemp(order), frame_order=order, **options
        )
        for order in ("time", "spread")
    ]


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """Videos of the release's lengths and widths, in the spread order."""
    examples = (
        {"id": n, "labels": [n]}
        | {name: records.frames(n, 120 + 3 * n, width) for name, width in records.OFFICIAL.items()}
        for n in range(60)
    )
    folder = tmp_path_factory.mktemp("full")
    return yt.write(examples, folder, frame_order="spread", shard_bytes=2**22).path


def random_settings(rng):
    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    names = one_of(["rgb", "audio"], ["audio"], ["flow", "rgb", "summary"], ["scaled", "packed"])
    sampling = one_of("spread", "spread", "random", "run", "uniform", "jittered")
    sides = {"tokens": 3, "caption": None, "words": 9, "segment_scores": 4}
    rows = one_of({}, {}, {"segment_labels": True, "context_frames": 3}, {"window_stride": 40})
    return {
        "feature_names": names,
        "feature_dtypes": {"packed": "float32"} if "packed" in names else None,
        "align_frames": "cut" if "segment_labels" in rows else one_of("cut", "stretch"),
        "max_frames": one_of(None, 300, 50),
        "frame_stride": one_of(None, None, 3),
        "side_features": one_of(None, sides, None if "flow" in names else {"flow": 70}),
        "shuffle": True,
        "repeats": one_of(1, 2),
        "seed": int(rng.integers(100)),
        **rows,
        **one_of({}, *2 * [{"num_sample_frames": one_of(3, 30), "frame_sampling": sampling}]),
    }


@pytest.mark.parametrize("source", ["memory", "disk", "direct", "bucket", "cache"])
def test_every_config_gives_the_same_rows(both, config, source, uploaded, monkeypatch, tmp_path):
    place = {"input_path": both[1].path}
    if source in ("bucket", "cache"):
        place = {"input_path": uploaded(both[1].path), "cache_dir": tmp_path}
        place["cache_bytes"] = 0 if source == "bucket" else None
    if source == "disk":
        monkeypatch.setenv("YT8M_GRAIN_MAP", "0")
    if source == "direct":
        monkeypatch.setattr(machine, "fits_in_memory", lambda size: False)
    rng = np.random.default_rng(list(source.encode()))
    for _ in range(25):
        settings = random_settings(rng)
        expected = yt.collect(yt.load(config(input_path=both[0].path, **settings)))
        reference.assert_same(yt.collect(yt.load(config(**place, **settings))), expected)
        assert filling.flush(60)


def test_videos_exports_and_stock_grain_give_the_same(both, tmp_path):
    time, spread = both
    assert spread.fingerprint == time.fingerprint
    assert [dataset.manifests[0].version for dataset in both] == [2, 3]
    source = grain.sources.ArrayRecordDataSource(spread.shard_paths)
    assert sum(source[n].startswith(b"YT8S") for n in range(26)) > 5
    for n in range(26):
        np.testing.assert_equal(spread[n], time[n])
        np.testing.assert_equal(
            yt.decode_record(source[n]), yt.decode_record(time.reader("video").record(n).data)
        )
    exported = []
    for dataset, folder in zip(both, "ab"):
        yt.export(dataset.path, tmp_path / folder)
        exported.append(
            b"".join(path.read_bytes() for path in sorted((tmp_path / folder).glob("*.tfrecord")))
        )
    assert exported[0] == exported[1] != b""


def test_the_stored_bytes_are_those_that_the_docs_describe(tmp_path):
    wide, narrow = records.frames(0, 13, 1300), records.frames(1, 13, 5)
    dataset = yt.write([{"id": "a", "x": wide, "y": narrow}], tmp_path, frame_order="spread")
    stored = grain.sources.ArrayRecordDataSource(dataset.shard_paths)[0]
    digest = int(dataset.index.digests("video")[0])
    header = json.loads(stored[8 : 8 + int.from_bytes(stored[4:8], "little")])
    assert stored[:4] == b"YT8S"
    assert [(header[name]["column"], header[name]["pitch"]) for name in "xy"] == [
        (0, 1313),
        (1304, 1313),
    ]
    start = stored.index(wide[0].tobytes())
    for frame in (0, 5, 10, 2, 7, 12, 4, 9, 1, 6, 11, 3, 8):
        for unit in (wide[frame].tobytes(), narrow[frame].tobytes()):
            hashed = xxhash.xxh3_64_intdigest(unit.ljust(16, b"\0"))
            check = ((hashed ^ digest) + start) * 0x9E3779B97F4A7C15 % 2**64 >> 32
            assert stored[start:].startswith(unit + check.to_bytes(4, "little"))
            start += len(unit) + 4


def hashes(dataset):
    return [file.hash for file in dataset.manifests[0].stored_files()]


def test_a_copy_changes_the_order_either_way_or_keeps_it(wide, config, command, tmp_path):
    assert command("convert", wide, tmp_path / "spread", "--frame-order", "Spread").status == 0
    spread = yt.Dataset(tmp_path / "spread")
    assert "Frame order: spread" in command("inspect", spread.path).out
    assert hashes(yt.convert(spread.path, tmp_path / "kept")) == hashes(spread)
    assert yt.convert(spread.path, tmp_path / "rgb", features="rgb").manifests[0].version == 3
    back = yt.convert(spread.path, tmp_path / "back", frame_order="time")
    assert hashes(back) == hashes(yt.Dataset(wide)) != hashes(spread)
    with pytest.raises(yt.DataError, match="was made with --frame-order time"):
        yt.convert(spread.path, back.path)
    assert hashes(yt.convert(back.path, back.path, frame_order="spread", overwrite=True)) == hashes(
        spread
    )

    before, after = (iter(yt.load(config(input_path=p, **SAMPLED))) for p in (wide, spread.path))
    next(before)
    after.set_state(before.get_state())
    reference.assert_same(next(after), next(before))


def test_a_copy_that_was_interrupted_keeps_its_finished_shards(wide, tmp_path, monkeypatch):
    publish, written = table_writer.TableWriter.publish, []

    def until_the_third(self, folder, number, *more):
        written.append(number)
        if number == 2 and written.count(2) == 1:
            raise KeyboardInterrupt
        return publish(self, folder, number, *more)

    monkeypatch.setattr(table_writer.TableWriter, "publish", until_the_third)
    with pytest.raises(KeyboardInterrupt):
        yt.convert(wide, tmp_path, frame_order="spread", workers=1)
    finished = len(written)
    with pytest.raises(yt.DataError, match="unfinished conversion with other options"):
        yt.convert(wide, tmp_path)
    copy = yt.convert(wide, tmp_path, frame_order="spread", workers=1)
    assert min(written[finished:]) == 2 and copy.fingerprint == yt.Dataset(wide).fingerprint


def test_shards_of_the_other_order_are_not_reused(wide_videos, tmp_path):
    raw = records.write_shards(tmp_path / "raw", wide_videos, 3)
    records.flip(raw[2], -20)
    with pytest.raises(yt.DataError, match="1 of 3 files"):
        yt.convert(raw, tmp_path / "data", shard_bytes=1)
    options = {"shard_bytes": 1, "frame_order": "spread"}
    again = yt.convert(raw[:2], tmp_path / "data", **options)
    assert hashes(again) == hashes(yt.convert(raw[:2], tmp_path / "fresh", **options))


def test_tfrecords_are_written_in_it_and_both_orders_are_read_as_one(wide_videos, config, tmp_path):
    halves = [records.write_shards(tmp_path / f"raw{n}", wide_videos[n::2], 2) for n in (0, 1)]
    first = yt.convert(halves[0], tmp_path / "first").path
    time = yt.convert(halves[1], tmp_path / "time")
    spread = yt.convert(halves[1], tmp_path / "spread", frame_order="spread", workers=2)
    assert hashes(spread) == hashes(yt.convert(time.path, tmp_path / "copy", frame_order="spread"))
    rows = [yt.load(config(input_path=[first, other.path], **SAMPLED)) for other in (time, spread)]
    reference.assert_same(*map(yt.collect, rows))


@pytest.mark.parametrize("source", ["memory", "disk"])
@pytest.mark.parametrize("fault", ["a bit", "two slots change places", "another video's slot"])
def test_bytes_that_changed_or_moved_are_damage(both, config, tmp_path, monkeypatch, fault, source):
    monkeypatch.setenv("YT8M_GRAIN_MAP", str(int(source == "memory")))
    examples = [{"id": n, "x": records.frames(n, 100, 200)} for n in range(2)]
    dataset = yt.write(examples, tmp_path, frame_order="spread")
    path = Path(dataset.shard_paths[0])
    data = bytearray(path.read_bytes())
    ours, theirs = (data.index(example["x"][0].tobytes()) for example in examples)
    slot = slice(ours, ours + 204)
    if fault == "a bit":
        data[ours + 204 * 50] ^= 1
    elif fault == "two slots change places":
        data[ours : ours + 408] = data[ours + 204 : ours + 408] + data[slot]
    else:
        data[slot] = data[theirs : theirs + 204]
    path.write_bytes(data)
    with pytest.raises(yt.DataError, match="record 0, cannot be read: it is not what was written"):
        yt.collect(yt.load(config(input_path=tmp_path)))
    with pytest.raises(yt.DataError, match="it is not what was written"):
        yt.Dataset(tmp_path)[0]


def test_a_row_from_a_disk_is_one_short_read(full, config, monkeypatch):
    monkeypatch.setenv("YT8M_GRAIN_MAP", "0")
    loader = yt.load(config(input_path=full, num_classes=60, **SAMPLED))
    assert len(yt.collect(loader)["labels"]) == 60
    assert traffic_of(loader)[..., 0].sum() == 60 * 30 * (1152 + 8)


@pytest.mark.filterwarnings("ignore:This host's")
@pytest.mark.parametrize("share", [0, 0.3, 2])
def test_what_the_cache_lacks_is_requested_in_short_ranges(
    full, config, uploaded, served, tmp_path, share
):
    size = sum(map(os.path.getsize, yt.Dataset(full).shard_paths))
    place = {"input_path": uploaded(full), "cache_dir": tmp_path, "cache_bytes": int(share * size)}
    loader = yt.load(config(**place, num_classes=60, global_batch_size=6, **SAMPLED))
    yt.collect(loader)
    assert filling.flush(60)
    served.counters()
    yt.collect(loader)
    counts = served.counters()
    rows = 60 * max(1 - share, 0)
    assert 0.8 * rows <= counts["shard_requests"] <= 1.5 * rows
    assert counts["bytes"] <= 42_000 * counts["shard_requests"]


def test_the_profile_names_the_commands(full, uploaded, command, tmp_path):
    url = uploaded(yt.convert(full, tmp_path, frame_order="time").path)
    words = (
        "profile",
        "frame",
        "--seconds=0.2",
        "global_batch_size=8",
        "cache_bytes=0",
        "num_sample_frames=30",
    )
    report = command(*words, f"input_path={url}").out
    assert f"`yt8m-grain convert {url} NEW --frame-order spread`" in report
    assert "set frame_sampling=spread" in report
    report = command(*words, f"input_path={uploaded(full)}", "frame_sampling=spread").out
    assert "rows per second" in report and "Spread frames" not in report


def test_a_video_whose_frames_look_like_text_is_copied(tmp_path):
    frames = [records.frames(n, 100, 256) for n in range(3)]
    frames[1][:] = np.frombuffer(b"ab" * 128, np.uint8)
    raw = records.write(tmp_path / "raw", [{"id": str(n), "x": x} for n, x in enumerate(frames)])
    made = yt.convert(raw, tmp_path / "time")
    copy = yt.convert(made.path, tmp_path / "spread", frame_order="spread")
    config = yt.DataConfig(copy, 3, max_frames=100, dtype="uint8")
    np.testing.assert_array_equal(yt.collect(yt.load(config))["video_matrix"], frames)
    assert copy.fingerprint == made.fingerprint
