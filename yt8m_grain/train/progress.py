"""The training log: the loss, the scores on the latest batch, and the speed."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import jax

import yt8m_grain as yt
from yt8m_grain.train import scoring
from yt8m_grain.train.log import Events, say
from yt8m_grain.train.task import hardened


@dataclasses.dataclass
class Progress:
    """Times the steps since the last line, and the part of them spent waiting for input."""

    events: Events
    started: float = dataclasses.field(default_factory=time.perf_counter)
    waited: float = 0.0
    rows: int = 0

    @contextlib.contextmanager
    def waiting(self, rows: int) -> Iterator[None]:
        """Counts the block as a wait for this many rows of input."""
        before = time.perf_counter()
        yield
        self.waited += time.perf_counter() - before
        self.rows += rows

    def log_step(
        self,
        step: int,
        loss: float,
        learning_rate: float | None,
        predictions: jax.Array,
        labels: jax.Array,
    ) -> None:
        elapsed = time.perf_counter() - self.started
        scores = {"hit_at_one": 0.0, "perr": 0.0}
        metrics = yt.metrics.VideoMetrics(labels.shape[1])
        with contextlib.suppress(yt.DataError):  # One batch of ratings may have no positive.
            metrics.update(predictions, hardened(labels))
            scores = metrics.compute()
        scores |= {"loss": loss, "rate": self.rows / elapsed}
        rates = {} if learning_rate is None else {"learning_rate": learning_rate}
        say(
            f"step {step}  loss {loss:.4f}  Hit@1 {scores['hit_at_one']:.3f}  PERR "
            f"{scores['perr']:.3f}  {scores['rate']:.0f} examples/s  input wait "
            f"{self.waited / elapsed:.1%}"
            + "".join(f"  learning rate {rate:.3g}" for rate in rates.values())
        )
        self.events.add(step, scoring.step_tags("Train", scores) | rates)
        self._restart()

    def log_evaluation(self, step: int, scores: dict[str, Any]) -> None:
        if scores:
            shown = "  ".join(f"{k} {v:.4f}" for k, v in scores.items() if isinstance(v, float))
            cut = f"{scores.get('top_k')} classes per row"
            if "top_n" in scores:
                cut = f"{scores['top_n']} segments per class"
            say(f"evaluation at step {step}  {shown}  rows {scores['rows']}  (map is cut at {cut})")
        self._restart()

    def _restart(self) -> None:
        self.started = time.perf_counter()
        self.waited = 0.0
        self.rows = 0
