"""Starts real processes, and ends only those."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.parent
COMMAND = ["-m", "yt8m_grain"]


@contextlib.contextmanager
def started(*words, devices=8, limit=None, cwd=ROOT, **environment):
    """Runs Python with these arguments. `limit` is for `ulimit`, as in "-n 256"."""
    line = [sys.executable, *map(str, words)]
    if limit:
        line = ["bash", "-c", f'ulimit {limit} && exec "$@"', "bash", *line]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | environment
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(line, env=environment, cwd=cwd, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, status=0):
    out, err = process.communicate(timeout=240)
    assert process.returncode == status, out + err
    assert "Traceback" not in err, err
    return out if status == 0 else out + err


def reports(processes):
    """The JSON on each one's last line. They are read together, or a full pipe would stall one."""
    with ThreadPoolExecutor(len(processes)) as pool:
        return [json.loads(out.splitlines()[-1]) for out in pool.map(finish, processes)]


def run(*words, status=0, **options):
    """What a program prints: its stdout, and its stderr too if it is to fail."""
    with started(*words, **options) as process:
        return finish(process, status)


@contextlib.contextmanager
def hosts(count, *words, devices=8):
    """`count` processes that share the devices, each told its place by the trainer's flags."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    place = ["--coordinator", address, "--num-hosts", count, "--host-id"]
    options = {"devices": devices // count, "JAX_COORDINATOR_BIND_ADDRESS": address}
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(started(*words, *place, host, **options)) for host in range(count)
        ]


def wait_until(condition, seconds=100):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.002)
