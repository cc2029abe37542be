"""Reading from a disk whose files are not in the page cache."""

import os
import statistics
from typing import Any

from benchmarks import report
from benchmarks.loading import WORKLOADS
from benchmarks.passes import cold_pass
from benchmarks.timing import ROUNDS, in_fresh_process


def rates(runs: list[tuple[str, dict[str, Any], str]], rows: int) -> list[float]:
    """The median rate of each contestant with its settings and folder, in alternating rounds."""
    rounds = [[in_fresh_process(cold_pass, *run, rows)[0] for run in runs] for _ in range(ROUNDS)]
    return [statistics.median(found) for found in zip(*rounds)]


# The rows of one epoch. At video level it is a fifth of one, in which few pages come twice.
ROWS = {"30 sampled frames": 4000, "rated segments": 20_000, "video level": 46_000}


def cold_page_cache() -> None:
    report.heading("Cold page cache, rows per second", "Workload", "yt8m-grain", "tf.data", "Ratio")
    for name, rows in ROWS.items():
        ours, theirs = WORKLOADS[name].settings(num_epochs=1), WORKLOADS[name].peer_settings()
        folders = ours["input_path"], os.path.dirname(theirs["paths"][0])
        found = rates([("ours", ours, folders[0]), ("tfdata", theirs, folders[1])], rows)
        report.row([name, *found, found[0] / found[1]])

    report.heading("One cold epoch", "Workload", "Rows per second", "% of the shards' bytes read")
    for name, options in {
        "audio alone": {"feature_names": ["audio"], "num_sample_frames": None},
        "a run of 30 frames": {"frame_sampling": "run"},
    }.items():
        settings = WORKLOADS["30 sampled frames"].settings(num_epochs=1, **options)
        rate, share = in_fresh_process(cold_pass, "ours", settings, settings["input_path"], 4000)
        report.row([name, rate, report.judged(100 * share, most=30)])
