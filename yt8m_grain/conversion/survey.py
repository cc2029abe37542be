"""Reads the first records of a conversion, to decide once how all of them are read."""

import contextlib
import dataclasses
from collections.abc import Collection, Generator, Sequence
from typing import NamedTuple

import xxhash

from yt8m_grain.conversion import contents, scanning
from yt8m_grain.conversion.discovery import Source
from yt8m_grain.conversion.parser import Parser
from yt8m_grain.errors import DataError
from yt8m_grain.format.schema import Example, commonest
from yt8m_grain.tables import label_rows
from yt8m_grain.tables.label_rows import LabelRows

_MOST_SOURCES, _MOST_BYTES = 32, 2**26
# This many rows that cannot be multi-hot settle the question.
_ENOUGH_INDICES = 20


class Survey(NamedTuple):
    parser: Parser  # With the form of the labels.
    packed: dict[str, str]  # What each field of bytes seems to hold.


def survey(sources: Sequence[Source], parser: Parser, accept: Collection[str]) -> Survey:
    """Finds the form of the labels, and warns of what the first records show. It skips bad ones."""
    lenient = dataclasses.replace(parser, label_rows=LabelRows(dtype="float32"))
    first: list[Example] = []
    given, indices = [], 0
    with contextlib.closing(_examples(sources, lenient)) as examples:
        for example in examples:
            if len(first) < contents.SAMPLED:
                first.append(example)
            given.append(example.labels)
            indices += len(example.labels) > 0 and not label_rows.could_be_multi_hot(example.labels)
            if len(given) == label_rows.SURVEYED or indices >= max(_ENOUGH_INDICES, len(given) / 2):
                break
    rows = LabelRows()
    with contextlib.suppress(DataError):  # Floats that are no classes stay a field of their own.
        arrays = list(map(label_rows.as_array, given))
        dtype = "float32" if any(labels.dtype.kind == "f" for labels in given) else "int64"
        rows = label_rows.decide(arrays, accept)._replace(dtype=dtype)
        doubts = label_rows.Doubts(rows)
        for labels in arrays:
            doubts.add(labels)
        doubts.report(accept)
    schema = commonest(example.schema for example in first)
    packed = contents.packings((example.values for example in first), schema) if schema else {}
    contents.warn_of_tensors(packed, accept)
    contents.warn_of_frame_labels(first, accept)
    return Survey(dataclasses.replace(parser, label_rows=rows), packed)


def _examples(sources: Sequence[Source], parser: Parser) -> Generator[Example, None, None]:
    """The good examples of sources from all over the list. Each gives a share of the bytes."""
    chosen = sources[:: len(sources) // _MOST_SOURCES + 1]
    for source in chosen:
        layout: list[str] = []
        size = 0
        records = scanning.read_records(source, xxhash.xxh3_128(), layout, lambda size: None)
        with contextlib.suppress(DataError, FileNotFoundError), contextlib.closing(records):
            for record in records:
                if isinstance(record, bytes):
                    size += len(record)
                    with contextlib.suppress(DataError):
                        yield parser.parse(record, b"", "bare" in layout)
                if size > _MOST_BYTES // len(chosen):
                    break
