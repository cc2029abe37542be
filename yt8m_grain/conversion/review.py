"""Judges a conversion's sources together, from the report on each."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from yt8m_grain.conversion import labels
from yt8m_grain.conversion.discovery import Source, missing_shards
from yt8m_grain.conversion.jobs import DROP_FIELD
from yt8m_grain.conversion.parser import Parser
from yt8m_grain.dataset import consistency
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError, nearest, warn
from yt8m_grain.format.schema import Schema, commonest

Report = dict[str, Any]


def common_schema(reports: dict[str, Report]) -> tuple[Schema | None, dict[str, str]]:
    """The schema that most sources share, and what is wrong with each source that is bad."""
    problems = {path: report["problem"] for path, report in reports.items() if "problem" in report}
    schemas = {p: Schema.from_json(r["schema"]) for p, r in reports.items() if r.get("schema")}
    if usual := commonest(schemas.values()):
        for path, schema in schemas.items():
            try:
                usual = usual.merge(schema)
            except DataError as error:
                problems[path] = f"record 0: this is of another dataset: {error}. {DROP_FIELD}"
    return usual, problems


def describe_problems(problems: dict[str, str], total: int) -> str:
    lines = [f"{path}, {problem}" for path, problem in sorted(problems.items())]
    return "\n".join([f"{len(problems)} of {total} files cannot be converted:", *lines])


def check(
    good: Mapping[Source, Report], parser: Parser, schema: Schema, accept: Collection[str]
) -> None:
    """Refuses what would make the dataset wrong for certain."""
    _check_options(parser, schema)
    reports = {source: report for source, report in good.items() if report["schema"]}
    if "mixed_releases" not in accept:
        origins = [
            consistency.Origin(
                source.name, report["schema"]["id_field"], report.get("largest_label", -1)
            )
            for source, report in reports.items()
        ]
        consistency.check_releases(origins, schema)
    if parser.labels:
        attached, unlisted = (
            sum(r[key] for r in reports.values()) for key in ("attached", "unlisted")
        )
        total, table = sum(report["records"] for report in reports.values()), parser.labels.path
        if not attached:
            raise DataError(
                f"{table} has no id of the sources. It has such ids as {parser.labels.first_id!r}, "
                f"and they have {next(iter(reports.values()))['last_id']!r}. Make them the same."
                if unlisted
                else f"Every video has labels of its own, so {table} is not used. Leave it out."
            )
        if unlisted and "unlabelled" not in accept:
            warn(
                f"{unlisted} of the {total} videos are not in {table}, and have no labels.",
                "unlabelled",
            )
        if own := total - attached - unlisted:
            warn(f"{own} of the {total} videos have labels of their own, which are kept.")


def _check_options(parser: Parser, schema: Schema) -> None:
    for name in parser.features or ():
        if name not in schema.fields:
            raise DataError(
                f"The sources have no feature {name!r}.{nearest(name, schema.fields)} "
                "`yt8m-grain inspect` lists what they hold."
            )
    for option in ("id_field", "label_field"):
        if (name := getattr(parser, option)) and not getattr(schema, option):
            raise DataError(
                f"{option} is {name!r}, but no record has a usable field of that name."
                f"{nearest(name, schema.fields)} They hold {schema}."
            )


def warn_of(dataset: Dataset, sources: Sequence[Source], accept: Collection[str]) -> None:
    """Warns of what may be a mistake in a finished dataset."""
    for entry in dataset.skipped:
        warn(f"Left out {entry['name']}, {entry['problem']}")
    for source in sources:
        if not source.size:
            warn(f"{source.path} has zero bytes. Was it downloaded?")
    for message in missing_shards(sources, dataset.schema):
        warn(message)
    consistency.check(dataset, accept)
    remedy = "If it has class indices, pass --label-field. Otherwise give them with --labels TABLE."
    labels.check_unused(dataset.schema, bool(dataset.schema.label_field), accept, remedy)
