"""The command that measures loading."""

import argparse
import math
from typing import Any

from yt8m_grain.analysis import profiling
from yt8m_grain.cli.running import read_config, settings, show
from yt8m_grain.errors import DataError


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "profile", help="load for a few seconds, and say what takes the time"
    )
    add = parser.add_argument
    add("config", metavar="CONFIG", help="a preset, a YAML file or a Model Garden experiment")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="config fields, such as input_path")
    add("--seconds", type=float, default=5.0, help="how long to load (default: 5)")
    parser.set_defaults(run=_profile)


def _profile(args: argparse.Namespace) -> None:
    if not 0 < args.seconds < math.inf:
        raise DataError(f"--seconds is {args.seconds}. Give a positive number.")
    show(
        profiling.profile(read_config(args.config, "train", settings(args.overrides)), args.seconds)
    )
