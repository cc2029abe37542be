"""`repeats`: each video that is read gives several rows, with draws of their own."""

import dataclasses

import numpy as np
import pytest

import yt8m_grain as yt
from tests import records, reference
from tests.streams import STREAMS

SEEDS = yt.transforms.PerRow(lambda row, seed: {"seed": np.uint32(seed)})


def test_golden_draws(config):
    made = config(shuffle=True, repeats=2, global_batch_size=4, num_sample_frames=3, seed=7)
    batch = next(iter(yt.load(made, transforms=[SEEDS])))
    assert records.frames_in(batch) == [
        (4, [298, 109, 261]),
        (4, [186, 152, 115]),
        (24, [0, 0, 0]),
        (24, [0, 0, 0]),
    ]
    assert batch["seed"].tolist() == [2919676333, 4076098560, 4077258698, 1656320974]


@pytest.mark.parametrize("name", [name for name in STREAMS if "repeats" not in STREAMS[name]])
def test_a_step_is_the_plain_step_with_each_row_three_times(config, name):
    plain = config(**STREAMS[name], shuffle=True, num_epochs=2, include_video_id=True)
    repeated = dataclasses.replace(plain, repeats=3, global_batch_size=24)
    loaders = [yt.load(made, transforms=[SEEDS]) for made in (plain, repeated)]
    assert loaders[1].rows_per_epoch == 3 * loaders[0].rows_per_epoch
    seeds = []
    for expected, batch in zip(*loaders, strict=True):
        reference.assert_same({key: value[::3] for key, value in batch.items()}, expected)
        for key in ("video_ids", "labels"):
            np.testing.assert_array_equal(batch[key], expected[key].repeat(3, axis=0))
        seeds += batch["seed"][yt.real_rows(batch)].tolist()
    assert len(set(seeds)) == len(seeds) == 2 * loaders[1].rows_per_epoch


def test_a_record_is_requested_once_for_all_its_copies(config, wide, uploaded, served):
    settings = {"shuffle": True, "num_sample_frames": 9, "cache_bytes": 0, "repeats": 4}
    batches = yt.load(config(input_path=uploaded(wide), **settings))
    served.counters()
    rows = records.frames_in(yt.collect(batches))
    assert len(rows) == 56 and len(set(map(str, rows))) > 48
    assert served.counters()["shard_requests"] <= 14


def test_it_applies_only_when_shuffling_and_a_state_knows_it(config):
    def state(**settings):
        return iter(yt.load(config(num_sample_frames=2, **settings))).get_state()

    assert state(repeats=3) == state() and state(repeats=1, shuffle=True) == state(shuffle=True)
    batches = iter(yt.load(config(num_sample_frames=2, shuffle=True, repeats=2)))
    with pytest.raises(yt.DataError, match="repeats was 1 and is now 2"):
        batches.set_state(state(shuffle=True))


def test_it_must_divide_the_batch(config):
    for settings in ({"repeats": 3}, {"repeats": 4, "shuffle_groups": 4}):
        with pytest.raises(yt.DataError, match="must divide global_batch_size, 8"):
            yt.load(config(shuffle=True, **settings))


def test_profile_names_the_remedies_for_a_bucket_and_none_in_memory(uploaded, wide, command):
    words = "is_training=true", "num_sample_frames=9", "global_batch_size=8", "--seconds=0.3"
    remote = f"input_path={uploaded(wide)}", "cache_bytes=0", "feature_names=audio"
    out = command("profile", "frame", *words, *remote).out
    assert "Loading waits for the network" in out and "repeats=4 would give about" in out
    assert "--features audio" in out and "A larger cache, with cache_bytes=" in out
    assert "Loading waits" not in command("profile", "frame", *words, f"input_path={wide}").out
