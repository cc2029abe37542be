"""Makes a stored dataset from the user's own examples."""

import copy
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from yt8m_grain.config import kinds
from yt8m_grain.conversion import labels
from yt8m_grain.conversion.arrays import Packer, Quantization, Shape
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError, warn
from yt8m_grain.format import record
from yt8m_grain.format.destination import OVERWRITE, claim
from yt8m_grain.format.schema import Example, Schema, commonest
from yt8m_grain.format.shard_writer import Part, ShardWriter
from yt8m_grain.stores import files

_MAX_SHARD_EXAMPLES = 250_000
# What is usual is decided from this many examples, or bytes, and not from the first alone.
_SURVEYED, _SURVEYED_BYTES = 1000, 2**28


class _Packed(NamedTuple):
    name: str
    example: Example | DataError


def write(
    examples: Iterable[Mapping[str, Any]] | Dataset,
    destination: files.PathLike,
    *,
    shapes: Mapping[str, Shape] | None = None,
    quantize: Mapping[str, Quantization] | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    shard_bytes: int = 2**30,
    accept: str | Sequence[str] = (),
) -> Dataset:
    """Writes your own arrays as a dataset, all or nothing.

    Args:
        examples: Dicts with an `id`, optional `labels` and named values, or a `Dataset`. Labels are
            class indices or a multi-hot row. A 2-D array is `[frames, width]`, a 1-D array is a
            per-video vector, and bytes are kept as they are. An array of three or more dimensions
            loads with each frame flattened.
        destination: A new or empty folder, local or `gs://`.
        shapes: The shape that a named array must have. Its first size may be None.
        quantize: Float arrays to store as uint8: between a fixed `(low, high)`, or, with
            `"minmax"`, between each array's own extremes.
        skip_bad: Leaves out examples that do not fit, and lists them in `Dataset.skipped`.
        overwrite: Replaces another dataset, once the new one is whole. Only our files are deleted.
        shard_bytes: The size at which a new shard begins.
        accept: Warnings to silence, by the word that each of them gives.

    Returns:
        The new dataset.

    Example:
        >>> clips = ({"id": f"clip{n}", "labels": [n], "pose": np.ones((9, 34))} for n in range(3))
        >>> yt.write(clips, "data/poses").by_id("clip2")["pose"].shape
        (9, 34)
    """
    accept = kinds.ACCEPT.checked("accept", accept)
    frames = examples.frame_counts if isinstance(examples, Dataset) else ()
    packer = Packer(shapes or {}, quantize or {}, frames)
    schema: Schema | None = None
    parts: list[Part] = []
    skipped = []
    with claim(destination, overwrite) as place:
        if place.finished:
            raise DataError(f"{place.folder} already holds a dataset. {OVERWRITE}.")
        place.begin()
        surveyed, packed = _survey(_pack(examples, packer, skip_bad))
        usual = commonest(example.schema for example in surveyed)
        reading = labels.Reading([example.labels for example in surveyed], accept)
        del surveyed
        for first in packed:
            with ShardWriter(place.folder, len(parts)) as writer:
                for name, example in itertools.chain([first], packed):
                    try:
                        if isinstance(example, DataError):
                            raise example
                        if schema is None and usual:
                            usual.merge(example.schema)
                        merged = schema.merge(example.schema) if schema else example.schema
                        writer.add(
                            dataclasses.replace(example, labels=reading.indices(example.labels))
                        )
                        schema = merged
                    except DataError as error:
                        skipped.append(_skip(name, error, skip_bad))
                    if writer.size >= shard_bytes or len(writer) >= _MAX_SHARD_EXAMPLES:
                        break
                parts.append(writer.finish())
        if schema is None:
            why = f" The first: {skipped[0]['problem']}." if skipped else ""
            raise DataError(f"There is no good example to write to {place.folder}.{why}")
        place.commit(parts, schema, {"options": None, "sources": [], "skipped": skipped})
    dataset = Dataset([place.folder])
    if skipped:
        warn(f"Skipped {len(skipped)} examples and kept {len(dataset)}: see Dataset.skipped.")
    if packer.clipped:
        warn(f"Clipped {packer.clipped} values to quantize's range.")
    reading.report()
    has_labels = bool(len(dataset.index.labels().values))
    labels.check_unused(schema, has_labels, accept, "Give class indices under `labels`.")
    return dataset


def _pack(examples: Any, packer: Packer, skip_bad: bool) -> Iterator[_Packed]:
    try:
        for number, given in enumerate(examples):
            name = (
                f"example {number} (id {given.get('id') if isinstance(given, Mapping) else None!r})"
            )
            try:
                yield _Packed(name, packer.pack(given))
            except DataError as error:
                _skip(name, error, skip_bad)
                yield _Packed(name, error)
    except OSError as error:  # Not to be taken for a failure to write.
        raise DataError(f"Reading the examples stopped: {error}. Mend that, and rerun.") from error


def _survey(packed: Iterator[_Packed]) -> tuple[list[Example], Iterator[_Packed]]:
    """The first good examples, and then all of them again."""
    first, good, size = [], [], 0
    for name, example in packed:
        if isinstance(example, Example):
            # A generator may fill the same array for each example.
            good.append(
                example := dataclasses.replace(example, values=copy.deepcopy(example.values))
            )
            size += sum(map(len, record.lay_out(example.values)[0]))
        first.append(_Packed(name, example))
        if len(good) >= _SURVEYED or (size >= _SURVEYED_BYTES and len(good) >= 3):
            break
    return good, itertools.chain(iter(first), packed)


def _skip(name: str, error: DataError, skip_bad: bool) -> dict[str, str]:
    if not skip_bad:
        raise DataError(f"In {name}, {error}. Mend it, or leave it out with skip_bad.") from None
    return {"name": name, "problem": str(error)}
