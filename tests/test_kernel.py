"""The compiled reader: real record sizes, its hash, its bounds, slow disks and its cache."""

import itertools
import os
import shutil
import threading
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import xxhash

import yt8m_grain as yt
from tests import programs, records, reference
from yt8m_grain import transforms as t
from yt8m_grain.format import riegeli
from yt8m_grain.reading import kernel
from yt8m_grain.runtime import compiling, machine, threads, xxh3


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
    digest = compiling.numba.njit(lambda *arguments: xxh3.digest(*arguments))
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


def test_the_windows_of_a_very_long_video_read_it_once(tmp_path, fetched):
    frames = records.frames(0, 60_000, 128)
    yt.write([{"id": 0, "x": frames}], tmp_path)
    made = yt.DataConfig(
        tmp_path, 500, window_stride=5, max_frames=10**6, dtype="uint8", num_classes=1
    )
    np.testing.assert_array_equal(
        yt.collect(yt.load(made))["video_matrix"].reshape(-1, 128), frames
    )
    assert [number for _, numbers in fetched for number in numbers] == [0]


def test_slow_reads_overlap(config, stored, tmp_path, monkeypatch):
    """Opening a FIFO waits for its writer, as a read from a network mount waits for its server."""
    gates = np.array([os.fsencode(tmp_path / str(n)) + b"\0" for n in range(37)])
    for gate in gates:
        os.mkfifo(gate)
    read_records, calls, waiting = kernel.read_records, itertools.count(), threading.Barrier(20)

    def on_a_slow_mount(reads, chosen, *rest):
        if rest[-1]:  # The kernel's own clock must find these reads slow, and give up on the rest.
            slowed = reads.copy()
            slowed["descriptor"], slowed["path"] = -1, gates.ctypes.data + chosen * gates.itemsize
            with programs.started("-c", SLOW_WRITER, tmp_path):
                read_records(slowed, chosen, *rest)
            assert np.count_nonzero(slowed["status"]) == 3
            return 0
        if next(calls) < waiting.parties:
            waiting.wait(60)
        return read_records(reads, chosen, *rest)

    expected = yt.collect(yt.load(made := config(global_batch_size=37)))
    monkeypatch.setattr(kernel, "read_records", on_a_slow_mount)
    reference.assert_same(yt.collect(yt.load(made)), expected)
    assert next(calls) == 37


def test_the_reads_that_a_cold_disk_leaves_are_announced_and_then_done(config, wide, monkeypatch):
    expected = yt.collect(yt.load(made := config(input_path=wide, num_workers=1)))
    read_ahead, wanted, announced = kernel.read_ahead, [], []

    def watched(reads, chosen, clock):
        read_ahead(reads, chosen, clock)
        wanted.extend(zip(*riegeli.byte_range(reads["offset"][chosen], reads["length"][chosen])))
        with monkeypatch.context() as patch:
            patch.setattr(kernel, "_now", lambda _: 0)
            patch.setattr(kernel, "_byte_range", riegeli.byte_range)
            patch.setattr(kernel, "_fadvise", lambda _, a, size, __: announced.append((a, size)))
            named = [SimpleNamespace(**dict(zip(reads.dtype.names, row))) for row in reads.tolist()]
            read_ahead.__wrapped__(named, chosen, clock)

    monkeypatch.setattr(kernel, "read_ahead", watched)
    monkeypatch.setattr(kernel, "CACHED_NANOSECONDS", -(10**9))  # Every read seems slow.
    reference.assert_same(yt.collect(yt.load(made)), expected)
    assert wanted
    for (start, stop), (first, size) in zip(wanted, announced, strict=True):
        assert first == start and 0 <= first + size - stop <= riegeli.BLOCK_HEADER


SLOW_WRITER = """
import sys, time
for gate in range(37):
    time.sleep(0.05)
    open(f"{sys.argv[1]}/{gate}", "wb").close()
"""


def test_idle_cores_share_a_large_job():
    parts, together = [], threading.Barrier(4)
    with threads.Team(4).member():
        threads.share(lambda *part: (together.wait(60), parts.append(part)), 10, 2**30)
    assert sorted(parts) == [(0, 2), (2, 5), (5, 7), (7, 10)]


def joins(team):
    """An event that is set once another thread has become a member."""
    entered = threading.Event()

    def enter():
        with team.member():
            entered.set()

    threading.Thread(target=enter, daemon=True).start()
    return entered


@pytest.mark.parametrize(
    "give_way", [lambda: threads.share(lambda *_: None, 1, 1), lambda: threads.pause(0)]
)
def test_threads_take_turns_until_a_long_job_or_a_wait(monkeypatch, give_way):
    monkeypatch.setattr(threads, "_TURN_SECONDS", 120)
    with (team := threads.Team(2)).member():
        entered = joins(team)
        assert not entered.wait(0.2)
        give_way()
        assert entered.wait(60)
    assert joins(team).wait(60)


def test_a_thread_that_keeps_its_turn_does_not_stop_the_others():
    with (team := threads.Team(2)).member():
        assert joins(team).wait(60)


@pytest.mark.parametrize("prefetches", [False, True])
def test_both_ways_of_streaming_copy_and_clear_exactly(monkeypatch, prefetches):
    monkeypatch.setattr(compiling, "_PREFETCHES", prefetches)
    copy = numba.njit(lambda target, source, size: compiling.copy(target, source, size, True))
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
    assert machine.usable_cores() == 3


def test_an_install_that_cannot_be_written_caches_compiled_code_for_the_user(stored, tmp_path):
    clutter = shutil.ignore_patterns("__pycache__")
    site = shutil.copytree(programs.ROOT / "yt8m_grain", tmp_path / "yt8m_grain", ignore=clutter)
    for package in site.rglob("__init__.py"):
        (package.parent / "__pycache__").touch()  # A file in its place stops even root.
    program = f"import yt8m_grain as yt; print(yt.__file__, yt.Dataset({stored!r})[1]['id'])"
    options = {"cwd": tmp_path, "XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_DEBUG_CACHE": "1"}
    first, second = (programs.run("-c", program, **options) for _ in range(2))
    assert f"data saved to '{tmp_path}/cache" in first and "data loaded from" in second
    assert second.endswith(f"{site}/__init__.py b'v001'\n")
