"""Lets all hosts stop at the same step when one of them gets SIGTERM or Ctrl-C."""

import contextlib
import signal
import threading
from collections.abc import Iterator

import jax
import numpy as np
from jax.sharding import NamedSharding


class Stop:
    """Each step carries every host's vote, and gives back the largest.

    Attributes:
        agreed: The signal at which all hosts stop, or 0.
    """

    def __init__(self) -> None:
        self._received = self.agreed = 0

    def note(self, number: int, _: object) -> None:
        if self._received == number == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        self._received = number

    def votes(self, sharding: NamedSharding) -> jax.Array:
        vote = np.array([self._received], np.int32)
        return jax.make_array_from_callback((sharding.mesh.size,), sharding, lambda _: vote)

    def exit_if_agreed(self) -> None:
        if self.agreed:
            raise (
                KeyboardInterrupt if self.agreed == signal.SIGINT else SystemExit(128 + self.agreed)
            )


@contextlib.contextmanager
def stopping() -> Iterator[Stop]:
    stop = Stop()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                stack.callback(
                    signal.signal, number, signal.signal(number, stop.note) or signal.SIG_DFL
                )
        yield stop
