"""The trainer, on batches of several lengths."""

import pytest

from yt8m_grain import train


def test_it_accumulates_them_and_scores_as_without_buckets(config, tmp_path):
    options = train.Options(steps=3, accumulate=2)
    assert train.train(config(length_buckets=[20, 100]), tmp_path, options)
    plain, bucketed = (train.evaluate(config(length_buckets=n), tmp_path) for n in (None, 3))
    assert bucketed == pytest.approx(plain, rel=1e-5) and plain["hit_at_five"] > plain["hit_at_one"]
