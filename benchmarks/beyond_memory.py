"""Sampled frames from a dataset that is larger than the machine's memory, and `repeats`."""

import contextlib
import glob
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks import contestants, data, page_cache, report, tls
from benchmarks.loading import WORKLOADS
from benchmarks.timing import ROUNDS, Entry, in_fresh_process, private_megabytes, race
from yt8m_grain.runtime import machine

_TIMES_MEMORY = 1.25
_SAMPLED = WORKLOADS["30 sampled frames"]


@contextlib.contextmanager
def copies(folder: str) -> Iterator[list[str]]:
    """Copies of a folder that together exceed the memory. They are deleted afterwards."""
    size = sum(entry.stat().st_size for entry in os.scandir(folder))
    count = int(_TIMES_MEMORY * machine.usable_memory() / size) + 1
    if shutil.disk_usage(data.FOLDER).free < 1.1 * count * size:
        raise SystemExit(f"This section needs {1.1 * count * size / 1e9:.0f} GB in {data.FOLDER}.")
    with tempfile.TemporaryDirectory(dir=data.FOLDER) as parent:
        made = [shutil.copytree(folder, f"{parent}/{number}") for number in range(count)]
        yield made


def evict(folders: list[str]) -> None:
    for folder in folders:
        page_cache.evict(folder)


def _disk_rate(folders: list[str]) -> float:
    """MB per second for reading every file from start to end, four files at a time."""
    evict(folders)
    before, started = machine.bytes_from_disk(), time.perf_counter()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(page_cache.warm, folders))
    return (machine.bytes_from_disk() - before) / (time.perf_counter() - started) / 1e6


def epochs(contestant: str, settings: dict[str, Any], rows: int, count: int) -> list[list[float]]:
    """For each epoch: rows per second, the disk's MB per second, and peak private MB."""
    batches = getattr(contestants, contestant)(**settings)
    next(batches)
    found = []
    for _ in range(count):
        before, started = machine.bytes_from_disk(), time.perf_counter()
        seen, private = 0, 0.0
        while seen < rows:
            seen += next(batches)
            private = max(private, private_megabytes())
        seconds = time.perf_counter() - started
        found.append(
            [seen / seconds, (machine.bytes_from_disk() - before) / seconds / 1e6, private]
        )
    return found


def _with_and_without_repeats(
    settings: dict[str, Any], folders: list[str], videos: int
) -> list[list[float]]:
    """The median figures of `epochs` for each. They alternate, because a disk's rate drifts."""
    found: dict[int, list[list[float]]] = {1: [], 4: []}
    for seed, repeats in enumerate([*found] * ROUNDS):
        evict(folders)
        changes = {"repeats": repeats, "seed": seed}
        found[repeats] += in_fresh_process(epochs, "ours", settings | changes, repeats * videos, 1)
    return [list(map(statistics.median, zip(*rounds))) for rounds in found.values()]


def from_a_large_disk() -> None:
    with copies(os.path.dirname(data.tfrecords("frame")[0])) as folders:
        evict(folders)
        paths = [path for folder in folders for path in glob.glob(f"{glob.escape(folder)}/*")]
        peer = _SAMPLED.peer_settings() | {"paths": paths}
        (theirs,) = in_fresh_process(epochs, "tfdata", peer, len(folders) * data.VIDEOS["frame"], 1)
    with copies(data.converted("frame")) as folders:
        rows = len(folders) * data.VIDEOS["frame"]
        settings = _SAMPLED.settings(input_path=folders, accept="duplicates")
        disk = _disk_rate(folders)
        evict(folders)
        ours = in_fresh_process(epochs, "ours", settings, rows, 3)
        plain, repeated = _with_and_without_repeats(settings, folders, rows // 4)
    columns = "Rows per second", "Disk, MB/s", "Private MB"
    report.heading(f"{rows:,} videos on the disk", "Loader", *columns)
    report.row(["The disk's own rate", "", disk, ""])
    report.row(["tf.data", *theirs])
    for number, (rate, moved, private) in enumerate(ours, 1):
        moved_cell = report.judged(moved, 0.8 * disk if number == 1 else 0)
        report.row([f"Epoch {number}", rate, moved_cell, report.judged(private, most=theirs[2])])
    report.row(["A quarter of epoch 1", *plain])
    report.row(["The same, repeats=4", report.judged(repeated[0], 3 * plain[0]), *repeated[1:]])


def with_repeats() -> None:
    report.heading("Rows per second", "Source", "repeats=1", "repeats=4", "Ratio")
    parent, name = os.path.split(data.FOLDER)
    uncached = {"input_path": f"gs://{name}/frame", "cache_bytes": 0}
    with tls.nginx(parent):
        for source, changes, floor in (("Memory", {}, 1), ("Uncached bucket, TLS", uncached, 3)):
            settings = {k: _SAMPLED.settings(**changes, repeats=k) for k in (1, 4)}
            found = race({str(k): Entry("ours", settings[k]) for k in settings})
            plain, repeated = (result.rate for result in found.values())
            report.row([source, plain, repeated, report.judged(repeated / plain, floor)])
