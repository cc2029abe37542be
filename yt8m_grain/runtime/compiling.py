"""How the kernels are compiled, and the operations on raw memory that they are written in.

Importing Numba takes time and memory, so only loading imports this module, when it first needs it.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_LINE = 64  # Bytes in a cache line.
# On these Xeons a core writes past the caches at 6 GB/s, and through them at 9 if it prefetches.
_PREFETCHES = binding.get_host_cpu_name() in ("skylake-avx512", "cascadelake", "cooperlake")
_PREFETCH_BYTES = 4096
# A fork waits for a compilation that is under way, or the child would find the lock taken forever.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)

# Compiles a function that only other compiled functions call.
helper = functools.partial(numba.njit, no_cpython_wrapper=True, **_OPTIONS)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles `function` at its first call, to run without the GIL.

    Numba keeps the machine code beside the source or, for a read-only install, in the user's cache
    folder. If that cache cannot be used, each process compiles the function again.
    """
    uncached = numba.njit(function, **_OPTIONS)
    try:
        chosen = numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # No folder can be written.
        chosen = uncached

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal chosen
        try:
            return chosen(*arguments)
        except Exception:  # A kernel never raises, so the cache is damaged or its disk is full.
            chosen = chosen if chosen.signatures else uncached
            return chosen(*arguments)

    return call


def libc(name: str, result: Any, *arguments: Any) -> Any:
    return types.ExternalFunction(name, result(*arguments))


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    """An address as a pointer to values of a NumPy type, for indexing."""
    result = types.CPointer(dtype.instance_type)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, dtype), generate


def load(builder: Any, address: Any, kind: Any) -> Any:
    """Emits a load of an LLVM type from an address with any alignment."""
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _store_line(builder: Any, address: Any, value: Any) -> None:
    word = ir.IntType(32)
    store = builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=_LINE)
    if not _PREFETCHES:
        store.set_metadata("nontemporal", builder.module.add_metadata([word(1)]))
        return
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    ahead = builder.inttoptr(builder.add(address, address.type(_PREFETCH_BYTES)), cgutils.voidptr_t)
    builder.call(prefetch, [ahead, word(1), word(3), word(1)])  # To write, to keep, and as data.


@intrinsic
def copy(_: Any, target: Any, source: Any, size: Any, streaming: Any) -> Any:
    """Copies `size` bytes, or writes zeros if `source` is 0.

    With `streaming`, whole cache lines are written straight to memory. That spares reading them
    first, which is half the cost of filling a batch that is larger than the CPU's caches. On CPUs
    where that is slower, the lines that follow are prefetched instead.
    """

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        target, source, size, streaming = arguments
        number, line = size.type, ir.VectorType(ir.IntType(64), _LINE // 8)
        excess = builder.and_(builder.or_(target, size), number(_LINE - 1))
        streams = builder.and_(streaming, builder.not_(cgutils.as_bool_bit(builder, excess)))

        def write(value_at: Callable[[Any], Any], plainly: Callable[[Any], None]) -> None:
            with builder.if_else(streams) as (by_lines, otherwise):
                with (
                    by_lines,
                    cgutils.for_range_slice(builder, number(0), size, number(_LINE)) as (at, _),
                ):
                    _store_line(builder, builder.add(target, at), value_at(at))
                with otherwise:
                    plainly(builder.inttoptr(target, cgutils.voidptr_t))

        with builder.if_else(cgutils.as_bool_bit(builder, source)) as (copying, clearing):
            with copying:
                start = builder.inttoptr(source, cgutils.voidptr_t)
                write(
                    lambda at: load(builder, builder.add(source, at), line),
                    lambda place: cgutils.raw_memcpy(builder, place, start, size, 1),
                )
            with clearing:
                write(lambda _: line(None), lambda place: cgutils.memset(builder, place, size, 0))

    return types.void(types.int64, types.int64, types.int64, types.boolean), generate


@intrinsic
def publish_writes(_: Any) -> Any:
    """Makes what `copy` has streamed visible to other threads."""

    def generate(context: Any, builder: Any, *_: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate
