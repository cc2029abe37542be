"""The cores, memory and descriptors that this process may use, within its container's limits."""

import contextlib
import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, shared_cores())


def shared_cores() -> int:
    """The cores of this machine or container, whichever of them this process may run on."""
    quotas = [*_limits("cpu.max"), *_limits("cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([os.cpu_count() or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def cores_of(processes: int) -> int:
    """The share of one of a machine's processes. A launcher may have confined it already."""
    return min(usable_cores(), max(1, shared_cores() // processes))


def usable_memory() -> int:
    """The most bytes that this process could hold."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    limits += [limit for (limit,) in (*_limits("memory.max"), *_limits("memory.limit_in_bytes"))]
    return min(limit for limit in limits if limit > 0)


def fits_in_memory(size: float) -> bool:
    """Whether this many bytes of files can stay in the page cache, beside the process itself."""
    return size <= 0.8 * usable_memory()


def bytes_from_disk() -> int:
    """What this process has read so far that the page cache did not have."""
    return 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def descriptor_limit() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limit if limit > 0 else 2**20


def _limits(*names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each control group above this process that sets them."""
    try:
        membership = _MEMBERSHIP.read_text()
    except OSError:
        return
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents):
            place = _CGROUPS / controllers / folder.relative_to("/")
            # A group with no limit lacks the file, or has "max" or -1 in it.
            with contextlib.suppress(OSError, ValueError):
                words = " ".join((place / name).read_text() for name in names).split()
                if int(words[0]) > 0:
                    yield [int(word) for word in words]
