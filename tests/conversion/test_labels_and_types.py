"""Labels, ranges and types come out as they went in."""

import os

import jax
import numpy as np
import pytest

import yt8m_grain as yt
from tests import records, reference
from yt8m_grain import transforms as t
from yt8m_grain.tables import npy

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def labels_of(dataset):
    return [dataset.labels(n).tolist() for n in range(len(dataset))]


def written(tmp_path, labels, key="labels", **options):
    examples = [{"id": n, key: given, "x": [1.0]} for n, given in enumerate(labels)]
    return labels_of(yt.write(examples, tmp_path, overwrite=True, **options))


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ([[0, 0, 1, 0], [1, 0, 0, 1], [0, 0, 0, 0]], [[2], [0, 3], []]),
        (np.eye(3, dtype="f4"), [[0], [1], [2]]),
        ([[True, False], [False, True]], [[0], [1]]),
        ([[0, 1], [0, 0]], [[1], []]),
        ([[0, 1], [2], {1}, 3.0], [[0, 1], [2], [1], [3]]),
    ],
)
@pytest.mark.parametrize("key", ["labels", "label"])
def test_labels_are_what_was_meant(tmp_path, given, meant, key):
    assert written(tmp_path, given, key) == meant


@pytest.mark.parametrize("label", [1.5, -1, 2.0**60, float("nan")])
def test_a_label_that_is_no_class_index_is_refused(tmp_path, label):
    with pytest.raises(yt.DataError, match="class indices from 0"):
        written(tmp_path, [[3], [2.0, label]])


def test_labels_that_are_in_doubt_are_refused_until_their_form_is_given(tmp_path):
    with pytest.raises(yt.DataError, match="--label-form multi_hot or --label-form indices"):
        written(tmp_path, [[0, 1], [1, 0]])
    assert written(tmp_path, [[0, 1], [1, 0]], label_form="multi_hot") == [[1], [0]]
    assert written(tmp_path, [[0, 0, 1]], label_form="indices") == [[0, 0, 1]]
    with pytest.raises(yt.DataError, match=r"No video has labels, but there is a field 'label'"):
        written(tmp_path, ["cat"], "label")
    with pytest.raises(yt.DataError, match=r"example 20 .* the others are multi-hot"):
        written(tmp_path, [[0, 0, 1]] * 20 + [[5]])


def test_one_odd_first_example_does_not_decide_the_rest(tmp_path):
    def examples():
        yield {"id": "odd", "x": np.ones((2, 5))}
        reused = np.zeros((2, 4))
        for n in range(99):
            reused[:] = n
            yield {"id": n, "x": reused}

    with pytest.raises(yt.DataError, match=r"example 0 \(id 'odd'\)"):
        yt.write(examples(), tmp_path)
    with pytest.warns(UserWarning, match="Left out example 0"):
        dataset = yt.write(examples(), tmp_path, skip_bad=True)
    assert [video["x"][0, 0] for video in dataset] == list(range(99))


@pytest.fixture
def ranged(tmp_path):
    examples = [
        {"id": n, "x": np.full((n + 1, 3), 8.0), "y": np.full((3, 2), -40.0)} for n in range(3)
    ]
    return yt.write(examples, tmp_path / "ranged", quantize={"x": (0, 9), "y": (-50, 0)})


@pytest.mark.parametrize("names", ["x", "y,x"])
def test_codes_keep_their_range_through_dequantize_and_write(ranged, tmp_path, names):
    def config(dataset=ranged, **settings):
        return yt.DataConfig(dataset, 8, feature_names=names, max_frames=4, **settings)

    (expected,) = yt.load(config())
    assert abs(expected["video_matrix"][0, 0, -1] - 8) < 0.03
    (codes,) = yt.load(config(dtype="uint8"))
    reference.assert_same(t.Dequantize().map(codes), expected, 1e-5)
    (codes,) = yt.load(config(dtype="uint8"), yt.data_parallel())
    reference.assert_same(jax.jit(t.Dequantize().map)(codes), expected, 1e-5)
    for number, examples in enumerate([ranged, (video | {"x": video["x"][:]} for video in ranged)]):
        reference.assert_same(
            next(iter(yt.load(config(yt.write(examples, tmp_path / str(number)))))), expected
        )
    with pytest.raises(yt.DataError, match="Put Dequantize before it"):
        t.L2Normalize().map(codes)


def test_timestamps_are_not_dequantized(tmp_path):
    small, large = np.arange(3)[:, None] * 1000, np.arange(3)[:, None] + 1_700_000_000_001
    dataset = yt.write(
        [{"id": 1, "x": np.ones((3, 1), "f4"), "small": small, "large": large}], tmp_path
    )

    def first(**settings):
        return next(iter(yt.load(yt.DataConfig(dataset, 1, max_frames=3, **settings))))

    assert first(feature_names="x,small")["video_matrix"][0].tolist() == [
        [1, 0],
        [1, 1000],
        [1, 2000],
    ]
    assert (
        first(feature_names="large", concat_features=False)["large"][0].tolist() == large.tolist()
    )
    with pytest.raises(yt.DataError, match=r"float32 would change"):
        first(feature_names="large")


def joined(tmp_path, values):
    np.save(tmp_path / "ids.npy", [b"v%03d" % n for n in range(37)])
    np.save(tmp_path / "values.npy", values)
    return {"joins": {"extra": (tmp_path / "ids.npy", tmp_path / "values.npy")}, "max_frames": 1}


def test_a_number_that_jax_would_cut_short_is_an_error(config, tmp_path):
    def first(value, transforms=()):
        made = config(**joined(tmp_path, np.full(37, value)))
        return next(iter(yt.load(made, yt.data_parallel(), transforms)))

    assert first(2**31 - 1)["extra"][0] == 2**31 - 1
    with pytest.raises(yt.DataError, match=r"'extra'.* 1700000000000.* int32"):
        first(1_700_000_000_000)
    with pytest.raises(yt.DataError, match=r"'mine'.* int32"):
        first(0, [t.PerRow(lambda row, seed: {"mine": -(2**40)})])
    with pytest.raises(yt.DataError, match=r"does not fit in the float32"):
        first(1_700_000_001.5)


@pytest.mark.parametrize("values", [[1, 0.5], [True, 3], [np.uint8(1), 300], [np.float32(1), 0.5]])
def test_per_row_holds_the_values_of_every_row(config, values):
    remaining = iter(values)
    made = config(global_batch_size=2, include_ids="v001,v002")
    (batch,) = yt.load(made, transforms=[t.PerRow(lambda row, seed: {"x": next(remaining)})])
    assert batch["x"].tolist() == values


@pytest.mark.parametrize("is_large", [False, True])
def test_a_join_that_is_saved_again_never_gives_other_values(
    config, tmp_path, monkeypatch, is_large
):
    monkeypatch.setattr(npy, "_IN_MEMORY_BYTES", 0 if is_large else 2**20)
    batches = iter(yt.load(config(prefetch_bytes=0, **joined(tmp_path, np.arange(37.0)))))
    assert next(batches)["extra"].tolist() == list(range(8))
    joined(tmp_path, np.arange(37.0)[::-1])
    os.utime(tmp_path / "values.npy", (1, 1))
    if is_large:
        with pytest.raises(yt.DataError, match="was changed after loading began"):
            next(batches)
    else:
        assert next(batches)["extra"].tolist() == list(range(8, 16))


def test_a_submission_tells_small_scores_apart(tmp_path):
    with yt.submission.VideoWriter(tmp_path / "s.csv", classes=range(3)) as writer:
        writer.update({"video_ids": [b"a"]}, np.float32([[1.23456e-9, 0.5, 2e-8]]))
    assert (tmp_path / "s.csv").read_text().endswith("a,1 0.5 2 2e-08 0 1.23456e-09\n")


def test_stats_names_the_chosen_classes(stored, videos, command, tmp_path):
    (tmp_path / "v.csv").write_text("Index,Name\n23,Cat\n")
    words = "classes=23", f"vocabulary={tmp_path}/v.csv", f"num_classes={records.CLASSES}"
    count = sum(23 in video["labels"] for video in videos)
    assert f"label 23 (Cat): {count} rows" in command("stats", stored, *words).out
