"""A run never loses its best model, and `best.json` describes the weights that it names."""

import json
import shutil
import signal

import pytest

from tests.train.test_run_folders import steps
from yt8m_grain import train
from yt8m_grain.train import evaluation

SCORES = {2: 0.1, 4: 0.9, 6: 0.5, 8: 0.7, 10: 0.8}


@pytest.fixture
def resume(config, tmp_path, monkeypatch):
    """Trains with made-up scores, and gives the best step. `stop_at` interrupts an evaluation."""
    score = evaluation.score

    def run(last, metric="gap", seed=0, stop_at=None, **held_out):
        def scoring(task, weights, step, *others):
            if step == stop_at:
                signal.raise_signal(signal.SIGTERM)
            scores = score(task, weights, step, *others)
            return scores and scores | {metric: SCORES[step]}

        monkeypatch.setattr(evaluation, "score", scoring)
        options = train.Options(
            steps=last, eval_every=2, keep=1, keep_best=metric, allow_data_changes=True
        )
        rows = {"max_frames": 2, "seed": seed, "accept": "overlap"}
        train.train(config(**rows), tmp_path, options, config(**rows, **held_out))
        return json.loads((tmp_path / "best.json").read_text())["step"]

    return run


def test_the_least_loss_is_the_best(resume):
    assert resume(6, "loss") == 2


def test_another_seed_goes_on_with_the_search(resume, tmp_path, capsys):
    assert (resume(4), resume(8, seed=1)) == (4, 4)
    assert steps(tmp_path) == ["4", "8"] and "starts again" not in capsys.readouterr().out


def test_other_classes_start_a_search_that_keeps_the_earlier_best(resume, tmp_path, capsys):
    assert (resume(4), resume(8, classes=range(30))) == (4, 8)
    assert capsys.readouterr().out.count("starts again. The earlier best, step 4, is kept") == 1
    assert resume(10) == 4  # These are the first rows again.
    assert steps(tmp_path) == ["10", "4", "8"]


def test_an_evaluation_that_was_stopped_is_made_up_for(resume, tmp_path):
    assert resume(8, stop_at=4) == 2 and steps(tmp_path) == ["2", "4"]
    assert resume(8) == 4 and steps(tmp_path) == ["4", "8"]


def test_a_best_step_that_was_moved_away_is_forgotten(resume, config, tmp_path):
    resume(4)
    shutil.rmtree(tmp_path / "checkpoints/4")
    train.train(config(max_frames=2), tmp_path, train.Options(steps=4))
    assert not (tmp_path / "best.json").exists()


def test_a_rerun_without_the_average_leaves_the_best_score_true(config, tmp_path):
    rows = config(max_frames=2, accept="overlap")
    for decay in (0.9, 0):
        train.train(rows, tmp_path, train.Options(steps=8, ema=decay, keep_best="loss"), rows)
    recorded = json.loads((tmp_path / "best.json").read_text())["value"]
    assert train.evaluate(rows, tmp_path, step="best")["loss"] == pytest.approx(recorded)


def test_another_metric_starts_a_search_of_its_own(resume, tmp_path):
    assert (resume(4), resume(8, "perr")) == (4, 8)  # The gap of step 4 is above every later perr.
    assert steps(tmp_path) == ["4", "8"]


def test_a_step_that_was_evaluated_is_not_evaluated_again(resume, capsys):
    assert resume(6) == 4
    assert "step 6" in capsys.readouterr().out
    resume(8, stop_at=6)  # This would stop a second evaluation of step 6, and with it the run.
    assert "finished and saved at step 8" in capsys.readouterr().out
