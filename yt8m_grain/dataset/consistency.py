"""Refuses data that does not belong together, in one dataset's sources or in several datasets."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from yt8m_grain.dataset import class_names, duplicates, releases
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError, refuse_unless
from yt8m_grain.format.manifest import ConvertedFile

BOTH_RELEASES = (
    "It mixes the 2017 and 2018 releases of YouTube-8M, in which the same number is another class."
)
# A manifest notes this if the user said that labels of zeros and ones are class indices.
DECLARED_INDICES = "label_indices"
# A few videos in a row can lack labels by chance.
_FEWEST_UNLABELLED = 10


class _Part(NamedTuple):
    """One source file, or one dataset that was written from arrays."""

    name: str
    videos: int
    id_field: str | None
    largest_label: int  # -1 if it has no label.
    is_unlabelled: bool
    contents: tuple[object, ...]  # Hashes that a copy of it shares, even a partial one.


def check(dataset: Dataset, accept: Collection[str]) -> None:
    """Refuses what neither `accept` nor, for a dataset by itself, its conversion accepted."""
    is_alone = len(dataset.manifests) == 1
    if is_alone:
        accept = {*accept, *dataset.manifests[0].origin.accepted}
    class_names.check_agree([dataset])
    _check_multi_hot(dataset)
    parts = list(_parts(dataset))
    _check_releases(dataset, parts, accept)
    _check_labelled(dataset, parts, accept)
    _check_copies(dataset, parts, accept)
    if not is_alone:  # The conversion has compared the videos of a single one.
        duplicates.check_videos(dataset, accept)


def _parts(dataset: Dataset) -> Iterator[_Part]:
    labels = dataset.index.labels()
    digests = dataset.index.digests("video")
    first = 0
    for folder, stored in zip(dataset.folders, dataset.manifests):
        keys = stored.schema.id_field, stored.schema.label_field
        whole = ConvertedFile("", 0, "", stored.index.records, *keys)
        has_any_label = len(labels.of_run(first, whole.records)) > 0
        for source in stored.origin.sources or [whole]:
            if not source.records:
                continue
            name = source.name
            if len(dataset.folders) > 1:
                name = f"{name} of {folder}" if name else folder
            own = labels.of_run(first, source.records)
            is_chance = has_any_label and source.label_field and source.records < _FEWEST_UNLABELLED
            yield _Part(
                name,
                source.records,
                source.id_field,
                largest_label=int(own.max()) if len(own) else -1,
                is_unlabelled=not (len(own) or is_chance),
                contents=(int(digests[first]), source.hash or object()),
            )
            first += source.records


def _check_releases(dataset: Dataset, parts: Sequence[_Part], accept: Collection[str]) -> None:
    if releases.class_count(dataset.schema) in (None, releases.CLASSES_OF_AUDIOSET):
        return
    old = [part for part in parts if part.id_field == "video_id"]
    new = [part for part in parts if part.id_field == "id"]
    if old and new:
        message = (
            f"{len(old)} sources have their ids under `video_id`, as the 2017 release does, such "
            f"as {old[0].name}. {len(new)} have them under `id`, as the 2018 release does, such as "
            f"{new[0].name}. The releases number their classes differently, so use them separately."
        )
        refuse_unless(accept, "mixed_releases", message)
    has_old_labels = max(part.largest_label for part in parts) >= releases.CLASSES_OF_2018
    if has_old_labels and has_ids_of_both_releases(dataset):
        message = f"{dataset.path} has ids of two lengths. {BOTH_RELEASES} Use them separately."
        refuse_unless(accept, "mixed_releases", message)


def has_ids_of_both_releases(dataset: Dataset) -> bool:
    """For a dataset whose manifest does not say under which key each source kept its ids."""
    lengths = np.unique(dataset.index.id_lengths())
    return releases.has_features(dataset.schema) and lengths.tolist() == [4, 11]


def _check_labelled(dataset: Dataset, parts: Sequence[_Part], accept: Collection[str]) -> None:
    bare = [part for part in parts if part.is_unlabelled]
    if bare and len(dataset.index.labels().values):
        refuse_unless(
            accept,
            "unlabelled",
            f"{sum(part.videos for part in bare)} of the {len(dataset)} videos come from sources "
            f"with no labels, such as {bare[0].name}. Like a test split's, they would count as "
            "negatives of every class. Keep labelled and unlabelled data apart.",
        )


def _check_copies(dataset: Dataset, parts: Sequence[_Part], accept: Collection[str]) -> None:
    seen: dict[object, _Part] = {}
    copies = []
    for part in parts:
        earlier = [seen.setdefault(content, part) for content in part.contents]
        copies += [(part, original) for original in earlier if original is not part][:1]
    if copies:
        count = sum(min(copy.videos, original.videos) for copy, original in copies)
        refuse_unless(
            accept,
            "duplicates",
            f"{count} of the {len(dataset)} videos of {dataset.path} are duplicates, as "
            f"{copies[0][0].name} repeats {copies[0][1].name}. Leave the copies out. To see some "
            "data more often, set input_weights.",
        )


def _check_multi_hot(dataset: Dataset) -> None:
    """Refuses multi-hot rows that were stored as if they were class indices."""
    labels, first = dataset.index.labels(), 0
    for folder, stored in zip(dataset.folders, dataset.manifests):
        count = stored.index.records
        values = labels.of_run(first, count)
        if values.max(initial=0) <= 1 and DECLARED_INDICES not in stored.origin.accepted:
            owners = np.arange(count).repeat(labels.counts()[first : first + count])
            if np.bincount(2 * owners + (values > 0)).max(initial=0) > 1:
                raise DataError(
                    f"The labels of {folder} are all zeros and ones, with repeats, so they are "
                    "probably multi-hot rows that would load as the classes 0 and 1. Convert it "
                    "again from its sources, with --overwrite."
                )
        first += count
