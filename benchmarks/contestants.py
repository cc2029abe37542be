"""What is raced. Each function gives an endless iterator of the row counts of its batches.

Imports are inside the functions, so that a process's memory counts only what its user would load.
"""

import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

_CLASSES = 3862


def _delivered(batches: Any) -> Iterator[int]:
    import jax

    for batch in batches:
        yield len(jax.block_until_ready(batch)["labels"])


def ours(**settings: Any) -> Iterator[int]:
    import yt8m_grain as yt

    config = yt.DataConfig(**{"is_training": True} | settings)
    return _delivered(yt.load(config, yt.data_parallel()))


def released(code: str, **settings: Any) -> Iterator[int]:
    """`ours`, from the folder of an earlier release."""
    sys.path.insert(0, code)
    return ours(**settings)


def statistics(**settings: Any) -> Iterator[int]:
    import yt8m_grain as yt

    while True:
        yield yt.statistics.compute(yt.DataConfig(**settings)).num_rows


def one_pass(**settings: Any) -> Iterator[int]:
    """The loader on the rows that `statistics` takes, opened anew for each pass as that is."""
    import yt8m_grain as yt

    while True:
        batches = yt.load(yt.DataConfig(**settings))
        for _ in batches:
            pass
        yield batches.rows_per_epoch


def tfdata(paths: list[str], **workload: Any) -> Iterator[int]:
    import jax

    from benchmarks import tfdata_peer

    batches = tfdata_peer.dataset(paths, tfdata_peer.Workload(training=True, **workload))
    # np.asarray shares the tensor's memory, and the CPU backend adopts it: neither copies.
    return _delivered(
        jax.device_put({key: np.asarray(v) for key, v in batch.items() if key != "video_ids"})
        for batch in batches
    )


def stock_grain(threads: int, **settings: Any) -> Iterator[int]:
    """Grain's own source and shuffle on our shards, a record at a time."""
    os.environ["EPATH_USE_TF"] = "0"
    import grain
    import jax

    import yt8m_grain as yt

    config = yt.DataConfig(**settings)
    dataset = yt.Dataset(config.input_path)
    names = dataset.schema.default_features()

    def finish(frames: np.ndarray, count: int, labels: Any, scores: Any = 1) -> dict[str, Any]:
        if frames.dtype != config.dtype:
            frames = frames * np.float32(4 / 255) + np.float32(4 / 512 - 2)
        dense = np.zeros(_CLASSES, np.float32)
        dense[labels] = scores
        padded = (
            np.pad(frames, [(0, count - len(frames)), (0, 0)]) if count > len(frames) else frames
        )
        return {"video_matrix": padded, "labels": dense, "num_frames": np.int32([len(frames)])}

    def segment(video: dict[str, Any], frames: np.ndarray, start: int) -> dict[str, Any]:
        rated = video["segment_start_times"] == start
        clip, labels = frames[start : start + 5], video["segment_labels"][rated]
        weights = np.zeros(_CLASSES, np.float32)
        weights[labels] = 1
        return finish(clip, 5, labels, video["segment_scores"][rated]) | {"label_weights": weights}

    def rows(record: bytes, rng: np.random.Generator) -> list[dict[str, Any]]:
        video = yt.decode_record(record)
        frames = np.concatenate([np.atleast_2d(video[name]) for name in names], axis=1)[:300]
        if config.segment_labels:
            return [segment(video, frames, start) for start in set(video["segment_start_times"])]
        if count := config.num_sample_frames:
            frames = frames[rng.integers(len(frames), size=count)]
        return [finish(frames, count or (300 if "rgb" in names else 1), video["labels"])]

    source = grain.sources.ArrayRecordDataSource(dataset.shard_paths)
    videos = grain.MapDataset.source(source).seed(0).shuffle().repeat().random_map(rows)
    options = grain.ReadOptions(threads, 500 if threads else 0)
    flat = itertools.chain.from_iterable(videos.to_iter_dataset(options))
    groups = iter(lambda: list(itertools.islice(flat, config.global_batch_size)), None)
    return _delivered(jax.device_put(jax.tree.map(lambda *r: np.stack(r), *g)) for g in groups)


def memmap(folder: str, **workload: Any) -> Iterator[int]:
    import jax

    from benchmarks import memmap_peer

    batches = memmap_peer.batches(Path(folder), memmap_peer.Workload(**workload))
    return _delivered(map(jax.device_put, batches))
