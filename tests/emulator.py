"""A Cloud Storage emulator on 127.0.0.1 that can be written to, in a process of its own."""

import contextlib
import functools
import http.server
import logging
import os
import subprocess
import sys
import threading
from pathlib import Path

BUCKET = "videos"


@contextlib.contextmanager
def started():
    """Gives the emulator's address."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-P", Path(__file__)], **pipes) as server:
        yield server.stdout.readline().strip()


def _serve():
    from gcp_storage_emulator.handlers.buckets import create_bucket
    from gcp_storage_emulator.server import RequestHandler
    from gcp_storage_emulator.storage import Storage

    logging.disable()
    storage, writing = Storage(use_memory_fs=True), threading.Lock()
    create_bucket(BUCKET, storage)

    def one_at_a_time(method):
        def locked(self):
            with writing:
                method(self)

        return locked

    # The emulator's storage is not made for concurrent writes.
    for name in ("do_POST", "do_PUT", "do_DELETE", "do_PATCH"):
        setattr(RequestHandler, name, one_at_a_time(getattr(RequestHandler, name)))

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 1024

        def handle_error(self, *_):
            """A client that was killed or gave up is part of what is tested."""

    server = Server(("127.0.0.1", 0), functools.partial(RequestHandler, storage))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    _serve()
