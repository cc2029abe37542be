"""Times contestants in alternating rounds, each in a process of its own that lives through all."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import psutil

from benchmarks import contestants

ROUNDS = 3
DRAIN_SECONDS, TIMED_SECONDS = 1.5, 3.0
# More than any prefetch queue of ours holds, however slow a batch is.
DRAIN_BATCHES = 8
CORES = len(psutil.Process().cpu_affinity())
_ENVIRONMENT = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
_ENVIRONMENT |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}


class Entry(NamedTuple):
    contestant: str
    settings: Mapping[str, Any]
    copies: int = 1  # Processes that run at once, and whose rates add up.
    drain: int = DRAIN_BATCHES


class Result(NamedTuple):
    rate: float  # Rows per second.
    cpu: float  # CPU seconds for 1,000 rows.
    memory: float  # Peak resident MB, worker processes included.


def race(entries: Mapping[str, Entry], rounds: int = ROUNDS) -> dict[str, Result]:
    """Each entry's median rate and CPU time over the rounds, and its peak memory."""
    with contextlib.ExitStack() as stack:
        teams = {
            name: [stack.enter_context(_process(entry)) for _ in range(entry.copies)]
            for name, entry in entries.items()
        }
        for team in teams.values():
            _replies(team)  # Nothing is timed while another process is still starting.
        runs = [{name: _round(team) for name, team in teams.items()} for _ in range(rounds)]
    results = {}
    for name in entries:
        rates, cpus, memories = zip(*(results[name] for results in runs))
        results[name] = Result(statistics.median(rates), statistics.median(cpus), max(memories))
    return results


def gil_share(entry: Entry) -> tuple[float, float]:
    """The share of the time in which the GIL is held, by py-spy, and the rate meanwhile."""
    spy, seconds, per_second = os.path.join(os.path.dirname(sys.executable), "py-spy"), 4, 200
    with _process(entry) as process, tempfile.NamedTemporaryFile("r") as samples:
        _replies([process])
        _round([process])
        print(file=process.stdin, flush=True)
        command = f"record --gil --nonblocking -f raw -d {seconds} -r {per_second} -p {process.pid}"
        subprocess.run([spy, *command.split(), "-o", samples.name], check=True, capture_output=True)
        held = sum(int(line.split()[-1]) for line in samples)
        return max(held, 1) / (seconds * per_second), _replies([process])[0][0]


@contextlib.contextmanager
def _process(entry: Entry) -> Iterator["subprocess.Popen[str]"]:
    command = [sys.executable, "-m", __name__, json.dumps(entry)]
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | _ENVIRONMENT, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, both JSON, where nothing has been imported or cached yet."""
    module, name = function.__module__, function.__name__
    program = (
        f"import json, sys; from {module} import {name}; "
        f"print(json.dumps({name}(*json.loads(sys.argv[1]))))"
    )
    command = [sys.executable, "-c", program, json.dumps(arguments)]
    return json.loads(subprocess.check_output(command, env=os.environ | _ENVIRONMENT))


def _replies(team: Sequence[Any]) -> list[Any]:
    return [json.loads(process.stdout.readline()) for process in team]


def _round(team: Sequence[Any]) -> Result:
    for process in team:
        print(file=process.stdin, flush=True)
    rates, cpus, memories = zip(*_replies(team))
    return Result(sum(rates), statistics.mean(cpus), sum(memories))


def _consume(batches: Iterator[int], seconds: float, least: int) -> tuple[int, float]:
    rows, count, started = 0, 0, time.perf_counter()
    while count < least or (least and time.perf_counter() - started < seconds):
        rows, count = rows + next(batches), count + 1
    return rows, time.perf_counter() - started


def family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def cpu_seconds() -> float:
    return sum(sum(process.cpu_times()[:2]) for process in family())


def peak_megabytes() -> float:
    """This process's peak, and what its children hold besides."""
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024
    return (peak + sum(child.memory_full_info().uss for child in family()[1:])) / 1e6


def _compete(entry: Entry) -> None:
    batches = getattr(contestants, entry.contestant)(**entry.settings)
    next(batches)
    print("null", flush=True)
    for _ in sys.stdin:
        _consume(batches, DRAIN_SECONDS, entry.drain)
        before = cpu_seconds()
        rows, seconds = _consume(batches, TIMED_SECONDS, max(entry.drain, 1))
        result = Result(rows / seconds, (cpu_seconds() - before) * 1000 / rows, peak_megabytes())
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    _compete(Entry(*json.loads(sys.argv[1])))
