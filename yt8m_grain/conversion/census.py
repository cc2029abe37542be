"""Counts what videos hold without storing them, in the columns of an index."""

import array
import collections

import numpy as np
import xxhash

from yt8m_grain.format import index, record
from yt8m_grain.format.schema import Example
from yt8m_grain.format.shard_writer import record_values


class Census:
    """Its columns describe a dataset, but cannot locate a record."""

    def __init__(self) -> None:
        self._hashes = {name: array.array("Q") for name in ("video/digest", "video/id_hash")}
        self._items = {name: array.array("q") for name in ("labels", "segments", "ratings")}
        self._items["id"] = array.array("B")
        self._ends = {name: array.array("q") for name in self._items}
        self._counts: dict[str, dict[int, int]] = collections.defaultdict(dict)

    def add(self, example: Example) -> None:
        ratings = example.ratings()
        number = len(self._ends["id"])
        data = b"".join(record.lay_out(record_values(example))[0])
        self._hashes["video/digest"].append(xxhash.xxh3_64_intdigest(data))
        self._hashes["video/id_hash"].append(xxhash.xxh3_64_intdigest(example.id))
        lists = [("id", example.id), ("labels", example.labels.tolist()), ("segments", ratings)]
        for name, items in lists + [("ratings", scores) for scores in ratings.values()]:
            self._items[name].extend(items)
            self._ends[name].append(len(self._items[name]))
        for name, value in example.values.items():
            self._counts[name][number] = len(value)

    def columns(self) -> index.Columns:
        columns = {name: np.asarray(hashes) for name, hashes in self._hashes.items()}
        for name, items in self._items.items():
            table = "segment" if name == "ratings" else "video"
            columns[f"values/{name}"] = np.asarray(items)
            columns[f"{table}/ends/{name}"] = np.asarray(self._ends[name])
            columns[f"{table}/size"] = np.zeros(len(self._ends[name]), np.uint8)
        for name, counts in self._counts.items():
            column = columns[f"video/count/{name}"] = np.zeros(len(self._ends["id"]), np.int64)
            column[list(counts)] = list(counts.values())
        return columns | {"values/scores": np.zeros(0, np.float32)}
