"""How the kernels are compiled.

Importing Numba takes time and memory, so only reading imports this module, when it first needs it.
"""

import functools
import os
import tempfile
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numpy.typing import DTypeLike

from yt8m_grain.runtime import code_cache

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
lock = threading.RLock()
# A fork waits for a compilation that is under way, or the child would find the lock taken forever.
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

# Compiles a function that only other compiled functions call.
helper = functools.partial(numba.njit, no_cpython_wrapper=True, **_OPTIONS)


def array_of(dtype: DTypeLike, axes: int = 1, layout: str = "C", readonly: bool = False) -> Any:
    """The type of an array, for a kernel's signature. The layout "A" allows any strides."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), axes, layout, readonly)


def libc(name: str, result: Any, *arguments: Any) -> Any:
    """A function of the C library, for compiled code to call."""
    return types.ExternalFunction(name, result(*arguments))


def kernel(*argument_types: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that compiles a function at its first call, to run without the GIL."""
    decorator = functools.partial(numba.njit, argument_types, **_OPTIONS)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = None

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                with lock:
                    compiled = compiled or compile_cached(function, decorator)
            return compiled(*arguments)

        return call

    return decorate


def compile_cached(function: Callable[..., Any], decorator: Callable[..., Any]) -> Any:
    """Applies a Numba decorator that has a signature, reusing the code of an earlier run."""
    name = f"{function.__module__}.{function.__name__}"
    with lock:
        users_folder = numba.config.CACHE_DIR
        try:
            with tempfile.TemporaryDirectory(prefix="yt8m-grain-") as folder:
                code_cache.unpack(name, folder)
                numba.config.CACHE_DIR = folder
                compiled = decorator(cache=True)(function)
                is_dispatcher = hasattr(compiled, "stats")
                if not (compiled.stats.cache_hits if is_dispatcher else compiled.cache_hits):
                    code_cache.pack(name, folder)
                return compiled
        except (OSError, RuntimeError):  # The temporary folder is full, or there is none.
            return decorator()(function)
        finally:
            numba.config.CACHE_DIR = users_folder
