"""How many shards are written at once: as many as the cores, the memory and the disk allow."""

import shutil
import tempfile
from collections.abc import Sequence

from yt8m_grain.errors import DataError
from yt8m_grain.runtime import machine
from yt8m_grain.runtime.progress import readable
from yt8m_grain.stores import files

# A worker takes a second or two to start, which less than this would not repay.
_BYTES_PER_WORKER = 2**26
_MEMORY_PER_WORKER = 2**29
# One connection seldom fills a line, so a large remote job gets this many workers on any machine.
FEWEST_STREAMS, _BYTES_PER_STREAM = 4, 2**31
# A shard is a little larger than its TFRecords, and rated segments are stored a second time.
GROWTH = 1.15


def usual_count(sizes: Sequence[int], is_remote: bool, destination: str) -> int:
    """The default count of workers, for shards of these sizes. Their sources may be remote."""
    most = machine.usable_cores()
    if is_remote and sum(sizes) > FEWEST_STREAMS * _BYTES_PER_STREAM:
        most = max(most, FEWEST_STREAMS)
    most = min(most, 1 + sum(sizes) // _BYTES_PER_WORKER)
    most = min(most, machine.usable_memory() // _MEMORY_PER_WORKER)
    return max(1, min(most, drafts_that_fit(sizes, destination)))


def drafts_that_fit(sizes: Sequence[int], destination: str) -> int:
    """How many shards can be built at once. For a bucket, each is first built in TMPDIR."""
    if not files.is_remote(destination):
        return len(sizes)
    folder = tempfile.gettempdir()
    free = shutil.disk_usage(folder).free
    if max(sizes) > free:
        raise DataError(
            f"A shard of {readable(max(sizes))} is built in {folder} before its upload, and that "
            f"has {readable(free)} free. Set TMPDIR to a larger disk, or lower --shard-bytes."
        )
    return max(1, int(free / (GROWTH * max(sizes) + 1)))
