"""The mapped source: files in memory, out of which the kernel copies only what it needs."""

from collections.abc import Callable

import numpy as np

from yt8m_grain.format.index import Numbers
from yt8m_grain.reading.kernel.tables import PLACE, SourceKind
from yt8m_grain.reading.sources.local import GAP_BYTES, LocalSource
from yt8m_grain.reading.sources.places import Access, Places, ReadPlan
from yt8m_grain.runtime import mappings


class MappedSource:
    """Numbered files of known sizes. A local source serves whatever is not mapped.

    Args:
        sizes: The size of each file.
        path_of: Gives the path of a file.
        plan: Says whether what is read of them can stay in memory. If not, none is mapped.
    """

    def __init__(self, sizes: Numbers, path_of: Callable[[int], str], plan: ReadPlan) -> None:
        self._sizes, self._path_of = sizes, path_of
        self._is_wanted = plan.fits_in_memory and mappings.are_allowed()
        self._local = LocalSource(len(sizes), path_of, plan.direct_share)
        self._places = np.zeros(len(sizes), PLACE)  # The origin is NOWHERE unless it is mapped.
        # A batch holds on to this dict, so a mapping is only ever dropped by replacing the dict.
        self._mappings: dict[int, mappings.Mapping] = {}
        self._is_refused = np.zeros(len(sizes), bool)
        self._is_safe = True

    def gaps(self, owners: Numbers, access: Access) -> Numbers:
        gaps = np.full(len(owners), GAP_BYTES)
        if self._is_wanted and self._is_safe and access is Access.ANY:
            gaps[~self._is_refused[owners]] = 0
        return gaps

    def locate(self, files: Numbers, access: Access) -> Places:
        """The place of each of these files."""
        if not (self._is_wanted and access is Access.ANY):
            return self._local.locate(files)
        self._is_safe = mappings.are_safe()
        if not self._is_safe:
            return self._local.locate(files)
        places = self._mapped(files)
        if places.table["memory"].all():
            return places
        self._map(files[places.table["memory"] == 0])
        places = self._mapped(files)
        is_unmapped = places.table["memory"] == 0
        if is_unmapped.any():
            places.fill(is_unmapped, self._local.locate(files[is_unmapped]))
        return places

    def reject(self, owners: Numbers) -> None:
        """Drops these mappings. Each is unmapped once no batch reads from it any more."""
        files = set(owners.tolist())
        with mappings.lock:
            self._places[owners] = np.zeros((), PLACE)
            self._mappings = {n: kept for n, kept in self._mappings.items() if n not in files}
        self._is_refused[owners] = False
        self._local.reject(owners)

    def _mapped(self, files: Numbers) -> Places:
        with mappings.lock:
            return Places(self._places.take(files), [self._mappings])

    def _map(self, files: Numbers) -> None:
        for file in set(files[~self._is_refused[files]].tolist()):
            size = int(self._sizes[file])
            mapping = mappings.map_file(self._path_of(file), size)
            if mapping is None:
                self._is_refused[file] = True
                continue
            with mappings.lock:
                place = self._places[file]
                place["memory"] = self._mappings.setdefault(file, mapping).address
                place["origin"], place["size"] = SourceKind.MAPPED.value, size
