"""FarmHash's Fingerprint64: the hash of TensorFlow, Keras and BigQuery's FARM_FINGERPRINT.

It has one formula for each range of lengths. Its constants and rotations are the algorithm's own.
"""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from shardmill.kernels import (
    Bytes,
    IntGrid,
    Ints,
    OutBoolGrid,
    OutIntGrid,
    OutInts,
    inline,
    kernel,
    load8,
    load32,
    load64,
    load_flag,
    on_demand,
    outlined,
)
from shardmill.rows.slices import length_of, start_of

_K0, _K1, _K2 = uint64(0xC3A5C85C97CB3127), uint64(0xB492B66FBE98F273), uint64(0x9AE16A3B2F90404F)
_SEED, _ZERO = uint64(81), uint64(0)
_CHUNK = 64

Pair = tuple[uint64, uint64]


def hashed_ids(text: Bytes, cells: IntGrid, sizes: Ints) -> IntGrid:
    """Hash each line's slices of text into its number of ids, of which 0 is for the empty text."""
    ids = cells.T.copy()
    put_hashed_ids(text, ids, np.ones(ids.shape, np.bool_), np.arange(len(sizes)), sizes)
    return ids.T


def farm_hashes(text: Bytes, cells: Ints) -> NDArray[np.int64]:
    hashes = np.empty(len(cells), np.int64)
    _hash_all(text, cells, hashes)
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
def _up_to_16(text: Bytes, at: int, size: int) -> uint64:
    factor = _K2 + uint64(2 * size)
    if size >= 8:
        head, tail = _word(text, at) + _K2, _word(text, at + size - 8)
        return _finish(_rotate(tail, 37) * factor + head, (_rotate(head, 25) + tail) * factor, factor)
    if size >= 4:
        return _finish(uint64(size + (load32(text, at) << 3)), uint64(load32(text, at + size - 4)), factor)
    if size:
        front = uint64(load8(text, at) + (load8(text, at + (size >> 1)) << 8))
        back = uint64(size + (load8(text, at + size - 1) << 2))
        return _fold(front * _K2 ^ back * _K0) * _K2
    return _K2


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
def _past_16(text: Bytes, at: int, size: int) -> uint64:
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
def hash_slice(text: Bytes, cell: int) -> int:
    """Hash a slice of text."""
    at, size = start_of(cell), length_of(cell)
    return np.int64(_up_to_16(text, at, size) if size <= 16 else _past_16(text, at, size))  # type: ignore[return-value]


@on_demand
@kernel
def _hash_all(text: Bytes, cells: Ints, hashes: OutInts) -> None:
    for i in range(len(cells)):
        hashes[i] = hash_slice(text, cells[i])


@on_demand
@kernel
def put_hashed_ids(text: Bytes, cells: OutIntGrid, present: OutBoolGrid, places: Ints, sizes: Ints) -> None:
    """Replace the slices of text in some columns with their ids. Each column has its own number of ids."""
    for row in range(len(cells)):
        own, here = cells[row], present[row]
        for i in range(len(places)):
            place = uint64(places[i])
            cell = own[place] * load_flag(here, place)
            bucket = uint64(hash_slice(text, cell)) % uint64(sizes[i] - 1)
            own[place], here[place] = 1 + np.int64(bucket) if length_of(cell) else 0, True
