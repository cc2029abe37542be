"""TFRecords as a source: groups the files into jobs, and judges them together."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Callable, Collection, Generator, Sequence

import numpy as np
import xxhash

from yt8m_grain.conversion import checks, value_checks
from yt8m_grain.conversion.driver import Source, Written
from yt8m_grain.conversion.options import ConversionOptions
from yt8m_grain.conversion.summary import Interpretation
from yt8m_grain.conversion.tfrecords import discovery, scanning
from yt8m_grain.conversion.tfrecords.discovery import SourceFile
from yt8m_grain.conversion.tfrecords.jobs import Job, run_jobs
from yt8m_grain.conversion.tfrecords.parser import Parser
from yt8m_grain.conversion.tfrecords.scanning import DROP_FIELD, Report
from yt8m_grain.conversion.workers import Receipt
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError
from yt8m_grain.format import index
from yt8m_grain.format.destination import Destination
from yt8m_grain.format.manifest import ConvertedFile, Origin
from yt8m_grain.format.schema import Example, Schema, commonest
from yt8m_grain.runtime import threads
from yt8m_grain.stores import files
from yt8m_grain.tables import label_rows
from yt8m_grain.tables.label_rows import LabelRows

Runner = Callable[[list[Job]], None]
_USUAL_SHARDS = 256
_SMALLEST_SHARD_BYTES = 2**18
# The form of the labels is decided from up to this many files and bytes.
_MOST_SOURCES, _MOST_BYTES = 32, 2**26
# This many rows that cannot be multi-hot settle that question.
_ENOUGH_INDICES = 20


class TFRecords(Source):
    """Files of TFRecords. A `runner`, such as Beam's, calls `convert_shard` on each job."""

    kind = "tfrecord"

    def __init__(
        self, sources: list[SourceFile], options: ConversionOptions, runner: Runner | None = None
    ) -> None:
        super().__init__([source.unsigned for source in sources], options)
        self.sources, self._runner = sources, runner
        self._parser = options.parser()
        self._table = self._parser.labels.read(options.accepted) if self._parser.labels else None
        if self._table:
            self.vocabulary = self._table.vocabulary
        self.interpretation = Interpretation.of(self._table, self._parser)

    def _survey(self) -> None:
        """Finds the form of the labels, and warns of what the first good records show."""
        accept = self.options.accepted
        lenient = dataclasses.replace(self._parser, label_rows=LabelRows(dtype="float32"))
        first: list[Example] = []
        given, indices = [], 0
        with contextlib.closing(_examples(self.sources, lenient)) as examples:
            for example in examples:
                if len(first) < value_checks.SAMPLED:
                    first.append(example)
                labels = example.labels
                given.append(labels)
                indices += len(labels) > 0 and not label_rows.could_be_multi_hot(labels)
                is_settled = indices >= max(_ENOUGH_INDICES, len(given) / 2)
                if is_settled or len(given) == label_rows.SURVEYED:
                    break
        # Floats that are no classes stay a field of their own.
        with contextlib.suppress(DataError):
            arrays = list(map(label_rows.as_array, given))
            dtype = "float32" if any(labels.dtype.kind == "f" for labels in given) else "int64"
            rows = label_rows.decide(arrays, accept)._replace(dtype=dtype)
            self._parser = dataclasses.replace(self._parser, label_rows=rows)
            suspects = label_rows.MultiHotSuspects(rows)
            for labels in arrays:
                suspects.add(labels)
            suspects.report(accept)
        self.packed = value_checks.examine(first, accept)

    def difference(self, finished: Dataset) -> str | None:
        self._survey()
        origin = finished.manifests[0].origin
        before = {file.name: (file.size, file.hash) for file in origin.sources}
        before |= {s["name"]: (s["size"], s["hash"]) for s in origin.skipped if "hash" in s}
        now = {(source.name, source.size) for source in self.sources}
        differing = sorted(name for name, _ in now ^ {(n, s[0]) for n, s in before.items()})
        if not differing:
            digests = threads.overlap(
                lambda source: files.digest(source.path, before[source.name][1]), self.sources, 16
            )
            differing = [s.name for s, d in zip(self.sources, digests) if d != before[s.name][1]]
        if differing:
            return f"was made from other sources: {differing[0]} is new, gone or changed"
        return self._other_options(origin)

    def _other_options(self, origin: Origin) -> str | None:
        if origin.options == self._parser.stored_options():
            return None
        return f"was made with other options, {json.dumps(origin.options)}"

    def write(self, place: Destination) -> Written:
        self._survey()
        written = self._write_groups(place, group(self.sources, self.options.shard_bytes))
        changed = set(self.sources) ^ set(discovery.find([source.path for source in self.sources]))
        if changed:
            raise DataError(
                f"{min(changed).path} changed during the conversion. Run the same command again."
            )
        return written

    def _write_groups(self, place: Destination, groups: list[list[SourceFile]]) -> Written:
        """Writes a shard of each group, less the files and videos that may be left out."""
        options = self.options
        jobs = [
            Job(place.folder, place.only_counts, number, members, self._parser)
            for number, members in enumerate(groups)
        ]
        receipts, reports = self._finish(place, jobs)
        schema, problems = _common_schema(reports)
        if problems and schema and options.skip_bad_videos:
            # Only now is it known what most videos hold, so the spoiled shards are written again.
            for number, job in enumerate(jobs):
                if problems.keys() & job.sources:
                    jobs[number] = dataclasses.replace(job, usual=schema)
            receipts, reports = self._finish(place, jobs)
            schema, problems = _common_schema(reports)
        if problems and not (options.skip_bad and schema and len(problems) < len(reports)):
            lines = [f"{source.path}, {problem}" for source, problem in sorted(problems.items())]
            count = f"{len(problems)} of {len(reports)} files cannot be converted:"
            raise DataError("\n".join([count, *lines]))
        if problems:
            receipts, reports = self._finish(place, _without(problems, jobs))
            schema, _ = _common_schema(reports)
        if schema is None:
            raise DataError(f"The sources hold no records, {self.inputs[0]} included. Check them.")
        shards = [receipt.shard for receipt in receipts if receipt.shard]
        if len(shards) < len(receipts):
            raise DataError("A source changed during the conversion. Run the same command again.")
        columns = index.concatenate([shard.columns for shard in shards])
        self._check(reports, schema, columns)
        return Written(shards, columns, schema, self._origin(reports, problems, schema))

    def _finish(
        self, place: Destination, jobs: list[Job]
    ) -> tuple[list[Receipt], dict[SourceFile, Report]]:
        """Runs the jobs that no earlier run has finished. Returns what became of all."""
        noted, present = files.listing(place.work), files.listing(place.folder)

        def earlier(job: Job) -> Receipt | None:
            if os.path.basename(job.receipt_path) not in noted:
                return None
            receipt = Receipt.load(job.receipt_path)
            # A remote source may only have come badly, so it gets another chance.
            is_final = receipt.shard or not job.is_remote
            return receipt if is_final and receipt.is_kept(present) else None

        done = dict(zip(range(len(jobs)), threads.overlap(earlier, jobs, 16)))
        pending = [job for job in jobs if not done[job.number]]
        if pending:
            self._run(pending)
        receipts = threads.overlap(
            lambda j: done[j.number] or Receipt.load(j.receipt_path), jobs, 16
        )
        reports = [Report.from_json(r) for receipt in receipts for r in receipt.reports.values()]
        return receipts, dict(zip([source for job in jobs for source in job.sources], reports))

    def _run(self, jobs: list[Job]) -> None:
        if self._runner:
            return self._runner(jobs)
        return run_jobs(jobs, self.options.workers, self.options.progress)

    def _check(
        self, reports: dict[SourceFile, Report], schema: Schema, columns: index.Columns
    ) -> None:
        """Refuses what would make the dataset wrong for certain."""
        accept = self.options.accepted
        checks.check_fields(self._parser, schema)
        if self._table:
            own_labels = sum(report.own_labels for report in reports.values())
            videos = index.Index(columns)
            ids = videos.ids(np.arange(len(videos)))
            unlabelled = ids[videos.labels().counts() == 0]
            stray = self._table.review(ids.tolist(), unlabelled.tolist(), own_labels)
            self.interpretation = self.interpretation.with_stray(stray)
        non_finite = value_checks.NonFinite()
        for report in reports.values():
            non_finite.extend(*report.non_finite)
        non_finite.report(accept)

    def _origin(
        self, reports: dict[SourceFile, Report], problems: dict[SourceFile, str], schema: Schema
    ) -> Origin:
        converted = []
        for source, report in reports.items():
            own = Schema.from_json(report.schema) if report.schema else schema
            keys = own.id_field, own.label_field, tuple(report.layout)
            converted.append(
                ConvertedFile(source.name, report.size, report.hash, report.records, *keys)
            )
        skipped = [
            {"name": s.name, "size": s.size, "hash": files.digest(s.path), "problem": problem}
            for s, problem in sorted(problems.items())
        ]
        skipped += [video for report in reports.values() for video in report.skipped]
        packed = value_checks.unusual(self.packed)
        return Origin(
            self._parser.stored_options(), converted, skipped, self.options.accepted, packed
        )


def group(sources: Sequence[SourceFile], shard_bytes: int | None) -> list[list[SourceFile]]:
    """Runs of sources of about `shard_bytes`.

    A run ends after a source with a probability in proportion to its size, drawn from its name.
    So mending or removing one file changes the shards next to it, and the rest are kept.
    """
    share = sum(source.size for source in sources) // _USUAL_SHARDS
    target = shard_bytes or max(_SMALLEST_SHARD_BYTES, 1 << share.bit_length())
    groups: list[list[SourceFile]] = [[]]
    size = 0
    for source in sources:
        groups[-1].append(source)
        size += source.size
        draw = xxhash.xxh3_64_intdigest(os.fsencode(source.file_name)) / 2**64
        if draw * target < source.size or size >= 2 * target:
            groups.append([])
            size = 0
    return [members for members in groups if members]


def _common_schema(
    reports: dict[SourceFile, Report],
) -> tuple[Schema | None, dict[SourceFile, str]]:
    """The schema that most sources share, and what is wrong with each source that is bad."""
    problems = {source: report.problem for source, report in reports.items() if report.problem}
    schemas = {s: Schema.from_json(report.schema) for s, report in reports.items() if report.schema}
    good = [source for source in schemas if source not in problems]
    usual = commonest(schemas[source] for source in sorted(schemas, key=problems.__contains__))
    for source in good if usual else ():
        try:
            usual = usual and usual.merge(schemas[source])
        except DataError as error:
            problems[source] = f"record 0: this is of another dataset: {error}. {DROP_FIELD}"
    return usual, problems


def _without(bad: Collection[SourceFile], jobs: list[Job]) -> list[Job]:
    """The jobs without these sources, numbered again."""
    kept: list[Job] = []
    for job in jobs:
        sources = [source for source in job.sources if source not in bad]
        if sources:
            kept.append(dataclasses.replace(job, number=len(kept), sources=sources))
    return kept


def _examples(sources: Sequence[SourceFile], parser: Parser) -> Generator[Example, None, None]:
    """The good examples of sources from all over the list. Each gives a share of the bytes."""
    chosen = sources[:: len(sources) // _MOST_SOURCES + 1]
    for source in chosen:
        layout: list[str] = []
        size = 0
        records = scanning.read_records(source, xxhash.xxh3_128(), layout, lambda size: None)
        with contextlib.suppress(DataError, FileNotFoundError), contextlib.closing(records):
            for record in records:
                if isinstance(record, bytes):
                    size += len(record)
                    with contextlib.suppress(DataError):
                        yield parser.parse(record, b"", "bare" in layout)
                if size > _MOST_BYTES // len(chosen):
                    break
