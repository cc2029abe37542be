"""The cache never changes a value, and never stops a job."""

import errno
import fcntl
import gc
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import yt8m_grain as yt
from tests import records, reference
from yt8m_grain.reading.cache import filling, storage
from yt8m_grain.runtime.progress import readable


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def check(uploaded, served, wide, config, folder):
    """Compares a pass over the bucket with a local one, and gives the server's counters."""
    url = uploaded(wide)

    def run(input_path=url, local=wide, **settings):
        settings = {"cache_dir": folder, "shuffle": True, "num_sample_frames": 9} | settings
        served.counters()
        remote = iter(yt.load(config(input_path=input_path, **settings)))
        for batch in (
            near := iter(yt.load(config(input_path=local, **settings | {"cache_bytes": 0})))
        ):
            reference.assert_same(next(remote), batch)
            assert remote.get_state() == near.get_state()
        remote.close()
        assert filling.flush(60)
        return served.counters()

    run.url = url
    return run


def pieces(folder):
    return sorted(folder.glob("*/*.piece"))


def held(folder):
    return sum(path.stat().st_size for path in pieces(folder))


@pytest.mark.parametrize("settings", [{}, {"segment_labels": True}, {"window_stride": 50}])
def test_each_byte_is_fetched_once_and_a_second_start_fetches_only_the_manifest(
    check, folder, settings
):
    first = check(num_epochs=3, **settings)
    assert first["shard_requests"] and first["bytes"] < held(folder) * 1.1
    assert check(seed=4, **settings)["requests"] == 1


def test_a_disabled_cache_writes_nothing_and_a_small_one_keeps_its_limit(check, folder):
    whole = check(cache_bytes=0)["bytes"]
    assert not folder.exists()
    with pytest.warns(UserWarning, match="a disk with room for it and cache_bytes="):
        check(cache_bytes=whole // 2)
        kept = pieces(folder)
        assert whole // 4 < held(folder) <= whole // 2
        assert whole // 3 < check(cache_bytes=whole // 2, seed=1)["bytes"] < whole * 0.8
    assert pieces(folder) == kept


@pytest.mark.parametrize(
    "harm",
    [lambda p: records.flip(p, p.stat().st_size // 20), lambda p: os.truncate(p, 9), Path.unlink],
    ids=["flipped", "cut", "deleted"],
)
def test_a_damaged_piece_is_fetched_again(check, folder, harm):
    check()
    before = {path: path.read_bytes() for path in pieces(folder)}
    for path in before:
        harm(path)
    assert check(num_sample_frames=None)["shard_requests"]
    assert {path: path.read_bytes() for path in pieces(folder)} == before


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_cache_that_cannot_be_written_says_so_once(check, folder, monkeypatch, capsys, number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "replace", fail)
    check(num_epochs=2)
    assert capsys.readouterr().err.count("cannot be written") == 1 and not pieces(folder)


def test_rows_never_wait_for_a_write(check, config, folder, wide, monkeypatch):
    released, store = threading.Event(), storage.store
    monkeypatch.setattr(storage, "store", lambda *a, **k: released.wait() and store(*a, **k))
    monkeypatch.setattr(filling, "_QUEUE_BYTES", 2**19)
    try:
        made = config(input_path=check.url, cache_dir=folder, global_batch_size=1, prefetch_bytes=0)
        rows = yt.collect(yt.load(made))
        assert 2**19 <= filling._traffic.queued < 2**20
    finally:
        released.set()
    reference.assert_same(rows, yt.collect(yt.load(config(input_path=wide))))


def test_a_replaced_dataset_is_not_served_from_old_pieces_and_evicts_them(
    check, uploaded, wide_videos, folder, tmp_path
):
    check()
    old, limit = pieces(folder), int(held(folder) * 1.1)
    changed = [video | {"rgb": video["rgb"][::-1]} for video in wide_videos]
    other = yt.write(changed, tmp_path / "other", shard_bytes=2**19).path
    gc.collect()  # The old dataset is in use for as long as an object refers to it.
    check(uploaded(other, check.url), other, cache_bytes=limit)
    assert held(folder) <= limit and len(set(old) & set(pieces(folder))) < len(old) / 2
    assert check(local=other, cache_bytes=limit)["shard_requests"] == 0


def test_a_mounted_folder_is_cached_if_cache_dir_is_set(check, wide, folder):
    check(wide)
    assert held(folder) > sum(map(os.path.getsize, yt.Dataset(wide).shard_paths)) / 2


def test_loading_says_once_where_the_cache_is(check, folder, capsys):
    check()
    check()
    assert capsys.readouterr().err.count(f"of this data in {folder}, which may hold up to") == 1


def test_the_command_lists_and_clears_only_our_files(check, folder, command):
    check()
    listed = command("cache", "--cache-dir", folder).out
    assert f"{check.url}: {readable(held(folder))} in {len(pieces(folder))} pieces" in listed
    mine = [folder / "notes.txt", pieces(folder)[0].with_name("mine.piece")]
    for path in mine:
        path.write_text("mine")
    gc.collect()
    assert command("cache", "clear", "--cache-dir", folder).status == 0
    assert {path for path in folder.rglob("*") if path.is_file()} == set(mine)


def test_a_small_job_evicts_only_to_make_room_for_itself(check, uploaded, stored, folder):
    check()
    others = pieces(folder)
    gc.collect()
    check(uploaded(stored), stored, cache_bytes=300_000)
    assert len(others) > 3 and len(set(others) - set(pieces(folder))) == 1


def test_a_dataset_in_use_is_never_evicted(check, uploaded, stored, config, folder, monkeypatch):
    """As on NFS, an exclusive lock fails here unless its file is open for writing."""
    flock = fcntl.flock

    def on_nfs(file, operation):
        if operation & fcntl.LOCK_EX and not file.writable():
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", on_nfs)
    check()
    in_use = yt.load(config(input_path=check.url, cache_dir=folder))
    before = pieces(folder)
    other = f"{storage.folder_of(folder, '0' * 32)}/{storage.piece_name('0' * 32, 0, 9)}"
    assert not storage.store(other, [np.zeros(9, np.uint8)], held(folder), 0, True)
    assert pieces(folder) == before
    del in_use
    gc.collect()
    assert storage.store(other, [np.zeros(9, np.uint8)], held(folder), 0, True)


def test_shared_memory_is_suggested_only_if_it_has_the_room(check, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.warns(UserWarning, match=r"does not fit.*Set cache_dir to a disk with room"):
        check(cache_bytes=10**6)
