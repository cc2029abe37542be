"""Reads our YAML presets and Model Garden's experiment files into settings that are still text."""

import importlib.resources
import os
from typing import Any

import yaml

from yt8m_grain.errors import DataError, nearest
from yt8m_grain.stores import files

MAX_BYTES = 2**22
MAX_DEPTH = 32
MAX_VALUES = 10**6

_SPLITS = {
    "train_data": ("train", "training", "train_data"),
    "validation_data": ("validation", "validate", "valid", "val", "eval", "validation_data"),
}
_RENAMED = {"num_frames": "num_sample_frames", "random_seed": "seed"}
# Keys that describe the data or tune tf.data, and change no value.
_IGNORED = """
    name split temporal_stride num_devices num_examples file_type cache cycle_length
    block_length deterministic sharding shuffle_buffer_size prefetch_buffer_size ram_budget
    autotune_algorithm trainer_id enable_tf_data_service tf_data_service_address
    tf_data_service_job_name apply_tf_data_service_before_batching
    enable_shared_tf_data_service_between_parallel_trainers
""".split()  # noqa: SIM905
_UNSET = (None, "", "false", "False")


class _TextLoader(yaml.CSafeLoader):
    """Leaves scalars as text, for the field's type to decide: an id may be `0012` or `no`."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(("null", "merge"))]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            name = field_name(key.value)
            if name in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name} is set twice", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


_TextLoader.add_constructor("tag:yaml.org,2002:python/tuple", _TextLoader.construct_sequence)  # type: ignore[type-var]


def field_name(key: object) -> str:
    return str(key).strip().lower().replace("-", "_").replace(" ", "_")


def presets() -> dict[str, Any]:
    folder = importlib.resources.files("yt8m_grain.configs")
    return {f.name[:-5]: f for f in folder.iterdir() if f.name.endswith(".yaml")}


def read_settings(path_or_preset: files.PathLike) -> dict[str, Any]:
    """The top-level keys of a YAML file or a preset."""
    name = os.fspath(path_or_preset)
    preset = None if os.path.isfile(name) else presets().get(field_name(name).removesuffix(".yaml"))
    settings = parse(preset.read_bytes() if preset else _read(name), name) or {}
    if not isinstance(settings, dict):
        raise DataError(f"{name} must hold `key: value` lines, with a space after each colon.")
    return {field_name(key): value for key, value in settings.items()}


def _read(name: str) -> bytes:
    path = files.normalize(name)
    try:
        return files.read(path, MAX_BYTES)
    except OSError as error:
        raise DataError(
            f"{name} is neither a readable file ({error.strerror or error}) nor a preset."
            f"{nearest(name, presets())} The presets are {', '.join(sorted(presets()))}."
        ) from None


def parse(text: bytes, place: str) -> Any:
    if len(text) > MAX_BYTES:
        raise DataError(
            f"{place} is over the limit of {MAX_BYTES} bytes. Put long id lists in a file."
        )
    try:
        _check_limits(text, place)
        return yaml.load(text, _TextLoader)
    except (yaml.YAMLError, ValueError) as error:
        if isinstance(error, DataError):
            raise
        reason = " ".join(str(error).replace('in "<byte string>",', "at").split())
        remedy = "Mend that place, using plain spaces and no tabs."
        raise DataError(f"{place} is not valid UTF-8 YAML: {reason}. {remedy}") from None


def _check_limits(text: bytes, place: str) -> None:
    """Measures the document with its aliases expanded, without expanding them."""
    total = 0
    anchored: dict[str | None, tuple[int, int]] = {}  # Each anchor's count of values, and depth.
    opened: list[list[Any]] = []  # Each open collection's anchor, `total` before it, and depth.
    for event in yaml.parse(text, _TextLoader):
        depth = 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append([event.anchor, total, 1])
            anchored[event.anchor] = MAX_VALUES, 0  # An alias from inside it would never end.
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, depth = opened.pop()
            anchored[anchor] = total - before, depth
        elif isinstance(event, yaml.AliasEvent):
            count, depth = anchored.get(event.anchor, (1, 0))
            total += count
        else:
            total += 1
        if opened:
            opened[-1][2] = max(opened[-1][2], depth + 1)
        if total > MAX_VALUES or len(opened) + depth > MAX_DEPTH:
            raise DataError(
                f"{place} is over the limit of {MAX_VALUES} values or {MAX_DEPTH} levels of "
                "nesting, counting what its aliases expand to. Simplify it."
            )


def read_model_garden(path: files.PathLike, split: str) -> tuple[dict[str, Any], bool]:
    """One split's settings under our names, and whether it is the training split."""
    section = next((key for key, names in _SPLITS.items() if field_name(split) in names), None)
    if section is None:
        raise DataError(f"split is {split!r}. Give 'train' or 'validation'.")
    task = read_settings(path).get("task")
    data = (
        {field_name(k): v for k, v in task.items()}.get(section) if isinstance(task, dict) else None
    )
    if not isinstance(data, dict):
        raise DataError(f"{path} has no task.{section}. For a file of our own, use from_yaml.")
    given = {field_name(key): value for key, value in data.items()}
    settings = {ours: given[theirs] for theirs, ours in _RENAMED.items() if theirs in given}
    for key, value in given.items():
        unused = key.startswith("tfds_") and value in _UNSET
        unset = key in ("seed", "global_batch_size", "input_path") and value in (*_UNSET, "0")
        if not (key in _IGNORED or key in _RENAMED or unused or unset):
            settings[key] = value
    if given.get("temporal_stride") not in (None, "1"):
        raise DataError(
            f"{path} sets temporal_stride, which has no effect in Model Garden's input. Remove it. "
            "To skip frames, set frame_stride instead."
        )
    if settings.get("seed") is None:
        settings.pop("seed", None)
    return settings, section == "train_data"
