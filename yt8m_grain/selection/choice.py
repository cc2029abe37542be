"""Which videos, features and classes a config chooses. Only the manifest and the index are read."""

import dataclasses
import os
from typing import Any

import numpy as np

from yt8m_grain.config import class_lists
from yt8m_grain.config.data_config import DataConfig
from yt8m_grain.dataset import consistency
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.dataset.features import Feature
from yt8m_grain.errors import DataError, warn
from yt8m_grain.format.index import hash_ids
from yt8m_grain.selection import id_lists
from yt8m_grain.transforms import order


def open_dataset(config: DataConfig) -> Dataset:
    return Dataset(config.input_path, config.cache_dir, config.cache_bytes)


@dataclasses.dataclass(frozen=True)
class VideoChoice:
    videos: np.ndarray | None  # None means all of them.
    lists: dict[str, np.ndarray]  # The sorted id hashes or classes of each list that was given.
    required_classes: list[int] | None


def choose_videos(config: DataConfig, dataset: Dataset) -> VideoChoice:
    hashes = dataset.index.id_hashes
    masks, listed = [], {}
    if config.sample_ratio < 1:
        draws = order.derive(order.root_key(config.sample_seed, order.SAMPLE), hashes)
        masks.append(draws < np.uint64(config.sample_ratio * 2**64))
    if config.num_folds:
        draws = order.derive(order.root_key(0, order.FOLD), hashes)
        masks.append(np.isin(order.below(draws, config.num_folds), config.folds or ()))
    for option in ("include_ids", "exclude_ids"):
        if (ids := getattr(config, option)) is not None:
            given = id_lists.resolve(ids, dataset)
            wanted = np.unique(hash_ids(given.ids))
            listed[option] = np.union1d(wanted, hash_ids(given.headings))
            found = np.isin(hashes, wanted)
            masks.append(found if option == "include_ids" else ~found)
            if absent := len(wanted) - len(np.unique(hashes[found])):
                example = given.ids[int(np.isin(hash_ids(given.ids), hashes[found]).argmin())]
                warn(
                    f"{absent} of the {len(wanted)} {option} are not in {dataset.path}, such as "
                    f"{os.fsdecode(example)!r}."
                )
    required = class_lists.resolve(config, "require_classes")
    if required is not None:
        listed["require_classes"] = np.unique(required).astype(np.uint64)
        has = np.zeros(len(dataset), bool)
        if config.segment_labels:
            has[dataset.index.segments.owners(dataset.index.ratings.owners_of(required))] = True
        else:
            has[dataset.label_lists(config.label_field).owners_of(required)] = True
        masks.append(has)
    return VideoChoice(
        np.flatnonzero(np.logical_and.reduce(masks)) if masks else None, listed, required
    )


def check_labels(dataset: Dataset, labels: np.ndarray, num_classes: int) -> None:
    least, largest = int(labels.min(initial=0)), int(labels.max(initial=0))
    if least < 0:
        raise DataError(f"{dataset.path} has label {least}. Labels start at 0: mend the sources.")
    if largest >= num_classes:
        remedy = f"Set num_classes to at least {largest + 1}."
        if consistency.has_ids_of_both_releases(dataset):
            remedy = f"{consistency.BOTH_RELEASES} Convert the shards of each release separately."
        elif 3862 <= largest < 4716:
            remedy = (
                "The 2017 release has 4716 classes: set num_classes=4716, or start from the "
                'preset "video_2017".'
            )
        raise DataError(
            f"{dataset.path} has label {largest}, but num_classes is {num_classes}. {remedy}"
        )


def check_feature_settings(config: DataConfig, dataset: Dataset, features: list[Feature]) -> None:
    """Compares what the config says of each feature with what the dataset holds."""
    actual: dict[str, list[Any]] = {
        "feature_sizes": [feature.width for feature in features],
        "feature_sources": ["feature" if f.has_frames else "context" for f in features],
        "feature_from_bytes": [feature.from_bytes for feature in features],
    }
    for option, found in actual.items():
        given = getattr(config, option)
        if given is not None and list(given) != found:
            raise DataError(
                f"{option} is {list(given)}, but for {[f.name for f in features]} "
                f"{dataset.path} has {found}. Correct it, or leave it out."
            )
