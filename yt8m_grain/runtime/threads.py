"""The threads that make batches: how they share cores, split a large job, and are stopped."""

import concurrent.futures.thread  # noqa: F401 (its exit hook must be registered before ours)
import contextlib
import itertools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Handing less work than this to another thread costs more than it saves.
_PART_BYTES = 2**22
_POLL_SECONDS = 0.1
_IDLE_SECONDS = 2.0
_TURN_SECONDS = 0.005
_local = threading.local()
_exiting = threading.Event()
# Python joins Grain's threads before it runs `atexit` functions, so those would come too late.
threading._register_atexit(_exiting.set)  # type: ignore[attr-defined]


class Team:
    """The threads of one iterator. At most `cores` of them compute at a time.

    They take turns to plan their batches. Planning is many short NumPy calls that each release the
    GIL, so two threads that plan at once spend their time waking each other. A turn ends with the
    first long job or wait. Nothing depends on it, so a thread waits only briefly for one.
    """

    def __init__(self, cores: int) -> None:
        self.stopped = False
        self.cores = threading.Semaphore(cores)
        self._busy: set[int] = set()
        self._turn = threading.Lock()

    @contextlib.contextmanager
    def member(self) -> Iterator[None]:
        """Runs the block on one of the team's cores."""
        outer, _local.team = getattr(_local, "team", None), self
        self._busy.add(threading.get_ident())
        _end_turn()
        try:
            with self.cores:
                _check_stopped()
                if self._turn.acquire(timeout=_TURN_SECONDS):
                    _local.turn = self._turn
                yield
        finally:
            _end_turn()
            self._busy.discard(threading.get_ident())
            _local.team = outer

    def stop(self, seconds: float) -> None:
        """Ends the members' waits, and gives them this long to finish what they are computing."""
        self.stopped, deadline = True, time.monotonic() + seconds
        while self._busy - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(0.001)


def _end_turn() -> None:
    if turn := vars(_local).pop("turn", None):
        turn.release()


def _check_stopped() -> None:
    team = getattr(_local, "team", None)
    if team and (team.stopped or _exiting.is_set()):
        raise CancelledError


@contextlib.contextmanager
def _lending_core() -> Iterator[None]:
    _end_turn()
    with contextlib.ExitStack() as stack:
        if team := getattr(_local, "team", None):
            team.cores.release()
            stack.callback(team.cores.acquire)
        yield


def wait(event: threading.Event) -> None:
    """Waits for input or output without holding a core. Stopping the team ends the wait."""
    if not event.is_set():
        with _lending_core():
            while not event.wait(_POLL_SECONDS):
                _check_stopped()


def pause(seconds: float) -> None:
    """Sleeps briefly without holding a core."""
    with _lending_core():
        time.sleep(seconds)
    _check_stopped()


class _Helpers:
    """Daemon threads that start on demand and end when idle, so they never delay an exit."""

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def start(self, task: Callable[[], None]) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="yt8m-grain-helper", daemon=True).start()
        self._tasks.put(task)

    def _serve(self) -> None:
        while True:
            try:
                self._tasks.get(timeout=_IDLE_SECONDS)()
                self._idle.release()
            except queue.Empty:
                if self._idle.acquire(blocking=False):
                    return


in_background = _Helpers().start


def overlap(function: Callable[[T], R], items: Sequence[T], at_once: int) -> list[R]:
    """Maps a function that mostly waits for input or output, in `at_once` threads."""
    results: list[Future[R]] = [Future() for _ in items]
    taken, ended, done = itertools.count(), itertools.count(1), threading.Event()

    def work() -> None:
        while (number := next(taken)) < len(items) and results[
            number
        ].set_running_or_notify_cancel():
            try:
                results[number].set_result(function(items[number]))
            except BaseException as error:
                results[number].set_exception(error)
            if next(ended) == len(items):
                done.set()

    for _ in range(min(at_once, len(items))):
        in_background(work)
    try:
        if items:
            wait(done)
        return [result.result() for result in results]
    finally:
        for result in results:
            result.cancel()


def share(work: Callable[[int, int], object], count: int, size: int) -> None:
    """Calls `work(first, last)` over `range(count)`, a job of `size` bytes, on any idle cores."""
    _end_turn()
    team, most, cores = getattr(_local, "team", None), min(count, size // _PART_BYTES), 1
    while team and cores < most and team.cores.acquire(blocking=False):
        cores += 1
    if team is None or cores == 1:
        work(0, count)
        return
    outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def run(part: int) -> None:
        try:
            work(count * part // cores, count * (part + 1) // cores)
            outcomes.put(None)
        except BaseException as error:
            outcomes.put(error)
        finally:
            if part:
                team.cores.release()

    for part in range(1, cores):
        in_background(lambda part=part: run(part))  # type: ignore[misc]
    run(0)
    for error in [outcomes.get() for _ in range(cores)]:
        if error:
            raise error
