"""This host's rows of a global batch, and how they get onto its devices."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding

from yt8m_grain.errors import DataError, warn
from yt8m_grain.loading import stages
from yt8m_grain.transforms.plan import Batch, Transform
from yt8m_grain.transforms.values import changed_by_float32

NO_PROCESSES = (
    "Grain's worker processes cannot slice or share the batches of `load`, which already uses "
    "every core. Set num_workers in the config, pass your own work in `transforms`, and pass a "
    "`sharding` to split the batches over hosts."
)


def data_parallel() -> NamedSharding:
    """Makes the usual `sharding` for `load`.

    Returns:
        The sharding that splits the batch over all devices of all hosts, on the mesh axis "data".

    Example:
        >>> yt.data_parallel().mesh.axis_names
        ('data',)
    """
    return NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data"))


def _ways(mesh: Any, axes: Any) -> int:
    """Into how many parts an entry of a PartitionSpec splits its dimension."""
    names = () if axes is None else axes if isinstance(axes, tuple) else (axes,)
    return math.prod(mesh.shape[name] for name in names)


def by_rows(sharding: NamedSharding) -> NamedSharding:
    """`sharding`, for the batch axis alone."""
    return sharding.update(spec=PartitionSpec(*sharding.spec[:1]))


class Placement(Transform):
    """Places batches under `sharding`, after running `on_device` on each device's rows."""

    def __init__(
        self,
        sharding: NamedSharding,
        batch_size: int,
        on_device: Sequence[stages.Stage],
        id_keys: Sequence[str],
    ) -> None:
        self.id_keys = id_keys
        ways = _ways(sharding.mesh, sharding.spec[0] if sharding.spec else None)
        if batch_size % ways:
            larger = -(-batch_size // ways) * ways
            raise DataError(
                f"global_batch_size is {batch_size}, which does not divide over the {ways} devices "
                f"that split the batch. Use a multiple of {ways}, such as {larger}."
            )
        self._sharding, self._batch_size, self.ways = sharding, batch_size, ways
        held = by_rows(sharding).addressable_devices_indices_map((batch_size,))
        starts = {device: index[0].start or 0 for device, index in held.items() if index}
        distinct = sorted(set(starts.values()))
        share = batch_size // ways
        self.rows = (np.array(distinct)[:, None] + np.arange(share)).ravel()
        # This host's rows of each part of the global batch, by the part's first row.
        self._parts = {start: slice(n * share, (n + 1) * share) for n, start in enumerate(distinct)}
        self._local_rows = {device: self._parts[start] for device, start in starts.items()}
        # The jitted stages run in the devices' own memory, whatever memory the batch ends up in.
        self._targets = [SingleDeviceSharding(device) for device in starts]
        self._fitted = functools.cache(functools.partial(_fitted, sharding))
        self._has_checked_matrix = False
        self.staged_bytes = 0  # What the jitted stages were last given.
        # One program per device, not one for the mesh: prefetching threads launch programs in any
        # order, and hosts must launch those that span them in the same order.
        self._compute: Callable[[Batch], Batch] | None = None
        if on_device:
            self._compute = jax.jit(functools.partial(stages.run, tuple(on_device)))

    def __reduce__(self) -> NoReturn:
        raise DataError(NO_PROCESSES)

    def map(self, batch: Batch) -> Batch:
        """Places this host's rows on its devices. Ids and strings stay on the host."""
        arrays = {}
        for key, value in batch.items():
            if key not in self.id_keys:
                for leaf in [value] if isinstance(value, np.ndarray) else jax.tree.leaves(value):
                    self._check(key, np.asarray(leaf))
                if getattr(value, "dtype", np.dtype(int)).kind not in "OSU":
                    arrays[key] = value
        # These transfers are what the user asked for, whatever guard is set against others.
        with jax.transfer_guard("allow"):
            if not self._compute:
                placed = {key: self._place(value) for key, value in arrays.items()}
            else:
                shares = [_rows_of(arrays, rows) for rows in self._local_rows.values()]
                shares = jax.device_put(shares, self._targets)
                self.staged_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(shares))
                placed = jax.tree.map(self._assemble, *map(self._compute, shares))
        if "video_matrix" in placed:
            self._check_matrix(np.shape(placed["video_matrix"]))
        return placed | {key: value for key, value in batch.items() if key not in arrays}

    def _check_matrix(self, shape: tuple[int, ...]) -> None:
        """Warns once if `video_matrix` is not split as asked, since an axis does not divide."""
        if self._has_checked_matrix:
            return
        self._has_checked_matrix = True
        for axes, size in zip(self._sharding.spec, shape):
            ways = _ways(self._sharding.mesh, axes)
            if size % ways:
                warn(
                    f"video_matrix has the shape {shape}, and {size} does not divide over the "
                    f"{ways} devices of the mesh axis {axes!r}. So each of them holds all of that "
                    f"dimension. Make it a multiple of {ways}, or leave the axis out."
                )

    def _check(self, key: str, array: np.ndarray) -> None:
        if array.shape[:1] != self.rows.shape:
            raise DataError(
                f"batch[{key!r}] has shape {array.shape}, but this host has {len(self.rows)} rows. "
                "A transform must keep the batch axis."
            )
        if array.dtype.itemsize == 8 and array.size:
            _check_narrowing(f"[{key!r}]", array)

    def _place(self, array: Any) -> Any:
        """Makes a global array of this host's rows, or a tree of them.

        `make_array_from_callback` takes half as long as `jax.device_put` for each device.
        """
        if not hasattr(array, "shape"):
            return jax.tree.map(lambda leaf: self._place(np.asarray(leaf)), array)
        shape = (self._batch_size, *array.shape[1:])
        return jax.make_array_from_callback(
            shape,
            self._fitted(shape),
            lambda at: array[self._parts[at[0].start or 0], *at[1:]],  # type: ignore[index]
        )

    def _assemble(self, *shares: jax.Array) -> jax.Array:
        shape = (self._batch_size, *shares[0].shape[1:])
        kind = self._sharding.memory_kind
        sharding = self._fitted(shape)
        parts = list(shares)
        if any(sharding.spec[1:]):
            held = sharding.addressable_devices_indices_map(shape)
            parts = [part[:, *held[device][1:]] for part, device in zip(parts, self._local_rows)]  # type: ignore[index]
        if parts[0].sharding.memory_kind != kind:
            parts = jax.device_put(
                parts, [part.sharding.with_memory_kind(str(kind)) for part in parts]
            )
        return jax.make_array_from_single_device_arrays(shape, sharding, parts)


def _fitted(sharding: NamedSharding, shape: tuple[int, ...]) -> NamedSharding:
    """The sharding, less the axes that an array of this shape lacks or that do not divide it."""
    spec = tuple(sharding.spec)
    fitted = tuple(
        None if size % _ways(sharding.mesh, axes) else axes for axes, size in zip(spec, shape)
    )
    return sharding if fitted == spec else sharding.update(spec=PartitionSpec(*fitted))


def _check_narrowing(key: str, array: np.ndarray) -> None:
    """Unless 64-bit types are enabled, JAX cuts them to 32 bits without a word."""
    if array.dtype.kind not in "iuf" or jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        return
    narrow = jax.dtypes.canonicalize_dtype(array.dtype)
    if array.dtype.kind == "f":
        changed = changed_by_float32(array)
    else:
        limits = np.iinfo(narrow)
        extremes = array.min(), array.max()
        changed = next((x for x in extremes if not limits.min <= x <= limits.max), None)
    if changed is not None:
        raise DataError(
            f"batch{key} has the {array.dtype} value {changed}, which does not fit in the {narrow} "
            "that JAX would make of it. Subtract an offset or rescale it, or call "
            'jax.config.update("jax_enable_x64", True).'
        )


def _rows_of(arrays: Batch, rows: slice) -> Batch:
    return jax.tree.map(lambda array: array[rows], arrays)
