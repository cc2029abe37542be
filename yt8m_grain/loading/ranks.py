"""One of several processes that split each batch without JAX, as PyTorch's ranks do."""

import os

import numpy as np
from grain.sharding import ShardOptions
from jaxtyping import Int64

from yt8m_grain.errors import DataError
from yt8m_grain.runtime import machine

# Where torchrun, Open MPI and Slurm say how many ranks share this machine.
_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


def rows_of(rank: ShardOptions, batch_size: int) -> Int64[np.ndarray, " rows"]:
    """This rank's rows of each global batch."""
    share, rest = divmod(batch_size, rank.shard_count)
    if rest:
        raise DataError(
            f"global_batch_size is {batch_size}, which does not divide over {rank.shard_count} "
            f"ranks. Use a multiple of that, such as {(share + 1) * rank.shard_count}."
        )
    return rank.shard_index * share + np.arange(share)


def cores_of(rank: ShardOptions) -> int:
    """This rank's share of the machine. Unless a launcher says otherwise, all ranks are on it."""
    given = [os.environ.get(name, "") for name in _LOCAL_RANKS]
    ranks = next((int(count) for count in given if count.isdecimal()), rank.shard_count)
    # A launcher may already have confined each rank to cores of its own.
    return min(machine.usable_cores(), max(1, machine.shared_cores() // max(ranks, 1)))
