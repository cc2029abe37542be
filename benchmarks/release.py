"""This code against the release before it, which is taken from the git history."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

from benchmarks import bucket, cold, contestants, page_cache, report
from benchmarks.timing import ROUNDS, Entry, in_fresh_process, race

COMMIT = "dc13e3f"
_NOISE = 0.9


def _code(folder: str) -> str:
    code = f"{folder}/release-{COMMIT}"
    if not os.path.isdir(code):
        archive = subprocess.check_output(["git", "archive", f"--prefix=release-{COMMIT}/", COMMIT])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return code


def _convert(code: str, sources: list[str], destination: str) -> float:
    """Converts with the package in the folder `code`, and gives MB per second."""
    page_cache.warm(os.path.dirname(sources[0]))
    started = time.perf_counter()
    command = [sys.executable, "-m", "yt8m_grain", "convert", *sources, destination]
    subprocess.run(command, cwd=code, check=True, capture_output=True)
    return sum(map(os.path.getsize, sources)) / (time.perf_counter() - started) / 1e6


def first_epoch(contestant: str, settings: dict[str, Any], warm_up: dict[str, Any]) -> float:
    """Rows per second from a bucket, into an empty cache if there is one."""
    next(getattr(contestants, contestant)(**warm_up))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        started = time.perf_counter()
        settings = settings | {"cache_dir": folder, "num_epochs": 1}
        rows = sum(getattr(contestants, contestant)(**settings))
        return rows / (time.perf_counter() - started)


def against_release() -> None:
    from benchmarks import data
    from benchmarks.loading import WORKLOADS

    def row(name: str, ours: float, theirs: float) -> None:
        report.row([name, ours, theirs, report.judged(ours / theirs, _NOISE)])

    code, old = _code(data.FOLDER), {}
    for name, workload in WORKLOADS.items():
        path = f"{data.FOLDER}/{workload.level}-v1"
        if not os.path.exists(f"{path}/manifest.json"):
            _convert(code, data.tfrecords(workload.level), path)
        old[name] = workload.settings(input_path=path)
    report.heading(f"Against {COMMIT}, rows or MB per second", "Workload", "Now", "Then", "Ratio")
    for name, workload in WORKLOADS.items():
        entries = {"now": Entry("ours", workload.settings()), "old data": Entry("ours", old[name])}
        found = race(entries | {"then": Entry("released", old[name] | {"code": code})})
        row(name, found["now"].rate, found["then"].rate)
        row(f"{name}, version 1 data", found["old data"].rate, found["then"].rate)
    for name, rows in cold.ROWS.items():
        now, then = WORKLOADS[name].settings(), old[name] | {"code": code}
        runs = [("ours", now, now["input_path"]), ("released", then, then["input_path"])]
        row(f"{name}, cold disk", *cold.rates(runs, rows))
    parent, bucket_name = os.path.split(data.FOLDER)
    with bucket.serving(parent):
        for name in ("30 sampled frames", "video level"):
            for state, cache_bytes in (("first epoch", None), ("no cache", 0)):
                is_shuffled = name != "video level" or cache_bytes is None
                local = {"ours": WORKLOADS[name].settings(), "released": old[name] | {"code": code}}
                rounds = []
                for contestant, settings in [*local.items()] * ROUNDS:
                    page_cache.warm(settings["input_path"])
                    url = f"gs://{bucket_name}/{os.path.basename(settings['input_path'])}"
                    remote = {"input_path": url, "cache_bytes": cache_bytes, "shuffle": is_shuffled}
                    rounds.append(
                        in_fresh_process(first_epoch, contestant, settings | remote, settings)
                    )
                medians = statistics.median(rounds[::2]), statistics.median(rounds[1::2])
                row(f"{name}, bucket, {state}", *medians)
    for level in ("frame", "video"):
        rounds = []
        for folder in [os.getcwd(), code] * ROUNDS:
            with tempfile.TemporaryDirectory(dir=data.FOLDER) as destination:
                rounds.append(_convert(folder, data.tfrecords(level), destination))
        row(f"converting {level}s", statistics.median(rounds[::2]), statistics.median(rounds[1::2]))
