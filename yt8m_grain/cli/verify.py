"""The command that checks a stored dataset."""

import argparse
from typing import Any

from yt8m_grain.cli.running import show
from yt8m_grain.errors import DataError
from yt8m_grain.format.manifest import REPAIR
from yt8m_grain.format.verification import verify


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("verify", help="check every stored file against the manifest")
    parser.add_argument("path", metavar="PATH")
    parser.set_defaults(run=_verify)


def _verify(args: argparse.Namespace) -> None:
    problems = verify(args.path)
    bad = [f"{path} {problem}" for path, problem in problems.items() if problem]
    if bad:
        show("\n".join(bad))
        raise DataError(f"{len(bad)} of the {len(problems)} files of {args.path} are bad. {REPAIR}")
    show(f"{args.path}: all {len(problems)} files match the manifest")
