"""`load`: the pipeline, from a position in the stream to a batch on the devices."""

import importlib
from collections.abc import Iterable

from grain.sharding import ShardOptions
from jax.sharding import NamedSharding

from yt8m_grain.config.data_config import DataConfig
from yt8m_grain.errors import DataError
from yt8m_grain.loading import hosts, stages
from yt8m_grain.loading.chain import Chain, steps_per_block
from yt8m_grain.loading.pipeline import Pipeline
from yt8m_grain.loading.placement import Placement
from yt8m_grain.loading.read_plan import plan_reads
from yt8m_grain.loading.settle import Settled, settle
from yt8m_grain.loading.stream import Positions
from yt8m_grain.runtime import machine, mappings
from yt8m_grain.transforms import AddIds, Phase
from yt8m_grain.transforms.plan import ID_KEYS
from yt8m_grain.transforms.user import GrainTransform, UserTransform


def load(
    config: DataConfig,
    sharding: NamedSharding | ShardOptions | None = None,
    transforms: Iterable[GrainTransform] = (),
) -> Pipeline:
    """Makes the batches of a config.

    Args:
        config: What to load.
        sharding: How each batch is split over the devices. Each host reads only the rows that its
            own devices hold. If it spans hosts, each must call `load`, which checks that they
            agree. With None, each batch is the whole global batch, in NumPy. With
            `grain.sharding.ShardOptions(rank, count)`, it is that rank's consecutive part, in
            NumPy, and no JAX backend is started.
        transforms: Grain `Map`s and `RandomMap`s. Each gets the host's rows in NumPy, with their
            final values, unless it declares another `transforms.Phase`.

    Returns:
        A `grain.IterDataset` with `rows_per_epoch`, `steps_per_epoch`, `classes` and
        `element_spec`. Its iterators have `get_state`, `set_state`, `start_prefetch` and `close`.
        A batch is a dict with `video_matrix` `[B, T, D]`, `labels` `[B, classes]` and `num_frames`
        `[B, 1]`, where `B` is `global_batch_size`. Except in training, padding rows fill the last
        batch: see `real_rows`.

    Example:
        >>> config = yt.DataConfig("data/train", 8, is_training=True, num_sample_frames=30)
        >>> batches = iter(yt.load(config, yt.data_parallel()))
        >>> next(batches)["video_matrix"].shape
        (8, 30, 1152)
        >>> batches.get_state()["position"]
        8
    """
    if not isinstance(sharding, NamedSharding | ShardOptions | None):
        raise DataError(
            f"sharding is {sharding!r}. Give a NamedSharding, such as data_parallel(), or "
            "grain.sharding.ShardOptions(rank, count)."
        )
    added = [UserTransform(transform, place) for place, transform in enumerate(transforms)]
    settled = settle(config)
    _start_compiling(settled)

    values = [*stages.values(settled), *(t for t in added if t.phase is not Phase.PLAN)]
    placement, on_device = None, False
    rows = None
    ways = 1
    cores = machine.usable_cores()
    if isinstance(sharding, ShardOptions):
        rows = hosts.rows_of(sharding, config.global_batch_size)
        ways = sharding.shard_count
        cores = hosts.cores_of(sharding)
    elif sharding is not None:
        on_device = _computes_on_device(config, sharding, added)
        id_keys = [key for key in ID_KEYS if key not in (config.side_features or ())]
        jitted = values if on_device else []
        placement = Placement(sharding, config.global_batch_size, jitted, id_keys)
        rows, ways = placement.rows, placement.ways
    positions = Positions(settled.stream, rows)
    readers = plan_reads(settled, positions, ways)
    planning = [*stages.identify(settled), *stages.plan(settled)]
    chain = Chain(
        positions,
        planning,
        steps_per_block(positions.count, settled.length, planning),
        stages=[
            *stages.joins(settled),
            *(t for t in added if t.phase is Phase.PLAN),
            *stages.read(settled, readers),
            *([] if on_device else values),
        ],
        placement=placement,
        identify=[*stages.identify(settled), AddIds(settled.dataset)] if placement else [],
    )
    pipeline = Pipeline(settled, chain, readers, has_user_transforms=bool(added), cores=cores)
    if isinstance(sharding, NamedSharding) and not sharding.is_fully_addressable:
        hosts.check_same(pipeline.description(), hosts.SAME_CONFIG, sharding.mesh.devices.ravel())
    return pipeline


def _computes_on_device(
    config: DataConfig, sharding: NamedSharding, added: list[UserTransform]
) -> bool:
    # A transform of the host phase is promised final values, so it keeps that work on the host.
    if config.dequantize_on == "host" or any(t.phase is Phase.HOST for t in added):
        return False
    return config.dequantize_on == "device" or sharding.mesh.devices.flat[0].platform != "cpu"


def _start_compiling(settled: Settled) -> None:
    """Imports the kernels. In a thread, a child forked during the import would hang on it."""
    from yt8m_grain.loading.kernels import KERNELS
    from yt8m_grain.runtime.jit.compiling import compile_beside

    if mappings.are_allowed():
        importlib.import_module("yt8m_grain.runtime.jit.bus_errors")
    if settled.stored_names:
        compile_beside(KERNELS)
