"""One pass of a trained model over a config's rows: for metrics, or for a competition file."""

import time
from typing import Any

import yt8m_grain as yt
from yt8m_grain.io import files
from yt8m_grain.train.run_dir import RunDir
from yt8m_grain.train.task import Task, on_devices

_TAGS = {
    "hit_at_one": "Avg_Hit@1",
    "perr": "Avg_Perr",
    "loss": "Avg_Loss",
    "map": "MAP",
    "gap": "GAP",
}
_STEP_TAGS = {"hit_at_one": "Hit@1", "perr": "Perr", "loss": "Loss", "rate": "Example_Second"}


def step_tags(phase: str, scores: dict[str, float]) -> dict[str, float]:
    """The scores under the starter code's tags. `phase` is "Train" or "Eval"."""
    return {f"GlobalStep/{phase}_{tag}": scores[k] for k, tag in _STEP_TAGS.items() if k in scores}


def evaluation_task(config: yt.DataConfig, model: str) -> Task:
    # Windows are scored against the ratings, wherever there are any.
    rated = bool(config.window_stride and yt.Dataset(config.input_path).num_segments)
    return Task.for_one_pass(config, model, segment_labels=config.segment_labels or rated)


def score(task: Task, weights: Any, run: RunDir, step: int) -> dict[str, float]:
    """The loss and the metrics, which are also recorded in `run`. Every host calls this."""
    segments = task.config.segment_labels
    kind = yt.metrics.SegmentMetrics if segments else yt.metrics.VideoMetrics
    metrics = kind(len(task.batches.classes))
    total, started = 0.0, time.perf_counter()
    for batch in task.batches:
        predictions, loss, rows = task.eval_step(weights, on_devices(batch))
        metrics.update(
            predictions, batch["labels"], *([batch["label_weights"]] if segments else [])
        )
        total += float(loss) * int(rows)
    rows = task.batches.rows_per_epoch
    scores = {name: value for name, value in metrics.compute().items() if name != "per_class_ap"}
    scores |= {"loss": total / rows, "rows": rows, "step": step}
    scalars = step_tags("Eval", scores | {"rate": rows / (time.perf_counter() - started)})
    scalars |= {f"Epoch/Eval_{tag}": scores[name] for name, tag in _TAGS.items() if name in scores}
    run.log(step, None, scalars)
    return scores


def evaluate(config: yt.DataConfig, run_dir: files.PathLike) -> dict[str, float]:
    """Scores the run's latest checkpoint. For segments, `map` is MAP@100000."""
    with RunDir(run_dir) as run:
        task = evaluation_task(config, run.description["model"])
        return score(task, run.restore_weights(task), run, run.step)


def predict(config: yt.DataConfig, run_dir: files.PathLike, output: files.PathLike) -> int:
    """Writes the video or, for segments and windows, the segment submission. Counts the rows."""
    with RunDir(run_dir) as run:
        task = Task.for_one_pass(config, run.description["model"], include_video_id=True)
        weights = run.restore_weights(task)
    is_cut = config.segment_labels or config.window_stride
    kind = yt.submission.SegmentWriter if is_cut else yt.submission.VideoWriter
    with kind(output, classes=task.batches.classes.tolist()) as writer:
        for batch in task.batches:
            writer.update(batch, task.eval_step(weights, on_devices(batch))[0])
    return task.batches.rows_per_epoch
