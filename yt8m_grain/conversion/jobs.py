"""Converts one group of sources into one shard. Any machine may run it, any number of times."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import xxhash

from yt8m_grain.conversion import framing
from yt8m_grain.conversion.discovery import Source
from yt8m_grain.conversion.parser import Parser
from yt8m_grain.errors import DataError, ExplainedError, explained
from yt8m_grain.format import manifest
from yt8m_grain.format.manifest import StoredFile
from yt8m_grain.format.record import decode_record, lay_out
from yt8m_grain.format.schema import Example, Schema
from yt8m_grain.format.shard_writer import Part, ShardWriter
from yt8m_grain.stores import files

Progress = Callable[[int], object]
_PROGRESS_BYTES = 2**24
_DOWNLOAD_AGAIN = "Download or copy the file again, or leave it out with --skip-bad."
DROP_FIELD = (
    "Convert files of different datasets separately, leave a field out with --exclude NAME, or "
    "leave the file out with --skip-bad."
)


@dataclasses.dataclass(frozen=True)
class Job:
    folder: str
    number: int
    sources: list[Source]
    parser: Parser

    @property
    def size(self) -> int:
        return sum(source.size for source in self.sources)

    @property
    def receipt_name(self) -> str:
        """Differs if a source or an option does, but not if the shard is only renumbered."""
        key = json.dumps([manifest.VERSION, self.sources, self.parser.options()])
        return f"{xxhash.xxh3_128_hexdigest(key.encode())}.receipt"

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Job":
        job = json.loads(text)
        sources = [Source(*source) for source in job["sources"]]
        return cls(job["folder"], job["number"], sources, Parser.from_options(job["parser"]))


@dataclasses.dataclass(frozen=True)
class Receipt:
    """What became of a job. It is written last, so it proves that the shard is whole."""

    # By path, each source's `hash`, `records` and `schema`, or its `problem`.
    reports: dict[str, dict[str, Any]]
    part: Part | None  # None if a source was bad.

    def save(self, path: str) -> None:
        shards = self.part and {k: dataclasses.asdict(v) for k, v in self.part.shards.items()}
        head = json.dumps({"reports": self.reports, "shards": shards}).encode()
        body = b"".join(lay_out({"receipt": head, **(self.part.columns if self.part else {})})[0])
        with files.replacing(path) as local, open(local, "wb") as file:
            file.writelines([body, _seal(body)])

    @classmethod
    def load(cls, path: str) -> "Receipt":
        data, end = files.read(path), -len(_seal(b""))
        if data[end:] != _seal(data[:end]):
            files.remove(path)
            raise DataError(f"{path} was damaged, and is now removed. Run the same command again.")
        columns = decode_record(data)
        head = json.loads(columns.pop("receipt"))
        if head["shards"] is None:
            return cls(head["reports"], None)
        shards = {table: StoredFile(**shard) for table, shard in head["shards"].items()}
        return cls(head["reports"], Part(shards, columns))


def _seal(body: bytes) -> bytes:
    return xxhash.xxh3_128_hexdigest(body).encode()


def convert_shard(job: Job, progress: Progress = lambda size: None) -> None:
    """Writes the shard and its receipt. A bad source is noted there, and the rest are checked."""
    with ShardWriter(job.folder, job.number) as writer:
        reports = {s.path: scan(s, job.parser, writer.add, progress) for s in job.sources}
        good = not any("problem" in report for report in reports.values())
        part = writer.finish(salt=job.sources[0].name) if good else None
    Receipt(reports, part).save(f"{job.folder}/{manifest.WORK}/{job.receipt_name}")


def scan(
    source: Source, parser: Parser, consume: Callable[[Example], None], progress: Progress
) -> dict[str, Any]:
    """Hands each example of a source to `consume`, and returns the source's report."""
    hasher = xxhash.xxh3_128()
    schema: Schema | None = None
    layout: list[str] = []
    count, stem = 0, os.fsencode(os.path.basename(source.path))
    largest, attached, unlisted, remedy = -1, 0, 0, _DOWNLOAD_AGAIN
    try:
        for record in _records(source, hasher, layout, progress):
            is_bare = "bare" in layout
            remedy = _DOWNLOAD_AGAIN if is_bare else DROP_FIELD
            example, remedy = parser.parse(record, b"%s:%d" % (stem, count), is_bare), DROP_FIELD
            if parser.labels and not len(example.labels):
                listed = parser.labels.attach(example)
                example = listed or example
                attached, unlisted = attached + bool(listed), unlisted + (not listed)
            schema = schema.merge(example.schema) if schema else example.schema
            consume(example)
            largest = max([largest, *example.labels.tolist()])
            count, remedy = count + 1, _DOWNLOAD_AGAIN
    except framing.ForeignFileError as error:
        return {"problem": f"record 0: {error} To leave it out, pass --skip-bad."}
    except DataError as error:
        return {"problem": f"record {count}: {error}. {remedy}"}
    return {
        "hash": hasher.hexdigest(),
        "records": count,
        "schema": schema and schema.to_json(),
        "layout": layout,
        "largest_label": largest,
        "attached": attached,
        "unlisted": unlisted,
        "last_id": os.fsdecode(example.id) if count else None,
    }


def _records(source: Source, hasher: Any, layout: list[str], progress: Progress) -> Iterator[bytes]:
    reported = 0
    try:
        with files.filesystem(source.path).open(source.path, "rb", block_size=2**24) as file:
            for record in framing.records(file, hasher, layout):
                yield record
                if (done := file.tell()) - reported >= _PROGRESS_BYTES:
                    progress(done - reported)
                    reported = done
            if file.tell() != source.size:
                raise ExplainedError("it changed while it was being read. Wait until it is whole.")
    except OSError as error:
        cause = explained(error, "Put it back, or leave it out of the sources.")
        raise ExplainedError(f"the source {source.path} cannot be read: {cause}") from None
    finally:
        progress(source.size - reported)
