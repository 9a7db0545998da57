"""FarmHash's Fingerprint64: the hash of TensorFlow, Keras and BigQuery's FARM_FINGERPRINT.

It has one formula for each range of lengths. Its constants and rotations are the algorithm's own.
"""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from shardmill.kernels import (
    Bytes,
    Ints,
    OutBoolGrid,
    OutIntGrid,
    OutInts,
    inline,
    kernel,
    load8,
    load64,
    on_demand,
    outlined,
)
from shardmill.rows.slices import length_of, start_of
from shardmill.rows.tiles import gather_cells, scatter_cells

_K0, _K1, _K2 = uint64(0xC3A5C85C97CB3127), uint64(0xB492B66FBE98F273), uint64(0x9AE16A3B2F90404F)
_SEED, _ZERO = uint64(81), uint64(0)
_CHUNK = 64
_AT_ONCE = 256  # cells: few enough to stay in the fastest cache
_BYTE, _HALF = uint64(0xFF), uint64(0xFFFFFFFF)

Pair = tuple[uint64, uint64]


def put_hashed_ids(text: Bytes, cells: OutIntGrid, present: OutBoolGrid, places: Ints, sizes: Ints) -> None:
    """Replace the slices of text in some columns with their ids, of which 0 is for the empty text.

    Each column has its own number of ids.
    """
    scratch = np.empty((5, max(_AT_ONCE, len(places))), np.int64)
    _put_ids(text, cells, present, places, sizes, scratch)


def farm_hashes(text: Bytes, cells: Ints) -> NDArray[np.int64]:
    hashes = np.empty(len(cells), np.int64)
    _hash_all(text, cells, hashes, np.empty((2, _AT_ONCE), np.int64))
    return hashes


@inline
def _word(text: Bytes, at: int) -> uint64:
    return uint64(load64(text, at))


@inline
def _rotate(value: uint64, bits: int) -> uint64:
    return (value >> uint64(bits)) | (value << uint64(64 - bits))


@inline
def _fold(value: uint64) -> uint64:
    return value ^ (value >> uint64(47))


@inline
def _finish(first: uint64, second: uint64, factor: uint64) -> uint64:
    return _fold((second ^ _fold((first ^ second) * factor)) * factor) * factor


@inline
def _up_to_16(head: uint64, tail: uint64, size: int) -> uint64:
    """Hash a text from its first eight bytes and, if it has as many, its last eight.

    It has no branch and no load, so that the compiler turns a loop over it into vector instructions.
    """
    factor, start = _K2 + uint64(2 * size), head + _K2
    first = _rotate(tail, 37) * factor + start if size >= 8 else uint64(size) + ((head & _HALF) << uint64(3))
    last_four = head >> uint64(8 * (size - 4) & 63) & _HALF
    second = (_rotate(start, 25) + tail) * factor if size >= 8 else last_four
    front = (head & _BYTE) + ((head >> uint64(8 * (size >> 1) & 63) & _BYTE) << uint64(8))
    back = uint64(size) + ((head >> uint64(8 * (size - 1) & 63) & _BYTE) << uint64(2))
    shortest = _fold(front * _K2 ^ back * _K0) * _K2 if size else _K2
    return _finish(first, second, factor) if size >= 4 else shortest


@inline
def _up_to_64(text: Bytes, at: int, size: int) -> uint64:
    """Mix the first and the last 16 bytes, and past 32 bytes the 16 inside each of those."""
    factor, end = _K2 + uint64(2 * size), at + size
    first, second = _word(text, at) * (_K1 if size <= 32 else _K2), _word(text, at + 8)
    last = _word(text, end - 8) * factor
    mixed = _rotate(first + second, 43) + _rotate(last, 30) + _word(text, end - 16) * _K2
    outer = _finish(mixed, first + _rotate(second + _K2, 18) + last, factor)
    if size <= 32:
        return outer
    third, fourth = _word(text, at + 16) * factor, _word(text, at + 24)
    inner = (mixed + _word(text, end - 32)) * factor
    mixed = _rotate(third + fourth, 43) + _rotate(inner, 30) + (outer + _word(text, end - 24)) * factor
    return _finish(mixed, third + _rotate(fourth + first, 18) + inner, factor)


@inline
def _absorb_32(text: Bytes, at: int, first: uint64, second: uint64) -> Pair:
    last, started = _word(text, at + 24), first + _word(text, at)
    total = started + _word(text, at + 8) + _word(text, at + 16)
    return total + last, _rotate(second + started + last, 21) + _rotate(total, 44) + started


@inline
def _absorb_chunk(
    text: Bytes, at: int, x: uint64, y: uint64, z: uint64, v: Pair, w: Pair, factor: uint64, weight: uint64
) -> tuple[uint64, uint64, uint64, Pair, Pair]:
    """Take 64 bytes into the state of seven words."""
    x = _rotate(x + y + v[0] + _word(text, at + 8), 37) * factor ^ w[1] * weight
    y = _rotate(y + v[1] + _word(text, at + 48), 42) * factor + v[0] * weight + _word(text, at + 40)
    z = _rotate(z + w[0], 33) * factor
    v = _absorb_32(text, at, v[1] * factor, x + w[0])
    return z, y, x, v, _absorb_32(text, at + 32, z + w[1], y + _word(text, at + 16))


@outlined
def past_16(text: Bytes, at: int, size: int) -> uint64:
    """Past 64 bytes, take in whole chunks, and then the last 64 bytes, which may overlap them."""
    if size <= _CHUNK:
        return _up_to_64(text, at, size)
    x, y = _SEED * _K2 + _word(text, at), _SEED * _K1 + uint64(113)
    z, v, w = _fold(y * _K2 + uint64(113)) * _K2, (_ZERO, _ZERO), (_ZERO, _ZERO)
    for chunk in range((size - 1) // _CHUNK):
        x, y, z, v, w = _absorb_chunk(text, at + chunk * _CHUNK, x, y, z, v, w, _K1, uint64(1))
    factor, left = _K1 + ((z & uint64(0xFF)) << uint64(1)), w[0] + uint64((size - 1) % _CHUNK)
    v, w = (v[0] + left, v[1]), (left + left + v[0], w[1])
    x, y, z, v, w = _absorb_chunk(text, at + size - _CHUNK, x, y, z, v, w, factor, uint64(9))
    return _finish(_finish(v[0], w[0], factor) + _fold(y) * _K0 + z, _finish(v[1], w[1], factor) + x, factor)


@inline
def first_word(text: Bytes, at: int) -> int:
    """Read eight bytes, or as many as the text has left."""
    if at + 8 <= len(text):
        return load64(text, at)
    word = 0
    for byte in range(len(text) - at):
        word |= load8(text, at + byte) << (8 * byte)
    return word


@inline
def _hash_some(text: Bytes, cells: Ints, hashes: OutInts, heads: OutInts, tails: OutInts) -> None:
    longest = 0
    for i in range(len(cells)):
        at, size = start_of(cells[i]), length_of(cells[i])
        heads[i], tails[i] = first_word(text, at), first_word(text, at + max(size - 8, 0))
        longest = max(longest, size)
    for i in range(len(cells)):
        hashes[i] = _up_to_16(uint64(heads[i]), uint64(tails[i]), length_of(cells[i]))
    for i in range(len(cells) if longest > 16 else 0):
        if length_of(cells[i]) > 16:
            hashes[i] = past_16(text, start_of(cells[i]), length_of(cells[i]))


@inline
def _remainder(value: uint64, divisor: uint64) -> uint64:
    """Give `value % divisor` by vector instructions, which cannot divide integers.

    The inverse is a little too small, so no quotient is too large. The first is short by under 2^16, and the
    second by at most 1.
    """
    inverse = (1 - 2.0**-50) / np.float64(divisor)
    value -= uint64(np.float64(value) * inverse) * divisor
    value -= uint64(np.float64(value) * inverse) * divisor
    return value - divisor if value >= divisor else value


@on_demand
@kernel
def _hash_all(text: Bytes, cells: Ints, hashes: OutInts, scratch: OutIntGrid) -> None:
    for start in range(0, len(cells), _AT_ONCE):
        _hash_some(text, cells[start : start + _AT_ONCE], hashes[start:], scratch[0], scratch[1])


@on_demand
@kernel
def _put_ids(
    text: Bytes, cells: OutIntGrid, present: OutBoolGrid, places: Ints, sizes: Ints, scratch: OutIntGrid
) -> None:
    slices, hashes, buckets, step = scratch[2], scratch[3], scratch[4], scratch.shape[1] // len(places)
    for i in range(step * len(places)):
        buckets[i] = sizes[i % len(places)] - 1
    for start in range(0, len(cells), step):
        rows = range(start, min(start + step, len(cells)))
        count = gather_cells(cells, present, rows, places, slices)
        _hash_some(text, slices[:count], hashes, scratch[0], scratch[1])
        for i in range(count):
            bucket = np.int64(_remainder(uint64(hashes[i]), uint64(buckets[i])))
            hashes[i] = 1 + bucket if length_of(slices[i]) else 0
        scatter_cells(hashes, rows, places, cells, present)
