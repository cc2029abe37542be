"""Makes the command's flags from typed options, so that each is written only once."""

import argparse
import dataclasses
from collections.abc import Iterable
from typing import Any


def add_flags(parser: Any, fields: Iterable[dataclasses.Field[Any]]) -> None:
    """Adds each field that has a `Flag`. The parsed arguments have only those that were given."""
    for field in fields:
        flag = field.metadata["flag"]
        if flag is None:
            continue
        how: dict[str, Any] = {"action": "store_true"}
        if flag.metavar:
            action = _Gather if flag.repeats else "store"
            how = {"action": action, "metavar": flag.metavar, "type": flag.parse}
        help = field.metadata["help"]
        name = flag.of(field.name)
        parser.add_argument(name, dest=field.name, default=argparse.SUPPRESS, help=help, **how)


def given(args: argparse.Namespace, options: Any) -> dict[str, Any]:
    """The arguments that are fields of this dataclass."""
    names = [field.name for field in dataclasses.fields(options)]
    return {name: value for name, value in vars(args).items() if name in names}


class _Gather(argparse.Action):
    def __call__(self, parser: Any, args: Any, value: Any, option: Any = None) -> None:
        if isinstance(value, tuple):
            setattr(args, self.dest, getattr(args, self.dest, {}) | dict([value]))
        else:
            setattr(args, self.dest, [*getattr(args, self.dest, []), value])
