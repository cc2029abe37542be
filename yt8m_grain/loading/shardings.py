"""Which sharding each array of a batch gets."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from yt8m_grain.errors import DataError, warn

Given = NamedSharding | Mapping[str, NamedSharding]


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


class Shardings:
    """The user's sharding, or their sharding for each key.

    Args:
        given: What `load` was given.
        timed_keys: The arrays that have the time axis. A single sharding's further axes are theirs.

    Attributes:
        of_rows: The sharding of the batch axis, which all arrays have.
        ways: The count of the parts into which that splits the batch.
    """

    def __init__(self, given: Given, timed_keys: Collection[str]) -> None:
        self._is_by_key = isinstance(given, Mapping)
        self._by_key = (
            dict(given) if isinstance(given, Mapping) else dict.fromkeys(timed_keys, given)
        )
        first, *others = self._by_key.values() if isinstance(given, Mapping) else [given]
        self.of_rows = by_rows(first)
        if any(by_rows(other) != self.of_rows for other in others):
            raise DataError(
                "The shardings differ in their mesh, their kind of memory or the axis that splits "
                f"the batch: {given!r:.300}. Make those the same for every key."
            )
        if not first.addressable_devices:
            raise DataError(
                f"This host, process {jax.process_index()}, holds no device of the sharding's "
                "mesh. Call load only on the hosts that do, or make the mesh from jax.devices()."
            )
        self.ways = _ways(first.mesh, first.spec[0] if first.spec else None)
        self._known: dict[tuple[str, tuple[int, ...]], NamedSharding] = {}

    def check_keys(self, keys: Collection[str]) -> None:
        """Refuses a sharding for a key that is not among these, since it would have no effect."""
        if self._is_by_key and self._by_key.keys() - keys:
            raise DataError(
                f"There is a sharding for {min(self._by_key.keys() - keys)!r}, but the arrays that "
                f"go to the devices are {sorted(keys)}. Leave it out."
            )

    def of(self, key: str, shape: tuple[int, ...]) -> NamedSharding:
        """The sharding of the array that has this key and this global shape."""
        if (key, shape) not in self._known:
            self._known[key, shape] = self._fitted(key, shape)
        return self._known[key, shape]

    def _fitted(self, key: str, shape: tuple[int, ...]) -> NamedSharding:
        """The key's sharding, less the axes that the array lacks or that do not divide it."""
        sharding = self._by_key.get(key, self.of_rows)
        spec = list(sharding.spec[: len(shape)])
        for place, (axes, size) in enumerate(zip(spec, shape)):
            ways = _ways(sharding.mesh, axes)
            problem = (
                f"{key} has the shape {shape}, and {size} does not divide over the {ways} devices "
                f"of the mesh axis {axes!r}."
            )
            remedy = f"Make it a multiple of {ways}, or leave the axis out."
            if size % ways and self._is_by_key:
                raise DataError(f"{problem} {remedy}")
            if size % ways:
                warn(f"{problem} So each of them holds all of that dimension. {remedy}")
                spec[place] = None
        return sharding.update(spec=PartitionSpec(*spec))
