"""Makes a stored dataset from the user's own examples."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from yt8m_grain.conversion import contents, review
from yt8m_grain.conversion.arrays import Quantization, Shape
from yt8m_grain.conversion.intake import Given, Intake
from yt8m_grain.conversion.options import Options
from yt8m_grain.conversion.summary import announced, of_conversion
from yt8m_grain.dataset import duplicates
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError
from yt8m_grain.format.destination import OVERWRITE, claim
from yt8m_grain.format.shard_writer import Part, ShardWriter
from yt8m_grain.stores import files
from yt8m_grain.tables.vocabulary import Vocabulary, as_vocabulary

_MAX_SHARD_EXAMPLES = 250_000
_SHARD_BYTES = 2**30


def write(
    examples: Iterable[Mapping[str, Any]] | Dataset,
    destination: files.PathLike,
    *,
    shapes: Mapping[str, Shape] | None = None,
    quantize: Mapping[str, Quantization] | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    shard_bytes: int = _SHARD_BYTES,
    accept: str | Sequence[str] = (),
    vocabulary: files.PathLike | Vocabulary | None = None,
    summary: bool = True,
) -> Dataset:
    """Writes your own arrays as a dataset, all or nothing.

    Args:
        examples: Dicts with an `id`, optional `labels` and named values, or a `Dataset`. Labels are
            class indices or a multi-hot row. A 2-D array is `[frames, width]`, a 1-D array is a
            per-video vector, and bytes are kept as they are. An array of three or more dimensions
            loads with each frame flattened.
        destination: A new or empty folder, local or in a bucket.
        shapes: The shape that a named array must have. Its first size may be None.
        quantize: Float arrays to store as uint8: between a fixed `(low, high)`, or, with
            `"minmax"`, between each array's own extremes.
        skip_bad: Leaves out examples that do not fit, and lists them in `Dataset.skipped`.
        overwrite: Replaces another dataset, once the new one is whole. Only our files are deleted.
        shard_bytes: The size at which a new shard begins.
        accept: Warnings to silence, by the word that each of them gives.
        vocabulary: The names of the classes, which the dataset keeps.
        summary: Prints on stderr what was read and how.

    Returns:
        The new dataset.

    Example:
        >>> clips = ({"id": f"clip{n}", "labels": [n], "pose": np.ones((9, 34))} for n in range(3))
        >>> yt.write(clips, "data/poses").by_id("clip2")["pose"].shape
        (9, 34)
    """
    options = Options(
        shapes=shapes,
        quantize=quantize,
        skip_bad=skip_bad,
        overwrite=overwrite,
        shard_bytes=shard_bytes,
        accept=accept,
    )
    given = Given(examples, vocabulary=as_vocabulary(vocabulary))
    if isinstance(examples, Dataset):
        given = Given(
            examples,
            vocabulary=given.vocabulary or examples.vocabulary,
            streams=examples.frame_counts,
        )
    return announced(store(given, destination, options), summary)


def store(given: Given, destination: files.PathLike, options: Options) -> Dataset:
    """Writes the examples of `write`, of a table or of a folder of arrays."""
    accept = options.accepted
    with claim(destination, options.overwrite) as place:
        if place.finished:
            raise DataError(f"{place.folder} already holds a dataset. {OVERWRITE}.")
        place.begin()
        intake = Intake(given, options)
        parts = _write_shards(intake, place.folder, options.shard_bytes or _SHARD_BYTES)
        origin: dict[str, Any] = {"options": None, "sources": [], "skipped": intake.skipped}
        origin |= contents.noted(intake.packed)
        if intake.rows.width:
            origin["label_rows"] = list(intake.rows)
        if accept:
            origin["accepted"] = accept
        place.commit(parts, intake.final_schema(), origin, given.vocabulary)
    dataset = Dataset([place.folder])
    intake.report(len(dataset))
    if not len(dataset.index.labels().values):
        contents.warn_of_unused_labels(dataset.schema, accept, "Give class indices under `labels`.")
    if "duplicates" not in accept:
        duplicates.check_ids(dataset, with_copies=True)
    review.warn_of_unnamed(dataset, accept)
    dataset.summary = of_conversion(dataset, given.account._replace(rows=intake.rows))
    return dataset


def _write_shards(intake: Intake, folder: str, shard_bytes: int) -> list[Part]:
    parts: list[Part] = []
    has_more = True
    while has_more:
        with ShardWriter(folder, len(parts)) as writer:
            while has_more and writer.size < shard_bytes and len(writer) < _MAX_SHARD_EXAMPLES:
                has_more = intake.feed(writer.add)
            if len(writer):
                parts.append(writer.finish())
    return parts
