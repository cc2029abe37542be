"""The cache holds what a run uses, however thinly that is spread over the shards."""

import gc
import re
import warnings

import numpy as np
import pytest
from grain.sharding import ShardOptions

import yt8m_grain as yt
from tests import records, reference
from yt8m_grain.reading.cache import filling
from yt8m_grain.stores import ranges

VIDEOS = 1200


@pytest.fixture(scope="module", params=[4_000, 40_000], ids=["small", "large"])
def local(request, tmp_path_factory):
    """Several shards, whose pieces have several records each. Class 0 is on a tenth of them."""
    rng = np.random.default_rng(0)
    videos = (
        {
            "id": n,
            "labels": [min(n * 7 % 10, 1) + (n % 97 == 5)],
            "x": rng.integers(0, 256, (request.param // 200, 200), np.uint8),
        }
        for n in range(VIDEOS)
    )
    return yt.write(videos, tmp_path_factory.mktemp("spread"), shard_bytes=request.param * 400)


@pytest.fixture
def size(local):
    return sum(file.size for file in local.manifests[0].stored_files())


@pytest.fixture
def epochs(local, uploaded, served, tmp_path, monkeypatch):
    """Compares some epochs from a bucket with local ones, and gives the server's counters."""
    monkeypatch.setattr(ranges, "_STRAGGLING", 10**6)
    url = uploaded(local.path)

    def run(count=1, sharding=None, **settings):
        gc.collect()
        settings = {"shuffle": True, "num_sample_frames": 3, "num_epochs": count} | settings
        remote = yt.DataConfig(
            url, 40, cache_dir=tmp_path / "cache", max_quantized_value=2, **settings
        )
        near = yt.DataConfig(local, 40, max_quantized_value=2, **settings | {"cache_bytes": 0})
        served.counters()
        for pair in zip(yt.load(remote, sharding), yt.load(near, sharding), strict=True):
            reference.assert_same(*pair)
        assert filling.flush(60)
        return served.counters()

    run.url = url
    run.held = lambda: sum(path.stat().st_size for path in tmp_path.glob("cache/*/*.piece"))
    return run


SPARSE = {
    "sample": {"sample_ratio": 0.1},
    "fold": {"num_folds": 10, "folds": [3]},
    "ids": {"include_ids": [str(n) for n in range(VIDEOS) if n % 20 < 2]},
    "classes": {"require_classes": [0]},
    "stored order": {"sample_ratio": 0.1, "shuffle": False},
    "a rank's groups": {"shuffle_groups": 10, "sharding": ShardOptions(3, 10), "repeats": 2},
    "a rank's turns": {"shuffle": False, "sharding": ShardOptions(3, 10)},
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("kind", SPARSE)
def test_a_tenth_of_the_data_fits_in_a_seventh_of_its_size(epochs, size, kind):
    first = epochs(3, cache_bytes=size // 7, **SPARSE[kind])
    assert size / 14 < epochs.held() <= size / 7 and first["bytes"] < size / 6.5
    assert epochs(seed=1, cache_bytes=size // 7, **SPARSE[kind])["shard_requests"] == 0


def test_with_weights_no_record_is_fetched_twice(epochs, size):
    assert epochs(3, class_balance=1)["bytes"] < size * 1.01


def test_a_rank_that_may_read_everything_fetches_nothing_twice(epochs, size):
    assert epochs(12, sharding=ShardOptions(0, 4))["bytes"] < size * 1.01


def test_a_dense_run_makes_few_requests_and_serves_a_sparse_one(epochs):
    assert epochs()["shard_requests"] < VIDEOS / 8
    assert epochs(sample_ratio=0.1)["shard_requests"] == 0


def test_pieces_of_the_same_dataset_make_room_if_the_run_does_not_use_them(epochs, size):
    with pytest.warns(UserWarning, match="does not fit in its cache"):
        epochs(cache_bytes=size // 7)
    for fold in (0, 1):
        epochs(cache_bytes=size // 7, num_folds=10, folds=[fold])
        assert epochs(cache_bytes=size // 7, num_folds=10, folds=[fold])["shard_requests"] == 0


def test_too_little_room_is_used_up_and_the_warning_gives_a_size_that_will_do(
    epochs, size, tmp_path
):
    half = {"num_folds": 2, "cache_bytes": int(size * 0.7)}
    other = yt.load(
        yt.DataConfig(
            epochs.url, 40, cache_dir=tmp_path / "cache", folds=[0], max_quantized_value=2, **half
        )
    )
    list(other)
    with pytest.warns(UserWarning, match="of which other loaders use") as caught:
        epochs(2, folds=[1], **half)
    assert 0.9 < epochs.held() / half["cache_bytes"] <= 1
    half["cache_bytes"] = int(re.search(r"cache_bytes=(\d+)", str(caught[0].message))[1])
    assert size * 0.95 < half["cache_bytes"] < size * 1.05
    with warnings.catch_warnings(action="error", category=UserWarning):
        epochs(folds=[1], **half)
        assert epochs(folds=[1], **half)["shard_requests"] == 0


def test_a_damaged_packed_piece_is_fetched_again(epochs, local, size, tmp_path):
    some = [str(n) for n in range(0, VIDEOS, 4)]
    settings = {"include_ids": some, "cache_bytes": size // 4 + local.manifests[0].index.size}
    settings["num_sample_frames"] = None
    epochs(**settings)
    before = {path: path.read_bytes() for path in tmp_path.glob("cache/*/*.piece")}
    for path, data in before.items():
        records.flip(path, len(data) - 2000)
    assert epochs(**settings)["shard_requests"]
    assert set(tmp_path.glob("cache/*/*.piece")) == before.keys()
    assert [path.name for path, data in before.items() if path.read_bytes() != data] == []


def test_only_the_segments_of_the_required_classes_are_cached(
    wide, uploaded, served, config, tmp_path
):
    rated = yt.Dataset(wide)[2]["segment_labels"][:1]
    settings = {"segment_labels": True, "require_classes": rated, "num_epochs": 2}
    remote = config(input_path=uploaded(wide), cache_dir=tmp_path, **settings)
    rows = yt.collect(yt.load(remote))
    reference.assert_same(rows, yt.collect(yt.load(config(input_path=wide, **settings))))
    assert served.counters()["shard_requests"] <= len(rows["labels"]) / 2


@pytest.mark.parametrize(
    "rows",
    [
        {"window_stride": 5},
        {"segment_size": 8, "num_sample_frames": 2},
        {"require_classes": range(1, 8)},
    ],
)
def test_segments_that_the_cache_has_room_for_are_fetched_once(
    config, uploaded, served, tmp_path, rows
):
    videos = [records.video(number, records.OFFICIAL) for number in range(40)]
    url = uploaded(yt.write(videos, tmp_path / "data").path)
    loader = yt.load(config(input_path=url, cache_dir=tmp_path, segment_labels=True, **rows))
    for is_fetching in (True, False):
        served.counters()
        yt.collect(loader)
        assert filling.flush(60)
        assert bool(served.counters()["shard_requests"]) == is_fetching


def test_most_videos_in_stored_order_take_few_requests(epochs):
    assert epochs(shuffle=False, sample_ratio=0.7)["shard_requests"] < VIDEOS / 6
