"""Says what a dataset holds and how it was read, and suggests a config that loads it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import yaml

from yt8m_grain.conversion import value_checks
from yt8m_grain.conversion.tfrecords.parser import Parser
from yt8m_grain.dataset import class_names, releases
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.dataset.side_features import off_the_time_axis
from yt8m_grain.format.schema import Field, Schema, is_label_like
from yt8m_grain.stores import files
from yt8m_grain.tables.labels_by_id import LabelsById

_COMMONEST = 10
_BESIDE = "far shorter than the frames and unrelated to them, so it belongs in side_features"
_OFFICIAL_WIDTHS = {"rgb": 1024, "mean_rgb": 1024, "audio_embedding": 128}
# With no label beyond this, data with a release's features is taken to have classes of its own.
_FEW_CLASSES = 64
_MOST_LISTED = 20


class Facts(NamedTuple):
    """What `inspect --json` prints of a dataset."""

    kind: str
    num_videos: int
    num_unlabelled: int
    num_segments: int
    num_labels: int
    num_classes_seen: int
    id_field: str | None
    label_field: str | None
    features: dict[str, dict[str, Any]]
    loaded_as: dict[str, str]
    frame_lengths: dict[str, dict[str, float]]
    commonest_labels: list[dict[str, int]]
    config: dict[str, Any]


def facts_of(dataset: Dataset, packed: dict[str, str] | None = None, width: int = 0) -> Facts:
    """The facts.

    Args:
        dataset: The dataset.
        packed: Its `value_checks.packings`. Without them, a few of its records are read.
        width: That of the multi-hot rows in a table of its labels.
    """
    schema, labels = dataset.schema, dataset.index.labels()
    if packed is None:
        has_bytes = any(field.dtype in ("bytes", "uint8") for field in schema.fields.values())
        sampled = range(min(len(dataset), value_checks.SAMPLED) if has_bytes else 0)
        packed = value_checks.packings(
            map(Dataset(dataset, cache_bytes=0).__getitem__, sampled), schema
        )
    chosen = _suggested_features(packed, schema)
    lengths = {name: counts for name, counts in dataset.frame_counts.items() if name in chosen}
    sides = {name: int(lengths[name].max()) for name in sorted(off_the_time_axis(lengths))}
    chosen = [name for name in chosen if name not in sides]
    streams = [name for name in chosen if name in lengths]
    kind = "segment" if dataset.num_segments else "frame" if streams else "video"
    config: dict[str, Any] = {
        "input_path": dataset.path,
        "global_batch_size": {"segment": 512, "frame": 128, "video": 1024}[kind],
        "feature_names": chosen,
        "num_classes": _num_classes(dataset, width),
    }
    dtypes = [_read_as(schema.fields[name], packed.get(name)) for name in chosen]
    has_own_bytes = any(
        schema.fields[name].dtype == "uint8"
        and not (schema.fields[name].quantized or releases.is_feature(name, schema.fields[name]))
        for name in chosen
    )
    if has_own_bytes or dtypes != [schema.fields[name].dtype for name in chosen]:
        config["feature_dtypes"] = dtypes
    if sides:
        config["side_features"] = sides
    if streams:
        longest = max(1, min(int(lengths[name].max()) for name in streams))
        is_official = {"rgb", "audio"} <= set(streams) and longest <= 330
        config["max_frames"] = 300 if is_official else longest
    if dataset.num_segments:
        config["segment_labels"] = True
    classes, counts = np.unique(labels.values, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_COMMONEST]
    fields = dict(sorted(schema.fields.items()))
    loaded_as = {
        name: _loaded_as(fields[name], packed.get(name), name in chosen) for name in fields
    }
    return Facts(
        kind,
        num_videos=len(dataset),
        num_unlabelled=int(np.count_nonzero(labels.counts() == 0)),
        num_segments=dataset.num_segments,
        num_labels=len(labels.values),
        num_classes_seen=len(classes),
        id_field=schema.id_field,
        label_field=schema.label_field,
        features={
            n: {"source": f.source, "dtype": f.dtype, "size": f.width} for n, f in fields.items()
        },
        loaded_as=loaded_as | dict.fromkeys(sides, _BESIDE),
        frame_lengths={name: _spread(lengths[name]) for name in [*streams, *sides]},
        commonest_labels=[{"label": int(classes[n]), "count": int(counts[n])} for n in commonest],
        config=config,
    )


def _suggested_features(packed: dict[str, str], schema: Schema) -> list[str]:
    """The default features or, without any, the per-video bytes that have one width."""
    vectors = [
        name
        for name, field in schema.fields.items()
        if field.width and field.always and not is_label_like(name)
        if packed.get(name) in ("codes", "floats")
    ]
    vectors.sort(key=lambda name: (-(schema.fields[name].width or 0), name))
    chosen = schema.default_features() or vectors
    return [name for name in chosen if packed.get(name) != "tensor"]


def _read_as(field: Field, packing: str | None) -> str | None:
    if packing == "floats":
        return "float32"
    return "uint8" if field.dtype == "bytes" else field.dtype


def _loaded_as(field: Field, packing: str | None, is_chosen: bool) -> str:
    if packing == "tensor":
        return "not loaded, since it is from tf.io.serialize_tensor"
    if not is_chosen:
        return "stored, but not in video_matrix"
    if packing == "floats":
        return f"loaded as {(field.width or 0) // 4} packed floats, with feature_dtypes"
    if field.quantized == "minmax":
        return "dequantized to each video's own range"
    if field.dtype in ("uint8", "bytes"):
        low, high = field.quantized if isinstance(field.quantized, tuple) else (-2, 2)
        return f"dequantized to floats from {low:g} to {high:g}"
    return "loaded as it is"


def _num_classes(dataset: Dataset, width: int) -> int:
    """The declared count, or that of the release which these fields and labels suggest."""
    labels, vocabulary = dataset.index.labels().values, dataset.vocabulary
    needed = 1 + int(max(labels.max(initial=0), dataset.index.ratings.values.max(initial=0)))
    declared = max(width, *(stored.origin.labels.width for stored in dataset.manifests))
    if vocabulary:
        needed = max(needed, max(vocabulary.names) + 1)
    is_declared = declared or (vocabulary and not class_names.is_subset(vocabulary))
    fields = dataset.schema.fields
    official = [
        n for n, size in _OFFICIAL_WIDTHS.items() if n in fields and fields[n].width == size
    ]
    if is_declared or not official or (len(labels) and needed <= _FEW_CLASSES):
        return max(declared, needed)
    if "audio_embedding" in official:
        return max(527, needed)
    return max(4716 if dataset.schema.id_field == "video_id" else 3862, needed)


def _spread(lengths: np.ndarray) -> dict[str, float]:
    mean = round(int(lengths.sum()) / len(lengths), 2)
    return {"min": int(lengths.min()), "mean": mean, "max": int(lengths.max())}


class Interpretation(NamedTuple):
    """What only the conversion knows. Where it is empty, the dataset itself has the answer."""

    ids: str = ""
    labels: str = ""
    unused: Sequence[str] = ()
    width: int = 0  # That of the multi-hot rows in a table of labels.

    @classmethod
    def of(cls, table: LabelsById | None, parser: Parser = Parser()) -> "Interpretation":  # noqa: B008
        unused = [f"the column {name!r}" for name in table.unused] if table else []
        unused += [f"the field {name!r}" for name in parser.exclude]
        if parser.features is not None:
            unused.append(f"every field but {list(parser.features)}")
        if table:
            return cls("", f"{files.public(table.path)}, {table.origin}", unused, table.rows.width)
        return cls(unused=unused)

    def with_stray(self, count: int) -> "Interpretation":
        """Notes the ids of a table of labels that are of no video."""
        stray = [f"the labels of {count} ids that no video has"] if count else []
        return self._replace(unused=[*self.unused, *stray])


def of_conversion(dataset: Dataset, reading: Interpretation) -> str:
    found = facts_of(dataset, width=reading.width)
    config = map("  {}".format, config_lines(found))
    return "\n".join([*describe(dataset, found, reading), "A config that loads it:", *config])


def describe(dataset: Dataset, found: Facts, reading: Interpretation) -> list[str]:
    """The lines that a conversion and `inspect` share."""
    id_key = found.id_field and f"the key {found.id_field!r}"
    lines = [
        f"Ids: {reading.ids or id_key or 'none, so each is FILE:RECORD'}",
        *_label_lines(dataset, found, reading.labels),
        "Features:",
        *_limited([_feature_line(found, name) for name in found.features]),
    ]
    if reading.unused:
        lines.append(f"Not used: {', '.join(_limited(reading.unused))}")
    skipped = [f"Left out: {entry['name']}, {entry['problem']}" for entry in dataset.skipped]
    return lines + _limited(skipped)


def config_lines(found: Facts) -> list[str]:
    config = found.config
    text = yaml.safe_dump(config, sort_keys=False, default_flow_style=None, allow_unicode=True)
    return text.splitlines()


def _label_lines(dataset: Dataset, found: Facts, origin: str) -> list[str]:
    if not found.num_labels:
        return [f"Labels: none{f', from {origin}' if origin else ''}"]
    origin = origin or f"the key {found.label_field!r}, as {dataset.manifests[0].origin.labels}"
    names = dataset.vocabulary.names if dataset.vocabulary else {}
    commonest = []
    for entry in found.commonest_labels:
        label = f"{entry['label']} {names.get(entry['label'], '')}".strip()
        commonest.append(f"{label} ({entry['count']})")
    named = f", and the vocabulary has {len(names)}" if names else ""
    per_video = found.num_labels / found.num_videos
    return [
        f"Labels: {origin}",
        f"Classes: {found.num_classes_seen} occur{named}",
        f"Commonest labels: {', '.join(commonest)}",
        f"Labels per video: {per_video:.2f}. Videos without labels: {found.num_unlabelled}",
    ]


def _feature_line(found: Facts, name: str) -> str:
    field = found.features[name]
    line = f"  {name}: {field['dtype'] or 'empty'}[{field['size'] or 'any length'}] per "
    line += "frame" if field["source"] == "feature" else "video"
    if name in found.frame_lengths:
        line += ", {min} to {max} frames, {mean} on average".format(**found.frame_lengths[name])
    return f"{line}; {found.loaded_as[name]}"


def _limited(lines: Sequence[str]) -> list[str]:
    more = [f"and {len(lines) - _MOST_LISTED} more"] if len(lines) > _MOST_LISTED else []
    return [*lines[:_MOST_LISTED], *more]
