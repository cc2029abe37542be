"""Describes a converted dataset or raw TFRecords, and suggests a config that loads them."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import yaml

from yt8m_grain.conversion import discovery
from yt8m_grain.conversion.jobs import scan
from yt8m_grain.conversion.parser import Parser
from yt8m_grain.conversion.progress import progress_bar
from yt8m_grain.conversion.review import common_schema, describe_problems
from yt8m_grain.conversion.upgrade import upgrade_advice
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError
from yt8m_grain.format import manifest
from yt8m_grain.format.schema import Example, Schema
from yt8m_grain.stores import files

_COMMONEST = 10


@dataclasses.dataclass
class _Tally:
    """What the index holds of a dataset, or a pass over TFRecords counts."""

    schema: Schema | None = None
    videos: int = 0
    unlabelled: int = 0
    segments: int = 0
    largest_rated: int = 0
    labels: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    # For each stream of frames, the count of videos of each length.
    lengths: dict[str, collections.Counter[int]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(collections.Counter)
    )

    def add(self, example: Example) -> None:
        ratings = example.ratings()
        self.schema = self.schema or example.schema
        self.videos += 1
        self.unlabelled += not len(example.labels)
        self.segments += len(ratings)
        self.largest_rated = max([self.largest_rated, *map(max, ratings.values())])
        self.labels.update(example.labels.tolist())
        for name, field in example.schema.fields.items():
            if field.source == "feature":
                self.lengths[name][len(example.values[name])] += 1


def inspect(paths: Sequence[str]) -> dict[str, Any]:
    """A JSON-able description. Its `problem` says which TFRecords would not convert, and why."""
    if any(map(discovery.is_dataset, files.split_paths(paths))):
        return describe_dataset(Dataset(paths))
    found, tally = discovery.find(paths), _Tally()
    with progress_bar("Reading", sum(source.size for source in found)) as bar:
        reports = {source.path: scan(source, Parser(), tally.add, bar.update) for source in found}
    schema, problems = common_schema(reports)
    problem = describe_problems(problems, len(found)) if problems else None
    if (schema := schema or tally.schema) is None:
        raise DataError(problem or f"{found[0].path} holds no records. Check the download.")
    facts = {"format": "tfrecord", "num_files": len(found), "problem": problem, "skipped": []}
    return facts | _describe(tally, schema, "DESTINATION")


def describe_dataset(dataset: Dataset) -> dict[str, Any]:
    index = dataset.index
    tally = _Tally(
        videos=len(dataset),
        unlabelled=int(np.count_nonzero(index.labels().counts() == 0)),
        segments=dataset.num_segments,
        largest_rated=int(index.ratings.values.max(initial=0)),
        labels=_counter(index.labels().values),
        lengths={name: _counter(counts) for name, counts in dataset.frame_counts.items()},
    )
    facts: dict[str, Any] = {
        "format": manifest.FORMAT,
        "num_files": len(dataset.shard_paths),
        "problem": None,
    }
    facts["version"] = min(stored.version for stored in dataset.manifests)
    facts["advice"] = upgrade_advice(dataset)
    return facts | {"skipped": dataset.skipped} | _describe(tally, dataset.schema, dataset.path)


def _counter(values: np.ndarray) -> collections.Counter[int]:
    distinct, counts = np.unique(values, return_counts=True)
    return collections.Counter(dict(zip(distinct.tolist(), counts.tolist())))


def _describe(tally: _Tally, schema: Schema, path: str) -> dict[str, Any]:
    chosen = schema.default_features()
    streams = [name for name in chosen if name in tally.lengths]
    kind = "segment" if tally.segments else "frame" if streams else "video"
    config: dict[str, Any] = {
        "input_path": path,
        "global_batch_size": {"segment": 512, "frame": 128, "video": 1024}[kind],
        "feature_names": list(chosen),
        "num_classes": _num_classes(schema, max([tally.largest_rated, *tally.labels])),
    }
    if streams:
        longest = max(1, min(max(tally.lengths[name]) for name in streams))
        config["max_frames"] = 300 if {"rgb", "audio"} <= set(streams) else longest
    if tally.segments:
        config["segment_labels"] = True
    commonest = sorted(tally.labels.items(), key=lambda item: (-item[1], item[0]))[:_COMMONEST]
    return {
        "kind": kind,
        "num_videos": tally.videos,
        "num_unlabelled": tally.unlabelled,
        "num_segments": tally.segments,
        "num_labels": tally.labels.total(),
        "id_field": schema.id_field,
        "label_field": schema.label_field,
        "features": {
            name: {"source": field.source, "dtype": field.dtype, "size": field.width}
            for name, field in sorted(schema.fields.items())
        },
        "frame_lengths": {name: _spread(tally.lengths[name]) for name in streams},
        "commonest_labels": [{"label": label, "count": count} for label, count in commonest],
        "config": config,
    }


def _num_classes(schema: Schema, largest: int) -> int:
    """The class count of the release that these fields suggest, if the labels fit it."""
    release = 0
    if "audio_embedding" in schema.fields:
        release = 527
    elif {"rgb", "mean_rgb"} & schema.fields.keys():
        release = 4716 if schema.id_field == "video_id" else 3862
    return max(release, largest + 1)


def _spread(lengths: collections.Counter[int]) -> dict[str, float]:
    mean = sum(length * count for length, count in lengths.items()) / lengths.total()
    return {"min": min(lengths), "mean": round(mean, 2), "max": max(lengths)}


def as_text(facts: dict[str, Any]) -> str:
    raw = facts["format"] == "tfrecord"
    lines = [
        f"Kind: {facts['kind']} level, {'raw TFRecords' if raw else 'converted'}",
        f"Counts: {facts['num_videos']} videos, {facts['num_labels']} labels, "
        f"{facts['num_segments']} rated segments, {facts['num_files']} files",
        f"Videos without labels: {facts['num_unlabelled']}",
        f"Id: {facts['id_field'] or 'none'}. Labels: {facts['label_field'] or 'none'}.",
        "Features:",
    ]
    for name, field in facts["features"].items():
        line = f"  {name}: {field['dtype'] or 'empty'}[{field['size'] or 'any length'}] per "
        line += "frame" if field["source"] == "feature" else "video"
        if spread := facts["frame_lengths"].get(name):
            line += ", {min} to {max} frames, {mean} on average".format(**spread)
        lines.append(line)
    commonest = ", ".join("{label} ({count})".format(**e) for e in facts["commonest_labels"])
    lines.append(f"Commonest labels: {commonest or 'none'}")
    lines += ["Left out: {name}, {problem}".format(**entry) for entry in facts["skipped"]]
    lines += facts.get("advice", [])
    after = " after `yt8m-grain convert SOURCES DESTINATION`" if raw else ""
    config = yaml.safe_dump(
        facts["config"], sort_keys=False, default_flow_style=None, allow_unicode=True
    )
    return "\n".join([*lines, "", f"# A config that loads it{after}:", config.rstrip()])
