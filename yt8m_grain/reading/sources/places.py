"""What the reader asks of a source of bytes: it names ranges, and learns where they are."""

import enum
from typing import NamedTuple

import numpy as np

from yt8m_grain.format.index import Numbers
from yt8m_grain.reading.cache.filling import Cache
from yt8m_grain.reading.cache.pieces import Pieces
from yt8m_grain.reading.kernel.tables import PLACE


class Access(enum.IntEnum):
    """What a source may use. The reader takes the next of these each time that a read fails."""

    ANY = 0
    UNMAPPED = 1
    UNCACHED = 2


class Ranges(NamedTuple):
    """Ranges of bytes in ascending order, and the numbers of their records."""

    owners: Numbers
    starts: Numbers
    stops: Numbers

    def select(self, which: np.ndarray) -> "Ranges":
        return Ranges(self.owners[which], self.starts[which], self.stops[which])


class Places(NamedTuple):
    """A `PLACE` for each range, and the objects that keep those places valid."""

    table: np.ndarray
    held: list[object]

    @classmethod
    def nowhere(cls, count: int) -> "Places":
        return cls(np.zeros(count, PLACE), [])

    def fill(self, which: np.ndarray, found: "Places") -> None:
        self.table[which] = found.table
        self.held.extend(found.held)


class ReadPlan(NamedTuple):
    """What this host is going to read of one table.

    Attributes:
        fits_in_memory: Whether all of that can stay in the page cache.
        direct_share: The share of it that is to be read past the page cache.
        pieces: How its remote records are cached. The default is whole pieces, all of them needed.
        cache: Where the pieces go. Without one, only those that are already cached are used.
        delivers_codes: Whether no later stage on the host reads what was read.
    """

    fits_in_memory: bool
    pieces: Pieces | None = None
    cache: Cache | None = None
    direct_share: float = 0.0
    delivers_codes: bool = False
