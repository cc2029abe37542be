"""The commands train, evaluate and predict, which run the reference trainer."""

import argparse
import dataclasses
import json
import logging
import math
import os
import signal
import sys
from typing import Any

import jax

from yt8m_grain.cli import flags
from yt8m_grain.cli.running import read_config, settings
from yt8m_grain.config import training, yaml_files
from yt8m_grain.config.data_config import DataConfig
from yt8m_grain.errors import DataError, missing_extra, tell

_EVAL = "eval."
# What narrows the training rows says nothing about the validation rows.
_OF_TRAINING: dict[str, Any] = {"sample_ratio": 1} | dict.fromkeys(
    ("include_ids", "exclude_ids", "folds", "require_classes", "min_frames")
)


def add_commands(commands: Any) -> None:
    parser = _add_command(commands, "train", "train a model, or resume a run", _train)
    flags.add_flags(parser, dataclasses.fields(training.Options))
    top_k: Any = {"type": _count, "default": 20, "metavar": "K"}
    step: Any = {"metavar": "N", "help": "the checkpoint's step, or best (default: the latest)"}

    add = _add_command(commands, "evaluate", "score a run's checkpoint", _evaluate).add_argument
    add("--step", **step)
    add("--top-k", **top_k, help="the classes per row at which gap and map are cut (default: 20)")
    add("--class-metrics", action="store_true", help="add the uncut map, AUC, d-prime and a table")

    add = _add_command(commands, "predict", "write a run's predictions", _predict).add_argument
    add("--step", **step)
    add("--output", metavar="FILE", help="write a competition file")
    add("--scores", metavar="FOLDER", help="write every score, as ids.npy and scores.npy")
    add("--top-k", **top_k, help="the classes per video in the competition file (default: 20)")


def _add_command(commands: Any, name: str, description: str, run: Any) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=description)
    add = parser.add_argument
    add("config", metavar="CONFIG", help="a preset, a YAML file or a Model Garden experiment")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="config fields, such as input_path")
    add("--run-dir", required=True, help="checkpoints and TensorBoard events; shared by all hosts")
    add("--model", help="logistic, moe, dbof or module:Class (default: the run's, or logistic)")
    add(
        "--distributed",
        action="store_true",
        help="join the others of a TPU slice, Slurm or MPI job",
    )
    add("--coordinator", metavar="HOST:PORT", help="join other hosts at this address")
    add("--num-hosts", type=_count, help="with --coordinator")
    add("--host-id", type=int, help="with --coordinator, from 0")
    add("--local-devices", type=_numbers, metavar="N,...", help="the GPUs that this process takes")
    parser.set_defaults(run=run, owns_process=False)
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def _trainer(args: argparse.Namespace) -> Any:
    """Joins the other hosts, and imports the trainer."""
    os.environ.setdefault("EPATH_USE_TF", "0")  # Or Orbax would import TensorFlow for its paths.
    try:
        from yt8m_grain import train
    except Exception as error:  # Versions that do not fit together can raise anything.
        raise missing_extra("This command", "train", error) from None
    if args.owns_process:
        _silence_orbax()
    place = args.coordinator, args.num_hosts, args.host_id
    if place.count(None) not in (0, 3):
        raise DataError("--coordinator, --num-hosts and --host-id go together. Give all three.")
    if args.local_devices and not (args.coordinator or args.distributed):
        raise DataError(
            "--local-devices is for one of several processes. Add --distributed or --coordinator."
        )
    if args.coordinator:
        jax.distributed.initialize(
            *place, args.local_devices, cluster_detection_method="deactivate"
        )
    elif args.distributed:
        jax.distributed.initialize(local_device_ids=args.local_devices)
    if args.coordinator or args.distributed:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # JAX's preemption service had taken it over.
    return train


def _silence_orbax() -> None:
    """Hides the tracebacks that Orbax's other writes print after a failed save, which we report.

    They come even much later, so this lasts. It is only for a process that is ours.
    """
    for name in ("absl", "asyncio", "concurrent.futures"):
        logging.getLogger(name).addFilter(lambda record: record.levelno > logging.ERROR)
    hook, closed = sys.unraisablehook, "Event loop is closed"
    sys.unraisablehook = lambda error: None if str(error.exc_value) == closed else hook(error)


def _validation(
    path: str, given: dict[str, Any], own: dict[str, Any], config: DataConfig
) -> DataConfig:
    """The validation rows take training's settings, except those that choose among the rows."""
    shared = {
        name: value for name, value in given.items() if name not in (*_OF_TRAINING, "num_folds")
    }
    # A Model Garden experiment has a section of its own for them.
    dropped = {} if "task" in yaml_files.read_settings(path) else _OF_TRAINING
    folds = {"num_folds": config.num_folds if own.get("folds") is not None else None}
    # These would be refused, since what they apply to is unset.
    idle: dict[str, Any] = {} if "sample_ratio" in own else {"sample_seed": 0}
    if own.get("num_sample_frames", config.num_sample_frames) is None:
        idle |= {"frame_sampling": None, "sample_random_frames": True}
    return read_config(path, "validation", shared | dropped | folds | idle | own)


def _train(args: argparse.Namespace) -> int:
    trainer = _trainer(args)
    given = settings(args.overrides)
    held_out = {k.removeprefix(_EVAL): given.pop(k) for k in list(given) if k.startswith(_EVAL)}
    options = training.Options(**flags.given(args, training.Options))
    if options.eval_every and not held_out:
        raise DataError("--eval-every needs rows to evaluate on. Add eval.input_path=PATH.")
    config = read_config(args.config, "train", given)
    validation = _validation(args.config, given, held_out, config) if held_out else None
    # The status of a process that SIGTERM ended, so that no scheduler takes the job for done.
    return 0 if trainer.train(config, args.run_dir, options, validation) else 128 + signal.SIGTERM


def _evaluate(args: argparse.Namespace) -> None:
    trainer = _trainer(args)
    config = read_config(args.config, "validation", settings(args.overrides))
    scores = trainer.evaluate(
        config,
        args.run_dir,
        model=args.model,
        top_k=args.top_k,
        class_metrics=args.class_metrics,
        step=args.step,
    )
    if jax.process_index() == 0:
        table = scores.pop("per_class", [])
        print(json.dumps({k: v if math.isfinite(v) else None for k, v in scores.items()}))
        if table:
            print(f"\n{'class':>6} {'positives':>10} {'AP':>7} {'AUC':>7}  name")
        for row in filter(lambda row: row["positives"], table):
            print("{class:6d} {positives:10d} {ap:7.4f} {auc:7.4f}  {name}".format(**row))
        if "top_k" in scores:
            uncut = "uncut_map is" if table else "--class-metrics gives"
            note = f"map is cut at {args.top_k} classes per row."
            tell(f"{note} {uncut} the one that AudioSet papers report.")


def _predict(args: argparse.Namespace) -> None:
    trainer = _trainer(args)
    config = read_config(args.config, "validation", settings(args.overrides))
    rows = trainer.predict(
        config,
        args.run_dir,
        args.output,
        model=args.model,
        top_k=args.top_k,
        scores=args.scores,
        step=args.step,
    )
    if jax.process_index() == 0:
        for path in filter(None, (args.output, args.scores)):
            print(f"{path}: predictions for {rows} rows")
