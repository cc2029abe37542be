"""Compares what the hosts of one job are loading."""

import json
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from yt8m_grain.errors import DataError
from yt8m_grain.loading.fingerprints import shown
from yt8m_grain.loading.pipeline import pipeline_of


def check_hosts(batches: Any) -> None:
    """Raises a `DataError` on every host, unless all of them load the same data and config.

    A host with a stale copy of the data would otherwise put wrong rows into every global batch.
    Every host must call this at the same point. Paths, caches and thread counts may differ.

    Args:
        batches: What `load` returned, or a Grain dataset that maps it.

    Example:
        >>> yt.check_hosts(yt.load(yt.DataConfig("data/train", 8), yt.data_parallel()))
    """
    check_same(pipeline_of(batches).description(), "Give every host the same data and config.")


def check_same(ours: dict[str, Any], remedy: str) -> None:
    first, *others = gather(ours)
    for host, other in enumerate(others, 1):
        names = [n for n in sorted(first.keys() | other.keys()) if first.get(n) != other.get(n)]
        if names:
            found = "; ".join(_difference(name, first, other) for name in names)
            raise DataError(f"Hosts 0 and {host} differ: {found}. {remedy}")


def _difference(name: str, first: dict[str, Any], second: dict[str, Any]) -> str:
    one = shown(first, name)
    other = shown(second, name)
    subject = "the data in input_path" if name == "data" else name
    return f"{subject} is not the same" if one == other else f"{subject} is {one} and {other}"


def gather(value: Any) -> list[Any]:
    """Every host's value, which JSON can hold. Every host must call this."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    # A power of two, so that few sizes are compiled.
    padded = np.frombuffer(text.ljust(1 << longest.bit_length()), np.uint8)
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]
