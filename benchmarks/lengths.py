"""Whole videos with and without length buckets: for the loader alone, and with a small model."""

import os
import statistics
import time
from typing import Any

import jax
import numpy as np

import yt8m_grain as yt
from benchmarks import data, page_cache, report
from benchmarks.timing import ROUNDS, in_fresh_process

_BATCH, _WIDTH = 32, 32


def _with_lengths(name: str, lengths: np.ndarray) -> str:
    folder = f"{data.FOLDER}/lengths-{name}"
    if not os.path.exists(f"{folder}/manifest.json"):
        codes = np.random.default_rng(0).integers(0, 256, (lengths.max(), 1152), np.uint8)
        videos = (
            {
                "id": n,
                "labels": [n % 3862],
                "rgb": codes[:count, :1024],
                "audio": codes[:count, 1024:],
            }
            for n, count in enumerate(lengths)
        )
        yt.write(videos, folder, shard_bytes=2**26)
    page_cache.warm(folder)
    return folder


def _loss(weights: dict[str, jax.Array], batch: dict[str, jax.Array]) -> jax.Array:
    """Attention pooling: a few learnt queries attend to the real frames."""
    frames = jax.nn.relu(batch["video_matrix"] @ weights["frames"])
    is_real = np.arange(frames.shape[1]) < batch["num_frames"]
    attention = jax.nn.softmax(frames @ weights["queries"], axis=1, where=is_real[..., None])
    pooled = (attention.mT @ frames).mean(axis=1)
    return ((jax.nn.sigmoid(pooled @ weights["classes"]) - batch["labels"]) ** 2).sum()


def real_frames(settings: dict[str, Any], has_model: bool) -> list[float]:
    """Real frames per second, and the share of padding. A block of buckets has 64 steps."""
    config = yt.DataConfig(global_batch_size=_BATCH, is_training=True, max_frames=None, **settings)
    loader = yt.load(config, yt.data_parallel())
    shapes = {
        "frames": (1152, _WIDTH),
        "queries": (_WIDTH, 4),
        "classes": (_WIDTH, len(loader.classes)),
    }
    weights = {name: jax.numpy.full(shape, 0.01) for name, shape in shapes.items()}
    step = jax.jit(jax.grad(_loss)) if has_model else lambda _, batch: batch
    for spec in loader.element_specs:
        zeros = {key: np.zeros(like.shape, like.dtype) for key, like in spec.items()}
        step(weights, jax.device_put(zeros, yt.data_parallel()))
    batches = iter(loader)
    for steps in (64, 64) if config.length_buckets else (8, 24):
        real, padded, started = 0, 0, time.perf_counter()
        for _, batch in zip(range(steps), batches):
            jax.block_until_ready(step(weights, batch))
            real += int(np.sum(np.asarray(batch["num_frames"])))
            padded += _BATCH * batch["video_matrix"].shape[1]
    return [real / (time.perf_counter() - started), 100 * (1 - real / padded)]


def with_and_without_buckets() -> None:
    rng = np.random.default_rng(0)
    # Real videos have 120 to 300 frames, and a fifth of them were cut to 300.
    as_real = np.minimum(rng.uniform(120, 345, 2100), 300).astype(int)
    log_normal = np.exp(rng.normal(5.3, 0.9, 2100)).clip(20, 3000).astype(int)
    columns = "No buckets", "8 buckets", "Ratio", "Padding without, %", "Padding with, %"
    report.heading("Real frames per second", "Lengths", "Work", *columns)
    for name, lengths, most in (("real", as_real, 8), ("log-normal", log_normal, 30)):
        runs = [
            {"input_path": _with_lengths(name, lengths), "length_buckets": n} for n in (None, 8)
        ]
        for has_model in (False, True):
            rounds = [
                [in_fresh_process(real_frames, r, has_model) for r in runs] for _ in range(ROUNDS)
            ]
            plain, bucketed = (list(map(statistics.median, zip(*found))) for found in zip(*rounds))
            work = "With attention" if has_model else "Loader alone"
            rates = plain[0], bucketed[0], bucketed[0] / plain[0]
            report.row([name, work, *rates, plain[1], report.judged(bucketed[1], most=most)])
