"""One model, trained on random and on spread frames, when only a part of a video has its label."""

import contextlib
import io
import statistics
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

import yt8m_grain as yt
from benchmarks import report

_CLASSES, _WIDTH, _SEEDS = 20, 32, 3


def _videos(count: int, seed: int) -> Iterator[dict[str, Any]]:
    """Noise, in which a tenth of the frames in a row also have their class's pattern."""
    patterns = np.random.default_rng(0).normal(0, 0.7, (_CLASSES, _WIDTH))
    rng = np.random.default_rng(seed)
    for number in range(count):
        frames = rng.normal(size=(rng.integers(120, 301), _WIDTH)).astype(np.float32)
        label, length = rng.integers(_CLASSES), len(frames) // 10
        start = rng.integers(len(frames) - length + 1)
        frames[start : start + length] += patterns[label]
        yield {"id": f"{seed}-{number}", "labels": [label], "x": frames}


def random_against_spread() -> None:
    from yt8m_grain import train

    columns = "GAP on whole videos", "GAP on 30 frames, sampled as in training"
    report.heading(f"Mean, least and most of {_SEEDS} seeds", "Trained on 30 frames", *columns)
    with tempfile.TemporaryDirectory() as folder:
        videos, held_out = (
            yt.write(_videos(count, seed), f"{folder}/{seed}", frame_order="spread", progress=False)
            for seed, count in ((1, 4000), (2, 2000))
        )
        for kind in ("random", "spread"):
            sampled, scores = {"num_sample_frames": 30, "frame_sampling": kind}, []
            for seed in range(_SEEDS):
                run, options = f"{folder}/{kind}{seed}", train.Options(steps=1500)
                with contextlib.redirect_stdout(io.StringIO()):
                    train.train(yt.DataConfig(videos, 128, seed=seed, **sampled), run, options)
                configs = [
                    yt.DataConfig(held_out, 128, seed=seed, **rows) for rows in ({}, sampled)
                ]
                scores.append([train.evaluate(config, run)["gap"] for config in configs])
            cells = [
                f"{statistics.mean(s):.3f} ({min(s):.3f} to {max(s):.3f})" for s in zip(*scores)
            ]
            report.row([kind, *cells])
