"""Converts groups of files into shards. Any process may run a job, any number of times."""

import contextlib
import dataclasses
import functools
import itertools
import json
import queue
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError

from yt8m_grain.conversion import worker_count
from yt8m_grain.conversion.judging import UNLABELLED, Rules
from yt8m_grain.conversion.receipts import Receipt, receipt_name
from yt8m_grain.conversion.tfrecords.discovery import SourceFile
from yt8m_grain.conversion.tfrecords.parser import Parser
from yt8m_grain.conversion.tfrecords.scanning import scan
from yt8m_grain.errors import DataError
from yt8m_grain.format import manifest
from yt8m_grain.format.shard_writer import ShardWriter
from yt8m_grain.runtime import processes, threads
from yt8m_grain.runtime.progress import Progress, progress_bar
from yt8m_grain.stores import files


@dataclasses.dataclass(frozen=True)
class Job:
    folder: str
    number: int
    sources: list[SourceFile]
    parser: Parser
    rules: Rules
    frame_order: str | None  # None if only the index is built.

    @property
    def size(self) -> int:
        return sum(source.size for source in self.sources)

    @property
    def is_remote(self) -> bool:
        return any(files.is_remote(source.path) for source in self.sources)

    @property
    def receipt_path(self) -> str:
        """A path that depends on the sources and the options, but not on the shard's number."""
        # A file is the same from any mirror, and under any signature.
        sources = [(s.name, s.md5) if s.md5 else s._replace(path=s.unsigned) for s in self.sources]
        name = receipt_name(sources, self.parser.stored_options(), self.frame_order)
        return f"{self.folder}/{manifest.WORK}/{name}"

    def to_json(self) -> str:
        settings = self.parser.options(), self.rules.to_json(), self.frame_order
        return json.dumps([self.folder, self.number, self.sources, *settings])

    @classmethod
    def from_json(cls, text: str) -> "Job":
        folder, number, listed, options, rules, frame_order = json.loads(text)
        sources = [SourceFile(*source) for source in listed]
        parser = Parser.from_options(options)
        return cls(folder, number, sources, parser, Rules.from_json(rules), frame_order)


def convert_shard(job: Job, progress: Progress = lambda size: None) -> None:
    """Writes the shard and its receipt. A bad source is noted there, and the rest are checked."""
    remote = next((source.path for source in job.sources if files.is_remote(source.path)), "")
    attempts = itertools.count(1)

    def attempt() -> Receipt:
        with ShardWriter(job.folder, job.number, job.frame_order) as writer:
            scans = [scan(s, job.parser, job.rules, writer.add, progress) for s in job.sources]
            tallies, reports = map(list, zip(*scans))
            is_good = not any(report.problem for report in reports)
            problems = {video["problem"] for tally in tallies for video in tally.skipped}
            is_doubtful = not is_good or problems - {UNLABELLED}
            if remote and is_doubtful and next(attempts) < files.CHANCES:
                progress(-job.size)
                raise DataError(f"{remote} may have been damaged on its way.")
            shard = writer.finish(salt=job.sources[0].name) if is_good else None
        return Receipt(job.rules, tallies, reports, shard)

    files.checked(remote, attempt).save(job.receipt_path)


def run_jobs(jobs: list[Job], count: int | None, progress: bool) -> None:
    """Runs jobs in `count` processes. This one works too, and gets on while the others start."""
    sizes = [job.size for job in jobs]
    is_remote = any(job.is_remote for job in jobs)
    fitting = worker_count.drafts_that_fit(sizes, jobs[0].folder)
    others = min(len(jobs), count or worker_count.usual_count(sizes, is_remote, jobs[0].folder)) - 1
    # A small remote job is not worth more processes, but its requests should still overlap.
    own = min(worker_count.FEWEST_STREAMS, fitting) if is_remote and not (others or count) else 1
    idle: queue.SimpleQueue[Callable[[Job, Progress], None]] = queue.SimpleQueue()
    is_stopped = threading.Event()

    def report(size: int) -> None:
        if is_stopped.is_set():  # After an error, all stop at their next report.
            raise CancelledError
        bar.update(size)

    def do(job: Job) -> None:
        worker = idle.get()
        try:
            worker(job, report)
        except CancelledError:
            pass
        except BaseException:
            is_stopped.set()
            raise
        finally:
            idle.put(worker)

    title = "Converting" if jobs[0].frame_order else "Reading"
    title = "Downloading" if jobs[0].sources[0].md5 else title
    with progress_bar(title, sum(sizes), progress) as bar, contextlib.ExitStack() as stack:
        if own + others == 1:
            for job in jobs:
                convert_shard(job, bar.update)
            return
        stack.callback(is_stopped.set)
        for _ in range(own):
            idle.put(convert_shard)
        for _ in range(others):
            process = stack.enter_context(contextlib.closing(processes.Worker(_serve)))
            idle.put(functools.partial(_delegate, process))
        # Largest first, so that no core is left with a long shard at the end.
        threads.overlap(do, sorted(jobs, key=lambda job: -job.size), own + others)


def _delegate(worker: processes.Worker, job: Job, progress: Progress) -> None:
    worker.send({"job": job.to_json()})
    for reply in iter(worker.receive, {}):
        progress(reply["progress"])


def _serve(channel: processes.Channel) -> None:
    while True:
        job = Job.from_json(channel.receive()["job"])
        convert_shard(job, lambda size: channel.send({"progress": size}))
        channel.send({})
