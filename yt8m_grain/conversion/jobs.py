"""Converts one group of sources into one shard. Any machine may run it, any number of times."""

import dataclasses
import json
from typing import Any

import xxhash

from yt8m_grain.conversion.discovery import Source
from yt8m_grain.conversion.parser import Parser
from yt8m_grain.conversion.scanning import Progress, scan
from yt8m_grain.errors import DataError
from yt8m_grain.format import manifest
from yt8m_grain.format.manifest import StoredFile
from yt8m_grain.format.record import decode_record, lay_out
from yt8m_grain.format.schema import Schema
from yt8m_grain.format.shard_writer import Part, ShardWriter
from yt8m_grain.stores import files

_ATTEMPTS = 4


@dataclasses.dataclass(frozen=True)
class Job:
    folder: str
    number: int
    sources: list[Source]
    parser: Parser
    # If set, videos that are bad or do not fit this schema are left out, and spoil no source.
    usual: Schema | None = None

    @property
    def size(self) -> int:
        return sum(source.size for source in self.sources)

    @property
    def is_remote(self) -> bool:
        return any(files.is_remote(source.path) for source in self.sources)

    @property
    def receipt_name(self) -> str:
        """A name that depends on the sources and the options, but not on the shard's number."""
        # A downloaded file is the same from any mirror.
        sources = [(s.name, s.md5) if s.md5 else s for s in self.sources]
        key = json.dumps([manifest.VERSION, sources, self.parser.options(), self._usual()])
        return f"{xxhash.xxh3_128_hexdigest(key.encode())}.receipt"

    def receipt(self) -> "Receipt":
        """The receipt of this finished job, with its reports under the sources' present paths."""
        receipt = Receipt.load(f"{self.folder}/{manifest.WORK}/{self.receipt_name}")
        paths = [source.path for source in self.sources]
        return Receipt(dict(zip(paths, receipt.reports.values())), receipt.part)

    def _usual(self) -> dict[str, Any] | None:
        return self.usual.to_json() if self.usual else None

    def to_json(self) -> str:
        parts = [self.folder, self.number, self.sources, self.parser.options(), self._usual()]
        return json.dumps(parts)

    @classmethod
    def from_json(cls, text: str) -> "Job":
        folder, number, listed, options, usual = json.loads(text)
        sources = [Source(*source) for source in listed]
        schema = Schema.from_json(usual) if usual else None
        return cls(folder, number, sources, Parser.from_options(options), schema)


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
        files.write(path, body + _seal(body))

    @classmethod
    def load(cls, path: str) -> "Receipt":
        data = files.read(path)
        end = -len(_seal(b""))
        if data[end:] != _seal(data[:end]):
            data = files.read(path)  # A store's reply may have been bad.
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
    """Writes the shard and its receipt. A bad source is noted there, and the rest are checked.

    A remote source is blamed only if it is bad in the same way twice, or bad at every attempt.
    """
    earlier: list[object] = []
    for attempt in range(1, _ATTEMPTS + 1):
        with ShardWriter(job.folder, job.number) as writer:
            reports = {
                source.path: scan(source, job.parser, writer.add, progress, job.usual)
                for source in job.sources
            }
            faults = [report.get("problem") or report["skipped"] for report in reports.values()]
            is_certain = faults == earlier and not job.sources[0].md5
            if not any(faults) or not job.is_remote or is_certain or attempt == _ATTEMPTS:
                is_good = not any("problem" in report for report in reports.values())
                part = writer.finish(salt=job.sources[0].name) if is_good else None
                break
        earlier = faults
        progress(-job.size)
    Receipt(reports, part).save(f"{job.folder}/{manifest.WORK}/{job.receipt_name}")
