"""Raw access to arrays from kernels: unaligned loads and stores, copying, prefetching and searching.

Each `_typed_*` or `typed` function is a Numba intrinsic. It gives a signature, and an `emit` function
that writes the LLVM instructions.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from shardmill.kernels.arrays import Bools, Bytes, OutBytes
from shardmill.kernels.bits import trailing_zeros
from shardmill.kernels.decorators import inline
from shardmill.kernels.numba_internals import array_start, byte_address, emit_memcpy

WINDOW = 64
"""The bytes that `matches` compares at once: one for each bit of its result."""

_CACHE_LINE = 64
_MOST_PREFETCHED = 2048  # on a longer run, the processor's own prefetcher has taken over
_FOR_READING, _INTO_L2, _AS_DATA = 0, 2, 1  # the arguments of llvm.prefetch
_I8, _I64 = ir.IntType(8), ir.IntType(64)
_POINTER = _I8.as_pointer()


def _loader(width: int) -> Callable[[Bytes, int], int]:
    """Make `load(data, at)`, which reads `width` bytes as an integer."""

    def typed(_typing: Any, data: Any, _at: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            address = byte_address(context, builder, data, args[0], args[1], _I64(width))
            word = builder.load(builder.bitcast(address, ir.IntType(8 * width).as_pointer()), align=1)
            return builder.zext(word, _I64)

        return types.int64(data, types.int64), emit

    return cast(Callable[[Bytes, int], int], intrinsic(typed))


def _storer(width: int) -> Callable[[OutBytes, int, int], None]:
    """Make `store(out, at, value)`, which writes the low `width` bytes of an integer."""

    def typed(_typing: Any, out: Any, _at: Any, _value: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
            address = byte_address(context, builder, out, args[0], args[1], _I64(width))
            word = builder.trunc(args[2], ir.IntType(8 * width))
            builder.store(word, builder.bitcast(address, word.type.as_pointer()), align=1)

        return types.void(out, types.int64, types.int64), emit

    return cast(Callable[[OutBytes, int, int], None], intrinsic(typed))


# Unaligned and little-endian. Unlike `data[at]`, these do not test for a negative index.
load8, load32, load64 = _loader(1), _loader(4), _loader(8)
store8, store32, store64 = _storer(1), _storer(4), _storer(8)

load_flag = cast(Callable[[Bools, int | np.uint64], int], load8)
"""Read a bool as 0 or 1, to multiply by. LLVM would turn `value * flags[at]` into a branch."""


def _typed_copy(_typing: Any, out: Any, _to: Any, data: Any, _at: Any, _size: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        target = byte_address(context, builder, out, args[0], args[1], args[4])
        origin = byte_address(context, builder, data, args[2], args[3], args[4])
        emit_memcpy(builder, target, origin, args[4])

    return types.void(out, types.int64, data, types.int64, types.int64), emit


# copy(out, to, data, at, size)
copy = cast(Callable[[OutBytes, int, Bytes, int, int], None], intrinsic(_typed_copy))


def _copier(width: int) -> Callable[[OutBytes, int, Bytes, int], None]:
    """Make a copy of `width` bytes by one vector load and store.

    LLVM would merge a `copy` with its neighbours into a call.
    """

    def typed(_typing: Any, out: Any, _to: Any, data: Any, _at: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
            lanes = ir.VectorType(_I8, width).as_pointer()
            target = builder.bitcast(
                byte_address(context, builder, out, args[0], args[1], _I64(width)), lanes
            )
            origin = builder.bitcast(
                byte_address(context, builder, data, args[2], args[3], _I64(width)), lanes
            )
            builder.store(builder.load(origin, align=1), target, align=1)

        return types.void(out, types.int64, data, types.int64), emit

    return cast(Callable[[OutBytes, int, Bytes, int], None], intrinsic(typed))


copy16, copy32, copy64 = _copier(16), _copier(32), _copier(64)


@inline
def append(out: OutBytes, to: int, data: Bytes, at: int, size: int) -> int:
    """Copy and return the new end. May overwrite up to 16 bytes past it, which beats a call to memcpy."""
    if size <= 16 and to + 16 <= len(out) and at + 16 <= len(data):
        copy16(out, to, data, at)
    else:
        copy(out, to, data, at, size)
    return to + size


def _typed_prefetch(_typing: Any, array: Any, _at: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        start = builder.bitcast(array_start(context, builder, array, args[0]), _POINTER)
        shape = ir.FunctionType(ir.VoidType(), [_POINTER, *[ir.IntType(32)] * 3])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [_POINTER], shape)
        builder.call(
            hint, [builder.gep(start, [args[1]]), *map(ir.IntType(32), (_FOR_READING, _INTO_L2, _AS_DATA))]
        )

    return types.void(array, types.int64), emit


_prefetch = cast(Callable[[NDArray[Any], int], None], intrinsic(_typed_prefetch))


@inline
def prefetch(array: NDArray[Any], at: int, size: int) -> None:
    """Ask for some bytes of an array to be cached. It is only a hint, so it may be out of bounds."""
    for line in range(at, at + min(size, _MOST_PREFETCHED) + _CACHE_LINE - 1, _CACHE_LINE):
        _prefetch(array, line)


def _typed_matches(_typing: Any, data: Any, _at: Any, wanted: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        # LLVM lowers a plain vector comparison to AVX, SSE2, NEON or scalar code, so it is portable.
        lanes = ir.VectorType(_I8, WINDOW)
        address = byte_address(context, builder, data, args[0], args[1], _I64(WINDOW))
        chunk = builder.load(builder.bitcast(address, lanes.as_pointer()), align=1)
        equal = ir.VectorType(ir.IntType(1), WINDOW)(None)
        for i in range(len(wanted)):
            byte = builder.extract_value(args[2], i)
            first = builder.insert_element(lanes(None), builder.trunc(byte, _I8), _I64(0))
            every = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WINDOW)(None))
            equal = builder.or_(equal, builder.icmp_unsigned("==", chunk, every))
        return builder.bitcast(equal, _I64)

    return types.int64(data, types.int64, types.UniTuple(types.int64, len(wanted))), emit


_matches = cast(Callable[[Bytes, int, tuple[int, ...]], int], intrinsic(_typed_matches))


@inline
def matches(data: Bytes, at: int, wanted: tuple[int, ...]) -> int:
    """Give a bit for each of the next `WINDOW` bytes, lowest first, which is set if it is a wanted one."""
    if at + WINDOW <= len(data):
        return _matches(data, at, wanted)
    bits = 0
    for i in range(len(data) - at):
        for byte in wanted:
            bits |= (load8(data, at + i) == byte) << i
    return bits


@inline
def find(data: Bytes, at: int, wanted: tuple[int, ...]) -> int:
    """Find the first of the wanted bytes from `at` on. Gives the length of `data` if there is none."""
    while at < len(data):
        bits = matches(data, at, wanted)
        if bits:
            return at + trailing_zeros(bits)
        at += WINDOW
    return len(data)
