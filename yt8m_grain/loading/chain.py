"""The Grain chain that makes the batches from some position on."""

import dataclasses
import errno
import warnings
from collections.abc import Callable
from typing import Any

import grain
import numpy as np

from yt8m_grain.errors import DataError
from yt8m_grain.loading.placement import Placement
from yt8m_grain.loading.stages import Stage, run
from yt8m_grain.loading.stream import Positions
from yt8m_grain.runtime import buffers, threads
from yt8m_grain.transforms.plan import ID_KEYS, Batch, DropPlan


@dataclasses.dataclass(frozen=True)
class Chain:
    positions: Positions
    stages: list[Stage]
    identify: list[Stage]  # From positions to ids, which also cover the rows of other hosts.
    placement: Placement | None
    wrap: Callable[[Stage], Stage] = lambda stage: stage

    def over(self, steps: range) -> grain.MapDataset[Batch]:
        """The batch that starts at each of these positions."""
        batches = grain.MapDataset.range(steps.start, steps.stop, steps.step).map(
            self.wrap(self.positions)
        )
        for stage in self.stages:
            batches = batches.map(self.wrap(stage))
        if self.positions.count < self.positions.stream.batch_size:
            batches = batches.map_with_index(GlobalIds(self, steps))
        batches = batches.map(DropPlan())
        return batches.map(self.wrap(self.placement)) if self.placement else batches


@dataclasses.dataclass(frozen=True, repr=False)
class GlobalIds(grain.transforms.MapWithIndex):
    """Replaces the ids of this host's rows with those of the whole global batch."""

    chain: Chain
    steps: range

    def __repr__(self) -> str:
        return "GlobalIds"

    def map_with_index(self, index: int, batch: Batch) -> Batch:
        if not (keys := [key for key in ID_KEYS if key in batch]):
            return batch
        local = self.chain.positions
        positions = local.stream.batch(self.steps[index])
        planned = run(self.chain.identify, positions)
        if all(k in planned and np.array_equal(planned[k][local.rows], batch[k]) for k in keys):
            return batch | {key: planned[key] for key in keys}
        warnings.warn(
            "A transform changes the ids, which cover the global batch, so each host must read the "
            "rows of all hosts. To avoid that, change them after loading, with `.map`.",
            stacklevel=1,
        )
        shares = np.array_split(positions, -(-len(positions) // local.count))
        ids = [[made[key] for key in keys] for made in (run(self.chain.stages, s) for s in shares)]
        return batch | dict(zip(keys, map(np.concatenate, zip(*ids))))


class InTeam(grain.MapDataset[Batch]):
    """Makes each batch on one of a team's cores, in buffers that are reused."""

    def __init__(self, parent: grain.MapDataset[Batch], team: threads.Team, depth: int) -> None:
        super().__init__(parent)
        self._team, self._pool, self._depth = team, buffers.Pool(spares=2 * depth + 8), depth

    def __len__(self) -> int:
        return len(self._parent)

    def __str__(self) -> str:
        return "InTeam"

    def __getitem__(self, index: Any) -> Any:
        if self._depth:
            return self._make(index)
        # Grain would use the caller's thread, which may be under `jit` or `jax.set_mesh`.
        return threads.overlap(self._make, [index], 1)[0]

    def _make(self, index: int) -> Batch | None:
        try:
            with self._team.member(), self._pool.active():
                return self._parent[index]
        except StopIteration as error:
            raise RuntimeError("A transform raised StopIteration.") from error
        except (MemoryError, OSError) as error:
            if isinstance(error, OSError) and error.errno != errno.ENOMEM:
                raise
            raise DataError(
                "This process has no memory left for a batch. Lower global_batch_size, max_frames "
                "or prefetch_bytes, or raise its memory limit."
            ) from error
