"""What every command and script does before and after its own work."""

import functools
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from yt8m_grain.config import yaml_files
from yt8m_grain.errors import DataError


def arguments(argv: Sequence[str] | None) -> list[str]:
    """The command line. A file such as AudioSet's `-0.tfrecord` is marked as no flag."""
    words = sys.argv[1:] if argv is None else argv
    return [f"./{word}" if word[:1] == "-" and os.path.isfile(word) else word for word in words]


def reporting(work: Callable[[], int | None]) -> int:
    """Runs `work` and gives the exit status. What the user can mend is told with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A path or an id need not be UTF-8.
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        say = functools.cache(lambda text: print(f"Warning: {text}", file=sys.stderr))
        warnings.showwarning = lambda message, *_: say(str(message))
        try:
            return work() or 0
        except (DataError, OSError) as error:
            print(f"Error: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("Interrupted. The same command continues the work.", file=sys.stderr)
            return 130


def settings(overrides: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` words as config fields. A value is text, unless it is [a list] or {a mapping}."""
    fields = {}
    for word in overrides:
        key, equals, text = word.partition("=")
        if not equals:
            raise DataError(f"{word!r} is not a setting. Write KEY=VALUE, with no spaces.")
        value: Any = None if text.lower() in ("none", "null") else text
        if text.startswith(("[", "{")):
            value = yaml_files.parse(text.encode(), word)
        fields[yaml_files.field_name(key)] = value
    return fields
