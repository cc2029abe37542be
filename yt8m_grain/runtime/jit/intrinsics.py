"""The operations on raw memory that the kernels are written in."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LINE = 64  # Bytes in a cache line.
_LINE_TYPE = ir.VectorType(ir.IntType(64), LINE // 8)
# On these Xeons a core writes past the caches at 6 GB/s, and through them at 9 if it prefetches.
_PREFETCHES = binding.get_host_cpu_name() in ("skylake-avx512", "cascadelake", "cooperlake")
_PREFETCH_BYTES = 4096
# On an Ice Lake, that gains 19% if codes are all that a batch needs, but costs floats 10%.
PREFETCHES_CODES = binding.get_host_cpu_name() in ("icelake-server", "icelake-client")


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    """An address as a pointer to values of a NumPy type, for indexing."""
    result = types.CPointer(dtype.dtype)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, dtype), generate


@intrinsic
def address_of(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        view = cgutils.create_struct_proxy(array)(context, builder, value=arguments[0])
        return builder.ptrtoint(view.data, ir.IntType(64))

    return types.int64(array), generate


@intrinsic
def call(_: Any, address: Any, words: Any) -> Any:
    """Calls the C function at an address with a tuple of integers, and gives the one it returns."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        values = cgutils.unpack_tuple(builder, arguments[1])
        kind = ir.FunctionType(ir.IntType(64), [value.type for value in values])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), values)

    return types.int64(types.int64, words), generate


def load(builder: Any, address: Any, kind: Any) -> Any:
    """Emits a load of an LLVM type from an address with any alignment."""
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _emit_prefetch(builder: Any, address: Any, to_write: bool) -> None:
    word = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    keep_longest, as_data = word(3), word(1)
    place = builder.inttoptr(address, cgutils.voidptr_t)
    builder.call(function, [place, word(int(to_write)), keep_longest, as_data])


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Asks the CPU to load a cache line. Any address is safe, because a prefetch never faults."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        _emit_prefetch(builder, arguments[0], to_write=False)

    return types.void(types.int64), generate


def _store_line(builder: Any, address: Any, value: Any) -> None:
    store = builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=LINE)
    if _PREFETCHES:
        _emit_prefetch(builder, builder.add(address, address.type(_PREFETCH_BYTES)), to_write=True)
    else:
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))


@intrinsic
def copy(_: Any, target: Any, source: Any, size: Any, streaming: Any) -> Any:
    """Copies `size` bytes, or writes zeros if `source` is 0. The two must not overlap.

    With `streaming`, whole cache lines are written straight to memory. That spares reading them
    first, which is half the cost of filling a batch that is larger than the CPU's caches. On CPUs
    where that is slower, the lines that follow are prefetched instead.
    """

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        target, source, size, streaming = arguments
        excess = builder.and_(builder.or_(target, size), size.type(LINE - 1))
        is_aligned = builder.not_(cgutils.as_bool_bit(builder, excess))
        has_source = cgutils.as_bool_bit(builder, source)
        with builder.if_else(builder.and_(streaming, is_aligned)) as (streamed, plain):
            with streamed, builder.if_else(has_source) as (copying, clearing):
                with copying, _each_line(builder, size) as (at, _):
                    line = load(builder, builder.add(source, at), _LINE_TYPE)
                    _store_line(builder, builder.add(target, at), line)
                with clearing, _each_line(builder, size) as (at, _):
                    _store_line(builder, builder.add(target, at), _LINE_TYPE(None))
            with plain:
                place = builder.inttoptr(target, cgutils.voidptr_t)
                with builder.if_else(has_source) as (copying, clearing):
                    with copying:
                        origin = builder.inttoptr(source, cgutils.voidptr_t)
                        cgutils.raw_memcpy(builder, place, origin, size, 1)
                    with clearing:
                        cgutils.memset(builder, place, size, 0)

    return types.void(types.int64, types.int64, types.int64, types.boolean), generate


def _each_line(builder: Any, size: Any) -> Any:
    return cgutils.for_range_slice(builder, size.type(0), size, size.type(LINE))


@intrinsic
def publish_writes(_: Any) -> Any:
    """Makes what `copy` has streamed visible to other threads."""

    def generate(context: Any, builder: Any, *_: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def scale_codes(_: Any, target: Any, codes: Any, count: Any, scales: Any, offsets: Any) -> Any:
    """Streams `codes * scales + offsets` to `target`, as float32, a cache line at a time.

    All but `count` are addresses. `target` must be aligned, and `count` a multiple of 16.
    """

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        target, codes, count, scales, offsets = arguments
        number = count.type
        floats = ir.VectorType(ir.FloatType(), LINE // 4)
        with cgutils.for_range_slice(builder, number(0), count, number(floats.count)) as (at, _):
            byte = builder.mul(at, number(4))
            some = load(builder, builder.add(codes, at), ir.VectorType(ir.IntType(8), floats.count))
            scale = load(builder, builder.add(scales, byte), floats)
            offset = load(builder, builder.add(offsets, byte), floats)
            values = builder.fadd(builder.fmul(builder.uitofp(some, floats), scale), offset)
            _store_line(builder, builder.add(target, byte), values)

    return types.void(*[types.int64] * 5), generate
