"""The fsspec file system for `gs://`. Needs the `gcs` extra."""

import os
from typing import Any

# Not fsspec's default class for gs://, which also calls a control API over gRPC.
from gcsfs.core import GCSFileSystem
from gcsfs.retry import ChecksumError, HttpError


class _Buckets(GCSFileSystem):
    """Fails with `OSError`, as a disk does, once gcsfs has used up its own retries."""

    async def _call(self, *args: Any, **options: Any) -> Any:
        try:
            return await super()._call(*args, **options)
        except HttpError as error:
            raise OSError(str(error)) from error

    def put_checked(self, local: str, target: str) -> None:
        """Leaves either an exact copy or nothing."""
        try:
            self.put_file(local, target, consistency="md5")
        except ChecksumError:
            self.rm_file(target)
            raise OSError(f"{target} was damaged on its way to the bucket") from None


def connect() -> GCSFileSystem:
    options = {}
    if host := os.environ.get("STORAGE_EMULATOR_HOST"):
        options = {"token": "anon", "endpoint_url": host if "://" in host else f"http://{host}"}
    return _Buckets(use_listings_cache=False, **options)
