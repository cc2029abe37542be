"""Fits a user's own transform into the chain."""

from collections.abc import Mapping
from typing import TypeAlias

import grain
import numpy as np

from yt8m_grain.errors import DataError
from yt8m_grain.transforms.plan import PLAN, Batch, Phase, hidden_plan, without_plan

GrainTransform: TypeAlias = grain.transforms.Map | grain.transforms.RandomMap


def _phase_of(transform: GrainTransform) -> Phase:
    """The declared phase. A subclass that rewrites `map` does not inherit its parent's."""
    for names in map(vars, (transform, *type(transform).__mro__)):
        if isinstance(names.get("phase"), Phase):
            return names["phase"]
        if "map" in names or "random_map" in names:
            break
    return Phase.HOST


class UserTransform(grain.transforms.Map):
    """Hands a transform the batch without its plan, and seeds a `RandomMap` from the first row."""

    def __init__(self, transform: GrainTransform, place: int) -> None:
        self._transform, self._place = transform, place
        if not isinstance(transform, GrainTransform):
            raise DataError(
                f"transforms[{place}] is {transform!r}. Give an instance of Grain's Map or "
                "RandomMap, or wrap a function of one row in PerRow."
            )
        self.phase = _phase_of(transform)
        if self.phase is Phase.ROWS:
            raise DataError(
                f"transforms[{place}], {self}, decides which rows there are, which load does from "
                "the config. Use a field of the config, such as segment_labels or include_ids."
            )
        if self.phase is Phase.HOST_OR_DEVICE and isinstance(transform, grain.transforms.RandomMap):
            self.phase = Phase.HOST  # Its draws come from NumPy, so a trace would freeze them.

    def __str__(self) -> str:
        return type(self._transform).__name__

    def map(self, batch: Batch) -> Batch:
        plan = batch.get(PLAN)
        arrays = without_plan(batch)
        token = hidden_plan.set(plan)
        try:
            if isinstance(self._transform, grain.transforms.RandomMap):
                rng = np.random.default_rng([int(batch[PLAN].seeds[0]), self._place])
                result = self._transform.random_map(arrays, rng)
            else:
                result = self._transform.map(arrays)
        finally:
            hidden_plan.reset(token)
        if not isinstance(result, Mapping):
            raise DataError(f"transforms[{self._place}] returned {type(result)}. Return the dict.")
        return {PLAN: plan, **result} if plan else dict(result)
