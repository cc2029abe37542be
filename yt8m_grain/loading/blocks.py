"""Plans a block of steps at once, which costs little more than planning one."""

import threading
from collections.abc import Sequence
from typing import Any

import grain
import numpy as np

from yt8m_grain.loading.stages import Stage
from yt8m_grain.transforms import AddLabels
from yt8m_grain.transforms.plan import Batch

# A block stays below these counts of steps, of rows, and of frame numbers and labels.
_MOST_STEPS, _MOST_ROWS, _MOST_NUMBERS = 64, 2**14, 2**18
_KEPT_BLOCKS = 4


def steps_per_block(rows: int, frames: int, planning: Sequence[Stage]) -> int:
    """How many steps to plan at once, if each has `rows` rows of this many frames."""
    labels = sum(stage.width for stage in planning if isinstance(stage, AddLabels))
    fitting = min(_MOST_ROWS // rows, _MOST_NUMBERS // (rows * (frames + labels)))
    return max(1, min(_MOST_STEPS, fitting))


class PartsOfBlocks(grain.MapDataset[Batch]):
    """Cuts planned blocks into `count` parts in all, which have up to `rows` rows each."""

    def __init__(
        self, blocks: grain.MapDataset[Batch], count: int, per_block: int, rows: int
    ) -> None:
        super().__init__(blocks)
        self._blocks, self._count, self._per_block, self._rows = blocks, count, per_block, rows
        self._planned: dict[int, Batch] = {}
        self._planning = threading.Lock()

    def __len__(self) -> int:
        return self._count

    def __str__(self) -> str:
        return "PartsOfBlocks"

    def __getitem__(self, part: Any) -> Any:
        number, within = divmod(part, self._per_block)
        block = self._block(number)
        # The next block is planned early, so that no thread has to wait for it.
        if 0 < within == self._per_block // 2 and number + 1 < len(self._blocks):
            self._block(number + 1)
        return take_rows(block, slice(within * self._rows, (within + 1) * self._rows))

    def _block(self, number: int) -> Batch:
        block = self._planned.get(number)
        if block is not None:
            return block
        with self._planning:
            if number not in self._planned:
                if len(self._planned) >= _KEPT_BLOCKS:
                    del self._planned[min(self._planned)]
                self._planned[number] = self._blocks[number] or {}
            return self._planned[number]


def take_rows(batch: Batch, rows: slice) -> Batch:
    return {key: _take(value, rows) for key, value in batch.items()}


def _take(value: Any, rows: slice) -> Any:
    """These rows of an array, or of each array in a named tuple such as the plan."""
    if isinstance(value, np.ndarray):
        return value[rows]
    return value._make([part[rows] if isinstance(part, np.ndarray) else part for part in value])
