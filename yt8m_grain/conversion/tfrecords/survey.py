"""Decides the schema and the form of the labels, from the first records of files all over."""

import contextlib
import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import xxhash

from yt8m_grain.conversion import packed_bytes, refusals
from yt8m_grain.conversion.packed_bytes import Packing
from yt8m_grain.conversion.tfrecords import scanning
from yt8m_grain.conversion.tfrecords.discovery import SourceFile
from yt8m_grain.conversion.tfrecords.parser import Parser
from yt8m_grain.errors import DataError
from yt8m_grain.format.schema import Example, Schema, commonest
from yt8m_grain.runtime import threads
from yt8m_grain.stores import files
from yt8m_grain.tables import label_rows
from yt8m_grain.tables.label_rows import LabelRows

# The survey reads up to this many files and bytes. It takes at least a few records of each file.
_MOST_SOURCES, _MOST_BYTES, _FEWEST_RECORDS = 32, 2**22, 5


class Survey(NamedTuple):
    schema: Schema | None  # None if no record could be read.
    parser: Parser  # With the form of the labels.
    packed: dict[str, Packing]


def survey(sources: Sequence[SourceFile], parser: Parser, label_form: str | None) -> Survey:
    chosen = sources[:: len(sources) // _MOST_SOURCES + 1]
    at_once = 8 if any(files.is_remote(source.path) for source in chosen) else 1

    def first_examples(parser: Parser) -> list[list[Example]]:
        return threads.overlap(lambda source: _first(source, parser, len(chosen)), chosen, at_once)

    by_file = first_examples(dataclasses.replace(parser, label_rows=LabelRows(dtype="float32")))
    first = list(itertools.chain.from_iterable(by_file))
    has_floats = any(example.labels.dtype.kind == "f" for example in first)
    try:
        given = [label_rows.as_array(example.labels) for example in first]
    except DataError:
        if has_floats:  # Floats that are no classes stay a field of their own.
            by_file = first_examples(parser)
    else:
        rows = label_rows.decide(given, label_form)
        parser = dataclasses.replace(
            parser, label_rows=rows._replace(dtype="float32" if has_floats else "int64")
        )
        if not (rows.width or label_form):
            refusals.check_frame_labels(first)
    # Each file has one vote, so that a large one of another dataset cannot outvote the others.
    votes = (commonest(example.schema for example in examples) for examples in by_file)
    schema = commonest(filter(None, votes))
    sample = (example.values for example in first[: packed_bytes.SAMPLED])
    return Survey(schema, parser, packed_bytes.packings(sample, schema) if schema else {})


def _first(source: SourceFile, parser: Parser, sources: int) -> list[Example]:
    """The first good examples of one of this many sources."""
    examples: list[Example] = []
    layout: list[str] = []
    size = 0
    records = scanning.read_records(source, xxhash.xxh3_128(), layout, lambda size: None)
    with contextlib.suppress(DataError, FileNotFoundError), contextlib.closing(records):
        for number, record in enumerate(itertools.islice(records, label_rows.SURVEYED // sources)):
            if isinstance(record, bytes):
                size += len(record)
                with contextlib.suppress(DataError):
                    examples.append(parser.parse(record, b"", "bare" in layout))
            if number + 1 >= _FEWEST_RECORDS and size > _MOST_BYTES // sources:
                break
    return examples
