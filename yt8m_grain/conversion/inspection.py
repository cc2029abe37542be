"""Describes a converted dataset, or sources as a conversion would read them. It writes nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from yt8m_grain.conversion import facts, review, summary
from yt8m_grain.conversion.discovery import Source
from yt8m_grain.conversion.facts import Facts, Tally
from yt8m_grain.conversion.intake import Given, Intake
from yt8m_grain.conversion.options import Options
from yt8m_grain.conversion.scanning import scan
from yt8m_grain.conversion.summary import Account
from yt8m_grain.conversion.survey import survey
from yt8m_grain.conversion.upgrade import upgrade_advice
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError
from yt8m_grain.format import manifest
from yt8m_grain.runtime.progress import progress_bar
from yt8m_grain.tables.vocabulary import Vocabulary, as_vocabulary


class Inspection(NamedTuple):
    facts: Facts  # Its `problem` says which sources would not convert, and why.
    account: Account
    vocabulary: Vocabulary | None


def describe_dataset(dataset: Dataset) -> Facts:
    found = {
        "format": manifest.FORMAT,
        "num_files": len(dataset.shard_paths),
        "problem": None,
        "skipped": dataset.skipped,
        **facts.describe(Tally.of(dataset), dataset.schema, dataset.path),
    }
    advice = upgrade_advice(dataset)
    if advice:
        found["advice"] = advice
    return found


def of_dataset(dataset: Dataset) -> Inspection:
    account = Account(rows=facts.label_rows_of(dataset.manifests[0].origin))
    return Inspection(describe_dataset(dataset), account, dataset.vocabulary)


def of_records(sources: Sequence[Source], options: Options) -> Inspection:
    accept = options.accepted
    parser = options.parser()
    table = parser.labels.read(accept) if parser.labels else None
    vocabulary = table.vocabulary if table else as_vocabulary(options.vocabulary)
    parser, packed = survey(sources, parser, accept)
    account = Account.of_records(parser, table)
    widths = parser.label_rows.width, table.rows.width if table else 0
    tally = Tally(packed=packed, declared_classes=max(facts.count_classes(vocabulary), *widths))
    with progress_bar("Reading", sum(source.size for source in sources)) as bar:
        reports = {source.path: scan(source, parser, tally.add, bar.update) for source in sources}
    schema, problems = review.common_schema(reports)
    problem = review.describe_problems(problems, len(sources)) if problems else None
    schema = tally.schema if problems and tally.videos else schema
    if schema is None or not tally.videos:
        raise DataError(problem or f"{sources[0].path} holds no records. Check the download.")
    if not problems:
        try:
            review.check({s: reports[s.path] for s in sources}, parser, schema, table, accept)
        except DataError as error:
            problem = str(error)
    found = {"format": "tfrecord", "num_files": len(sources), "problem": problem, "skipped": []}
    return Inspection(found | facts.describe(tally, schema, "DESTINATION"), account, vocabulary)


def of_arrays(given: Given, options: Options) -> Inspection:
    intake = Intake(given, options)
    classes = max(facts.count_classes(given.vocabulary), intake.rows.width)
    tally = Tally(packed=intake.packed, declared_classes=classes)
    while intake.feed(tally.add):
        pass
    intake.report(tally.videos)
    found = {
        "format": "arrays",
        "num_files": tally.videos,
        "problem": None,
        "skipped": intake.skipped,
        **facts.describe(tally, intake.final_schema(), "DESTINATION"),
    }
    return Inspection(found, given.account._replace(rows=intake.rows), given.vocabulary)


def as_text(inspection: Inspection) -> str:
    found = inspection.facts
    form = {"tfrecord": "raw TFRecords", "arrays": "raw arrays"}.get(found["format"], "converted")
    after = "" if form == "converted" else " after `yt8m-grain convert SOURCES DESTINATION`"
    lines = [
        f"Kind: {found['kind']} level, {form}",
        f"Counts: {found['num_videos']} videos, {found['num_labels']} labels, "
        f"{found['num_segments']} rated segments, {found['num_files']} files",
        *summary.describe(found, inspection.account, inspection.vocabulary, found["skipped"]),
        *found.get("advice", []),
        "",
        f"# A config that loads it{after}:",
        *summary.config_lines(found),
    ]
    return "\n".join(lines)
