"""The two competition files."""

import csv
import re

import numpy as np
import pytest

import yt8m_grain as yt
from yt8m_grain.submission import SegmentWriter, VideoWriter


def test_the_video_file_has_real_rows_best_first_with_original_classes(tmp_path):
    ids = np.array([[b"-ab"], ['a,"é"'.encode()], [b""]], object)
    predictions = np.array([[0.25, 0.5, 0.25], [0.1, 0.2, 0.3], [np.nan] * 3])
    with VideoWriter(tmp_path / "new/s.csv", top_k=2, classes=[7, 30, 9]) as writer:
        writer.update({"video_ids": ids}, predictions)
        assert not (tmp_path / "new/s.csv").exists()
    assert (tmp_path / "new/s.csv").read_text() == (
        'VideoId,LabelConfidencePairs\n-ab,30 0.5 7 0.25\n"a,""é""",9 0.3 30 0.2\n'
    )


def test_the_segment_file_keeps_each_classs_best_and_ties_go_to_the_earlier_row(config, tmp_path):
    batches = yt.load(config(window_stride=5, include_video_id=True, global_batch_size=96))
    rows = yt.collect(batches)
    scores = np.random.default_rng(0).integers(0, 40, (len(rows["labels"]) + 96, 2)).astype("f4")
    with SegmentWriter(tmp_path / "s.csv", top_n=30, classes=[12, 3]) as writer:
        for step, batch in enumerate(batches):
            writer.update(batch, scores[step * 96 :][:96])
    names = [f"{i.decode()}:{s}" for i, s in zip(rows["video_ids"], rows["segment_start_times"])]
    best = np.argsort(-scores[: len(names)], axis=0, kind="stable")[:30].T
    expected = [[c, " ".join(names[row] for row in own)] for c, own in zip(["12", "3"], best)]
    with open(tmp_path / "s.csv") as file:
        assert list(csv.reader(file)) == [["Class", "Segments"], *expected]


@pytest.mark.parametrize("kind", [VideoWriter, SegmentWriter])
def test_a_failure_leaves_the_earlier_file_as_it_was(tmp_path, kind):
    (tmp_path / "s.csv").write_text("earlier")
    batch = {"video_ids": np.array([b"a"]), "segment_start_times": np.array([0])}
    with pytest.raises(yt.DataError, match="NaN"), kind(tmp_path / "s.csv", 3, range(3)) as writer:
        writer.update(batch, np.ones((1, 3)))
        writer.update(batch, np.full((1, 3), np.nan))
    with pytest.raises(yt.DataError, match="include_video_id"), kind(tmp_path / "s.csv") as writer:
        writer.update({}, np.ones((1, 3)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_path_that_cannot_be_written_fails_before_the_first_batch(tmp_path):
    with pytest.raises(yt.DataError, match="cannot be written"):
        VideoWriter(tmp_path).__enter__()


@pytest.mark.parametrize("kind", [VideoWriter, SegmentWriter])
def test_a_width_that_is_no_releases_needs_its_classes(config, tmp_path, kind):
    path = tmp_path / "s.csv"
    loader = yt.load(config(classes=[7, 9], segment_labels=True, include_video_id=True))
    batch = next(iter(loader))
    with pytest.raises(yt.DataError, match=r"classes=loader\.classes"), kind(path) as writer:
        writer.update(batch, np.ones((8, 2)))
    with kind(path, classes=loader.classes) as writer:
        writer.update(batch, np.ones((8, 2)))
    assert re.search(r"\n9,|,7 1 9 1\n", path.read_text())
    with kind(path) as writer:
        writer.update(batch, np.ones((8, 527)))
