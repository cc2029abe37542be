"""Requests to a bucket: where they go, how many there are, and how long any wait can be."""

import shutil
import signal
import threading
import time

import numpy as np
import psutil
import pytest

import yt8m_grain as yt
from tests import programs, records, reference
from yt8m_grain.runtime import machine
from yt8m_grain.stores import files, gcs, loop, ranges, retry, schemes
from yt8m_grain.stores.failures import RefusedError


def test_with_the_emulator_variable_no_credentials_are_sought(served, monkeypatch):
    monkeypatch.setattr(gcs, "_default_credentials", pytest.fail)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", served.address.removeprefix("http://") + "/")
    assert files.listing("gs://videos/absent") == {} and served.counters()["requests"] == 1


def test_neighbours_share_a_request_and_a_lone_record_costs_only_its_bytes(
    uploaded, served, wide, config
):
    url = uploaded(wide)
    dataset = yt.Dataset(url, cache_bytes=0)
    served.counters()
    rows = yt.collect(yt.load(config(input_path=dataset, global_batch_size=14)))
    reference.assert_same(rows, yt.collect(yt.load(config(input_path=wide))))
    assert served.counters()["requests"] == len(dataset.shard_paths) < 14
    size = dataset[4]["rgb"].nbytes + dataset[4]["audio"].nbytes
    assert 2 * size < served.counters()["bytes"] < 2 * size + 2000


def test_requests_for_later_steps_are_in_flight(uploaded, served, stored, config):
    batches = yt.load(config(input_path=uploaded(stored), global_batch_size=1, cache_bytes=0))
    served.fail(0, pattern="array_record", repeat=True)
    running, seen = iter(batches), []
    running.start_prefetch()
    programs.wait_until(lambda: seen.append(served.counters()["shard_requests"]) or sum(seen) > 30)
    running.close()


@pytest.mark.parametrize("statuses", [(429, 503, 500), (0,)])
def test_a_transient_failure_or_an_unanswered_request_is_retried(
    uploaded, served, stored, videos, monkeypatch, statuses
):
    monkeypatch.setattr(retry, "_SILENT_SECONDS", 0.5)
    url = uploaded(stored)
    served.fail(*statuses)
    dataset = yt.Dataset(url, cache_bytes=0)
    assert served.fail(*statuses) == []
    assert dataset[3]["rgb"].tobytes() == videos[3]["rgb"].tobytes()
    assert served.fail() == []


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (0, "has not answered"),
        (503, "has not answered.*503"),
        (403, "has access to the bucket"),
        (400, "set YT8M_GRAIN_BILLING_PROJECT"),
    ],
)
def test_a_bucket_that_keeps_failing_is_an_error_with_the_cause(
    uploaded, served, stored, raw, config, tmp_path, impatient, status, cause
):
    url, sources = uploaded(stored), uploaded(raw[0].parent)
    batches = iter(yt.load(config(input_path=url)))
    served.fail(status, repeat=True)
    for work in (
        batches.__next__,
        lambda: yt.Dataset(url),
        lambda: yt.convert(sources, tmp_path / "d"),
    ):
        with pytest.raises(yt.DataError, match=cause):
            work()
    served.fail()
    reference.assert_same(next(batches), next(iter(yt.load(config()))))


STALLED = """
import signal, sys, yt8m_grain as yt
from yt8m_grain.stores import retry
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would ignore it.
retry.STALL_SECONDS = 10**6
batches = iter(yt.load(yt.DataConfig(sys.argv[1], 8, max_quantized_value=2)))
batches.start_prefetch()
try:
    print("waiting", flush=True)
    next(batches)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_ctrl_c_close_and_exit_do_not_wait_for_a_stalled_bucket(
    uploaded, served, stored, config, monkeypatch
):
    url = uploaded(stored)
    served.fail(0, pattern="array_record", repeat=True)
    with programs.started("-c", STALLED, url) as process:
        process.stdout.readline()
        programs.wait_until(lambda: served.counters()["shard_requests"])
        process.send_signal(signal.SIGINT)
        assert programs.finish(process) == "interrupted\n"
    monkeypatch.setattr(retry, "STALL_SECONDS", 10**6)
    before = set(threading.enumerate())
    batches = iter(yt.load(config(input_path=url, cache_bytes=0)))
    batches.start_prefetch()
    programs.wait_until(lambda: served.counters()["shard_requests"])
    batches.close()
    programs.wait_until(lambda: all(t.daemon for t in set(threading.enumerate()) - before))


MANY_SHARDS = """
import sys, psutil, yt8m_grain as yt
for settings in ({"cache_bytes": 0}, {"cache_bytes": 0, "shuffle": True}, {"shuffle": True}):
    config = yt.DataConfig(sys.argv[1], 64, num_epochs=3, **settings)
    seen = [(int(b["video_matrix"].sum()), psutil.Process().num_fds()) for b in yt.load(config)]
    print(sum(total for total, _ in seen), max(count for _, count in seen))
"""


def test_256_shards_need_no_more_than_the_usual_descriptors(uploaded, tmp_path):
    examples, size = ({"id": n, "x": np.float32([n] + [0] * 999)} for n in range(1024)), 4100
    assert len(yt.write(examples, tmp_path, shard_bytes=int(size * 3.5)).shard_paths) == 256
    out = programs.run("-c", MANY_SHARDS, uploaded(tmp_path), limit="-n 1024")
    totals, descriptors = np.array(out.split(), int).reshape(3, 2).T
    assert (totals == 3 * sum(range(1024))).all() and descriptors.max() < 600


@pytest.mark.parametrize("name", ["load", "stats", "train"])
def test_a_dataset_is_opened_once(stored, config, command, tmp_path, monkeypatch, name):
    from yt8m_grain.dataset import opening as storage

    opened, open_folder = [], storage.open_folder
    monkeypatch.setattr(storage, "open_folder", lambda *a: opened.append(a) or open_folder(*a))
    if name == "load":
        yt.collect(yt.load(config(segment_labels=True, include_video_id=True)))
    else:
        train = "frame", f"input_path={stored}", "--steps=1", f"--run-dir={tmp_path}"
        words = train if name == "train" else [stored]
        assert command(name, *words, f"num_classes={records.CLASSES}", "max_frames=2").status == 0
    assert len(opened) == 1


def test_the_rate_recovers_after_a_429(uploaded, served, stored):
    path = f"{uploaded(stored)}/manifest.json"
    served.fail(429, pattern="manifest")
    for _ in range(12):
        files.read(path)
    assert 0 < schemes.store_of(path)._attempts(path)._server._interval < 0.001


def test_unsigned_requests_that_are_refused_together_all_try_again(
    uploaded, served, stored, monkeypatch
):
    path = f"{uploaded(stored)}/manifest.json"
    monkeypatch.setenv("YT8M_GRAIN_TEST", "a store that has not signed yet")
    store = schemes.store_of(path)

    async def late():
        await store._credentials.get()
        sent_at = time.monotonic()
        refusal = RefusedError(403, "")
        first = await store._recover(path, refusal, sent_at)
        await store.stat(path)  # The first request goes again, and is now signed.
        return first, await store._recover(path, refusal, sent_at)

    assert loop.run(late()) == (True, True)
    assert not loop.run(store._recover(path, RefusedError(403, ""), time.monotonic()))


def test_idle_connections_are_bounded_for_the_process(buckets, served, stored, monkeypatch):
    monkeypatch.setattr(machine, "descriptor_limit", lambda: 128)
    port = int(served.address.rpartition(":")[2])

    def connections():
        return sum(c.raddr[1:] == (port,) for c in psutil.Process().net_connections())

    for number in range(6):
        shutil.copytree(stored, buckets[1] / f"bucket{number}/data")
        path = f"gs://bucket{number}/data/manifest.json"
        group = ranges.RequestGroup([ranges.Request(path, n, n + 1) for n in range(100)]).send()
        group.wait()
        assert not group.failed
    programs.wait_until(lambda: 0 < connections() <= 32, 5)
