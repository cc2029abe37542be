"""`load` against tf.data, stock Grain and the machine's limit; and with large batches."""

import os
import tempfile
import time
from typing import Any, NamedTuple
from unittest import mock

from matplotlib.figure import Figure

from benchmarks import contestants, data, report
from benchmarks.timing import CORES, Entry, Result, gil_share, in_fresh_process, race


class Workload(NamedTuple):
    level: str
    batch: int
    floor: float  # The least ratio to tf.data that we accept.
    ours: dict[str, Any]
    peer: dict[str, Any]

    def settings(self, **changes: Any) -> dict[str, Any]:
        place = {"input_path": data.converted(self.level), "global_batch_size": self.batch}
        return place | self.ours | changes

    def peer_settings(self) -> dict[str, Any]:
        return {"paths": data.tfrecords(self.level), "batch_size": self.batch} | self.peer


_SAMPLED = {"num_sample_frames": 30}
_MEANS = {"video_level": True, "features": [["mean_rgb", 1024], ["mean_audio", 128]]}
WORKLOADS = {
    "30 sampled frames": Workload("frame", 128, 8, _SAMPLED, _SAMPLED),
    "padded to 300 frames": Workload("frame", 128, 7, {}, {}),
    "padded to 300 frames, uint8": Workload("frame", 128, 15, {"dtype": "uint8"}, {}),
    "rated segments": Workload("segment", 512, 9, {"segment_labels": True}, {"segment_size": 5}),
    "video level": Workload("video", 1024, 3.5, {}, _MEANS),
}
_CODES = "padded to 300 frames, uint8"  # The peer gives floats here, so the outputs differ.
_NAMES = "yt8m-grain", "tf.data", "stock Grain", "limit"


def against_peers() -> None:
    report.heading("Rows per second", "Workload", "Batch", *_NAMES, "Times tf.data")
    results = {}
    for name, workload in WORKLOADS.items():
        settings = workload.settings()
        entries = (
            Entry("ours", settings),
            Entry("tfdata", workload.peer_settings()),
            Entry("stock_grain", settings | {"threads": _best_threads(settings)}),
            Entry("limit", settings, copies=CORES),
        )
        results[name] = found = race(dict(zip(_NAMES, entries)))
        ratio = report.judged(found["yt8m-grain"].rate / found["tf.data"].rate, workload.floor)
        label = f"{name} (tf.data gives floats)" if name == _CODES else name
        report.row([label, workload.batch, *(r.rate for r in found.values()), ratio])
    report.heading("CPU seconds per 1,000 rows", "Workload", *_NAMES)
    for name, found in results.items():
        report.row([name, *(result.cpu for result in found.values())])
    report.heading("Peak RSS, MB", "Workload", *_NAMES[:3])
    for name, found in results.items():
        ours, peer, stock, _ = (result.memory for result in found.values())
        report.row([name, report.judged(ours, most=peer), peer, stock])
    _draw({name: found for name, found in results.items() if name != _CODES})


def _best_threads(settings: dict[str, Any]) -> int:
    """The count of threads with which stock Grain is fastest. Its default is 16."""
    counts = sorted({0, CORES, 16})
    entries = {str(n): Entry("stock_grain", settings | {"threads": n}, drain=2) for n in counts}
    found = race(entries, rounds=1)
    return int(max(found, key=lambda count: found[count].rate))


def _draw(results: dict[str, dict[str, Result]]) -> None:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes, colours = figure.subplots(), ["#1f6fb4", "#e08a1e", "#999999"]
    for offset, (name, colour) in enumerate(zip(_NAMES, colours)):
        ratios = [found[name].rate / found["tf.data"].rate for found in results.values()]
        places = [row + (offset - 1) * 0.28 for row in range(len(results))]
        axes.bar_label(axes.barh(places, ratios, 0.28, color=colour, label=name), fmt=" %.2g")
    axes.set_yticks(range(len(results)), results)
    axes.set(xlabel=f"Rows per second, as a multiple of tf.data's ({CORES} cores)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(f"{data.FOLDER}/speed.png", dpi=110)


def large_batches() -> None:
    columns = "Batch 128", "Batch 1,024", "Ratio", "One core", "GIL held, %", "Ceiling (calculated)"
    report.heading("Large batches, rows per second", "Workload", *columns)
    for name, workload in WORKLOADS.items():
        if workload.level == "frame":
            large = Entry("ours", workload.settings(global_batch_size=1024), drain=3)
            one_core = large._replace(settings={**large.settings, "num_workers": 1})
            found = race({"small": Entry("ours", workload.settings()), "large": large})
            small_rate, large_rate = (result.rate for result in found.values())
            held, rate = gil_share(large)
            row = [name, small_rate, large_rate, report.judged(large_rate / small_rate, 0.8)]
            row += [race({"": one_core}, rounds=1)[""].rate, report.judged(100 * held, most=15)]
            # With enough cores, the GIL is held all of the time.
            report.row([*row, rate / held])


def choosing_rows() -> None:
    plain = WORKLOADS["30 sampled frames"].settings()
    video = WORKLOADS["video level"].settings()
    two = {"input_path": [plain["input_path"], data.converted("segment")]}
    cases = {
        "class_balance, sampled frames": (plain, {"class_balance": 1}),
        "class_balance, video level": (video, {"class_balance": 1}),
        "input_weights, sampled frames": (plain | two, {"input_weights": [3, 1]}),
        "shuffle_groups, video level": (video, {"shuffle_groups": 64}),
        "uniform frames": (plain, {"frame_sampling": "uniform"}),
    }
    report.heading("Choosing rows, rows per second", "Option", "Without", "With", "Ratio")
    for name, (settings, option) in cases.items():
        found = race({"": Entry("ours", settings), name: Entry("ours", settings | option)})
        rates = [result.rate for result in found.values()]
        report.row([name, *rates, report.judged(rates[1] / rates[0], 0.9)])


def compilation() -> None:
    settings = WORKLOADS["30 sampled frames"].settings()
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, NUMBA_CACHE_DIR=folder),
    ):
        first, later = (in_fresh_process(added_by_compiling, settings) for _ in range(2))
    report.heading("Seconds that the compiled kernel adds", "First run", "Later runs")
    report.row([report.judged(first, most=5), report.judged(later, most=1)])


def added_by_compiling(settings: dict[str, Any]) -> float:
    import jax

    import yt8m_grain  # noqa: F401

    jax.device_put(0)
    times = []
    for _ in range(2):
        started = time.perf_counter()
        next(contestants.ours(**settings))
        times.append(time.perf_counter() - started)
    return times[0] - times[1]
