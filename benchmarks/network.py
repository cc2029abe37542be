"""S3 against Cloud Storage, requests that straggle, and downloading from a mirror."""

import hashlib
import json
import os
import statistics
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import bucket, data, page_cache, report, tls
from benchmarks.loading import WORKLOADS
from benchmarks.passes import cost_of_rows
from benchmarks.storage import first_rows
from benchmarks.timing import ROUNDS, in_fresh_process

_ROWS = 20_000


def stores_and_downloads() -> None:
    report.heading("From local servers", "Measurement", "This", "Baseline", "Ratio")
    parent, name = os.path.split(data.FOLDER)
    local = WORKLOADS["30 sampled frames"].settings()
    key = f"{name}/{os.path.basename(local['input_path'])}"
    page_cache.warm(local["input_path"])

    def uncached(scheme: str, *flags: str) -> tuple[float, int]:
        with bucket.serving(parent, 0.03, *flags) as server:
            remote = local | {"input_path": f"{scheme}://{key}", "cache_bytes": 0}
            rate = in_fresh_process(first_rows, "ours", remote, local, _ROWS)
            return rate, server.counters()["requests"]

    runs = [("gs",), ("s3",), ("gs", "--straggle-every=1000")]
    rounds = [[uncached(*run) for run in runs] for _ in range(ROUNDS)]
    medians = [list(map(statistics.median, zip(*results))) for results in zip(*rounds)]
    (plain, requests), (s3, _), (straggling, more_requests) = medians
    _row("s3:// against gs://, uncached rows per second", s3, plain, 0.9)
    _row("1 request in 1,000 takes 3 s, uncached rows per second", straggling, plain, 0.7)
    report.row(["The requests of that", more_requests, requests, more_requests / requests])
    for level in ("frame", "video"):
        _row(f"download against convert, {level} level, MB/s", *_download(level), 0.8)


def _row(name: str, ours: float, baseline: float, floor: float) -> None:
    report.row([name, ours, baseline, report.judged(ours / baseline, floor)])


def _download(level: str) -> tuple[float, float]:
    paths = data.tfrecords(level)
    with tempfile.TemporaryDirectory(dir=data.FOLDER) as folder:
        mirror, plan = Path(folder, "2"), {}
        (mirror / level / "train").mkdir(parents=True)
        for number, path in enumerate(paths):
            letters = "".join(string.ascii_lowercase[n] for n in divmod(number, 26))
            (mirror / level / f"train/train{letters}.tfrecord").symlink_to(path)
            plan[f"train{letters}.tfrecord"] = hashlib.md5(Path(path).read_bytes()).hexdigest()
        (mirror / "download_plans").mkdir()
        (mirror / f"download_plans/{level}_train.json").write_text(json.dumps({"files": plan}))
        with bucket.serving(folder, 0, "--stream-rate=1e12") as server:
            commands = (
                ["download", f"--mirror={server.address}", f"2/{level}/train"],
                ["convert", *paths],
            )
            rounds = [[_seconds(command) for command in commands] for _ in range(ROUNDS)]
    megabytes = sum(map(os.path.getsize, paths)) / 1e6
    downloading, converting = map(statistics.median, zip(*rounds))
    return megabytes / downloading, megabytes / converting


def _seconds(words: list[str]) -> float:
    with tempfile.TemporaryDirectory(dir=data.FOLDER) as destination:
        started = time.perf_counter()
        command = [sys.executable, "-m", "yt8m_grain", *words, destination]
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - started


def over_tls() -> None:
    local = WORKLOADS["30 sampled frames"].settings()
    parent, name = os.path.split(data.FOLDER)
    uncached = local | {"input_path": f"gs://{name}/frame", "cache_bytes": 0}
    stored = sum(entry.stat().st_size for entry in os.scandir(local["input_path"]))
    gigabytes_per_row = stored / data.VIDEOS["frame"] / 1e9
    columns = "Rows per second", "CPU seconds for each GB", "The busiest Python thread's share"
    report.heading("Uncached, shuffled, sampled frames from nginx", "TLS", *columns)
    for has_tls in (True, False):
        with tls.nginx(parent, has_tls):
            rounds = [
                in_fresh_process(cost_of_rows, "ours", uncached, 12_000) for _ in range(ROUNDS)
            ]
        rate, cpu, share = map(statistics.median, zip(*rounds))
        report.row([has_tls, rate, cpu / gigabytes_per_row, report.judged(share, most=0.25)])
