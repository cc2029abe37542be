"""Batches under shardings of every shape, in one process."""

import contextlib
import threading

import grain
import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import yt8m_grain as yt
from tests import reference
from yt8m_grain.loading import prefetch
from yt8m_grain.loading.device_program import DeviceProgram


@pytest.mark.parametrize("dequantize_on", ["host", "device"])
@pytest.mark.parametrize(
    "spec", [P(), P(None), P("data"), P("model"), P(("model", "data")), P("data", None, "model")]
)
def test_any_named_sharding_holds_the_global_batch(config, spec, dequantize_on):
    devices = np.array(jax.devices())[[5, 0, 3, 6, 1, 7, 2, 4]].reshape(4, 2)
    sharding = NamedSharding(jax.sharding.Mesh(devices, ("data", "model")), spec)
    made = config(global_batch_size=16, max_frames=6, dequantize_on=dequantize_on)
    for batch, expected in zip(yt.load(made, sharding), yt.load(made), strict=True):
        assert batch["video_matrix"].sharding == sharding
        for key, array in batch.items():
            for shard in array.addressable_shards:
                np.testing.assert_allclose(shard.data, expected[key][shard.index], atol=1e-6)


@pytest.mark.parametrize("dequantize_on", ["host", "device"])
@pytest.mark.parametrize("is_set", [False, True])
def test_explicit_meshes_load_and_score(config, dequantize_on, is_set):
    mesh = jax.make_mesh((4, 2), ("data", "model"), (AxisType.Explicit,) * 2)
    made = config(max_frames=3, dequantize_on=dequantize_on)
    metrics = yt.metrics.VideoMetrics(made.num_classes)
    with jax.set_mesh(mesh) if is_set else contextlib.nullcontext():
        batches = yt.load(made, NamedSharding(mesh, P("data")))
        assert batches.element_spec["labels"].sharding.mesh == mesh
        for batch in batches:
            metrics.update(batch["labels"], batch["labels"])
        reference.assert_same(yt.collect(batches), yt.collect(yt.load(made)), 1e-6)
    assert metrics.compute()["gap"] == 1


def test_data_parallel_splits_the_batch_over_all_devices(config):
    batch = next(iter(yt.load(config(global_batch_size=16), yt.data_parallel())))
    for array in batch.values():
        assert array.sharding.spec == P("data")
        assert [len(shard.data) for shard in array.addressable_shards] == [2] * 8


@pytest.mark.parametrize("dequantize_on", ["host", "device"])
@pytest.mark.parametrize("spec", [P("data"), P("data", None, "model")])
def test_pinned_memory_strict_ranks_and_a_transfer_guard(config, dequantize_on, spec):
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(4, 2), ("data", "model"))
    sharding = NamedSharding(mesh, spec, memory_kind="pinned_host")
    made = config(segment_labels=True, input_per_feature_l2_norm=True, dequantize_on=dequantize_on)
    transforms = [yt.transforms.Standardize(yt.statistics.compute(made))]
    strict = {"jax_numpy_rank_promotion": "raise", "jax_transfer_guard": "disallow_explicit"}
    try:
        for name, value in strict.items():
            jax.config.update(name, value)
        batch = next(iter(yt.load(made, sharding, transforms)))
    finally:
        for name in strict:
            jax.config.update(name, "allow")
    assert {array.sharding.memory_kind for array in batch.values()} == {"pinned_host"}
    reference.assert_same(batch, next(iter(yt.load(made, None, transforms))), 1e-5)


def two_axes():
    return jax.sharding.Mesh(np.array(jax.devices()).reshape(4, 2), ("data", "sequence"))


def assert_shards_hold(batch, expected):
    for key, array in batch.items():
        for shard in array.addressable_shards:
            np.testing.assert_allclose(shard.data, expected[key][shard.index], atol=1e-6)


@pytest.mark.parametrize("dequantize_on", ["host", "device"])
def test_further_axes_apply_only_to_arrays_that_have_the_time_axis(config, dequantize_on):
    made = config(max_frames=6, include_frame_numbers=True, dequantize_on=dequantize_on)
    batch = next(iter(yt.load(made, NamedSharding(two_axes(), P("data", "sequence")))))
    specs = {key: array.sharding.spec for key, array in batch.items()}
    assert specs["video_matrix"] == specs["frame_numbers"] == P("data", "sequence")
    assert specs["labels"] == specs["num_frames"] == P("data")
    assert_shards_hold(batch, next(iter(yt.load(made))))


@pytest.mark.parametrize("dequantize_on", ["host", "device"])
def test_a_dict_gives_each_key_its_own_sharding(config, dequantize_on):
    made = config(max_frames=5, dequantize_on=dequantize_on)
    by_class = NamedSharding(two_axes(), P("data", "sequence"))
    batch = next(iter(yt.load(made, {"labels": by_class})))
    assert batch["labels"].sharding == by_class and batch["video_matrix"].sharding.spec == P("data")
    assert_shards_hold(batch, next(iter(yt.load(made))))
    for shardings, message in [
        ({"label": by_class}, "There is a sharding for 'label'"),
        ({"video_matrix": by_class}, "5 does not divide over the 2 devices"),
        ({"labels": by_class, "video_matrix": yt.data_parallel()}, "The shardings differ"),
    ]:
        with pytest.raises(yt.DataError, match=message):
            next(iter(yt.load(made, shardings)))


@pytest.mark.parametrize("buckets", [None, [10, 40]])
def test_load_compiles_and_next_launches_one_program(config, monkeypatch, buckets):
    traced, launched, launch = [], [], DeviceProgram.launch

    class Noting(grain.transforms.Map):
        phase = yt.transforms.Phase.HOST_OR_DEVICE

        def map(self, batch):
            traced.append(batch["video_matrix"].shape[1])
            return batch

    def noting(self, staged):
        launched.append((threading.current_thread(), staged["video_matrix"].dtype.name))
        return launch(self, staged)

    made = config(is_training=True, dequantize_on="device", length_buckets=buckets)
    batches = iter(yt.load(made, yt.data_parallel(), [Noting()]))
    assert traced == [*(buckets or ()), 300]
    monkeypatch.setattr(DeviceProgram, "launch", noting)
    with jax.set_mesh(two_axes()):
        for _ in range(20):
            next(batches)
    assert launched == [(threading.current_thread(), "uint8")] * 20
    assert traced == [*(buckets or ()), 300]


def test_dense_labels_are_made_without_a_scatter(stored):
    dataset = yt.Dataset(stored)
    rows = yt.transforms.ExplodeSegments(dataset).map(yt.transforms.OrderRows(9).map(np.arange(8)))
    sparse = {"labels": yt.transforms.AddLabels(dataset, ratings=True).map(rows)["labels"]}
    assert "scatter" not in str(jax.make_jaxpr(yt.transforms.MultiHot(50).map)(sparse))


@pytest.mark.parametrize(("budget", "ahead"), [(None, 3), (40_000, 5)])
def test_the_budget_is_for_the_codes_on_each_device(config, monkeypatch, budget, ahead):
    """A device holds 7,200 bytes of codes for a batch, whose floats take 230,400 on all eight."""
    monkeypatch.setattr(prefetch, "_USUAL_PREFETCH_BYTES", 100)
    made = config(dequantize_on="device", num_workers=8, prefetch_bytes=budget)
    assert yt.load(made, yt.data_parallel()).supply.maker(0, may_bundle=False).ahead.depth == ahead
