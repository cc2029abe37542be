"""Progress bars on stderr. A stderr that is full or closed does not stop the work."""

import sys
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from yt8m_grain.errors import tell

# Is told how many more bytes or items are done.
Progress = Callable[[int], object]


class _Stderr:
    def write(self, text: str) -> None:
        tell(text, end="")

    def flush(self) -> None:
        """`tell` leaves nothing to flush."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


def progress_bar(
    description: str, total: int | None, shown: bool = True, unit: str = "B", items: Any = None
) -> Any:
    options: Any = {"file": _Stderr(), "dynamic_ncols": True, "mininterval": 1}
    is_bytes = unit == "B"
    return tqdm(
        items,
        desc=description,
        total=total,
        unit=unit,
        unit_scale=is_bytes,
        disable=not shown,
        **options,
    )


def readable(size: float) -> str:
    """A count of bytes, such as "1.25GB"."""
    return tqdm.format_sizeof(size, "B")
