"""The metrics, against the starter code's figures and their plain definitions."""

import tracemalloc

import jax
import numpy as np
import pytest
import sklearn.metrics
from hypothesis import given, settings
from hypothesis import strategies as st

import yt8m_grain as yt
from yt8m_grain.analysis import ranking


def average_precision(scores, hits, positives):
    ranked = np.asarray(hits)[np.argsort(-np.asarray(scores), kind="stable")]
    return sum(ranked[: n + 1].mean() for n in np.flatnonzero(ranked)) / positives


def stream(metrics, size, place, *arrays):
    """Feeds batches of `size`, the last padded with rows whose predictions would matter."""
    for start in range(0, len(arrays[0]), size):
        parts = [array[start : start + size] for array in arrays]
        gap = [(0, size - len(parts[0])), (0, 0)]
        fills = np.nan, -1, 0
        metrics.update(*(place(np.pad(p, gap, constant_values=f)) for p, f in zip(parts, fills)))
    return metrics.compute()


def sharded(array):
    return jax.device_put(array, yt.data_parallel())


@pytest.mark.parametrize("place", [np.asarray, sharded])
def test_they_match_the_starter_code(real, place):
    with np.load(real / "metrics-case.npz") as case:
        logits, labels = case["predictions"], case["labels"].astype("f4")
        found = stream(yt.metrics.VideoMetrics(), 64, place, np.exp(logits), labels)
        for name in ("gap", "hit_at_one", "map"):
            assert found[name] == pytest.approx(case[name], abs=1e-5)
        # The starter code's PERR is of the scores above 0.
        clipped = stream(yt.metrics.VideoMetrics(120), 64, place, logits.clip(0), labels)
        assert clipped["perr"] == pytest.approx(case["perr"], abs=1e-5)


def test_logits_are_refused_and_their_sigmoid_is_taken():
    logits, labels = np.array([[-1.0, -3.0]]), np.array([[1.0, 0.0]])
    with pytest.raises(yt.DataError, match=r"logits.*sigmoid"):
        yt.metrics.VideoMetrics(2).update(logits, labels)
    metrics = yt.metrics.VideoMetrics(None)
    metrics.update(jax.nn.sigmoid(logits), labels)
    assert metrics.compute()["perr"] == 1


@pytest.mark.parametrize("kind", ["VideoMetrics", "ClassMetrics", "SegmentMetrics"])
def test_without_a_count_of_classes_the_first_batch_decides(kind):
    def arrays(width):
        return [np.eye(width)] * (3 if kind == "SegmentMetrics" else 2)

    metrics = getattr(yt.metrics, kind)(None)
    metrics.update(*arrays(3))
    assert metrics.compute()["per_class_ap"].tolist() == [1, 1, 1]
    with pytest.raises(yt.DataError, match=r"Give \[4, 3\]"):
        metrics.update(*arrays(4))


@settings(max_examples=15)
@given(seed=st.integers(0, 999), density=st.sampled_from([0.02, 0.3, 0.9]))
def test_video_metrics_follow_their_definitions_through_ties_and_zeros(seed, density):
    rng = np.random.default_rng(seed)
    scores = rng.integers(-3, 6, (37, 60)).clip(0).astype("f4") / 5
    labels = (rng.random(scores.shape) < density).astype("f4")
    found = stream(yt.metrics.VideoMetrics(60, top_k=7), 16, sharded, scores, labels)
    best = np.argsort(-scores, axis=1, kind="stable")
    top, hits = (np.take_along_axis(array, best, 1) for array in (scores, labels))
    counts = labels.sum(axis=1).astype(int)
    perr = [(h[:n] * (s[:n] > 0)).sum() / max(n, 1) for s, h, n in zip(top, hits, counts)]
    best, top, hits = best[:, :7], top[:, :7], hits[:, :7]
    per_class = [
        average_precision(top[best == c], hits[best == c], n) if n else np.nan
        for c, n in enumerate(labels.sum(axis=0))
    ]
    assert found["gap"] == pytest.approx(average_precision(top.ravel(), hits.ravel(), counts.sum()))
    assert found["hit_at_one"] == pytest.approx(hits[:, 0].mean())
    assert found["perr"] == pytest.approx(np.mean(perr))
    np.testing.assert_allclose(found["per_class_ap"], per_class, rtol=1e-5)
    assert found["map"] == pytest.approx(np.nanmean(per_class))
    assert found["classes_left_out"] == np.isnan(per_class).sum()


def test_top_k_may_be_one_and_no_less():
    scores = np.array([[0.9, 0.5, 0.1], [0.2, 0.3, 0.8]], "f4")
    labels = np.array([[0, 1, 0], [0, 0, 1]], "f4")
    found = stream(yt.metrics.VideoMetrics(3, top_k=1), 1, np.asarray, scores, labels)
    # The miss ranks first, so the only hit has a precision of 1/2, and there are two positives.
    assert found["gap"] == pytest.approx(0.25)
    with pytest.raises(yt.DataError, match="top_k is 0"):
        yt.metrics.VideoMetrics(3, top_k=0)


@pytest.mark.parametrize("top_n", [1, 50, 100_000])
def test_segments_are_cut_before_the_unrated_are_dropped(top_n):
    rng = np.random.default_rng(top_n)
    scores = rng.integers(-20, 200, (1500, 6)).astype("f4")
    weights = (rng.random(scores.shape) < [0.5, 0.5, 0.1, 0.1, 0.9, 0]).astype("f4")
    labels = weights * (rng.random(scores.shape) < 0.6).astype("f4")
    found = stream(yt.metrics.SegmentMetrics(6, top_n), 64, sharded, scores, labels, weights)
    expected = []
    for own, truth, rated in zip(scores.T[:5], labels.T, weights.T):
        kept = [row for row in np.argsort(-own, kind="stable")[:top_n] if rated[row]]
        expected.append(average_precision(own[kept], truth[kept], truth.sum()))
    assert found["map"] == pytest.approx(np.mean(expected))
    assert found["classes_left_out"] == 1


def test_only_the_top_classes_leave_the_devices(monkeypatch):
    fetched = []
    monkeypatch.setattr(ranking, "to_host", lambda a: fetched.append(a.size) or np.asarray(a))
    labels = sharded(np.eye(512, 3862, dtype="f4"))
    yt.metrics.VideoMetrics(3862).update(labels, labels)
    assert 0 < sum(fetched) < labels.size / 20


def test_a_video_costs_well_under_a_kilobyte():
    scores = np.random.default_rng(0).random((20_000, 40), np.float32)
    labels, metrics = (scores > 0.95).astype("f4"), yt.metrics.VideoMetrics(40)
    metrics.update(scores, labels)
    tracemalloc.start()
    try:
        for _ in range(9):
            metrics.update(scores, labels)
        metrics.compute()
        assert tracemalloc.get_traced_memory()[1] / 200_000 < 1e9 / 1.1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", [yt.metrics.VideoMetrics, yt.metrics.SegmentMetrics])
def test_what_cannot_be_scored_is_explained(kind):
    def update(metrics, predictions, labels):
        extra = [np.ones((2, 3))] if kind is yt.metrics.SegmentMetrics else []
        metrics.update(np.array(predictions), np.array(labels), *extra)
        return metrics

    with pytest.raises(yt.DataError, match="row 1 hold NaN"):
        update(kind(3), [[0, 0, 1], [0, np.nan, 1]], np.ones((2, 3)))
    with pytest.raises(yt.DataError, match="Test splits have no labels"):
        update(kind(3), np.ones((2, 3)), np.zeros((2, 3))).compute()
    with pytest.raises(yt.DataError, match=r"predictions has shape \[2, 4\]"):
        update(kind(3), np.ones((2, 4)), np.zeros((2, 3)))


@pytest.mark.parametrize("sharded", [False, True])
def test_class_metrics_match_scikit_learn_with_ties(sharded):
    rng = np.random.default_rng(0)
    labels = (rng.random((200, 40)) < 0.1).astype("f4")
    scores = np.round(rng.random(labels.shape) + labels / 3, 1).astype("f4")
    labels[:, 38], labels[:, 39], labels[195:] = 1, 0, -1
    metrics = yt.metrics.ClassMetrics(40)
    for pair in zip(np.split(scores, 5), np.split(labels, 5)):
        metrics.update(*(jax.device_put(pair, yt.data_parallel()) if sharded else pair))
    found, truth, scores = metrics.compute(), labels[:195], scores[:195]
    ap = sklearn.metrics.average_precision_score(truth[:, :39], scores[:, :39], average=None)
    auc = sklearn.metrics.roc_auc_score(truth[:, :38], scores[:, :38], average=None)
    np.testing.assert_allclose(found["per_class_ap"], [*ap, np.nan], atol=1e-9)
    np.testing.assert_allclose(found["per_class_auc"], [*auc, np.nan, np.nan], atol=1e-9)
    expected = ap.mean(), auc.mean(), 2**0.5 * float(jax.scipy.special.ndtri(auc.mean()))
    assert (found["map"], found["auc"], found["d_prime"]) == pytest.approx(expected, abs=1e-5)


def test_class_metrics_refuse_what_cannot_fit():
    with pytest.raises(yt.DataError, match=r"take 15448.0 GB"):
        yt.metrics.ClassMetrics(3862, rows=10**9)
