"""What every store can do. As it stands, this class is a web server, which can only be read."""

import dataclasses
import os
from typing import IO, Any, NamedTuple

import yarl

from yt8m_grain.errors import ExplainedError
from yt8m_grain.stores import client
from yt8m_grain.stores.client import Call, Reply, Route

ANONYMOUS = "YT8M_GRAIN_ANONYMOUS"


class Entry(NamedTuple):
    """A file or a folder."""

    size: int
    stamp: str = ""  # Changes whenever the content does.
    is_folder: bool = False


Listing = dict[str, Entry]


def is_anonymous() -> bool:
    return os.environ.get(ANONYMOUS, "").lower() not in ("", "0", "false", "no")


def bucket_and_key(path: str) -> tuple[str, str]:
    bucket, _, key = path.partition("://")[2].partition("/")
    return bucket, key


class Store:
    """Every method takes whole URLs. Settings are read from the environment once."""

    is_writable = False
    holds_runs = False  # Whether Orbax can keep checkpoints here.

    def __init__(self, follows_redirects: bool = True) -> None:
        self._follows_redirects = follows_redirects
        self._find_proxy = client.proxy_finder()

    async def route(self, call: Call) -> Route:
        return Route(yarl.URL(call.target), {})

    def recovers(self, call: Call, route: Route, reply: Reply) -> bool:
        return False

    def remedy(self, reply: Reply) -> str:
        return "Check the address, and that the server lets you read it."

    def proxy_for(self, url: Any) -> str | None:
        return self._find_proxy(url.scheme, url.host_port_subcomponent)

    def reading(self, path: str) -> Call:
        """The call that reads a file."""
        return Call(self, path, follows_redirects=self._follows_redirects)

    def stat(self, path: str) -> Entry:
        """The size and the stamp of a file."""
        call = self.reading(path)
        headers = client.send(dataclasses.replace(call, method="HEAD")).headers
        size = headers.get("Content-Length")
        if size is None:
            first_byte = client.send(dataclasses.replace(call, stop=1))
            size = first_byte.headers.get("Content-Range", "").rpartition("/")[2]
        if not size.isdecimal():
            raise _unsupported("the server does not say how large the file is")
        return Entry(int(size), headers.get("ETag") or headers.get("Last-Modified", ""))

    def entries(self, prefix: str, is_recursive: bool) -> Listing:
        """The files and folders whose URLs begin with `prefix`, by the rest of their URLs."""
        raise _unsupported("a web server's folders cannot be listed. Name each file")

    def upload(self, file: IO[bytes], size: int, path: str) -> None:
        """Leaves either an exact copy or nothing."""
        raise NotImplementedError

    def copy(self, source: str, target: str) -> None:
        raise NotImplementedError

    def remove(self, path: str) -> None:
        raise NotImplementedError


def _unsupported(reason: str) -> ExplainedError:
    error = ExplainedError(f"{reason}.")
    error.status = 405
    return error
