"""What grows with the count of videos, the position in the stream, and the length of a run."""

import statistics
import threading
import time
from typing import Any

import numpy as np
import psutil

import yt8m_grain as yt
from benchmarks import data, report
from benchmarks.timing import ROUNDS, in_fresh_process, private_megabytes

_SIZES = 65_000, 650_000, 5_000_000


def _load(path: str, batch: int = 1024, **settings: Any) -> Any:
    settings |= {"feature_names": ["rgb", "audio"], "feature_dtypes": ["uint8", "uint8"]}
    config = yt.DataConfig(path, batch, is_training=True, num_sample_frames=8, **settings)
    return yt.load(config, yt.data_parallel())


def _resume(batches: Any, position: int) -> float:
    started, restored = time.perf_counter(), iter(batches)
    restored.set_state(restored.get_state() | {"position": position})
    next(restored)
    seconds = time.perf_counter() - started
    restored.close()
    return seconds


def costs(path: str, options: dict[str, Any] | None = None) -> dict[str, float]:
    next(iter(_load(data.narrow(2000), 8)))  # This loads the compiled kernel.
    imported, started = private_megabytes(), time.perf_counter()
    batches = _load(path, **options or {})
    running = iter(batches)
    next(running)
    found = {"First batch, ms": (time.perf_counter() - started) * 1000}
    for _ in range(2):
        started = time.perf_counter()
        for _ in range(500):
            next(running)
    found["A step, ms"] = (time.perf_counter() - started) * 1000 / 500
    found["Private MB, beyond the imports"] = private_megabytes() - imported
    running.close()
    for name, position in (("0", 0), ("10¹²", 10**12)):
        times = [_resume(batches, position) for _ in range(5)]
        found[f"Resume at row {name}, ms"] = statistics.median(times) * 1000
    return found


def long_run(path: str) -> list[tuple[int, float, int, int]]:
    process, samples = psutil.Process(), []
    for step, _ in zip(range(1, 20_001), _load(path, 256)):
        if step in (2000, 10_000, 20_000):
            memory = private_megabytes()
            samples.append((step, memory, threading.active_count(), process.num_fds()))
    return samples


def growth() -> None:
    paths = [data.narrow(size) for size in _SIZES]
    rounds = [[in_fresh_process(costs, path) for path in paths] for _ in range(ROUNDS)]
    sizes = [f"{size:,} videos" for size in _SIZES]
    report.heading("Scale, at batch 1,024", "Cost", *sizes, "650,000 against 65,000")
    for name in rounds[0][0]:
        medians = [statistics.median(found[name] for found in size) for size in zip(*rounds)]
        report.row([name, *medians, medians[1] / medians[0]])
    np.save(
        ids := f"{data.FOLDER}/ids.npy",
        np.strings.zfill(np.arange(_SIZES[-1])[::-1].astype("S7"), 7),
    )
    np.save(values := f"{data.FOLDER}/weights.npy", np.arange(_SIZES[-1], dtype=np.float32) % 7)
    options = {
        "none": {},
        "class_balance": {"class_balance": 1},
        "video_weights": {"video_weights": [ids, values]},
    }
    weighted = [
        [in_fresh_process(costs, paths[-1], o) for o in options.values()] for _ in range(ROUNDS)
    ]
    report.heading(f"Weights, with {sizes[-1]}", "Cost", *options)
    for name in weighted[0][0]:
        report.row([name, *(statistics.median(found[name] for found in o) for o in zip(*weighted))])
    report.heading("A long run", "Step", "Memory, MB", "Threads", "Descriptors")
    for sample in in_fresh_process(long_run, paths[1]):
        report.row(sample)
