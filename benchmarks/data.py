"""The benchmarks' data, made once and kept in build/bench (or in $YT8M_GRAIN_BENCH_DIR)."""

import glob
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import yt8m_grain as yt
from benchmarks import memmap_peer
from benchmarks.page_cache import warm
from examples import synthetic

FOLDER = os.path.abspath(os.environ.get("YT8M_GRAIN_BENCH_DIR", "build/bench"))
# Each is a little over 1 GB.
VIDEOS = {"frame": 4000, "segment": 4000, "video": 230_000}


def tfrecords(level: str) -> list[str]:
    folder = f"{FOLDER}/{level}-tfrecords"
    if not os.path.isdir(folder):
        print(f"Writing {VIDEOS[level]} videos to {folder}", file=sys.stderr)
        synthetic.write_tfrecords(f"{folder}.partial", VIDEOS[level], 16, level)
        shutil.move(f"{folder}.partial", folder)
    warm(folder)
    return sorted(glob.glob(f"{glob.escape(folder)}/*"))


def converted(level: str) -> str:
    if not os.path.exists(f"{FOLDER}/{level}/manifest.json"):
        yt.convert(tfrecords(level), f"{FOLDER}/{level}")
    warm(f"{FOLDER}/{level}")
    return f"{FOLDER}/{level}"


def in_spread_order(level: str) -> str:
    folder = f"{FOLDER}/{level}-spread"
    if not os.path.exists(f"{folder}/manifest.json"):
        yt.convert(converted(level), folder, frame_order="spread")
    warm(folder)
    return folder


def for_memmap(level: str) -> str:
    folder = f"{FOLDER}/{level}-memmap"
    if not os.path.exists(f"{folder}/index.npz"):
        memmap_peer.prepare(tfrecords(level), Path(folder))
    warm(folder)
    return folder


def of_length(frames: int) -> str:
    """About 1.1 GB of videos that all have this many frames."""
    folder = f"{FOLDER}/length-{frames}"
    if not os.path.exists(f"{folder}/manifest.json"):
        rng = np.random.default_rng(0)
        videos = (
            {"id": n, "labels": [n % 3862]}
            | {
                name: rng.integers(0, 256, (frames, width), np.uint8)
                for name, width in synthetic.WIDTHS.items()
            }
            for n in range(10**6 // frames)
        )
        yt.write(videos, folder, shard_bytes=2**26)
    warm(folder)
    return folder


def with_side_features() -> str:
    """The frame-level videos, each with 16 spans and 32 tokens of width 512."""
    folder = f"{FOLDER}/side-features"
    if not os.path.exists(f"{folder}/manifest.json"):
        rng = np.random.default_rng(0)
        videos = (
            video | {"spans": rng.random((16, 2), "f4"), "tokens": rng.random((32, 512), "f4")}
            for video in yt.Dataset(converted("frame"))
        )
        yt.write(videos, folder, shard_bytes=2**26)
    warm(folder)
    return folder


def many_segments() -> str:
    """Over 1 GB of segment records. The videos are short, since only the segments are read."""
    folder = f"{FOLDER}/many-segments"
    if not os.path.exists(f"{folder}/manifest.json"):
        source, starts = yt.Dataset(converted("segment")), np.arange(0, 25, 5)
        ratings = {"segment_start_times": starts, "segment_scores": np.ones(5, np.float32)}
        clips = (
            {"id": f"{n}-{first}", "labels": video["labels"], "segment_labels": starts + first}
            | {name: video[name][first : first + 25] for name in ("rgb", "audio")}
            | ratings
            for n, video in enumerate(source)
            for first in range(0, 90, 10)
        )
        yt.write(clips, folder, shard_bytes=2**26)
    warm(folder)
    return folder


def narrow(videos: int) -> str:
    """Many small videos in about 256 shards, so that their count is what costs."""
    folder = f"{FOLDER}/narrow-{videos}"
    if not os.path.exists(f"{folder}/manifest.json"):
        print(f"Writing {videos} videos to {folder}", file=sys.stderr)
        yt.write(_narrow_examples(videos), folder, shard_bytes=videos * 350 // 256)
    warm(folder)
    return folder


def _narrow_examples(videos: int) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(0)
    codes, labels = rng.integers(0, 256, (4096, 8), np.uint8), rng.integers(0, 3862, (4096, 3))
    for number in range(videos):
        frames = codes[number % 4000 :][: 8 + number % 8]
        yield {
            "id": b"%07d" % number,
            "labels": labels[number % 4096],
            "rgb": frames,
            "audio": frames[:, :4],
        }
