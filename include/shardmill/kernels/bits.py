"""Operations on the bits of a 64-bit word, for kernels."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from shardmill.kernels.decorators import inline

_DEFINED_FOR_ZERO = ir.IntType(1)(0)  # LLVM's `is_zero_poison` argument, switched off


def _typed_fold(_typing: Any, _left: Any, _right: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        wide, narrow = ir.IntType(128), ir.IntType(64)
        product = builder.mul(*(builder.zext(factor, wide) for factor in args))
        return builder.trunc(builder.xor(product, builder.lshr(product, wide(64))), narrow)

    return types.int64(types.int64, types.int64), emit


# The halves of a 128-bit product, XORed. In a 64-bit one, a word's last byte reaches only eight bits.
folded_product = cast(Callable[[int, int], int], intrinsic(_typed_fold))


def _bit_counter(count: Callable[[Any, Any], Any]) -> Callable[[int], int]:
    def typed(_typing: Any, value: Any) -> Any:
        return types.int64(value), lambda _context, builder, _signature, args: count(builder, args[0])

    return cast(Callable[[int], int], intrinsic(typed))


# The first two give 64 for zero.
leading_zeros = _bit_counter(lambda builder, value: builder.ctlz(value, _DEFINED_FOR_ZERO))
trailing_zeros = _bit_counter(lambda builder, value: builder.cttz(value, _DEFINED_FOR_ZERO))
count_ones = _bit_counter(lambda builder, value: builder.ctpop(value))


@inline
def shift_right(value: int, bits: int) -> int:
    """Shift in zeros, where `>>` would shift in the sign."""
    return np.int64(np.uint64(value) >> np.uint64(bits))  # type: ignore[return-value]


@inline
def float_bits(value: float) -> int:
    """Give the 64 bits of a float as an integer."""
    return np.float64(value).view(np.int64)  # type: ignore[return-value]


@inline
def bits_float(bits: int) -> float:
    """Give the float that has these 64 bits."""
    return np.int64(bits).view(np.float64)
