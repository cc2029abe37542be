"""Grain's chain, threads, prefetch and the reuse of buffers."""

import gc
import itertools
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grain
import jax
import numpy as np
import pytest
from grain._src.python.dataset.dataset import get_execution_summary

import yt8m_grain as yt
from tests import programs, records, reference
from yt8m_grain.loading import chain, prefetch


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("grain-prefetch")}


class Calling(grain.transforms.Map):
    def __init__(self, function):
        self.function = function

    def map(self, batch):
        self.function(batch)
        return batch


@pytest.mark.parametrize(
    ("workers", "sharded"),
    [
        ({"num_workers": 1, "prefetch_bytes": 0}, False),
        ({"num_workers": 5}, False),
        ({"num_workers": 5}, True),
    ],
)
def test_workers_change_no_value_and_a_kept_batch_never_changes(config, workers, sharded):
    # Large enough for pooled buffers, which only a view or one device's shard then keeps alive.
    settings = {"is_training": True, "global_batch_size": 16, "include_video_id": True}
    plain = itertools.islice(yt.load(config(**settings)), 80)
    expected = [jax.tree.map(np.copy, batch) for batch in plain]
    batches = iter(yt.load(config(**settings, **workers), yt.data_parallel() if sharded else None))
    kept = {}
    for step, batch in zip(range(80), batches):
        reference.assert_same(batch, expected[step])
        matrix = batch["video_matrix"]
        if step % 4:
            kept[step] = matrix.addressable_shards[1].data if sharded else matrix[2:4]
    assert batches.get_state()["position"] == 80 * 16
    batches.close()
    for step, part in kept.items():
        np.testing.assert_array_equal(part, expected[step]["video_matrix"][2:4])


def test_prefetch_is_bounded_in_bytes(config):
    size = sum(array.nbytes for array in next(iter(yt.load(config()))).values())
    made = []
    settings = config(is_training=True, num_workers=8, prefetch_bytes=3 * size + 1)
    batches = iter(yt.load(settings, transforms=[Calling(made.append)]))
    assert made == []
    next(batches)
    programs.wait_until(lambda: len(made) >= 4)
    time.sleep(0.2)
    assert len(made) == 4


def test_dropping_an_iterator_stops_its_threads(config):
    before = our_threads()
    batches = iter(yt.load(config(is_training=True)))
    next(batches)
    assert our_threads() - before
    gc.disable()
    try:
        del batches
        programs.wait_until(lambda: not our_threads() - before, 30)
    finally:
        gc.enable()


def test_an_error_in_a_thread_reaches_the_caller_at_its_own_step(config):
    def fail(batch):
        if b"v020" in batch["video_ids"]:
            raise KeyError("mine")

    batches = iter(yt.load(config(include_video_id=True), transforms=[Calling(fail)]))
    next(batches), next(batches)
    with pytest.raises(KeyError, match="mine"):
        next(batches)
    assert batches.get_state()["position"] == 16


def test_a_batch_larger_than_the_usual_prefetch_is_still_made_ahead(config, monkeypatch):
    monkeypatch.setattr(prefetch, "_USUAL_PREFETCH_BYTES", 1000)
    made = []
    batches = iter(yt.load(config(is_training=True), transforms=[Calling(made.append)]))
    next(batches)
    programs.wait_until(lambda: len(made) == 2, 30)


@pytest.mark.parametrize("settings", [{}, {"prefetch_bytes": 2**30}])
def test_start_prefetch_starts_the_work_through_a_map(config, fetched, settings):
    batches = iter(yt.load(config(**settings)).map(len))
    batches.start_prefetch()
    programs.wait_until(lambda: sum(len(numbers) for _, numbers in fetched) >= 16, 30)
    assert list(batches) == [3] * 5


def test_grains_execution_summary_names_every_stage(config):
    timed = grain.experimental.DatasetOptions(
        execution_tracking_mode=grain.experimental.ExecutionTrackingMode.STAGE_TIMING
    )
    loaded = yt.load(config(num_sample_frames=2), yt.data_parallel(), [Calling(len)])
    list(batches := iter(grain.experimental.WithOptionsIterDataset(loaded, timed)))
    names = " ".join(node.name for node in get_execution_summary(batches).nodes.values())
    stages = "OrderRows WholeVideos SampleFrames AddLabels ReadFrames Dequantize Calling Placement"
    assert [stage for stage in stages.split() if f"={stage})" not in names] == []
    assert "PrefetchDatasetIterator" in names


def test_grains_slicing_says_what_to_use(config):
    with pytest.raises(yt.DataError, match="Set num_workers"):
        yt.load(config()).mp_prefetch(grain.MultiprocessingOptions(2))
    with pytest.raises(yt.DataError, match="Set num_workers"):
        yt.load(config()).set_slice(slice(0, None, 2))


def test_two_threads_on_one_iterator_get_each_batch_once(config):
    made = config(global_batch_size=1, num_epochs=20, max_frames=1, include_video_id=True)
    batches = iter(yt.load(made))
    with ThreadPoolExecutor(4) as pool:
        shares = pool.map(lambda _: [b["video_ids"].item() for b in batches], range(4))
    assert sorted(itertools.chain(*shares)) == sorted([b"v%03d" % n for n in range(37)] * 20)


def test_a_forked_child_makes_its_own_iterator_and_is_refused_its_parents(stored):
    program = f"""
import os, signal, yt8m_grain as yt
config = yt.DataConfig({stored!r}, 8, is_training=True, num_workers=8, max_quantized_value=2)
loaded = yt.load(config)
batches = iter(loaded)
batches.start_prefetch()
for _ in range(5):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            next(batches)
        except RuntimeError as error:
            os._exit(len(next(iter(loaded))["labels"]) + ("forked" not in str(error)))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 8
    next(batches)
"""
    programs.run("-c", program)


def test_a_batch_that_cannot_fit_is_refused(config, stored):
    with pytest.raises(yt.DataError, match="num_classes is 50000000, over the limit"):
        yt.load(config(num_classes=50_000_000))
    program = f"""
import yt8m_grain as yt
for frames in (10**7, 4_500_000):  # The second fits only if nothing else is in memory.
    try:
        settings = dict(max_frames=frames, num_workers=1, max_quantized_value=2)
        next(iter(yt.load(yt.DataConfig({stored!r}, 8, **settings))))
    except yt.DataError as error:
        print(error)
"""
    first, second = programs.run("-c", program, limit="-v 4000000").splitlines()
    assert "this process may have 4.1" in first and "no memory left for a batch" in second


def test_a_script_needs_no_main_guard_and_imports_no_framework(stored, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"""
import sys, jax, yt8m_grain as yt
jax.numpy.ones(3).sum()
config = yt.DataConfig({stored!r}, 8, is_training=True, num_workers=1, max_quantized_value=2)
print(next(iter(yt.load(config, yt.data_parallel())))["video_matrix"].shape)
print(sorted({{"tensorflow", "apache_beam", "flax"}} & sys.modules.keys()))
""")
    assert programs.run(script, EPATH_USE_TF="1").splitlines() == ["(8, 330, 24)", "[]"]


@pytest.mark.parametrize("settings", [{"num_sample_frames": 3}, {"segment_labels": True}])
def test_planning_and_making_several_steps_at_once_changes_no_batch(config, monkeypatch, settings):
    made = config(shuffle=True, num_epochs=9, include_video_id=True, **settings)
    with monkeypatch.context() as patch:
        patch.setattr(chain, "_MOST_STEPS", 1)
        patch.setattr(prefetch, "_MOST_BUNDLED", 1)
        expected = list(yt.load(made))
    monkeypatch.setattr(chain, "_MOST_STEPS", 7)
    monkeypatch.setattr(prefetch, "_MOST_BUNDLED", 3)
    for found, batch in zip(yt.load(made), expected, strict=True):
        reference.assert_same(found, batch)


def test_damage_reaches_the_caller_at_its_own_step_of_a_bundle(stored, config, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "data")
    records.flip(next(copy.glob("videos-00002*")), 300)  # The first record there is video 19.
    batches = iter(yt.load(config(input_path=copy)))
    next(batches), next(batches)
    with pytest.raises(yt.DataError, match="videos-00002"):
        next(batches)
    assert batches.get_state()["position"] == 16
