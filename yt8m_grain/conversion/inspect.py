"""Describes a dataset, or sources as a conversion would read them."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from yt8m_grain.conversion import driver, refusals, summary
from yt8m_grain.conversion.arrays.datasets import upgrade_advice
from yt8m_grain.conversion.options import ConversionOptions
from yt8m_grain.conversion.summary import Interpretation
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import ACCEPTABLE, DataError
from yt8m_grain.format import manifest

_FORMS = {"tfrecord": "raw TFRecords", "arrays": "raw arrays", manifest.FORMAT: "converted"}


class Inspection(NamedTuple):
    format: str
    num_files: int
    dataset: Dataset
    facts: summary.Facts
    reading: Interpretation = Interpretation()
    problem: str | None = None  # Why `convert` would refuse the sources.

    def to_json(self) -> dict[str, Any]:
        head = {"format": self.format, "num_files": self.num_files, "problem": self.problem}
        advice = upgrade_advice(self.dataset)
        tail = {"advice": advice} if advice else {}
        return head | {"skipped": self.dataset.skipped} | self.facts._asdict() | tail

    def __str__(self) -> str:
        found = self.facts
        is_stored = self.dataset.path != driver.UNWRITTEN
        after = "" if is_stored else " after `yt8m-grain convert SOURCES DESTINATION`"
        lines = [
            f"Kind: {found.kind} level, {_FORMS[self.format]}",
            f"Counts: {found.num_videos} videos, {found.num_labels} labels, "
            f"{found.num_segments} rated segments, {self.num_files} files",
            *summary.describe(self.dataset, found, self.reading),
            *upgrade_advice(self.dataset),
            "",
            f"# A config that loads it{after}:",
            *summary.config_lines(found),
        ]
        return "\n".join(lines)


def of_dataset(dataset: Dataset) -> Inspection:
    return Inspection(manifest.FORMAT, len(dataset.shard_paths), dataset, summary.facts_of(dataset))


def of_source(
    make_source: Callable[[ConversionOptions], driver.Source], options: ConversionOptions
) -> Inspection:
    """What `convert` would make. If that would refuse, this describes what is good all the same."""
    problem = None
    try:
        source = make_source(options)
        dataset = driver.scanned(source)
        refusals.check_whole(dataset, options.accept)
    except DataError as refusal:
        problem = str(refusal)
        try:
            source = make_source(
                dataclasses.replace(options, skip_bad=True, skip_bad_videos=True, accept=ACCEPTABLE)
            )
            dataset = driver.scanned(source)
        except DataError:
            raise refusal from None
    found = summary.facts_of(dataset, source.packed, source.interpretation.width)
    return Inspection(
        source.kind, len(source.inputs), dataset, found, source.interpretation, problem
    )
