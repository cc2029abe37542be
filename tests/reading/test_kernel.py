"""The compiled reader: real record sizes, its hash and its bounds."""

import os
import threading

import numba
import numpy as np
import pytest
import xxhash

import yt8m_grain as yt
from tests import records, reference
from yt8m_grain import transforms as t
from yt8m_grain.format import frame_checks
from yt8m_grain.reading import reader
from yt8m_grain.runtime import buffers, machine, threads
from yt8m_grain.runtime.jit import intrinsics, xxh3


@pytest.mark.parametrize(
    "settings",
    [{}, {"segment_labels": True}, {"window_stride": 70, "input_per_feature_l2_norm": True}],
)
def test_records_that_span_several_blocks_are_read_exactly(config, wide, wide_videos, settings):
    assert max(video["rgb"].nbytes for video in wide_videos) > 5 * 2**16
    made = config(input_path=wide, include_video_id=True, num_workers=4, **settings)
    reference.assert_same(yt.collect(yt.load(made)), reference.rows(wide_videos, made), 1e-6)


def test_a_record_of_more_blocks_than_one_system_call_takes(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (20_000, 1024), np.uint8)
    dataset = yt.write([{"id": 0, "x": frames[:3]}, {"id": 1, "x": frames}], tmp_path)
    np.testing.assert_array_equal(dataset[1]["x"], frames)


def test_the_hash_is_xxh3_at_every_kind_of_length():
    data = np.random.default_rng(0).integers(0, 256, 300_001, np.uint8)
    digest = numba.njit(lambda *arguments: xxh3.digest(*arguments))
    for size in [*range(9, 2200), 65_536, 300_000]:
        found = digest(data[1:].ctypes.data, size, xxh3.SECRET.ctypes.data)
        assert found == xxhash.xxh3_64_intdigest(data[1 : size + 1].data), size


def test_dequantizing_gives_the_bits_of_numpy_for_every_code():
    codes = np.arange(256, dtype=np.uint8).reshape(1, 2, 128)
    expected = codes.astype("f4") * np.float32(4 / 255) + np.float32(4 / 512 - 2)
    for dtype in ("float32", "bfloat16", "float16"):
        batch = t.Dequantize(dtype=dtype).map(
            {"video_matrix": codes, "num_frames": np.int32([[2]])}
        )
        assert batch["video_matrix"].tobytes() == expected.astype(dtype).tobytes()


def test_a_frame_that_a_feature_lacks_is_refused(stored):
    dataset, batch = yt.Dataset(stored), np.array([3])  # Its audio is two frames short.
    for stage in (t.OrderRows(37), t.WholeVideos(dataset, feature_names=["rgb"]), t.PadFrames(300)):
        batch = stage.map(batch)
    with pytest.raises(yt.DataError, match=r"Frame 299 of the video b'v003'.*'audio': 299"):
        t.ReadFrames(dataset).map(batch)


@pytest.mark.parametrize("has_checks", [True, False])
def test_the_windows_of_a_very_long_video_read_it_once(tmp_path, monkeypatch, has_checks):
    frames = records.frames(0, 60_000, 128)
    if not has_checks:
        monkeypatch.setattr(frame_checks, "LARGEST_UNCHECKED", 2**40)
    yt.write([{"id": 0, "x": frames}], tmp_path)
    settings = {"max_frames": 10**6, "dtype": "uint8", "num_classes": 1, "prefetch_bytes": 2**22}
    batches = yt.load(yt.DataConfig(tmp_path, 500, window_stride=5, **settings))
    np.testing.assert_array_equal(yt.collect(batches)["video_matrix"].reshape(-1, 128), frames)
    read = batches.readers[batches.settled.dataset, "video"].traffic[..., 0].sum()
    assert frames.nbytes <= read < 1.1 * frames.nbytes


@pytest.mark.parametrize("column", ["start/rgb", "count/rgb", "first_check/rgb", "offset"])
def test_an_index_that_points_beyond_a_record_or_a_file_is_refused(wide, config, column):
    dataset = yt.Dataset(wide)
    dataset.index.columns[f"video/{column}"] = np.full(len(dataset), 2**31, np.uint32)
    with pytest.raises(yt.DataError, match="cannot be read"):
        next(iter(yt.load(config(input_path=dataset, feature_names=["rgb"]))))


def test_records_of_many_sizes_do_not_fill_the_pool_with_buffers(monkeypatch):
    pool, made = buffers.Pool(spares=4), []
    allocate = pool._allocate
    monkeypatch.setattr(pool, "_allocate", lambda size: made.append(size) or allocate(size))
    with pool.active():
        for size in range(17_000_000, 17_040_000, 1000):
            assert len(buffers.empty((size,), np.uint8)) == size
    assert made == [2**25]


def test_2000_features_load_apart(tmp_path):
    codes = records.frames(0, 3, 2000)
    yt.write([{"id": 0} | {f"f{n}": codes[:, n : n + 1] for n in range(2000)}], tmp_path)
    (batch,) = yt.load(
        yt.DataConfig(tmp_path, 1, max_frames=3, concat_features=False, max_quantized_value=2)
    )
    found = np.concatenate([batch[f"f{n}"][0] for n in range(2000)], axis=1)
    np.testing.assert_array_equal(records.codes_of(found), codes)


def test_idle_cores_share_a_large_job():
    parts, together = [], threading.Barrier(4)
    with threads.Team(4).member():
        threads.share(lambda *part: (together.wait(60), parts.append(part)), 10, 2**30)
    assert sorted(parts) == [(0, 2), (2, 5), (5, 7), (7, 10)]


@pytest.mark.parametrize("prefetches", [False, True])
def test_both_ways_of_streaming_copy_and_clear_exactly(monkeypatch, prefetches):
    monkeypatch.setattr(intrinsics, "_PREFETCHES", prefetches)
    copy = numba.njit(lambda target, source, size: intrinsics.copy(target, source, size, True))
    source, target = np.arange(2**13, dtype=np.int32), np.full(2**15, -1, np.int32)
    first, expected = -target.ctypes.data % 64 // 4 + 16, target.copy()
    copy(target[first:].ctypes.data, source.ctypes.data, source.nbytes)
    copy(target[first + 2**14 :].ctypes.data, 0, 2**12)
    expected[first : first + 2**13], expected[first + 2**14 :][: 2**10] = source, 0
    np.testing.assert_array_equal(target, expected)
    (code,) = copy.inspect_llvm().values()
    assert ("llvm.prefetch" in code, "!nontemporal" in code) == (prefetches, not prefetches)


@pytest.mark.parametrize(
    ("membership", "contents"),
    [
        ("0::/pod/job", {"pod/cpu.max": "250000 100000", "pod/job/cpu.max": "max 100000"}),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}),
    ],
)
def test_the_core_count_is_the_containers_quota(tmp_path, monkeypatch, membership, contents):
    for name, text in (contents | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(100), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 100)
    assert machine.usable_cores() == 3


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_the_kind_of_store_follows_the_workload_and_changes_no_value(
    config, wide, monkeypatch, dtype
):
    made = config(input_path=wide, global_batch_size=14, dtype=dtype)
    expected = yt.collect(yt.load(made))
    monkeypatch.setattr(intrinsics, "PREFETCHES_CODES", True)
    run, stores = reader.RecordReader._run, []

    def noting(self, work):
        stores.extend(work.tables.outputs[["streaming", "prefetching"]].tolist())
        run(self, work)

    monkeypatch.setattr(reader.RecordReader, "_run", noting)
    np.testing.assert_equal(yt.collect(yt.load(made)), expected)
    assert set(stores) == {(dtype != "uint8", dtype == "uint8")}
