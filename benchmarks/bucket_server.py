"""Serves a folder, read-only, as a bucket on 127.0.0.1, cheaply enough to measure a client.

    bucket_server.py FOLDER [--latency 0.03] [--stream-rate 100e6]

It prints its address, and stops when its standard input closes. Each subfolder of FOLDER is a
bucket. It answers the `GET` or `HEAD /BUCKET/KEY` and the listings of the XML protocol, which Cloud
Storage and S3 share. A reply waits `latency` seconds, plus its size over `stream-rate`. `GET
/counters` gives the requests, the bytes sent and the most requests at once, and resets them. `GET
/faults?statuses=503,0&pattern=REGEX` makes the next matching requests fail, one for each status.
Status 0 is never answered. With `&repeat=1` they go on failing, until the next such call.
"""

import argparse
import asyncio
import contextlib
import email.utils
import itertools
import json
import os
import re
import resource
import socket
import sys
import time
from pathlib import Path
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

RANGE = re.compile(r"^range: *bytes=(\d*-\d*)", re.IGNORECASE | re.MULTILINE)
counters = {"requests": 0, "bytes": 0, "most_at_once": 0, "shard_requests": 0}
faults = {"statuses": [], "pattern": "", "repeat": ""}
waiting, numbers = 0, itertools.count(1)
line_is_free = 0.0  # When all that was asked for has passed, at the total rate.


def describe(bucket: str, key: str) -> str:
    status = (options.folder / bucket / key).stat()
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(status.st_mtime))
    return (
        f"<Contents><Key>{escape(key)}</Key><Size>{status.st_size}</Size>"
        f'<ETag>"{status.st_mtime_ns}"</ETag><LastModified>{stamp}</LastModified></Contents>'
    )


def listing(bucket: str, prefix: str) -> bytes:
    """What is directly in the folder `prefix`."""
    folder = options.folder / bucket / prefix
    items = [
        f"<CommonPrefixes><Prefix>{escape(prefix + path.name)}/</Prefix></CommonPrefixes>"
        if path.is_dir()
        else describe(bucket, prefix + path.name)
        for path in sorted(folder.glob("*"), key=Path.is_dir)
    ]
    body = f"<ListBucketResult>{''.join(items)}</ListBucketResult>".encode()
    return head(200, len(body), "") + body


def head(code: int, length: int, more: str) -> bytes:
    return f"HTTP/1.1 {code} -\r\nContent-Length: {length}\r\n{more}\r\n".encode()


def as_json(value: object, method: str, code: int = 200) -> bytes:
    body = json.dumps(
        value if code == 200 else {"error": {"code": code, "message": value}}
    ).encode()
    return head(code, len(body), "Content-Type: application/json\r\n") + body * (method != "HEAD")


async def wait(count: int) -> None:
    global waiting, line_is_free
    waiting += 1
    counters["requests"] += 1
    counters["bytes"] += count
    counters["most_at_once"] = max(counters["most_at_once"], waiting)
    is_straggler = options.straggle_every and next(numbers) % options.straggle_every == 0
    line_is_free = max(line_is_free, time.monotonic()) + count / options.total_rate
    usual = max(options.latency + count / options.stream_rate, line_is_free - time.monotonic())
    await asyncio.sleep(3 if is_straggler else usual)
    waiting -= 1


async def send_file(client: socket.socket, method: str, path: str, wanted: str) -> None:
    loop = asyncio.get_running_loop()
    with open(path, "rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        size, (first, _, last) = status.st_size, wanted.partition("-")
        start = int(first) if first else max(0, size - int(last or size))
        stop = min(size, int(last) + 1) if first and last else size
        if wanted and start >= size:
            return await loop.sock_sendall(client, as_json("Past the end", method, 416))
        count = stop - start if method == "GET" else 0
        await wait(count)
        more = (
            f'ETag: "{status.st_mtime_ns}"\r\nx-goog-generation: {status.st_mtime_ns}\r\n'
            f"Last-Modified: {email.utils.formatdate(status.st_mtime, usegmt=True)}\r\n"
        ) + (f"Content-Range: bytes {start}-{stop - 1}/{size}\r\n" if wanted else "")
        await loop.sock_sendall(client, head(206 if wanted else 200, stop - start, more))
        try:
            sent = os.sendfile(client.fileno(), file.fileno(), start, count) if count else 0
        except BlockingIOError:
            sent = 0
        if sent < count:
            await loop.sock_sendfile(client, file, start + sent, count - sent)
    return None


async def answer(client: socket.socket, request: str) -> bytes | None:
    """The reply, unless it was a file and has been sent."""
    method, target, _ = request.split(maxsplit=2)
    path, _, query_text = target.partition("?")
    path = unquote(path)
    if path == "/counters":
        before = dict(counters)
        counters.update(dict.fromkeys(counters, 0))
        return as_json(before, method)
    query = dict(parse_qsl(query_text))
    if path == "/faults":
        before = dict(faults)
        statuses = [int(status) for status in query.get("statuses", "").split(",") if status]
        faults.update({"pattern": "", "repeat": ""}, **query | {"statuses": statuses})
        return as_json(before, method)
    counters["shard_requests"] += path.endswith((".array_record", ".cache"))
    if faults["statuses"] and re.search(faults["pattern"], path):
        status = faults["statuses"].pop(0)
        faults["statuses"] += [status] if faults["repeat"] else []
        await wait(0)
        text = "Bucket is a requester pays bucket" if status == 400 else "Made to fail"
        return as_json(text, method, status) if status else None
    bucket, key = path[1:].partition("/")[::2]
    if method not in ("GET", "HEAD") or not bucket or ".." in f"{bucket}/{key}".split("/"):
        return as_json("Read-only", method, 403)
    if not key:
        await wait(0)
        return listing(bucket, query.get("prefix", ""))
    if not os.path.isfile(file := f"{options.folder}/{bucket}/{key}"):
        await wait(0)
        return as_json("No such object", method, 404)
    wanted = RANGE.search(request)
    return await send_file(client, method, file, wanted[1] if wanted else "")


async def converse(client: socket.socket) -> None:
    loop, received = asyncio.get_running_loop(), b""
    with client, contextlib.suppress(OSError):  # A client may hang up at any time.
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while more := await loop.sock_recv(client, 65536):
            *requests, received = (received + more).split(b"\r\n\r\n")
            for request in requests:
                if reply := await answer(client, request.decode()):
                    await loop.sock_sendall(client, reply)


async def serve() -> None:
    loop, tasks = asyncio.get_running_loop(), set()
    loop.add_reader(sys.stdin, lambda: os.read(0, 4096) or os._exit(0))
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    listener.setblocking(False)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    while True:
        tasks.add(task := loop.create_task(converse((await loop.sock_accept(listener))[0])))
        task.add_done_callback(tasks.discard)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--latency", type=float, default=0.03)
    parser.add_argument("--stream-rate", type=float, default=100e6)
    parser.add_argument("--total-rate", type=float, default=1e15, help="of all replies together")
    parser.add_argument("--straggle-every", type=int, help="one request in this many takes 3 s")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(serve())
