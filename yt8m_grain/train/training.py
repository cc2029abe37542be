"""The training loop. The same call runs on every host, and resumes if the run has a checkpoint."""

import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax

import yt8m_grain as yt
from yt8m_grain.io import files
from yt8m_grain.train import scoring
from yt8m_grain.train.run_dir import RunDir
from yt8m_grain.train.task import Task, on_devices


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of `yt8m-grain train`, which docs/training.md describes."""

    model: str | None = None
    steps: int | None = None
    learning_rate: float | None = None
    log_every: int = 100
    save_every: int = 1000
    eval_every: int | None = None
    init_from: files.PathLike | None = None


def train(
    config: yt.DataConfig,
    run_dir: files.PathLike,
    options: Options = Options(),
    validation: yt.DataConfig | None = None,
) -> bool:
    """Trains to the last step and returns True, or saves on SIGTERM and returns False."""
    dataset = yt.Dataset(config.input_path, config.cache_dir, config.cache_bytes)
    config = dataclasses.replace(config, input_path=dataset)
    if not (dataset.schema.label_field or dataset.num_segments):
        raise yt.DataError(f"{dataset.path} has no labels. Train on a split that has them.")
    with _sigterm() as stopping, RunDir(run_dir, create=True) as run:
        task, weights = _starting_point(config, run, options)
        model = task.description["model"]
        held_out = validation and scoring.evaluation_task(validation, model)
        adam = optax.adam(options.learning_rate or (0.001 if model == "dbof" else 0.01))
        moments = jax.jit(adam.init, out_shardings=task.replicated)(weights)
        batches, step = iter(task.batches), run.step or 0
        if step:
            batches.set_state(run.restore_json("data"))
            moments = run.restore_arrays("optimizer", moments)
            run.log(step, f"resuming at step {step}", {})
        train_step = _compile(task, adam)
        last = options.steps or (np.inf if config.num_epochs else 1000)
        clock, stop, votes = _Clock(step), False, False
        while step < last and not stop and (batch := clock.next(batches)):
            earlier_votes, vote = votes, _vote(task, stopping.is_set())
            weights, moments, loss, predictions, votes = train_step(
                weights, moments, on_devices(batch), vote
            )
            step += 1
            # Hosts must stop at one step, so each step carries their votes. Reading them a step
            # late keeps the devices busy, and keeps the host from running far ahead of them.
            stop = bool(earlier_votes)
            if step % options.log_every == 0 or step == last:
                _log(run, step, clock, float(loss), predictions, batch["labels"])
            if step % options.save_every == 0:
                run.save(step, task, weights, moments, batches.get_state())
            if held_out and options.eval_every and step % options.eval_every == 0 and step < last:
                _validate(held_out, weights, run, step)
                clock = _Clock(step)
        if step != run.step:
            run.save(step, task, weights, moments, batches.get_state())
        if held_out and not stop:
            _validate(held_out, weights, run, step)
    if jax.process_index() == 0:
        print(f"{'stopped' if stop else 'finished'} and saved at step {step}", flush=True)
    return not stop


def _starting_point(config: yt.DataConfig, run: RunDir, options: Options) -> tuple[Task, Any]:
    config = dataclasses.replace(config, is_training=True)
    if run.step is None and options.init_from is None:
        task = Task(config, options.model or "logistic")
        return task, jax.jit(task.new_weights, out_shardings=task.replicated)()
    fine_tuning = run.step is None and options.init_from
    with RunDir(fine_tuning) if fine_tuning else contextlib.nullcontext(run) as source:
        task = Task(config, options.model or source.description["model"])
        return task, source.restore_weights(task)


def _compile(task: Task, adam: optax.GradientTransformation) -> Any:
    def train_step(weights: Any, moments: Any, batch: Any, votes: jax.Array) -> tuple[Any, ...]:
        (loss, logits), gradients = jax.value_and_grad(task.loss, has_aux=True)(weights, batch)
        updates, moments = adam.update(gradients, moments)
        weights = optax.apply_updates(weights, updates)
        return weights, moments, loss, jax.nn.sigmoid(logits), votes.any()

    whole, split = task.replicated, task.sharding
    outputs = whole, whole, whole, split, whole
    return jax.jit(train_step, out_shardings=outputs, donate_argnums=(0, 1))


def _vote(task: Task, stop: bool) -> jax.Array:
    shape = (task.sharding.mesh.size,)
    return jax.make_array_from_callback(shape, task.sharding, lambda _: np.array([stop]))


@contextlib.contextmanager
def _sigterm() -> Iterator[threading.Event]:
    received = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda *_: received.set())
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        yield received


@dataclasses.dataclass
class _Clock:
    """Times the steps since `step`, and the part of them spent waiting for input."""

    step: int
    started: float = dataclasses.field(default_factory=time.perf_counter)
    waited: float = 0.0

    def next(self, batches: Iterator[Any]) -> Any:
        before = time.perf_counter()
        batch = next(batches, None)
        self.waited += time.perf_counter() - before
        return batch


def _log(run: RunDir, step: int, clock: _Clock, loss: float, predictions: Any, labels: Any) -> None:
    elapsed = time.perf_counter() - clock.started
    scores = {"hit_at_one": 0.0, "perr": 0.0}
    metrics = yt.metrics.VideoMetrics(labels.shape[1])
    metrics.update(predictions, labels)
    with contextlib.suppress(yt.DataError):  # One batch of ratings may have no positive.
        scores = metrics.compute()
    scores |= {"loss": loss, "rate": (step - clock.step) * len(labels) / elapsed}
    line = (
        f"step {step}  loss {loss:.4f}  Hit@1 {scores['hit_at_one']:.3f}  PERR {scores['perr']:.3f}"
        f"  {scores['rate']:.0f} examples/s  input wait {clock.waited / elapsed:.1%}"
    )
    run.log(step, line, scoring.step_tags("Train", scores))
    clock.step, clock.started, clock.waited = step, time.perf_counter(), 0.0


def _validate(held_out: Task, weights: Any, run: RunDir, step: int) -> None:
    scores = scoring.score(held_out, weights, run, step)
    shown = "  ".join(f"{name} {v:.4f}" for name, v in scores.items() if isinstance(v, float))
    run.log(step, f"evaluation at step {step}  {shown}", {})
