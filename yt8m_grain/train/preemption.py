"""Lets all hosts stop at the same step when one gets SIGTERM or Ctrl-C, or its input fails."""

import contextlib
import signal
import threading
from collections.abc import Iterator

import jax
import numpy as np
from jax.sharding import NamedSharding

from yt8m_grain.errors import DataError
from yt8m_grain.train.task import Task
from yt8m_grain.transforms.plan import Batch

# The vote of a host that has no batch. It outranks every signal.
INPUT_FAILED = 255


class Stop:
    """Each step carries every host's vote, and gives back the largest.

    Attributes:
        agreed: The signal at which all hosts stop, or `INPUT_FAILED`, or 0.
    """

    def __init__(self) -> None:
        self._received = self.agreed = 0
        self._error: Exception | None = None

    def note(self, number: int, _: object) -> None:
        if self._received == number == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        self._received = number

    def next_batch(self, task: Task, batches: Iterator[Batch], position: int) -> Batch:
        """The next batch. After a failure it is all zeros, so that this host can still vote."""
        try:
            if self._error is None:
                return next(batches)
        except Exception as error:
            self._error = error
        return {key: _zeros(spec) for key, spec in task.device_spec(position).items()}

    def votes(self, sharding: NamedSharding) -> jax.Array:
        vote = np.array([INPUT_FAILED if self._error else self._received], np.int32)
        return jax.make_array_from_callback((sharding.mesh.size,), sharding, lambda _: vote)

    def raise_if_failed(self) -> None:
        if self.agreed == INPUT_FAILED:
            raise self._error or DataError("The input of another host failed. Its log says why.")

    def exit_if_agreed(self) -> None:
        self.raise_if_failed()
        if self.agreed == signal.SIGINT:
            raise KeyboardInterrupt
        if self.agreed:
            raise SystemExit(128 + self.agreed)


def _zeros(spec: jax.ShapeDtypeStruct) -> jax.Array:
    assert spec.sharding is not None
    share = np.zeros(spec.sharding.shard_shape(spec.shape), spec.dtype)
    return jax.make_array_from_callback(spec.shape, spec.sharding, lambda _: share)


@contextlib.contextmanager
def stopping() -> Iterator[Stop]:
    stop = Stop()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                earlier = signal.signal(number, stop.note) or signal.SIG_DFL
                stack.callback(signal.signal, number, earlier)
        yield stop
