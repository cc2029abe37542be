"""Makes a stored dataset from the user's own examples."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from yt8m_grain.conversion.arrays import Packer, Quantization, Shape
from yt8m_grain.errors import DataError
from yt8m_grain.io import files
from yt8m_grain.store.dataset import Dataset
from yt8m_grain.store.destination import OVERWRITE, claim
from yt8m_grain.store.schema import Schema
from yt8m_grain.store.writer import Part, ShardWriter

# A shard's part of the index is built in Python lists, which this bounds.
_MAX_SHARD_EXAMPLES = 250_000


def write(
    examples: Iterable[Mapping[str, Any]],
    destination: files.PathLike,
    *,
    shapes: Mapping[str, Shape] | None = None,
    quantize: Mapping[str, Quantization] | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    shard_bytes: int = 2**30,
) -> Dataset:
    """Writes examples as a dataset, all or nothing.

    Args:
        examples: Dicts with an `id`, `labels` (class indices; optional) and named values. A 2-D
            array is frames, a 1-D array is one vector a video, and bytes are kept as they are.
        destination: A new or empty folder, local or `gs://`.
        shapes: The shape that a named array must have. Its first size may be None.
        quantize: Float arrays to store as uint8: between a fixed `(low, high)`, or, with
            `"minmax"`, between each array's own extremes.
        skip_bad: Leave out examples that do not fit, and list them in `Dataset.skipped`.
        overwrite: Replace another dataset, once the new one is whole. Deletes only our own files.
        shard_bytes: The size at which a new shard begins.
    """
    packer = Packer(shapes or {}, quantize or {})
    numbered = _numbered(examples)
    schema: Schema | None = None
    parts: list[Part] = []
    skipped = []
    with claim(destination, overwrite) as place:
        if place.finished:
            raise DataError(f"{place.folder} already holds a dataset. {OVERWRITE}.")
        place.begin()
        for first in numbered:
            with ShardWriter(place.folder, len(parts)) as writer:
                for number, given in itertools.chain([first], numbered):
                    try:
                        example = packer.pack(given)
                        merged = schema.merge(example.schema) if schema else example.schema
                        writer.add(example)
                        schema = merged
                    except DataError as error:
                        skipped.append(_skip(number, given, error, skip_bad))
                    if writer.size >= shard_bytes or len(writer) >= _MAX_SHARD_EXAMPLES:
                        break
                parts.append(writer.finish())
        if schema is None:
            why = f" The first: {skipped[0]['problem']}." if skipped else ""
            raise DataError(f"There is no good example to write to {place.folder}.{why}")
        place.commit(parts, schema, {"options": None, "sources": [], "skipped": skipped})
    if skipped:
        warnings.warn(f"Skipped {len(skipped)} examples: see Dataset.skipped.", stacklevel=2)
    if packer.clipped:
        warnings.warn(f"Clipped {packer.clipped} values to quantize's range.", stacklevel=2)
    return Dataset([place.folder])


def _numbered(examples: Iterable[Mapping[str, Any]]) -> Iterator[tuple[int, Mapping[str, Any]]]:
    try:
        yield from enumerate(examples)
    except OSError as error:  # Not to be taken for a failure to write.
        raise DataError(f"Reading the examples stopped: {error}. Mend that, and rerun.") from error


def _skip(number: int, example: Any, error: DataError, skip_bad: bool) -> dict[str, str]:
    identity = example.get("id") if isinstance(example, Mapping) else None
    name = f"example {number} (id {identity!r})"
    if not skip_bad:
        raise DataError(f"In {name}, {error}. Mend it, or leave it out with skip_bad.") from None
    return {"name": name, "problem": str(error)}
