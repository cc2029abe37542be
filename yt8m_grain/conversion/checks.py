"""Warns of what may be a mistake in a converted dataset, whatever its source was."""

import collections
import os
import re
from collections.abc import Collection, Iterable

from yt8m_grain.conversion.tfrecords.parser import Parser
from yt8m_grain.dataset import releases
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError, nearest, warn, warn_unless
from yt8m_grain.format.schema import Schema, is_label_like
from yt8m_grain.runtime.progress import readable

_RELEASE_SHARD = re.compile(r"(train|validate|test)(\d{4}|[\w-]{2})\.tfrecord")


def check_fields(parser: Parser, schema: Schema) -> None:
    """Refuses options that name what the sources do not have."""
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


def warn_of(dataset: Dataset, accept: Collection[str]) -> None:
    origin = dataset.manifests[0].origin
    _warn_of_skipped(dataset, accept)
    accept = [*accept, *origin.accepted]
    for file in origin.sources:
        if file.size == 0:
            warn(f"{file.name} has zero bytes. Was it downloaded?")
    if not origin.download:  # That may be a chosen part, and its plan has been checked.
        names = [file.name for file in origin.sources] + [file["name"] for file in origin.skipped]
        warn_of_missing_shards(names, dataset.schema)
    if not (len(dataset.index.labels().values) or (origin.sources and dataset.schema.label_field)):
        _warn_of_unused_labels(dataset.schema, bool(origin.sources), accept)


def _warn_of_skipped(dataset: Dataset, accept: Collection[str]) -> None:
    videos = []
    for entry in dataset.skipped:
        if "hash" in entry:
            warn_unless(accept, "skipped", f"Left out {entry['name']}, {entry['problem']}")
        elif "bytes" in entry:
            message = (
                f"Left out the unreadable end of a file, from {entry['name']} on: "
                f"{entry['bytes']} bytes ({readable(entry['bytes'])}), with any number of videos. "
                f"There, {entry['problem']}."
            )
            warn_unless(accept, "skipped", message)
        else:
            videos.append(entry)
    if videos:
        warn_unless(
            accept,
            "skipped",
            f"Left out {len(videos)} videos and kept {len(dataset)}: see Dataset.skipped. The "
            f"first is {videos[0]['name']}: {videos[0]['problem']}.",
        )


def warn_of_missing_shards(names: Iterable[str], schema: Schema) -> None:
    """Warns of each split that is named like an official one and is not all there."""
    splits = collections.defaultdict(set)
    for name in names if releases.has_features(schema) else ():
        match = _RELEASE_SHARD.fullmatch(os.path.basename(name))
        if match:
            splits[match[1]].add(match[2])
    expected = 4096 if schema.id_field == "video_id" else 3844
    for split, found in splits.items():
        if len(found) < expected:
            numbered = all(len(tag) == 4 for tag in found)
            absent = [n for n in range(expected) if f"{n:04d}" not in found] if numbered else []
            first = f", starting with {split}{absent[0]:04d}.tfrecord" if absent else ""
            warn(
                f"Only {len(found)} of the {expected} {split} shards of the release are here: "
                f"{expected - len(found)} are missing{first}. If you meant to have them all, "
                "finish the download, on a file system that tells upper case from lower."
            )


def _warn_of_unused_labels(schema: Schema, is_of_records: bool, accept: Collection[str]) -> None:
    """For a dataset with no labels, warns of a field whose name suggests that it holds them."""
    remedy = "Give class indices under `labels`."
    if is_of_records:
        remedy = (
            "If it has class indices, pass --label-field. Otherwise give them with --labels TABLE."
        )
    for name, field in schema.fields.items():
        if is_label_like(name) and (not field.is_feature or "label" in name.lower()):
            message = f"No video has labels, but there is a field {name!r} ({field}). {remedy}"
            warn_unless(accept, "unlabelled", message)
            return
