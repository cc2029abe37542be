"""Keeps compiled code between runs, and gives it back only if it is whole and up to date.

Numba's own cache does not notice a change to a file that a kernel calls into, and it runs damaged
code. So Numba only ever sees a private temporary folder, which is filled from a file of ours.
"""

import contextlib
import io
import os
import sys
import uuid
import zipfile
from pathlib import Path

import platformdirs
import xxhash

_PACKAGE = Path(__file__).parent.parent
# Every file that a kernel may take code or constants from. A test checks the kernels' imports.
COMPILED_SOURCES = ("runtime/*.py", "format/*.py", "reading/*.py", "transforms/*_kernel.py")
_SEAL_BYTES = 16


def _hash_sources() -> bytes:
    paths = sorted(path for pattern in COMPILED_SOURCES for path in _PACKAGE.glob(pattern))
    return xxhash.xxh3_128_digest(b"".join(path.read_bytes() for path in paths))


# Hashed on import, since an upgrade may replace the files while this process runs their old code.
_SOURCES = _hash_sources()


def _paths(name: str) -> list[Path]:
    """Where the code of a kernel may be kept, starting with the best place."""
    folders = [_PACKAGE / "__pycache__", Path(platformdirs.user_cache_dir("yt8m-grain-code"))]
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    if chosen:
        folders = [Path(chosen)]
    return [folder / f"{name}.{sys.implementation.cache_tag}.compiled" for folder in folders]


def _seal(archive: bytes) -> bytes:
    return xxhash.xxh3_128_digest(_SOURCES + archive)


def unpack(name: str, folder: str) -> None:
    """Fills `folder` with what `pack` stored under this name, if that is whole and current."""
    for path in _paths(name):
        try:
            stored = path.read_bytes()
        except OSError:
            continue
        seal = stored[:_SEAL_BYTES]
        archive = stored[_SEAL_BYTES:]
        if seal == _seal(archive):
            zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
            return


def pack(name: str, folder: str) -> None:
    """Stores the files of `folder` in the first place that can be written, if there is one."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for file in Path(folder).rglob("*"):
            archive.write(file, file.relative_to(folder))
    content = _seal(buffer.getvalue()) + buffer.getvalue()
    for path in _paths(name):
        draft = path.with_suffix(f".{uuid.uuid4().hex}.draft")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(content)
            draft.replace(path)
            return
        except OSError:
            with contextlib.suppress(OSError):
                draft.unlink()
