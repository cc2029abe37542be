"""Batches of similar length."""

import itertools

import numpy as np
import pytest
from grain.sharding import ShardOptions

import yt8m_grain as yt
from tests import reference

RNG = np.random.default_rng(0)
LENGTHS = {
    "real": np.minimum(RNG.uniform(120, 350, 3000), 300).astype(int),
    "log-normal": np.exp(RNG.normal(5.3, 0.9, 3000)).clip(20, 3000).astype(int),
}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    def write(lengths):
        examples = (
            {"id": n, "labels": [n % 7], "x": np.full((count, 1), n, "f4"), "tag": np.full(2, n)}
            for n, count in enumerate(lengths)
        )
        return yt.write(examples, tmp_path_factory.mktemp("lengths"))

    return {name: write(lengths) for name, lengths in LENGTHS.items()}


@pytest.fixture
def made(datasets):
    def make(name="real", **settings):
        usual = {"global_batch_size": 16, "length_buckets": 8, "include_video_id": True}
        return yt.DataConfig(datasets[name], **usual | settings)

    return make


def numbers(batch):
    return [int(id or -1) for id in batch["video_ids"].ravel()]


def first(loader, steps):
    return list(itertools.islice(loader, steps))


@pytest.mark.parametrize(("name", "most"), [("real", 0.08), ("log-normal", 0.3)])
def test_each_batch_has_the_smallest_length_and_little_padding(made, name, most):
    loader = yt.load(made(name, is_training=True))
    lengths = [spec["video_matrix"].shape[1] for spec in loader.element_specs]
    assert len(lengths) == 8 and lengths[-1] == LENGTHS[name].max()
    assert loader.element_spec == loader.element_specs[-1]
    real = padded = 0
    for batch in first(loader, 256):
        counts, length = batch["num_frames"].ravel(), batch["video_matrix"].shape[1]
        assert (counts == LENGTHS[name][numbers(batch)]).all()
        assert length == min(n for n in lengths if n >= counts.max())
        expected = np.array(numbers(batch))[:, None] * (np.arange(length) < counts[:, None])
        assert (batch["video_matrix"][..., 0] == expected).all()
        real, padded = real + counts.sum(), padded + 16 * length
    assert 1 - real / padded <= most


@pytest.mark.parametrize(
    "settings",
    [{}, {"shuffle_groups": 4}, {"repeats": 2}, {"class_balance": 1}, {"frame_stride": 7}],
)
def test_a_block_has_the_plain_streams_rows_with_their_draws(made, settings):
    seeds = [yt.transforms.PerRow(lambda row, seed: {"seed": seed})]
    settings = settings | {"is_training": True, "side_features": {"tag": None}}
    plain = first(yt.load(made(**settings, length_buckets=None), None, seeds), 128)
    bucketed = first(yt.load(made(**settings), None, seeds), 128)

    def rows(batches, part):
        return sorted(pair for b in batches for pair in zip(b["tag"][part, 0], b["seed"][part]))

    share = 16 // settings.get("shuffle_groups", 1)
    for block, start in itertools.product((slice(64), slice(64, 128)), range(0, 16, share)):
        part = slice(start, start + share)
        assert rows(bucketed[block], part) == rows(plain[block], part)
    lengths = [batch["video_matrix"].shape[1] for batch in bucketed]
    assert sorted(lengths[:64]) != lengths[:64] != lengths[64:]
    if "repeats" in settings:
        assert all(numbers(batch)[::2] == numbers(batch)[1::2] for batch in bucketed)


def test_the_order_never_changes(made):
    batches = first(yt.load(made(is_training=True, global_batch_size=2)), 65)
    assert [numbers(batches[step]) for step in (0, 1, 64)] == [
        [1548, 2244],
        [2060, 2066],
        [1909, 2515],
    ]


@pytest.mark.parametrize(
    "settings", [{}, {"shuffle": True}, {"shuffle": True, "shuffle_groups": 4}]
)
def test_a_finite_pass_has_each_row_once_and_its_padding_last(made, settings):
    *others, last = map(numbers, yt.load(made(**settings)))
    assert last.count(-1) == 8
    assert sorted(itertools.chain(*others, last))[8:] == list(range(3000))
    dropped = [numbers(batch) for batch in yt.load(made(**settings, drop_remainder=True))]
    assert len(set(itertools.chain(*dropped)) - {-1}) == 2992


def test_collect_pads_to_the_longest_length(made):
    plain = yt.collect(yt.load(made(length_buckets=None, include_frame_numbers=True)))
    found = yt.collect(yt.load(made(include_frame_numbers=True)))
    stored = np.argsort(numbers(found))
    reference.assert_same({key: rows[stored] for key, rows in found.items()}, plain)


def test_ranks_and_devices_get_their_parts_of_the_same_batches(made):
    config = made("log-normal", is_training=True, length_buckets="100,400", dequantize_on="device")
    parts = [first(yt.load(config, ShardOptions(rank, 4)), 70) for rank in range(4)]
    placed = first(yt.load(config, yt.data_parallel()), 70)
    for whole, on_devices, *own in zip(first(yt.load(config), 70), placed, *parts, strict=True):
        reference.assert_same({key: np.concatenate([p[key] for p in own]) for key in whole}, whole)
        reference.assert_same(on_devices, whole)
    assert {batch["video_matrix"].shape[1] for batch in placed} == {100, 400, 3000}


def resumed(config, state):
    batches = iter(yt.load(config))
    batches.set_state(state)
    return batches


def test_it_resumes_within_a_block_but_only_at_the_same_batch_size(made):
    batches = iter(yt.load(made(is_training=True)))
    first(batches, 70)
    state = batches.get_state()
    expected = list(map(numbers, first(batches, 70)))
    for settings in ({}, {"length_buckets": 3}, {"num_epochs": 5}):
        again = resumed(made(is_training=True, **settings), state)
        assert list(map(numbers, first(again, 70))) == expected
    with pytest.raises(yt.DataError, match=r"global_batch_size was 16 and is now 8.*depends on"):
        resumed(made(is_training=True, global_batch_size=8), state)
    with pytest.raises(yt.DataError, match="length_buckets was True and is now None"):
        resumed(made(is_training=True, length_buckets=None), state)


def test_a_last_block_that_has_begun_cannot_grow(made):
    batches = iter(yt.load(made(is_training=True, num_epochs=1)))
    first(batches, 128)
    resumed(made(is_training=True, num_epochs=2), batches.get_state())
    next(batches)
    with pytest.raises(yt.DataError, match="on num_epochs too"):
        resumed(made(is_training=True, num_epochs=2), batches.get_state())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_sample_frames": 3}, "cannot be used with num_sample_frames"),
        ({"window_stride": 3}, "cannot be used with window_stride"),
        ({"segment_labels": True}, "cannot be used with segment_labels"),
        ({"length_buckets": [9, 400], "max_frames": 300}, "Leave the longer lengths out"),
        ({"length_buckets": []}, "Give a count of lengths, or a list"),
        ({"feature_names": ["tag"]}, "length_buckets needs frames"),
    ],
)
def test_settings_that_give_rows_one_length_are_refused(made, settings, message):
    with pytest.raises(yt.DataError, match=message):
        yt.load(made(**settings))
