"""`shuffle_groups`: its order, and what it spares the hosts that read a bucket."""

import json
import os

import numpy as np
import pytest

import yt8m_grain as yt
from tests import bucket_program, host_program, programs, records
from yt8m_grain.transforms import order


def test_golden_order():
    found = [
        order.grouped_rows(np.arange(22), 11, 3, seed=0).tolist(),
        order.grouped_rows(10**12 + np.arange(6), 3_888_919, 64, seed=1).tolist(),
    ]
    assert found == [
        [2, 4, 7, 1, 3, 6, 0, 5, 8, 9, 10, 8, 1, 4, 7, 0, 5, 6, 2, 3, 9, 10],
        [12950, 107979, 153146, 186917, 281529, 329212],
    ]


@pytest.mark.parametrize(("size", "groups"), [(8, 8), (37, 4), (519, 8), (4099, 2), (65_537, 64)])
def test_an_epoch_is_a_permutation_in_which_each_position_keeps_to_its_run(size, groups):
    positions, length = np.arange(3 * size).reshape(3, size), size // groups
    rows = order.grouped_rows(positions.ravel(), size, groups, seed=5).reshape(3, size)
    assert (np.sort(rows) == np.arange(size)).all()
    inside = slice(groups * length)
    assert (rows[:, inside] // length == positions[:, inside] % groups).all()
    if length > 8:
        orders = {tuple(e[e // length == run] % length) for e in rows for run in range(groups)}
        assert len(orders) == 3 * groups


def test_a_batch_is_sorted_by_group_and_groups_need_shuffling(config):
    made = config(shuffle=True, shuffle_groups=4, num_epochs=2, max_frames=1)
    seen = [row and row[0] for batch in yt.load(made) for row in records.frames_in(batch)]
    positions = np.arange(80).reshape(10, 2, 4).transpose(0, 2, 1).ravel()
    rows = order.grouped_rows(positions, 37, 4, seed=0)
    assert seen == [row if position < 74 else None for position, row in zip(positions, rows)]
    assert yt.statistics.compute(made).num_rows == len(yt.collect(yt.load(made))["labels"]) / 2
    assert (
        iter(yt.load(config(shuffle_groups=99))).get_state() == iter(yt.load(config())).get_state()
    )


def test_groups_that_do_not_fit_are_refused(config):
    for settings in ({"shuffle_groups": 3}, {"shuffle_groups": 40, "global_batch_size": 40}):
        with pytest.raises(yt.DataError, match="divides global_batch_size"):
            yt.load(config(shuffle=True, **settings))


def test_four_hosts_fetch_little_more_than_they_use_and_two_continue(uploaded, tmp_path):
    rng = np.random.default_rng(0)
    vectors = ({"id": n, "x": rng.random(1152, "f4")} for n in range(4000))
    frames = ({"id": n, "x": rng.integers(0, 256, (200, 1152), "u1")} for n in range(400))
    small, large = yt.write(vectors, tmp_path / "small"), yt.write(frames, tmp_path / "large")
    words = "-m", "tests.bucket_program", uploaded(small.path), uploaded(large.path)

    def run(count, state):
        with programs.hosts(count, *words, tmp_path / str(count), json.dumps(state)) as hosts:
            return programs.reports(hosts)

    reports = run(4, None)
    for name in reports[0].keys() - {"advice"}:
        size = os.path.getsize((small if "small" in name else large).shard_paths[0])
        assert 0.9 < sum(report[name]["bytes"] for report in reports) / size <= 1.2, name
    assert "Set shuffle_groups=8" in reports[0]["advice"][0]
    batches = iter(
        yt.load(yt.DataConfig(large, 64, feature_dtypes="uint8", **bucket_program.GROUPED))
    )
    batches.set_state(state := reports[0]["groups"]["state"])
    assert state["position"] == 832  # Rows of the next epoch fill the last batch.
    assert run(2, state) == [host_program.digests(batches, 3)] * 2


def test_on_real_videos_a_model_learns_as_well_with_groups(converted):
    paths = [converted(f"yt8m-2018-video/validate000{n}*") for n in ("[0-5]", "[67]")]
    usual, unit = {"global_batch_size": 128, "classes": range(100)}, [yt.transforms.L2Normalize()]
    held_out = yt.collect(yt.load(yt.DataConfig(paths[1], **usual), transforms=unit))

    def gap(seed, groups):
        config = yt.DataConfig(
            paths[0],
            shuffle=True,
            num_epochs=4,
            drop_remainder=True,
            seed=seed,
            shuffle_groups=groups,
            **usual,
        )
        kernel = np.zeros((1152, 100), "f4")
        for batch in yt.load(config, transforms=unit):
            inputs = batch["video_matrix"][:, 0]
            kernel -= 0.5 * inputs.T @ (1 / (1 + np.exp(4 - inputs @ kernel)) - batch["labels"])
        metrics = yt.metrics.VideoMetrics(100)
        metrics.update(np.exp(held_out["video_matrix"][:, 0] @ kernel), held_out["labels"])
        return metrics.compute()["gap"]

    plain, grouped = (np.array([gap(seed, groups) for seed in range(5)]) for groups in (None, 64))
    assert plain.min() > 0.5 and abs(grouped.mean() - plain.mean()) <= np.ptp(plain)
