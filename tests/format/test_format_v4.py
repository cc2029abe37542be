"""What release 0.4 stored with its defaults, which now come to other values. Never regenerate it.

The dataset has one-byte codes beside a `target` at twice their rate, three classes, two videos of
400 frames, and accepted words that no longer exist.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import yt8m_grain as yt
from yt8m_grain import train

FOLDER = Path(__file__).parent / "v4"
AS_THEN = {"feature_names": "codes, target", "max_quantized_value": 2, "align_frames": "cut"}
STATES = json.loads((FOLDER / "states.json").read_text())


def resumed(case, **settings):
    usual = {"is_training": True, "seed": 9, "num_sample_frames": 2, **AS_THEN}
    usual |= {"include_video_id": True, "include_frame_numbers": True}
    batches = iter(yt.load(yt.DataConfig(FOLDER / "dataset", 8, **usual | settings)))
    batches.set_state(case["state"])
    batch = next(batches)
    assert [id.decode() for id in batch["video_ids"].ravel()] == case["ids"]
    assert batch["frame_numbers"].tolist() == case["frames"]


def test_the_dataset_and_the_statistics_open_whole(command):
    assert command("verify", FOLDER / "dataset").status == 0
    stored = yt.statistics.Statistics.load(FOLDER / "statistics.npz")
    settings = {"seed": 9, "num_sample_frames": 2, "max_frames": 300, "num_classes": 3862}
    now = yt.statistics.compute(yt.DataConfig(FOLDER / "dataset", 8, **settings, **AS_THEN))
    np.testing.assert_allclose(stored.mean, now.mean, atol=1e-6)
    assert (stored.label_counts == now.label_counts).all()


def test_a_state_is_refused_with_the_setting_that_continues_its_stream():
    with pytest.raises(yt.DataError) as caught:
        resumed(STATES[0])
    name, value = re.search(r"with (\w+)=(\d+)", str(caught.value)).groups()
    resumed(STATES[0], **{name: value})
    with pytest.raises(yt.DataError, match=r"with feature_names=\['codes', 'target'\]"):
        resumed(STATES[0], max_frames=300, feature_names="codes")


def test_states_resume_without_the_settings_that_had_no_effect():
    resumed(STATES[1], num_sample_frames=None, max_frames=2)
    resumed(STATES[2], max_frames=9)


def test_the_run_goes_on_with_the_values_that_it_was_trained_with(tmp_path):
    run = shutil.copytree(FOLDER / "run", tmp_path / "run")
    config = yt.DataConfig(FOLDER / "dataset", 8, seed=9, num_sample_frames=2)
    assert train.evaluate(config, run, step="best")["loss"] == pytest.approx(9.815455, abs=1e-4)
    for last in (3, 5):  # The second resume is of a checkpoint of today's version.
        train.train(config, run, train.Options(steps=last))
    found = np.asarray(train.load_model(run).output.kernel[...])[:, :3]
    expected = [[0.0597384, 0.7990207, 1.3517071], [-0.7787687, -0.6076208, 0.0734977]]
    np.testing.assert_allclose(found, expected, atol=1e-5)
