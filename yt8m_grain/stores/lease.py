"""A lock on a folder in a bucket, which its holder must keep renewing, so that a kill frees it.

Each holder creates the file with the next number, by a write that fails if it exists. So of two
processes only one gets it, and a holder that was only paused can tell that it has been replaced.
"""

import contextlib
import itertools
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from yt8m_grain.errors import ExplainedError, tell
from yt8m_grain.stores import files

# Cloud Storage allows one write per second to a name.
RENEW_SECONDS = 2.0
# A lease that has not been renewed for this long is of a process that has died.
EXPIRY_SECONDS = 15.0


@contextlib.contextmanager
def held(folder: str) -> Iterator[Callable[[], None]]:
    """Holds the lease, or raises `BlockingIOError`. It gives a function that raises the same error
    if the lease has been lost since.
    """
    place = f"{folder}/.yt8m-grain.lease"
    number = _next_number(place)
    path = f"{place}/{number}"
    token = uuid.uuid4().hex.encode()
    is_done = threading.Event()

    def confirm() -> None:
        if max(_holders(place), default=None) != number or not files.read(path).startswith(token):
            raise BlockingIOError

    def renew() -> None:
        for count in itertools.count():
            if is_done.wait(RENEW_SECONDS):
                return
            with contextlib.suppress(OSError):
                confirm()
                files.write(path, b"%s %d" % (token, count))

    try:
        files.create(path, token)
    except ExplainedError as error:
        if error.status not in (409, 412):  # After these, an earlier attempt may have been ours.
            raise
    confirm()
    renewing = threading.Thread(target=renew, name="yt8m-grain-lease", daemon=True)
    renewing.start()
    try:
        yield confirm
    finally:
        is_done.set()
        renewing.join()
        with contextlib.suppress(OSError):
            confirm()
            for holder in sorted(_holders(place)):
                files.remove(f"{place}/{holder}")


def _holders(place: str) -> dict[int, str]:
    """The stamp of each holder's file, by its number."""
    entries = files.listing(place).items()
    return {int(name): entry.stamp for name, entry in entries if name.isdecimal()}


def _next_number(place: str) -> int:
    """Waits until the lease is free or has expired. One that is renewed meanwhile is refused."""
    first = holders = _holders(place)
    if first:
        tell(f"yt8m-grain: waiting up to {EXPIRY_SECONDS:.0f} s for the holder of {place}.")
    deadline = time.monotonic() + EXPIRY_SECONDS
    while holders and time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 4)
        holders = _holders(place)
        if not holders.items() <= first.items():
            raise BlockingIOError
    return max(holders, default=-1) + 1
