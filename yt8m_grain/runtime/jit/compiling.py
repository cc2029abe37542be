"""How the kernels are compiled.

Importing Numba takes time and memory, so only reading imports this module, when it first needs it.
"""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numpy.typing import DTypeLike

from yt8m_grain.errors import DataError, explained
from yt8m_grain.runtime import machine
from yt8m_grain.runtime.jit import code_cache

if numba.config.DISABLE_JIT:
    raise DataError(
        "NUMBA_DISABLE_JIT is set, but the reader works on raw memory and so runs only when "
        "compiled. Unset it for this process."
    )

# The helper skips two __init__ files, which would import JAX.
_HELPER = """
import gc, os, pkgutil, sys, types
gc.disable()
for package, folder in ("yt8m_grain", ""), ("yt8m_grain.transforms", "transforms"):
    sys.modules[package] = types.ModuleType(package)
    sys.modules[package].__path__ = [os.path.join(sys.argv[1], folder)]
for name in sys.argv[2:]:
    pkgutil.resolve_name(name).compiled()
os._exit(0)
"""
_POLL_SECONDS = 0.02
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
lock = threading.RLock()
# A fork waits for a compilation that is under way, or the child would find the lock taken forever.
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

# Compiles a function that only other compiled functions call.
helper = functools.partial(numba.njit, no_cpython_wrapper=True, **_OPTIONS)


def array_of(dtype: DTypeLike, axes: int = 1, layout: str = "C", readonly: bool = False) -> Any:
    """The type of an array, for a kernel's signature. The layout "A" allows any strides."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), axes, layout, readonly)


def pointer_to(dtype: DTypeLike) -> Any:
    return types.CPointer(numba.from_dtype(np.dtype(dtype)))


def libc(name: str, result: Any, *arguments: Any) -> Any:
    """A function of the C library, for compiled code to call."""
    return types.ExternalFunction(name, result(*arguments))


class _Helper(NamedTuple):
    """A process that compiles some kernels, and the others, which are left to this process."""

    process: subprocess.Popen[bytes]
    others: Iterator["Kernel"]

    def pass_time(self) -> None:
        other = next(self.others, None)
        if other:
            other.compiled()
        else:
            time.sleep(_POLL_SECONDS)


class Kernel:
    """A function that is compiled at its first call, to run without the GIL."""

    def __init__(self, decorator: Callable[..., Any], function: Callable[..., Any]) -> None:
        self.function = function
        self.helper: _Helper | None = None
        self._decorator = decorator
        self._compiled: Any = None

    @property
    def is_ready(self) -> bool:
        return self._compiled is not None or code_cache.has(_name_of(self.function))

    def compiled(self) -> Any:
        while self.helper and not self.is_ready and self.helper.process.poll() is None:
            self.helper.pass_time()
        if self._compiled is None:
            try:
                with lock:
                    self._compiled = self._compiled or _compile_cached(
                        self.function, self._decorator
                    )
            except OSError as error:
                raise DataError(f"The reader cannot be compiled: {explained(error)}") from None
        return self._compiled

    def __call__(self, *arguments: Any) -> Any:
        return (self._compiled or self.compiled())(*arguments)


def kernel(*argument_types: Any) -> Callable[[Callable[..., Any]], Kernel]:
    """A decorator for a function that Python calls."""
    return functools.partial(Kernel, functools.partial(numba.njit, argument_types, **_OPTIONS))


def callback(signature: Any) -> Callable[[Callable[..., Any]], Kernel]:
    """A decorator for a function that is called by its address, `.compiled().address`."""
    return functools.partial(Kernel, functools.partial(numba.cfunc, signature, error_model="numpy"))


def compile_beside(kernels: Sequence[Kernel]) -> None:
    """Has another process compile every second of these, since Numba uses only one core."""
    missing = [kernel for kernel in kernels[1::2] if not (kernel.helper or kernel.is_ready)]
    if not missing or machine.usable_cores() < 2:
        return
    names = [_name_of(kernel.function) for kernel in missing]
    with contextlib.suppress(OSError):  # This process then compiles them itself.
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _HELPER, str(code_cache.PACKAGE), *names],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for kernel in missing:
            kernel.helper = _Helper(process, iter(kernels[::2]))


def _name_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"


def _compile_cached(function: Callable[..., Any], decorator: Callable[..., Any]) -> Any:
    """Applies a Numba decorator that has a signature, reusing the code of an earlier run."""
    name = _name_of(function)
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
