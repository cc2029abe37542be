"""Writes a conversion's shards on every core of this machine."""

import contextlib
import queue
from concurrent.futures import ThreadPoolExecutor, as_completed

from yt8m_grain.conversion import processes
from yt8m_grain.conversion.jobs import Job, convert_shard
from yt8m_grain.conversion.progress import progress_bar
from yt8m_grain.conversion.scanning import Progress
from yt8m_grain.runtime import machine

# A worker takes a second or two to start, which less than this would not repay.
_BYTES_PER_WORKER = 2**26


def run_jobs(jobs: list[Job], workers: int | None, progress: bool) -> None:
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
        for reply in iter(worker.receive, {}):
            progress(reply["progress"])
    finally:
        idle.put(worker)


def _serve(channel: processes.Channel) -> None:
    while True:
        job = Job.from_json(channel.receive()["job"])
        convert_shard(job, lambda size: channel.send({"progress": size}))
        channel.send({})
