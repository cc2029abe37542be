"""The errors that users can mend, and the sentences that say how."""

import difflib
import errno
import resource
from collections.abc import Iterable


class DataError(ValueError):
    """A fault in the user's files, config or state. The message has the place and the remedy."""


class ExplainedError(OSError):
    """A failure of input or output whose message already has the cause and the remedy."""

    status: int | None = None  # The HTTP status, if a server refused.


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the known name closest to `name`, or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""


def explained(error: OSError, if_missing: str = "Check the path.") -> str:
    """The cause of a failure of input or output, and its remedy, as sentences."""
    if isinstance(error, ExplainedError):
        return str(error)
    remedy = "Check the disk or the mount that holds it."
    if error.errno in (errno.EMFILE, errno.ENFILE):
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        remedy = f"This process may have {limit} open files. Close some, or raise `ulimit -n`."
    elif error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        remedy = "Free disk space, or choose another place."
    elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        remedy = "Check its permissions."
    elif isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError):
        remedy = if_missing
    return f"{error}. {remedy}"


def missing_extra(purpose: str, extra: str, error: ImportError) -> DataError:
    return DataError(
        f"{purpose} needs the {extra!r} extra ({error}). Run the pip command that installed "
        f'yt8m-grain again with [{extra}] after its name, as in: pip install "yt8m-grain[{extra}]"'
    )
