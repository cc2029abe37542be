"""The commands train, evaluate and predict, which run the reference trainer."""

import argparse
import dataclasses
import json
import math
import os
import signal
from typing import Any

import jax

from yt8m_grain.cli.running import settings
from yt8m_grain.config import yaml_files
from yt8m_grain.config.data_config import DataConfig
from yt8m_grain.errors import DataError, missing_extra

_EVAL = "eval."


def add_commands(commands: Any) -> None:
    add = _add_command(commands, "train", "train a model, or resume", _train).add_argument
    add("--model", choices=["logistic", "moe", "dbof"], help="default: the run's, else logistic")
    add("--steps", type=_count, help="default: until num_epochs ends, else 1000")
    add("--learning-rate", type=float, help="Adam's; default 0.01, or 0.001 for dbof")
    add("--log-every", type=_count, metavar="STEPS", help="default 100")
    add("--save-every", type=_count, metavar="STEPS", help="default 1000")
    add("--eval-every", type=_count, metavar="STEPS", help="on the rows that eval.KEY=VALUE set")
    add("--init-from", metavar="RUN_DIR", help="start from another run's weights")
    _add_command(commands, "evaluate", "score a run's latest checkpoint", _evaluate)
    parser = _add_command(commands, "predict", "write a competition file", _predict)
    parser.add_argument("--output", required=True, metavar="FILE")


def _add_command(commands: Any, name: str, description: str, run: Any) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=description)
    add = parser.add_argument
    add("config", metavar="CONFIG", help="a preset, a YAML file or a Model Garden experiment")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="config fields, such as input_path")
    add("--run-dir", required=True, help="checkpoints and TensorBoard events; shared by all hosts")
    add("--distributed", action="store_true", help="join the other hosts of a TPU slice")
    add("--coordinator", metavar="HOST:PORT", help="join other hosts at this address")
    add("--num-hosts", type=_count, help="with --coordinator")
    add("--host-id", type=int, help="with --coordinator, from 0")
    parser.set_defaults(run=run)
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _trainer(args: argparse.Namespace) -> Any:
    """Joins the other hosts, and imports the trainer."""
    os.environ.setdefault("EPATH_USE_TF", "0")  # Or Orbax would import TensorFlow for its paths.
    try:
        from yt8m_grain import train
    except ImportError as error:
        raise missing_extra("This command", "train", error) from None
    place = args.coordinator, args.num_hosts, args.host_id
    if place.count(None) not in (0, 3):
        raise DataError("--coordinator, --num-hosts and --host-id go together. Give all three.")
    if args.coordinator:
        jax.distributed.initialize(*place, cluster_detection_method="deactivate")
    elif args.distributed:
        jax.distributed.initialize()
    return train


def _config(path: str, split: str, overrides: dict[str, Any]) -> DataConfig:
    if "task" in yaml_files.read_settings(path):
        return DataConfig.from_model_garden(path, split, **overrides)
    return DataConfig.from_yaml(path, **overrides)


def _train(args: argparse.Namespace) -> int:
    trainer, given = _trainer(args), settings(args.overrides)
    held_out = {k.removeprefix(_EVAL): given.pop(k) for k in list(given) if k.startswith(_EVAL)}
    if args.eval_every and not held_out:
        raise DataError("--eval-every needs rows to evaluate on. Add eval.input_path=PATH.")
    config = _config(args.config, "train", given)
    validation = _config(args.config, "validation", given | held_out) if held_out else None
    flags = {field.name: getattr(args, field.name) for field in dataclasses.fields(trainer.Options)}
    options = trainer.Options(**{name: flag for name, flag in flags.items() if flag is not None})
    # The status of a process that SIGTERM ended, so that no scheduler takes the job for done.
    return 0 if trainer.train(config, args.run_dir, options, validation) else 128 + signal.SIGTERM


def _evaluate(args: argparse.Namespace) -> None:
    trainer = _trainer(args)
    config = _config(args.config, "validation", settings(args.overrides))
    scores = trainer.evaluate(config, args.run_dir)
    if jax.process_index() == 0:
        print(json.dumps({k: v if math.isfinite(v) else None for k, v in scores.items()}))


def _predict(args: argparse.Namespace) -> None:
    trainer = _trainer(args)
    config = _config(args.config, "validation", settings(args.overrides))
    rows = trainer.predict(config, args.run_dir, args.output)
    if jax.process_index() == 0:
        print(f"{args.output}: predictions for {rows} rows")
