"""Which store serves a URL. No module outside this package knows a scheme."""

import functools
import os
import threading

from yt8m_grain.errors import DataError, missing_extra
from yt8m_grain.stores.google import GoogleStore
from yt8m_grain.stores.store import Store

_SCHEMES = ("gs://", "s3://", "https://", "http://")
_SETTINGS = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR", "YT8M_GRAIN_")
_lock = threading.Lock()


def is_remote(path: str) -> bool:
    return path.startswith(_SCHEMES)


def check_known(path: str) -> None:
    if "://" in path and not is_remote(path):
        raise DataError(
            f"{path} is neither a local path nor a URL that begins with {', '.join(_SCHEMES)}. "
            "Copy it to one of those."
        )


def store_of(path: str, stays_on_host: bool = False) -> Store:
    """The store for the environment as it is now. `stays_on_host` refuses all redirects."""
    names = [n for n in os.environ if n.startswith(_SETTINGS) or n.endswith(("_proxy", "_PROXY"))]
    settings = os.getpid(), *((name, os.environ.get(name)) for name in names)
    with _lock:  # So that credentials are looked for once, and not by every thread.
        return _store(path.partition(":")[0], stays_on_host, settings)


@functools.lru_cache(maxsize=16)
def _store(scheme: str, stays_on_host: bool, settings: object) -> Store:
    if scheme == "gs":
        return GoogleStore()
    if scheme != "s3":
        return Store(follows_redirects=not stays_on_host)
    try:
        from yt8m_grain.stores.s3 import S3Store
    except ImportError as error:
        raise missing_extra("Reaching S3", "s3", error) from None
    return S3Store()
