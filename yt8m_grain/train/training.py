"""The training loop. The same call runs on every host, and resumes if the run has a checkpoint."""

import dataclasses
import math
import signal
from collections.abc import Iterable
from typing import Any

import optax

import yt8m_grain as yt
from yt8m_grain.dataset import consistency
from yt8m_grain.errors import warn
from yt8m_grain.loading import hosts
from yt8m_grain.selection.choice import open_dataset
from yt8m_grain.stores import files
from yt8m_grain.train import choosing, inputs, restoring, scoring, signals
from yt8m_grain.train.log import Events, say
from yt8m_grain.train.options import Options, adam, settle
from yt8m_grain.train.progress import Progress
from yt8m_grain.train.run_dir import RunDir
from yt8m_grain.train.step import compile_step, is_sound, new_state
from yt8m_grain.train.task import Task, Weights, on_devices
from yt8m_grain.transforms.user import GrainTransform


def train(
    config: yt.DataConfig,
    run_dir: files.PathLike,
    options: Options = Options(),  # noqa: B008 (it is frozen)
    validation: yt.DataConfig | None = None,
    *,
    model: str | choosing.Builder | None = None,
    optimizer: optax.GradientTransformation | None = None,
    transforms: Iterable[GrainTransform] = (),
    eval_transforms: Iterable[GrainTransform] | None = None,
) -> bool:
    """Trains a model with a sigmoid cross-entropy, or resumes the run that is in `run_dir`.

    Args:
        config: The training rows. They are loaded with `is_training=True`.
        run_dir: The folder for checkpoints and TensorBoard events, which all hosts share.
        options: The steps, the learning rate and so on.
        validation: Rows to evaluate on at the end, and every `options.eval_every` steps.
        model: A Flax NNX class that is built as `Class(width, num_classes, rngs)`. It maps frames
            `[B, T, width]` and a mask of the real ones `[B, T]` to logits `[B, num_classes]`.
        optimizer: An Optax optimizer, in place of Adam.
        transforms: As in `load`, for the training rows.
        eval_transforms: The transforms for the validation rows. The default is any `Standardize`,
            `L2Normalize` and `Dequantize` among `transforms`.

    Returns:
        True if it reached the last step, and False if it saved and stopped on SIGTERM. On Ctrl-C
        it saves, and then raises `KeyboardInterrupt`.
    """
    dataset, transforms = open_dataset(config), list(transforms)
    if not (len(dataset.label_lists(config.label_field).values) or dataset.num_segments):
        raise yt.DataError(f"{dataset.path} has no labels. Train on a split that has them.")
    if validation and validation.input_path == config.input_path:
        validation = dataclasses.replace(validation, input_path=dataset)
    config = dataclasses.replace(config, input_path=dataset, is_training=True)
    with (
        signals.stopping() as stop,
        RunDir(run_dir, to_train=True) as run,
        Events(run.path) as events,
    ):
        task, weights = _starting_point(
            config, run, model or options.model, transforms, options.init_from
        )
        kept = inputs.preprocessing(transforms) if eval_transforms is None else eval_transforms
        held_out = _held_out(task, validation, kept) if validation else None
        if held_out:
            both = dataset, held_out.batches.dataset
            consistency.check_vocabularies(both, [*config.accept, *held_out.config.accept])
        recorded = run.description.get("settings", {})
        settings = settle(options, recorded, run.step or 0, task.model.name, optimizer is not None)
        hosts.check_same(
            settings | {"model": task.model.name}, "Run the same command on every host."
        )
        if run.step and not recorded and options.learning_rate is None and optimizer is None:
            warn(
                f"{run.path} has no record of its learning rate, so it is now "
                f"{settings['learning_rate']}."
            )
        step = _run(task, held_out, weights, optimizer, settings, run, Progress(events), stop)
    say(f"{'stopped' if stop.agreed else 'finished'} and saved at step {step}")
    if stop.agreed == signal.SIGINT:
        raise KeyboardInterrupt
    return not stop.agreed


def _starting_point(
    config: yt.DataConfig,
    run: RunDir,
    model: str | choosing.Builder | None,
    transforms: list[GrainTransform],
    init_from: files.PathLike | None,
) -> tuple[Task, Weights]:
    if run.step is None and init_from is not None:
        with RunDir(init_from) as source:
            task = Task(config, choosing.choose(model, source.description["model"]), transforms)
            return task, restoring.adapt(source, task)
    task = Task(config, choosing.choose(model, run.description.get("model")), transforms)
    return task, task.new_weights() if run.step is None else restoring.restore(run, task)


def _held_out(task: Task, config: yt.DataConfig, transforms: Iterable[GrainTransform]) -> Task:
    held_out = scoring.evaluation_task(config, task.model, transforms)
    found = inputs.differences(task.inputs, held_out.inputs)
    for name, ours, theirs in (
        ("num_classes", task.config.num_classes, config.num_classes),
        ("the width, after transforms,", task.width, held_out.width),
    ):
        found += [f"{name} was {ours} and is now {theirs}"] if ours != theirs else []
    if found:
        raise yt.DataError(
            f"The validation rows differ from training's: {'; '.join(found)}. Make them agree."
        )
    return held_out


def _run(
    task: Task,
    held_out: Task | None,
    weights: Weights,
    own: optax.GradientTransformation | None,
    settings: dict[str, Any],
    run: RunDir,
    progress: Progress,
    stop: signals.Stop,
) -> int:
    """Trains until the last step or a signal, and returns the step that was saved last."""
    batches, step = iter(task.batches), run.step or 0
    if step:
        batches.set_state(run.restore_json("data"))
    left = len(task.batches.stream.steps(batches.get_state()["position"]))
    end = step + math.ceil(left / settings["accumulate"])
    last = min(end, settings.get("steps") or (end if task.config.num_epochs else 1000))
    optimizer = own or adam(settings, last)
    state = new_state(task, optimizer, weights)
    if step:
        state = run.restore_arrays("optimizer", state)
        say(f"resuming at step {step}")
    train_step, loss, votes = compile_step(task, optimizer), 0.0, 0

    def check() -> None:
        # An optimizer of the user's may skip a bad batch, or hold an infinity on purpose.
        if not is_sound(weights if own else (weights, state, loss), state):
            kept = (
                "Nothing was saved"
                if run.step is None
                else f"The checkpoint of step {run.step} is kept"
            )
            raise yt.DataError(
                "Training has diverged: the loss or the weights are NaN or infinite at step "
                f"{step}. {kept}. Lower the learning rate, or look for NaN in the features."
            )

    def save() -> None:
        if step != run.step:
            check()
            description = restoring.describe(task) | {"settings": settings}
            run.save(step, description, weights, state, batches.get_state())

    def validate() -> None:
        if held_out and not stop.agreed:
            check()
            progress.log_evaluation(
                step, scoring.score(held_out, weights, step, progress.events, stop)
            )

    while step < last and not stop.agreed:
        taken, earlier_votes = progress.take(batches, settings["accumulate"]), votes
        weights, state, loss, predictions, votes = train_step(
            weights, state, list(map(on_devices, taken)), stop.votes(task.sharding)
        )
        # Reading the votes a step late keeps the devices busy, and the host from running far ahead.
        step, stop.agreed = step + 1, int(earlier_votes)
        if step % settings["log_every"] == 0 or step == last:
            progress.log_step(step, float(loss), predictions, taken[-1]["labels"])
            check()
        if step % settings["save_every"] == 0:
            save()
        if settings.get("eval_every") and step % settings["eval_every"] == 0 and step < last:
            validate()
    save()
    validate()
    return step
