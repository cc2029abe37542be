"""`convert`, and the runner that uses every core of this machine."""

import contextlib
import functools
import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from yt8m_grain.conversion import discovery, processes
from yt8m_grain.conversion.beam import beam_runner
from yt8m_grain.conversion.jobs import Job, Progress, convert_shard
from yt8m_grain.conversion.progress import progress_bar
from yt8m_grain.conversion.run import run_conversion
from yt8m_grain.conversion.upgrade import upgrade
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError
from yt8m_grain.runtime import machine
from yt8m_grain.stores import files

# A worker takes a second or two to start, which less than this would not repay.
_BYTES_PER_WORKER = 2**26


def convert(
    sources: files.PathLike | Sequence[files.PathLike],
    destination: files.PathLike,
    *,
    features: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] = (),
    id_field: str | None = None,
    label_field: str | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    shard_bytes: int | None = None,
    workers: int | None = None,
    progress: bool = True,
    labels: files.PathLike | None = None,
    vocabulary: files.PathLike | None = None,
    accept: str | Sequence[str] = (),
    beam: Sequence[str] | None = None,
) -> Dataset:
    """Converts TFRecords into a dataset, losslessly and all or nothing.

    After a crash or a bad file, the same call finishes the job and keeps the finished shards.
    On a finished destination it checks that the sources are the same and changes nothing.

    Args:
        sources: A file, a folder, a glob, a comma-separated string or a list of these, local or
            `gs://`. Records keep their order: files sorted by path, then file order. A converted
            dataset is rewritten in the current format, with the same rows and states.
        destination: A new or empty folder, local or `gs://`.
        features: Keeps only these fields, besides the id, the labels and the ratings.
        exclude: Leaves these fields out.
        id_field: The id's key, if it is not `id`, `video_id` or `example/id`.
        label_field: The labels' key, if it is not `labels`, `clip/label/index` or `label`.
        skip_bad: Leaves bad files out, and lists them in `Dataset.skipped`.
        overwrite: Replaces another dataset, once the new one is whole. Only our files are deleted.
        shard_bytes: The size to aim for in a shard. A source is never split.
        workers: The number of processes. The result does not depend on it.
        progress: Shows a progress bar on stderr.
        labels: A table with the columns `id` and `labels`, for videos that have no labels.
        vocabulary: A table that gives indices to the names in `labels`.
        accept: Warnings to silence, by the word that each of them gives.
        beam: Apache Beam's pipeline options, such as `["--runner=DataflowRunner"]`. If they are
            given, even as `[]`, Beam writes the shards. The result is the same.

    Returns:
        The dataset.

    Example:
        >>> len(yt.convert("raw/train*.tfrecord", "data/copy"))
        24
    """
    if workers is not None and workers < 1:
        raise DataError(f"workers is {workers}. Give 1 or more, or leave it out to use every core.")
    paths = files.split_paths(sources)
    if len(paths) == 1 and discovery.is_dataset(paths[0]):
        unusable: dict[str, object] = {
            "features": features,
            "exclude": exclude,
            "id_field": id_field,
        }
        unusable |= {"label_field": label_field, "shard_bytes": shard_bytes, "labels": labels}
        for option, value in (
            unusable | {"vocabulary": vocabulary, "beam": beam == [] or beam}
        ).items():
            if value:
                raise DataError(
                    f"{paths[0]} is a dataset, which is copied as it is. Leave {option} out."
                )
        return upgrade(paths[0], destination, overwrite, workers, progress)
    return run_conversion(
        functools.partial(_run_jobs, workers=workers, progress=progress)
        if beam is None
        else beam_runner(beam),
        paths,
        destination,
        features=features,
        exclude=exclude,
        id_field=id_field,
        label_field=label_field,
        skip_bad=skip_bad,
        overwrite=overwrite,
        shard_bytes=shard_bytes,
        labels=labels,
        vocabulary=vocabulary,
        accept=accept,
    )


def _run_jobs(jobs: list[Job], workers: int | None, progress: bool) -> None:
    size = sum(job.size for job in jobs)
    count = min(len(jobs), workers or min(machine.usable_cores(), 1 + size // _BYTES_PER_WORKER))
    with progress_bar("Converting", size, progress) as bar, contextlib.ExitStack() as stack:
        if count == 1:
            for job in jobs:
                convert_shard(job, bar.update)
            return
        pool = ThreadPoolExecutor(count)
        stack.callback(pool.shutdown, cancel_futures=True)
        idle: queue.SimpleQueue[processes.Worker] = queue.SimpleQueue()
        for _ in range(count):
            idle.put(stack.enter_context(contextlib.closing(processes.Worker(_serve))))
        # Largest first, so that no core is left with a long shard at the end.
        ordered = sorted(jobs, key=lambda job: -job.size)
        for task in as_completed(pool.submit(_delegate, idle, job, bar.update) for job in ordered):
            task.result()


def _delegate(idle: "queue.SimpleQueue[processes.Worker]", job: Job, progress: Progress) -> None:
    worker = idle.get()
    try:
        worker.send({"job": job.to_json()})
        while "progress" in (reply := worker.receive()):
            progress(reply["progress"])
    finally:
        idle.put(worker)


def _serve(channel: processes.Channel) -> None:
    while True:
        job = Job.from_json(channel.receive()["job"])
        convert_shard(job, lambda size: channel.send({"progress": size}))
        channel.send({})
