"""Writes a conversion's shards on every core of this machine."""

import contextlib
import queue
from concurrent.futures import ThreadPoolExecutor, as_completed

from yt8m_grain.conversion import processes
from yt8m_grain.conversion.jobs import Job, convert_shard
from yt8m_grain.conversion.scanning import Progress
from yt8m_grain.runtime import machine, threads
from yt8m_grain.runtime.progress import progress_bar

# A worker takes a second or two to start, which less than this would not repay.
_BYTES_PER_WORKER = 2**26
# One connection seldom fills a line, so a large remote job gets this many workers on any machine.
_FEWEST_STREAMS, _BYTES_PER_STREAM = 4, 2**31


def run_jobs(jobs: list[Job], workers: int | None, progress: bool) -> None:
    size = sum(job.size for job in jobs)
    is_remote = any(job.is_remote for job in jobs)
    most = machine.usable_cores()
    if is_remote and size > _FEWEST_STREAMS * _BYTES_PER_STREAM:
        most = max(most, _FEWEST_STREAMS)
    count = min(len(jobs), workers or min(most, 1 + size // _BYTES_PER_WORKER))
    with (
        progress_bar(
            "Downloading" if jobs[0].sources[0].md5 else "Converting", size, progress
        ) as bar,
        contextlib.ExitStack() as stack,
    ):
        if count == 1 and is_remote and not workers:
            threads.overlap(lambda job: convert_shard(job, bar.update), jobs, _FEWEST_STREAMS)
            return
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
        for reply in iter(worker.receive, {}):
            progress(reply["progress"])
    finally:
        idle.put(worker)


def _serve(channel: processes.Channel) -> None:
    while True:
        job = Job.from_json(channel.receive()["job"])
        convert_shard(job, lambda size: channel.send({"progress": size}))
        channel.send({})
