"""Files stored in format version 1 open in every later release. Never regenerate them.

The dataset is `records.video(0)` to `records.video(3)`, converted. The state was taken after three
steps of `CONFIG`, and the statistics are of the default config with a smoothing of 1.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import yt8m_grain as yt
from tests import records, reference

FOLDER = Path(__file__).parents[1] / "format/v1"
CONFIG = yt.DataConfig(
    FOLDER / "dataset", 2, is_training=True, seed=9, num_sample_frames=3, **records.SETTINGS
)


@pytest.fixture(scope="module")
def stored_videos():
    return list(yt.Dataset(FOLDER / "dataset"))


def test_the_dataset_is_whole_and_gives_the_same_rows(stored_videos, command):
    assert command("verify", FOLDER / "dataset").status == 0
    summary = [(v["id"], v["labels"].tolist(), int(v["rgb"].sum())) for v in stored_videos]
    assert summary == [
        (b"v000", [], 1627),
        (b"v001", [23, 25], 54013),
        (b"v002", [12, 5, 40], 51568),
        (b"v003", [11, 4, 8, 38], 571466),
    ]
    for segments in (False, True):
        config = yt.DataConfig(
            FOLDER / "dataset",
            4,
            segment_labels=segments,
            include_video_id=True,
            **records.SETTINGS,
        )
        reference.assert_same(
            yt.collect(yt.load(config)), reference.rows(stored_videos, config), 1e-6
        )


def test_the_state_continues_with_the_same_rows():
    batches = iter(yt.load(CONFIG))
    batches.set_state(json.loads((FOLDER / "state.json").read_text()))
    assert records.frames_in(next(batches)) == [(0, [0, 0, 0]), (2, [28, 6, 5])]


def test_the_statistics_open_whole(stored_videos):
    found = yt.statistics.Statistics.load(FOLDER / "statistics.npz")
    frames = np.concatenate([reference.matrix(video) for video in stored_videos])
    np.testing.assert_allclose(found["audio"].mean, frames[:, 16:].mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(found.variance, frames.var(axis=0, ddof=1), atol=1e-5)
    counts = np.bincount(np.concatenate([v["labels"] for v in stored_videos]), minlength=50)
    np.testing.assert_allclose(found.label_priors, (counts + 1) / (4 + 2))
    assert found.num_frames == len(frames)
