"""Dataset 2, state 2 and run folder 3, as release 0.3 stored them. Never regenerate them."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import yt8m_grain as yt
from yt8m_grain import train

FOLDER = Path(__file__).parent / "v3"
CONFIG = yt.DataConfig(FOLDER / "dataset", 8, seed=9, max_frames=2, num_classes=3)


def test_the_dataset_is_whole(command):
    dataset = yt.Dataset(FOLDER / "dataset")
    assert command("verify", dataset.path).status == 0 and dataset.vocabulary.names[2] == "horn"
    sums = [int(video["rgb"].sum()) for video in dataset]
    assert sums == [1851, 1940, 2139, 3397, 4035, 4452, 4030, 4896, 5673]


def test_the_state_continues_with_the_same_rows():
    rows = {
        "is_training": True,
        "class_balance": 1,
        "exclude_ids": ["v4"],
        "feature_dtypes": "uint8",
    }
    config = yt.DataConfig(
        FOLDER / "dataset", 8, seed=9, num_sample_frames=2, include_video_id=True, **rows
    )
    batches = iter(yt.load(config))
    batches.set_state(json.loads((FOLDER / "state.json").read_text()))
    batch = next(batches)
    assert b" ".join(batch["video_ids"].ravel()) == b"v6 v1 v3 v8 v5 v0 v2 v7"
    assert batch["video_matrix"].sum() == pytest.approx(-3.562739, abs=1e-4)


def test_the_runs_average_goes_on_uncorrected(tmp_path):
    run = shutil.copytree(FOLDER / "run", tmp_path / "run")
    for last in (3, 4):  # The second resume is of a checkpoint of today's version.
        train.train(CONFIG, run, train.Options(steps=last))
    found = np.asarray(train.load_model(run).output.kernel[...])[0]
    np.testing.assert_allclose(found, [0.053463835, 0.545236468, 0.960712135], atol=1e-6)


@pytest.mark.parametrize("seed", [9, 5])
def test_the_runs_best_step_still_counts(tmp_path, seed):
    run = shutil.copytree(FOLDER / "run", tmp_path / "run")
    stored = json.loads((run / "best.json").read_text())
    (run / "best.json").write_text(json.dumps(stored | {"value": 0.5}))  # No step will beat this.
    config = dataclasses.replace(CONFIG, seed=seed, accept="overlap")
    train.train(config, run, train.Options(steps=6, allow_data_changes=True), config)
    assert train.evaluate(config, run, step="best")["step"] == 2
