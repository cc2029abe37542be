"""The settings of a run, and the learning rate that they describe."""

import dataclasses
import math
from typing import Any

import optax

from yt8m_grain import DataError
from yt8m_grain.config import kinds
from yt8m_grain.stores import files

_DEFAULTS = {"accumulate": 1, "log_every": 100, "save_every": 1000, "keep": 3}
METRICS = ("gap", "hit_at_one", "perr", "map", "loss")
_NOT_RECORDED = ("model", "loss", "init_from", "init_step", "allow_data_changes")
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
        init_step: The step of `init_from` to take, or "best". The default is its latest.
        keep: How many of the latest checkpoints are kept. The default is 3.
        keep_best: "gap", "hit_at_one", "perr", "map" or "loss". The step that was best by this
            score in an evaluation is kept too.
        ema: The decay of a moving average of the parameters, which evaluation then uses. It starts
            from the weights of the moment. 0 turns it off.
        loss: A loss of your own, as "module:function". See `train`.
        allow_data_changes: Resumes although the data or the choice of rows has changed. This one
            is not kept for the next time.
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
    init_step: int | str | None = None
    keep: int | None = None
    keep_best: str | None = None
    ema: float | None = None
    loss: str | None = None
    allow_data_changes: bool = False

    def __post_init__(self) -> None:
        for name in ("steps", "decay_steps", "eval_every", "warmup_steps", *_DEFAULTS):
            least = 0 if name in ("warmup_steps", "eval_every") else 1
            self._check(name, kinds.whole(least, 2**62))
        self._check("keep_best", kinds.choice(*METRICS))
        self._check("ema", kinds.NUMBER)
        if not 0 <= (self.ema or 0) < 1:
            raise DataError(f"ema is {self.ema}. Give a decay from 0 to below 1, such as 0.999.")
        if self.init_step is not None and self.init_from is None:
            raise DataError("init_step chooses a step of init_from. Give that run too.")
        if self.learning_rate is not None:
            object.__setattr__(self, "learning_rate", float(self.learning_rate))
            if not 0 <= self.learning_rate < math.inf:
                raise DataError(
                    f"learning_rate is {self.learning_rate}. Give a finite rate from 0."
                )

    def _check(self, name: str, kind: kinds.Kind) -> None:
        if getattr(self, name) is not None:
            object.__setattr__(self, name, kind.checked(name, getattr(self, name)))


def settle(
    options: Options,
    recorded: dict[str, Any],
    step: int,
    model: str,
    is_own: bool,
    loss: str | None,
) -> dict[str, Any]:
    """This run's settings: those that are given, or else the recorded ones, or the defaults."""
    given = {k: v for k, v in vars(options).items() if v is not None and k not in _NOT_RECORDED}
    if loss:
        given["loss"] = loss
    elif "loss" in recorded:
        raise DataError(
            f"This run has a loss of your own, {recorded['loss']}. A run folder never causes code "
            f"to be imported, so give it again: --loss {recorded['loss']}, or loss= in Python."
        )
    flags = given.keys() & _OF_ADAM
    if is_own and flags:
        raise DataError(f"{min(flags)} is for the built-in optimizer. Set it in your own instead.")
    if recorded.get("optimizer") == "own" and not is_own:
        raise DataError("This run was trained with an optimizer of your own. Pass it again.")
    if recorded.get("steps", math.inf) <= step:  # The run reached its end, and is being continued.
        recorded = {name: value for name, value in recorded.items() if name != "steps"}
    rate = 0.01 if model in ("logistic", "moe") else 0.001
    usual = _DEFAULTS | {"learning_rate": rate}
    return usual | recorded | given | {"optimizer": "own" if is_own else "adam"}


def learning_rate(settings: dict[str, Any], last: int) -> optax.ScalarOrSchedule:
    """Adam's rate, for a run that ends at step `last`."""
    rate = settings["learning_rate"]
    if not settings.keys() & {"warmup_steps", "decay_steps"}:
        return rate
    warmup = settings.get("warmup_steps", 0)
    end = settings.get("decay_steps", last)
    if not warmup < end >= last:
        raise DataError(
            f"The rate would warm up for {warmup} steps and reach 0 at step {end}, but the run "
            f"ends at step {last}. Give warmup_steps below decay_steps, and that at least steps."
        )
    return optax.warmup_cosine_decay_schedule(0, rate, warmup, end)
