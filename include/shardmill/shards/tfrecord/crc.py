"""CRC32C inside kernels, and the checksum of joined pieces from the checksums of the pieces."""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import google_crc32c
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from shardmill.kernels import Bytes, Ints, inline, load64, shift_right
from shardmill.kernels.numba_internals import emit_call, processor_of

States = NDArray[np.uint32]
Four = tuple[int, int, int, int]

_ALL = 0xFFFFFFFF
_MASK_DELTA = 0xA282EAD8  # TFRecord's constant, added so that data may itself hold checksums
_DIGIT_BITS = 4  # `combine` takes a size by hexadecimal digits, whose tables (64 KiB each) stay in cache
_RADIX = 1 << _DIGIT_BITS

# _TABLES[k, b] is what byte b adds to the checksum once k more bytes have followed it.
_TABLES = np.array(
    [
        [google_crc32c.value(bytes([b]) + bytes(k)) ^ google_crc32c.value(bytes(k + 1)) for b in range(256)]
        for k in range(8)
    ],
    np.uint32,
)


def _portable_step(state: int, word: int) -> int:
    """Advance a checksum over the eight bytes of a word, by tables."""
    word ^= state
    state = 0
    for k in range(8):
        state ^= _TABLES[7 - k, shift_right(word, 8 * k) & 0xFF]
    return state


def _typed_step(_typing: Any, _state: Any, _word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        triple, features = processor_of(context)
        if not (triple.startswith("x86_64") and {"+sse4.2", "+crc32"} & features):
            return emit_call(context, builder, _portable_step, signature, args)
        shape = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 2)
        return builder.call(builder.module.declare_intrinsic("llvm.x86.sse42.crc32.64.64", fnty=shape), args)

    return types.int64(types.int64, types.int64), emit


# Eight bytes at once: by one instruction where the compiler's target has it, by tables elsewhere.
_step = cast(Callable[[int, int], int], intrinsic(_typed_step))


@inline
def masked_crc(data: Bytes, at: int, size: int) -> int:
    """Give the checksum of some bytes as TFRecord stores it.

    The last of them are read as the end of a whole word, so `at + size` must be 8 or more.
    """
    return _finish(_ALL, data, at, at + size)


@inline
def four_masked_crcs(data: Bytes, starts: Four, sizes: Four) -> Four:
    """Give the `masked_crc` of four runs of bytes.

    Each step must wait for the one before it, so four checksums side by side take little longer than one.
    """
    a = b = c = d = _ALL
    shared = min(sizes) & ~7
    for at in range(0, shared, 8):
        a, b = _step(a, load64(data, starts[0] + at)), _step(b, load64(data, starts[1] + at))
        c, d = _step(c, load64(data, starts[2] + at)), _step(d, load64(data, starts[3] + at))
    return (
        _finish(a, data, starts[0] + shared, starts[0] + sizes[0]),
        _finish(b, data, starts[1] + shared, starts[1] + sizes[1]),
        _finish(c, data, starts[2] + shared, starts[2] + sizes[2]),
        _finish(d, data, starts[3] + shared, starts[3] + sizes[3]),
    )


@inline
def _finish(state: int, data: Bytes, at: int, end: int) -> int:
    """Advance a checksum over its last bytes, and mask it: rotate it, and add a constant."""
    while at + 8 <= end:
        state = _step(state, load64(data, at))
        at += 8
    if at < end:
        # The last 1 to 7 bytes go in as the top of one more word, since a state of 0 stays 0 over the
        # zeros below them. The part of the old state that they do not meet only shifts down.
        bits = 8 * (end - at)
        rest = shift_right(load64(data, end - 8), 64 - bits)
        state = _step(0, (rest ^ state) << (64 - bits)) ^ (state >> bits)
    crc = state ^ _ALL
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & _ALL


def combine(crcs: Ints, sizes: Ints) -> int:
    """Give the checksum of pieces laid end to end, from each piece's checksum and size in bytes.

    A checksum is linear: the whole's is the XOR of the pieces', once each has been advanced over as many
    zeros as there are bytes after its piece. This is NumPy, so that validating needs no kernel.
    """
    states = crcs.astype(np.uint32)
    following = sizes.sum() - np.cumsum(sizes)
    place = 0
    while following.any():
        states = _advance(_zero_tables(place), following & (_RADIX - 1), states)
        following >>= _DIGIT_BITS
        place += 1
    return int(np.bitwise_xor.reduce(states))


def _advance(tables: States, digits: Ints | int, states: States) -> States:
    """Advance each state by the table that its digit chooses."""
    advanced = np.zeros_like(states)
    rows = digits * 256
    for k in range(4):
        advanced ^= tables[k].take(rows + ((states >> 8 * k) & 0xFF))
    return advanced


@cache
def _zero_tables(place: int) -> States:
    """Tabulate runs of zeros: [k, digit, b] is the state `b << 8k` after `digit * 16^place` zero bytes."""
    columns = [np.arange(256, dtype=np.uint32) << np.arange(0, 32, 8, dtype=np.uint32)[:, None]]
    for _ in range(_RADIX - 1):
        last = columns[-1]
        if place == 0:
            columns.append(_TABLES[0, last & 0xFF] ^ (last >> 8))
        else:
            lower = _zero_tables(place - 1)
            columns.append(_advance(lower, 1, _advance(lower, _RADIX - 1, last)))
    return np.stack(columns, axis=1)
