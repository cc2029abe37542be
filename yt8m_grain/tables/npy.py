"""`.npy` files of the user's. None is mapped, since saving it again would change what we hold."""

import math
import os
import weakref

import numpy as np
import xxhash

from yt8m_grain.errors import DataError, explained
from yt8m_grain.stores import files

_IN_MEMORY_BYTES = 2**28
_REMEDY = "Give a file from np.save, with no Python objects in it: save ids as `ids.astype('S')`."


def read(path: files.PathLike) -> np.ndarray:
    path = files.normalize(path)
    try:
        with files.open_seekable(path) as file:
            return np.lib.format.read_array(file)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {explained(error)}") from None
    except (ValueError, EOFError) as error:
        raise DataError(f"{path} cannot be read: {error}. {_REMEDY}") from None


class Rows:
    """The rows of an array. A large local file is read in place, and others are held in memory."""

    def __init__(self, given: files.PathLike | np.ndarray) -> None:
        self._array: np.ndarray | None = None
        if isinstance(given, np.ndarray):
            # A copy, so that later changes to a user's small array do not reach the batches.
            self._array = layout = np.array(given) if given.nbytes <= _IN_MEMORY_BYTES else given
        else:
            layout = self._open(files.normalize(given))
        self.shape, self.dtype = layout.shape, layout.dtype

    def _open(self, path: str) -> np.ndarray:
        """Returns an array with the file's shape and type."""
        if not os.path.isfile(path) or os.path.getsize(path) <= _IN_MEMORY_BYTES:
            self._array = read(path)
            return self._array
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = self._current_stamp()
        try:
            layout = np.lib.format.open_memmap(path, mode="r")  # For its header alone.
        except ValueError as error:
            raise DataError(f"{path} cannot be read: {error}. {_REMEDY}") from None
        self._offset = layout.offset
        if not layout.flags.c_contiguous:
            self._array = read(path)
        return layout

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def take(self, rows: np.ndarray) -> np.ndarray:
        if self._array is not None:
            return self._array[rows]
        size = self.dtype.itemsize * math.prod(self.shape[1:])
        data = np.empty((len(rows), size), np.uint8)
        for target, row in zip(data, rows.tolist()):
            os.preadv(self._descriptor, [target.data], self._offset + row * size)
        if self._current_stamp() != self._stamp:
            raise DataError(
                f"{self._path} was changed after loading began, so its rows may no longer match "
                "the ids. Call load again. During a run, save new values under another name."
            )
        return data.view(self.dtype).reshape(len(rows), *self.shape[1:])

    def sample_hash(self) -> str:
        """A hash of up to 1,024 evenly spaced rows."""
        rows = np.arange(0, self.shape[0], self.shape[0] // 1024 + 1)
        return xxhash.xxh3_64_hexdigest(self.take(rows).tobytes())
