"""The settings of a run, and the optimizer that they describe."""

import dataclasses
import math
from typing import Any

import optax

from yt8m_grain import DataError
from yt8m_grain.config import kinds
from yt8m_grain.stores import files

_DEFAULTS = {"accumulate": 1, "log_every": 100, "save_every": 1000}
_OF_ADAM = ("learning_rate", "warmup_steps", "decay_steps")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of `yt8m-grain train`. When a run resumes, it keeps those that are not given.

    Args:
        model: "logistic" (the default), "moe", "dbof", or "module:Class".
        steps: The step to stop at. The default is the end of `num_epochs`, or else 1,000.
        learning_rate: Adam's rate. The default is 0.01 for "logistic" and "moe", and else 0.001.
        warmup_steps: If set, the rate rises from 0 for this many steps, and then falls to 0 along
            a cosine.
        decay_steps: The step at which the cosine reaches 0. The default is the last step.
        accumulate: The batches whose gradients are averaged in each step. The default is 1.
        log_every: The steps between lines of the log. The default is 100.
        save_every: The steps between checkpoints. The default is 1,000.
        eval_every: The steps between evaluations, besides the one at the end.
        init_from: Another run, whose weights this one starts from.
    """

    model: str | None = None
    steps: int | None = None
    learning_rate: float | None = None
    warmup_steps: int | None = None
    decay_steps: int | None = None
    accumulate: int | None = None
    log_every: int | None = None
    save_every: int | None = None
    eval_every: int | None = None
    init_from: files.PathLike | None = None

    def __post_init__(self) -> None:
        for name in ("steps", "decay_steps", "eval_every", "warmup_steps", *_DEFAULTS):
            if (value := getattr(self, name)) not in (None, *([0] if name == "eval_every" else [])):
                kind = kinds.whole(0 if name == "warmup_steps" else 1, 2**62)
                object.__setattr__(self, name, kind.checked(name, value))
        if self.learning_rate is not None:
            object.__setattr__(self, "learning_rate", float(self.learning_rate))
            if not 0 <= self.learning_rate < math.inf:
                raise DataError(
                    f"learning_rate is {self.learning_rate}. Give a finite rate from 0."
                )


def settle(
    options: Options, recorded: dict[str, Any], step: int, model: str, is_own: bool
) -> dict[str, Any]:
    """This run's settings: those that are given, or else the recorded ones, or the defaults."""
    given = {
        k: v for k, v in vars(options).items() if v is not None and k not in ("model", "init_from")
    }
    if is_own and (flags := given.keys() & _OF_ADAM):
        raise DataError(f"{min(flags)} is for the built-in optimizer. Set it in your own instead.")
    if recorded.get("optimizer") == "own" and not is_own:
        raise DataError("This run was trained with an optimizer of your own. Pass it again.")
    if recorded.get("steps", math.inf) <= step:  # The run reached its end, and is being continued.
        recorded = {name: value for name, value in recorded.items() if name != "steps"}
    rate = 0.01 if model in ("logistic", "moe") else 0.001
    usual = _DEFAULTS | {"learning_rate": rate}
    return usual | recorded | given | {"optimizer": "own" if is_own else "adam"}


def adam(settings: dict[str, Any], last: int) -> optax.GradientTransformation:
    rate = settings["learning_rate"]
    if not settings.keys() & {"warmup_steps", "decay_steps"}:
        return optax.adam(rate)
    warmup, end = settings.get("warmup_steps", 0), settings.get("decay_steps", last)
    if not warmup < end >= last:
        raise DataError(
            f"The rate would warm up for {warmup} steps and reach 0 at step {end}, but the run "
            f"ends at step {last}. Give warmup_steps below decay_steps, and that at least steps."
        )
    return optax.adam(optax.warmup_cosine_decay_schedule(0, rate, warmup, end))
