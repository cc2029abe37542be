"""Says what a conversion read and how, so that a misreading shows at once."""

from collections.abc import Sequence
from typing import NamedTuple

import yaml

from yt8m_grain.conversion import facts
from yt8m_grain.conversion.facts import Facts
from yt8m_grain.conversion.parser import Parser
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import tell
from yt8m_grain.tables.label_rows import LabelRows
from yt8m_grain.tables.labels_by_id import LabelsById
from yt8m_grain.tables.vocabulary import Vocabulary

_MOST_LISTED = 20


class Account(NamedTuple):
    """What only the conversion knows. Where it is empty, the schema's keys are the answer."""

    ids: str = ""
    labels: str = ""
    unused: Sequence[str] = ()
    rows: LabelRows | None = None

    @classmethod
    def of_table(cls, table: LabelsById) -> "Account":
        unused = [f"the column {name!r}" for name in table.unused]
        return cls("", f"{table.path}, {table.origin}", unused, table.rows)

    @classmethod
    def of_records(cls, parser: Parser, table: LabelsById | None) -> "Account":
        account = cls.of_table(table) if table else cls(rows=parser.label_rows)
        unused = [*account.unused, *(f"the field {name!r}" for name in parser.exclude)]
        if parser.features is not None:
            unused.append(f"every field but {list(parser.features)}")
        return account._replace(unused=unused)


def of_conversion(dataset: Dataset, account: Account) -> str:
    tally = facts.Tally.of(dataset)
    rows = account.rows or facts.label_rows_of(dataset.manifests[0].origin)
    tally.declared_classes = max(tally.declared_classes, rows.width)
    found = facts.describe(tally, dataset.schema, dataset.path)
    lines = describe(found, account._replace(rows=rows), dataset.vocabulary, dataset.skipped)
    return "\n".join([*lines, "A config that loads it:", *map("  {}".format, config_lines(found))])


def announced(dataset: Dataset, is_wanted: bool) -> Dataset:
    if is_wanted:
        tell(f"{dataset.path}: {len(dataset)} videos\n{dataset.summary}")
    return dataset


def describe(
    found: Facts, account: Account, vocabulary: Vocabulary | None, skipped: Sequence[dict[str, str]]
) -> list[str]:
    """The lines that a conversion and `inspect` share."""
    id_key = found["id_field"] and f"the key {found['id_field']!r}"
    lines = [
        f"Ids: {account.ids or id_key or 'none, so each is FILE:RECORD'}",
        *_label_lines(found, account, vocabulary),
        "Features:",
        *_limited([_feature_line(found, name) for name in found["features"]]),
    ]
    if account.unused:
        lines.append(f"Not used: {', '.join(_limited(account.unused))}")
    return lines + _limited(["Left out: {name}, {problem}".format(**entry) for entry in skipped])


def config_lines(found: Facts) -> list[str]:
    config = found["config"]
    text = yaml.safe_dump(config, sort_keys=False, default_flow_style=None, allow_unicode=True)
    return text.splitlines()


def _label_lines(found: Facts, account: Account, vocabulary: Vocabulary | None) -> list[str]:
    if not found["num_labels"]:
        return [f"Labels: none{f', from {account.labels}' if account.labels else ''}"]
    origin = account.labels or f"the key {found['label_field']!r}, as {account.rows or LabelRows()}"
    names = vocabulary.names if vocabulary else {}
    commonest = []
    for entry in found["commonest_labels"]:
        label = f"{entry['label']} {names.get(entry['label'], '')}".strip()
        commonest.append(f"{label} ({entry['count']})")
    named = f", and the vocabulary has {len(names)}" if names else ""
    per_video = found["num_labels"] / found["num_videos"]
    return [
        f"Labels: {origin}",
        f"Classes: {found['num_classes_seen']} occur{named}",
        f"Commonest labels: {', '.join(commonest)}",
        f"Labels per video: {per_video:.2f}. Videos without labels: {found['num_unlabelled']}",
    ]


def _feature_line(found: Facts, name: str) -> str:
    field = found["features"][name]
    line = f"  {name}: {field['dtype'] or 'empty'}[{field['size'] or 'any length'}] per "
    line += "frame" if field["source"] == "feature" else "video"
    if name in found["frame_lengths"]:
        line += ", {min} to {max} frames, {mean} on average".format(**found["frame_lengths"][name])
    return f"{line}; {found['loaded_as'][name]}"


def _limited(lines: Sequence[str]) -> list[str]:
    more = [f"and {len(lines) - _MOST_LISTED} more"] if len(lines) > _MOST_LISTED else []
    return [*lines[:_MOST_LISTED], *more]
