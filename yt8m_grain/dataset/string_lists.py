"""Finds the longest list in a field that holds strings and lists of strings.

The index has one count for both: a string's bytes, or a list's items. Where that leaves a doubt,
the size of the record's header usually settles it, since the header has an entry for each item.
"""

import json

import numpy as np

from yt8m_grain.dataset import uneven
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.format import record
from yt8m_grain.format.index import Numbers
from yt8m_grain.format.schema import RATINGS

_MOST_READ_BYTES = 2**28
_EMPTY_ARRAY = len('{"dtype":"<i8","shape":[]}')


def longest(dataset: Dataset, name: str) -> int:
    """The most items that a video has. If too many videos are in doubt, the most that one can."""
    counts = dataset.count_frames(name).astype(np.int64)
    known = int(counts[uneven.are_surely_lists(dataset, name)].max(initial=1))
    # A list's entry has a digit and a comma for each item.
    could_be_list = 2 * counts < _room_in_header(dataset, name)
    unsure = np.flatnonzero(could_be_list & (counts > known))
    sizes = dataset.index.column("video", "size")
    read_bytes = 0
    for video in unsure[np.argsort(-counts[unsure])].tolist():
        read_bytes += int(sizes[video])
        if read_bytes > _MOST_READ_BYTES or isinstance(dataset[video][name], list):
            return int(counts[video])
    return known


def _room_in_header(dataset: Dataset, name: str) -> Numbers:
    """For each video, the most characters that this field's entry in the header can have."""
    index = dataset.index
    ids = index.id_lengths().astype(np.int64)
    labels = index.labels().counts().astype(np.int64)
    first_field = uneven.next_start(dataset, "", np.arange(len(dataset)))
    room = first_field - record.PREFIX_BYTES - record.padded(ids) - 8 * labels
    room -= len('{"id":,"labels":}') + _digits(ids) + _EMPTY_ARRAY + _digits(labels)
    for other, field in dataset.schema.fields.items():
        least = np.full(len(dataset), len(f",{json.dumps(other)}:"))
        if other != name:
            least += _digits(dataset.count_frames(other))
        if field.is_feature:
            least += _EMPTY_ARRAY * (dataset.count_frames(other) > 0)
            pitch = index.column("video", f"pitch/{other}")
            least += (len(',"column":0,"pitch":') + _digits(pitch)) * (pitch > 0)
        if other not in RATINGS:
            room -= least * (index.column("video", f"start/{other}") > 0)
    return room


def _digits(numbers: np.ndarray) -> Numbers:
    return np.log10(np.maximum(numbers, 1), dtype=np.float64).astype(np.int64) + 1
