"""Stopping and resuming."""

import itertools
import json
import shutil

import grain
import pytest

import yt8m_grain as yt
from tests import records
from tests.streams import STREAMS


def take(batches, steps):
    return [row for b in itertools.islice(batches, steps) for row in records.frames_in(b)]


@pytest.mark.parametrize("stream", STREAMS)
def test_a_restore_at_every_step_continues_the_same_rows_at_any_batch_size(config, stream):
    check_resuming(config, STREAMS[stream], steps=15)


def check_resuming(config, settings, steps):
    groups, repeats = settings.get("shuffle_groups", 1), settings.get("repeats", 1)

    def by_position(batches, first, size, count):
        """The rows of some batches, with the sorting by group undone."""
        rows = take(batches, count)
        positions = sorted(
            range(len(rows)), key=lambda n: (n // size, (first + n) // repeats % groups)
        )
        return [row for _, row in sorted(zip(positions, rows))]

    sizes = 8, 3 if groups == repeats == 1 else 4
    loaded = [yt.load(config(is_training=True, global_batch_size=n, **settings)) for n in sizes]
    expected, running = by_position(iter(loaded[0]), 0, 8, steps + 3), iter(loaded[0])
    running.set_state(running.get_state())  # So it is meant to repeat the first loop.
    for step in range(steps):
        state = json.loads(json.dumps(running.get_state()))
        for dataset, size in zip(loaded, sizes):
            restored = iter(dataset)
            restored.set_state(state)
            assert by_position(restored, step * 8, size, 3) == expected[step * 8 :][: 3 * size]
        next(running)


def test_a_running_iterator_can_go_back_and_a_finished_one_stays_finished(config):
    batches = iter(yt.load(config(max_frames=2)))
    next(batches)
    early, rest = batches.get_state(), take(batches, 99)
    finished = batches.get_state()
    assert finished["position"] == 37
    batches.set_state(early)
    assert take(batches, 99) == rest
    batches.set_state(finished)
    assert take(batches, 99) == []


def test_more_epochs_continue_after_the_last_real_row(config):
    short = iter(yt.load(config(shuffle=True, max_frames=2)))
    list(short)
    longer = yt.load(config(shuffle=True, max_frames=2, num_epochs=2))
    restored = iter(longer)
    restored.set_state(short.get_state())
    assert take(restored, 2) == take(iter(longer), 7)[37:53]


def test_a_far_position_resumes_without_replay(config):
    batches = yt.load(config(is_training=True, num_sample_frames=2))
    first, second = iter(batches), iter(batches)
    first.set_state(first.get_state() | {"position": 10**12})
    second.set_state(first.get_state() | {"position": 10**12 + 5})
    assert take(first, 2)[5:13] == take(second, 1)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"shuffle": False},
        {"shuffle_groups": 2},
        {"class_balance": 1},
        {"require_classes": range(30)},
        {"min_frames": 2},
        {"frame_sampling": "jittered", "num_sample_frames": 3},
        {"frame_stride": 2},
        {"align_frames": "stretch"},
        {"max_frames": 10},
        {"num_sample_frames": 3},
        {"sample_random_frames": False, "num_sample_frames": 3},
        {"segment_labels": True},
        {"segment_size": 4},
        {"window_stride": 3},
        {"context_frames": 1},
        {"sample_ratio": 0.5},
        {"sample_seed": 1, "sample_ratio": 0.5},
        {"num_folds": 4},
        {"folds": [0]},
        {"include_ids": [f"v{n:03d}" for n in range(20)]},
        {"exclude_ids": ["v001"]},
        {"feature_names": ["rgb"]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_state_of_another_stream_is_refused_by_name(config, change):
    usual = {"is_training": True, "window_stride": 5, "num_folds": 3, "folds": [0, 1]}
    state = iter(yt.load(config(**usual))).get_state()
    with pytest.raises(yt.DataError, match=f"{next(iter(change))} was"):
        iter(yt.load(config(**usual | change))).set_state(state)


def test_the_fingerprint_covers_the_data_and_not_its_path(config, stored, raw, tmp_path):
    state = iter(yt.load(config())).get_state()
    assert state["fingerprint"].keys() == {"data"}
    moved = shutil.copytree(stored, tmp_path / "moved")
    free = {"dtype": "uint8", "include_video_id": True, "num_epochs": 4, "num_workers": 3}
    iter(yt.load(config(input_path=moved, **free))).set_state(state)
    yt.convert(raw[:3], tmp_path / "fewer")
    for other in (tmp_path / "fewer", [stored, moved]):
        with pytest.raises(yt.DataError, match="data in input_path"):
            iter(yt.load(config(input_path=other, accept="duplicates"))).set_state(state)


def test_a_malformed_or_newer_state_is_refused(config):
    batches = iter(yt.load(config()))
    good = batches.get_state()
    for state in (None, "x", {}, good | {"position": -1}, good | {"position": 1.5}):
        with pytest.raises(yt.DataError, match="not an iterator state"):
            batches.set_state(state)
    with pytest.raises(yt.DataError, match="Upgrade"):
        batches.set_state({"version": 3})


def test_grain_can_build_on_it_and_restore_through_it(config):
    batches = yt.load(config(is_training=True, num_sample_frames=2))
    assert isinstance(batches, grain.IterDataset)
    mapped = batches.map(records.frames_in)
    running, restored = iter(mapped), iter(mapped)
    next(running)
    restored.set_state(running.get_state())
    assert next(restored) == next(running) == take(iter(batches), 2)[8:]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_state_that_is_set_in_mid_run_drops_the_batches_that_were_ready(config, workers):
    loaded = yt.load(config(is_training=True, num_sample_frames=3, num_workers=workers))
    batches = iter(loaded)
    states, expected = [], []
    for _ in range(9):
        states.append(batches.get_state())
        expected.append(take(batches, 1))
    for step in (2, 7, 0, 1):
        batches.set_state(states[step])
        assert [take(batches, 1), take(batches, 1)] == expected[step : step + 2]


def test_the_remedy_for_another_stream_works_through_a_map(config):
    def mapped(seed, **more):
        loader = yt.load(config(is_training=True, seed=seed), **more)
        return iter(loader.map(dict).seed(0).random_map(lambda batch, _: batch))

    before = mapped(0)
    next(before)
    with pytest.raises(yt.DataError, match="pass allow_changes=True to load"):
        mapped(1).set_state(before.get_state())
    after = mapped(1, allow_changes=True)
    with pytest.warns(UserWarning, match="Continuing from row 8"):
        after.set_state(before.get_state())
    assert "'position': 8" in str(after.get_state())
