"""Which videos, features and classes a config chooses. Only the manifest and the index are read."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from yt8m_grain.config.data_config import DataConfig
from yt8m_grain.config.vocabulary import Vocabulary
from yt8m_grain.errors import DataError
from yt8m_grain.io import files, tables
from yt8m_grain.store.dataset import Dataset
from yt8m_grain.store.features import Feature
from yt8m_grain.store.index import hash_ids
from yt8m_grain.transforms import order


def open_dataset(config: DataConfig) -> Dataset:
    return Dataset(config.input_path, config.cache_dir, config.cache_bytes)


def load_array(path: files.PathLike) -> np.ndarray:
    """A local `.npy` file, memory-mapped."""
    try:
        return np.lib.format.open_memmap(files.normalize(path), mode="r")
    except (OSError, ValueError) as error:
        raise DataError(
            f"{path} cannot be mapped: {error}. Give a local file from np.save, with no Python "
            "objects in it: save ids as `ids.astype('S')`."
        ) from None


def read_ids(ids: Any) -> list[bytes]:
    """A list of ids, a text file with one a line, or a `.npy` file of them, as bytes."""
    if isinstance(ids, str) and ids.lower().endswith(".npy"):
        ids = load_array(ids).ravel().tolist()
    elif isinstance(ids, str):
        ids = [line.strip() for line in tables.read_lines(ids) if line.strip()]
    return [id if isinstance(id, bytes) else str(id).encode() for id in ids]


@dataclasses.dataclass(frozen=True)
class VideoChoice:
    videos: np.ndarray | None  # None means all of them.
    id_hashes: dict[str, np.ndarray]  # Sorted, for each id list that was given.


def choose_videos(config: DataConfig, dataset: Dataset) -> VideoChoice:
    hashes = dataset.storage.index.id_hashes
    masks, listed = [], {}
    if config.sample_ratio < 1:
        draws = order.derive(order.root_key(config.sample_seed, order.SAMPLE), hashes)
        masks.append(draws < np.uint64(config.sample_ratio * 2**64))
    if config.num_folds:
        draws = order.derive(order.root_key(0, order.FOLD), hashes)
        masks.append(np.isin(order.below(draws, config.num_folds), config.folds or ()))
    for option in ("include_ids", "exclude_ids"):
        if (ids := getattr(config, option)) is not None:
            listed[option] = wanted = np.unique(hash_ids(read_ids(ids)))
            found = np.isin(hashes, wanted)
            masks.append(found if option == "include_ids" else ~found)
            if absent := len(wanted) - len(np.unique(hashes[found])):
                message = f"{absent} of the {len(wanted)} {option} are not in {dataset.path}."
                warnings.warn(message, stacklevel=4)
    return VideoChoice(np.flatnonzero(np.logical_and.reduce(masks)) if masks else None, listed)


def choose_classes(config: DataConfig) -> list[int] | None:
    """The original index of each column of `labels`, or None if `classes` is not set."""
    if config.classes is None:
        return None
    names = [c for c in config.classes if isinstance(c, str) and not c.strip().isdecimal()]
    if names and config.vocabulary is None:
        raise DataError(f"classes has the name {names[0]!r}. Set vocabulary, or give indices.")
    vocabulary = config.vocabulary or Vocabulary({})
    if not isinstance(vocabulary, Vocabulary):
        vocabulary = Vocabulary.from_csv(vocabulary)
    classes = vocabulary.indices(config.classes)
    if not classes or len(set(classes)) < len(classes):
        raise DataError("classes is empty or names a class twice. List each wanted class once.")
    if max(classes) >= config.num_classes:
        raise DataError(
            f"classes has {max(classes)}, but num_classes is {config.num_classes}. Leave "
            "num_classes at the count of all the dataset's classes."
        )
    return classes


def check_labels(dataset: Dataset, labels: np.ndarray, num_classes: int) -> None:
    least, largest = int(labels.min(initial=0)), int(labels.max(initial=0))
    if least < 0:
        raise DataError(f"{dataset.path} has label {least}. Labels start at 0: mend the sources.")
    if largest >= num_classes:
        remedy = f"Set num_classes to at least {largest + 1}."
        if 3862 <= largest < 4716:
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
