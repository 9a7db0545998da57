"""Unpacking consecutive integers of up to 32 bits. Every eight take whole bytes, and are a *group*."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from shardmill.kernels import Bytes, OutBytes, inline, load64, store32
from shardmill.kernels.numba_internals import byte_address, emit_call, processor_of

WIDEST = 32
GROUP_BYTES, OVERRUN = 32, 40
"""The bytes of a group once it is unpacked, and how many may be read from the start of a packed one."""

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_EIGHT = ir.VectorType(_I32, 8)


@inline
def unpack_groups(data: Bytes, at: int, width: int, start: int, stop: int, out: OutBytes, to: int) -> None:
    """Unpack the groups that hold some of the integers at byte `at`.

    Each goes to `out` as four bytes, and the integer `start` to byte `to`. So there must be room for a
    group before that, and for one after the last.
    """
    for group in range(start >> 3, (stop + 7) >> 3):
        _unpack_group(data, at + group * width, width, out, to + GROUP_BYTES * group - 4 * start)


def _portable(data: Bytes, at: int, width: int, out: OutBytes, to: int) -> None:
    for index in range(8):
        bit = index * width
        store32(out, to + 4 * index, load64(data, at + (bit >> 5 << 2)) >> (bit & 31) & (1 << width) - 1)


def _typed_unpack(_typing: Any, data: Any, _at: Any, _width: Any, out: Any, _to: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        triple, features = processor_of(context)
        if not (triple.startswith("x86_64") and "+avx2" in features):
            return emit_call(context, builder, _portable, signature, args)

        def address(type_: Any, array: Any, at: Any) -> Any:
            found = byte_address(context, builder, type_, array, at, _I64(GROUP_BYTES))
            return builder.bitcast(found, _EIGHT.as_pointer())

        def repeated(number: Any) -> Any:
            first = builder.insert_element(_EIGHT(None), builder.trunc(number, _I32), _I32(0))
            return builder.shuffle_vector(first, first, _EIGHT(None))

        # An integer lies in one word and the next. Each lane picks those two, and shifts them together.
        shape = ir.FunctionType(_EIGHT, [_EIGHT] * 2)
        pick = builder.module.declare_intrinsic("llvm.x86.avx2.permd", fnty=shape)
        words, one = builder.load(address(data, args[0], args[1]), align=1), _EIGHT([1] * 8)
        bits = builder.mul(repeated(args[2]), _EIGHT(list(range(8))))
        word, shift = builder.lshr(bits, _EIGHT([5] * 8)), builder.and_(bits, _EIGHT([31] * 8))
        low = builder.lshr(builder.call(pick, [words, word]), shift)
        high = builder.shl(builder.call(pick, [words, builder.add(word, one)]), one)
        both = builder.or_(low, builder.shl(high, builder.sub(_EIGHT([31] * 8), shift)))
        mask = repeated(builder.sub(builder.shl(_I64(1), args[2]), _I64(1)))
        builder.store(builder.and_(both, mask), address(out, args[3], args[4]), align=1)
        return context.get_dummy_value()

    return types.void(data, types.int64, types.int64, out, types.int64), emit


# By vector instructions where the compiler's target has them, which takes a third off a reader's time.
_unpack_group = cast(Callable[[Bytes, int, int, OutBytes, int], None], intrinsic(_typed_unpack))
