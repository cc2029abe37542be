"""Judges a conversion's sources together, from the report on each."""

from collections.abc import Collection, Mapping, Sequence

from yt8m_grain.conversion import contents, label_tables
from yt8m_grain.conversion.discovery import Source, missing_shards
from yt8m_grain.conversion.parser import Parser
from yt8m_grain.conversion.scanning import DROP_FIELD, Report
from yt8m_grain.dataset import consistency, duplicates
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError, nearest, warn, warn_unless
from yt8m_grain.format.schema import Schema, commonest
from yt8m_grain.tables.labels_by_id import LabelsById


def common_schema(reports: dict[str, Report]) -> tuple[Schema | None, dict[str, str]]:
    """The schema that most sources share, and what is wrong with each source that is bad."""
    problems = {path: report["problem"] for path, report in reports.items() if "problem" in report}
    schemas = {p: Schema.from_json(r["schema"]) for p, r in reports.items() if r.get("schema")}
    of_spoiled = [Schema.from_json(r["usual"]) for r in reports.values() if r.get("usual")]
    usual = commonest([*schemas.values(), *of_spoiled])
    if usual:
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
    good: Mapping[Source, Report],
    parser: Parser,
    schema: Schema,
    table: LabelsById | None,
    accept: Collection[str],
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
    if table:
        totals = [
            sum(r[key] for r in reports.values()) for key in ("attached", "unlisted", "records")
        ]
        attached, unlisted, total = totals
        id = next(iter(reports.values()))["last_id"]
        label_tables.check_coverage(table, attached, unlisted, total, id, accept)
    ids = [id for report in reports.values() for id in report["non_finite"][0]]
    contents.warn_of_non_finite(ids, sum(r["non_finite"][1] for r in reports.values()), accept)


def _check_options(parser: Parser, schema: Schema) -> None:
    for name in [*(parser.features or ()), *parser.frame_widths]:
        if name not in schema.fields:
            raise DataError(
                f"The sources have no feature {name!r}.{nearest(name, schema.fields)} "
                "`yt8m-grain inspect` lists what they hold."
            )
    for option in ("id_field", "label_field"):
        name = getattr(parser, option)
        if name and not getattr(schema, option):
            raise DataError(
                f"{option} is {name!r}, but no record has a usable field of that name."
                f"{nearest(name, schema.fields)} They hold {schema}."
            )


def warn_of(dataset: Dataset, sources: Sequence[Source], accept: Collection[str]) -> None:
    """Warns of what may be a mistake in a finished dataset, or in the user's choice of sources."""
    for entry in dataset.skipped:
        if "hash" in entry:
            warn_unless(accept, "skipped", f"Left out {entry['name']}, {entry['problem']}")
    videos = [entry for entry in dataset.skipped if "hash" not in entry]
    if videos:
        warn_unless(
            accept,
            "skipped",
            f"Left out {len(videos)} videos and kept {len(dataset)}: see Dataset.skipped. The "
            f"first is {videos[0]['name']}: {videos[0]['problem']}.",
        )
    for source in sources:
        if source.size == 0:
            warn(f"{source.path} has zero bytes. Was it downloaded?")
    for message in missing_shards(sources, dataset.schema):
        warn(message)
    consistency.check(dataset, accept)
    if "duplicates" not in accept:
        duplicates.check_ids(dataset)
    if not dataset.schema.label_field:
        remedy = (
            "If it has class indices, pass --label-field. Otherwise give them with --labels TABLE."
        )
        contents.warn_of_unused_labels(dataset.schema, accept, remedy)
    warn_of_unnamed(dataset, accept)


def warn_of_unnamed(dataset: Dataset, accept: Collection[str]) -> None:
    """Warns if the labels go beyond the dataset's vocabulary."""
    largest = int(dataset.index.labels().values.max(initial=0))
    if dataset.vocabulary and largest > max(dataset.vocabulary.names):
        warn_unless(
            accept,
            "vocabulary",
            f"The labels go up to {largest}, but the vocabulary ends at "
            f"{max(dataset.vocabulary.names)}. It may be of another dataset or release, or count "
            "from 0 where the labels count from 1. Use the data's own vocabulary.",
        )
