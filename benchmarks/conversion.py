"""Conversion against one process that only reads and parses the same TFRecords."""

import os
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks import data, report
from benchmarks.timing import ROUNDS, in_fresh_process, peak_megabytes

# The frame-level release, and as many videos at video level: 4.7 KB each in place of 270 KB.
_RELEASE_BYTES = {"frame": 1.53e12, "video": 1.53e12 * 4.7 / 270}


def parse_only(paths: list[str], level: str) -> float:
    """MB per second, in a second pass."""
    import tensorflow as tf

    context = {"id": tf.io.FixedLenFeature([], tf.string), "labels": tf.io.VarLenFeature(tf.int64)}
    lists = {name: tf.io.FixedLenSequenceFeature([], tf.string) for name in ("rgb", "audio")}
    if level == "video":
        widths, lists = {"mean_rgb": 1024, "mean_audio": 128}, {}
        context |= {name: tf.io.FixedLenFeature([n], tf.float32) for name, n in widths.items()}
    for _ in range(2):
        started = time.perf_counter()
        for records in tf.data.TFRecordDataset(paths).batch(1024 if level == "video" else 32):
            tf.io.parse_sequence_example(records, context, lists)
    return sum(map(os.path.getsize, paths)) / (time.perf_counter() - started) / 1e6


def convert(paths: list[str]) -> tuple[float, float, float]:
    """MB per second from the first report of progress to the commit; start-up; and memory."""
    import yt8m_grain as yt
    from yt8m_grain.conversion.tfrecords import jobs

    reports, memory = [], [0.0]

    def note(size: int) -> None:
        reports.append((time.perf_counter(), size))
        if len(reports) == 40:
            memory.append(peak_megabytes())

    with tempfile.TemporaryDirectory(dir=data.FOLDER) as folder:
        with mock.patch.object(jobs, "progress_bar") as bar:
            bar.return_value.__enter__.return_value.update = note
            started = time.perf_counter()
            yt.convert(paths, folder, summary=False)
        seconds = time.perf_counter() - reports[0][0]
    return (
        sum(size for _, size in reports[1:]) / seconds / 1e6,
        reports[0][0] - started,
        max(memory),
    )


def against_parsing() -> None:
    columns = "MB/s", "Baseline MB/s", "Ratio", "Start-up, s", "Memory, MB", "Hours for the release"
    report.heading("Conversion", "Level", *columns)
    for level in ("frame", "video"):
        paths = data.tfrecords(level)
        rounds = [
            (*in_fresh_process(convert, paths), in_fresh_process(parse_only, paths, level))
            for _ in range(ROUNDS)
        ]
        ours, start_up, memory, baseline = map(statistics.median, zip(*rounds))
        ratio = report.judged(ours / baseline, 0.5 if level == "frame" else 0)
        hours = _RELEASE_BYTES[level] / 1e6 / ours / 3600
        report.row([level, ours, baseline, ratio, start_up, memory, hours])


def rows_of_one_id() -> None:
    """A table of labels in which a single video has all the rows."""
    import yt8m_grain as yt

    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        videos = [{"id": "a", "x": np.ones(8, np.float32)}]
        yt.export(yt.write(videos, f"{folder}/plain", progress=False).path, f"{folder}/raw")
        for rows in (50_000, 500_000):
            lines = (f"a,{row}\n" for row in range(rows))
            Path(f"{folder}/labels.csv").write_text("id,label\n" + "".join(lines))
            started = time.perf_counter()
            yt.convert(
                f"{folder}/raw", f"{folder}/{rows}", labels=f"{folder}/labels.csv", progress=False
            )
            seconds.append(time.perf_counter() - started)
    report.heading("Seconds for `--labels`, with rows of one id", "50,000", "500,000", "Ratio")
    report.row([*seconds, report.judged(seconds[1] / seconds[0], most=15)])
