"""The loops over every value. A key is one int64 per value: an integer, a float's bits or text's hash."""

import numpy as np

from shardmill.kernels import (
    BoolGrid,
    Bytes,
    IntGrid,
    Ints,
    OutBytes,
    OutIntGrid,
    OutInts,
    bits_float,
    float_bits,
    folded_product,
    inline,
    kernel,
    load8,
    load64,
    prefetch,
    shift_right,
    trailing_zeros,
)
from shardmill.rows.slices import length_of, start_of
from shardmill.stats.sketches import REGISTER_BITS

# The fields of a slot in a table of counts. WHERE is 1 + the index of one such key; 0 marks a free slot.
SLOT_FIELDS = KEY, COUNT, WHERE = range(3)
_TILE = 128
"""Rows that stay in the cache while their columns are read one by one."""
_ODD, _OTHER_ODD = -0x61C8864680B583EB, -0x40A7B892E31B1A47
"""Multipliers for hashing. Being odd, they lose no bit of a key."""
_SHARE_BITS = 20
"""The random bits that choose a place within a stretch."""


@inline
def _mix(key: int) -> int:
    """Scramble a key's bits. Stored registers depend on this and on `_hash`, so neither may ever change."""
    key = (key ^ shift_right(key, 32)) * _ODD + _ODD
    key = (key ^ shift_right(key, 29)) * _OTHER_ODD
    return key ^ shift_right(key, 32)


@inline
def _absorb(key: int, text: Bytes, at: int) -> int:
    """Take sixteen bytes into a hash. `_ODD` is not UTF-8, so no text makes that factor zero."""
    return folded_product(load64(text, at) ^ _ODD, load64(text, at + 8) ^ key)


@inline
def _hash(cell: int, text: Bytes) -> int:
    """Hash a slice of text.

    Equal hashes are counted as one value, so texts that look alike must collide no more than by chance.
    """
    at, left = start_of(cell), length_of(cell)
    key = left * _OTHER_ODD
    if left > 16:
        last, other = at + left - 16, _OTHER_ODD
        while at + 16 < last:  # two chains, so that one multiplication need not wait for the last
            key, other, at = _absorb(key, text, at), _absorb(other, text, at + 16), at + 32
        if at < last:
            key = _absorb(key, text, at)
        return _absorb(key ^ other, text, last)
    if left > 8:
        key = (key ^ load64(text, at)) * _ODD
        key, at, left = key ^ shift_right(key, 29), at + 8, left - 8
    if left and at + 8 <= len(text):
        own_bytes = shift_right(-1, 64 - 8 * left)  # a mask, since the word runs past the cell
        return _mix(key) ^ (load64(text, at) & own_bytes)
    key = _mix(key)
    for byte in range(left):
        key ^= load8(text, at + byte) << (8 * byte)
    return key


@inline
def _hash_all(cells: Ints, text: Bytes, keys: OutInts) -> None:
    for cell in cells:  # all at once, or each hash would wait for memory in turn
        prefetch(text, start_of(cell), 8)
    for at in range(len(cells)):
        keys[at] = _hash(cells[at], text)


@kernel
def transpose(
    values: IntGrid,
    present: BoolGrid,
    text: Bytes,
    rows: Ints,
    first: int,
    textual: Ints,
    cells: OutIntGrid,
    hashes: OutIntGrid,
    counts: OutInts,
) -> None:
    """Lay the present cells of the columns from `first` on end to end, one column per line of `cells`.

    Text is hashed on the way: a row's strings lie together, so column by column would read all text again.
    """
    for start in range(0, len(rows), _TILE):
        tile = rows[start : start + _TILE]
        for ahead in rows[start + _TILE : start + 2 * _TILE]:
            prefetch(values, 8 * (ahead * values.shape[1] + first), 8 * len(counts))
        for line in range(len(counts)):
            before = count = counts[line]
            column, out = np.uint64(first + line), cells[line]
            for row in tile:
                out[np.uint64(count)] = values[np.uint64(row), column]
                count += present[np.uint64(row), column]
            counts[line] = count
            if textual[line]:
                _hash_all(out[before:count], text, hashes[line, before:count])


@kernel
def without_zeros(keys: OutInts) -> int:
    """Move the keys that are not zero to the front, and return how many they are."""
    kept = 0
    for key in keys:
        keys[np.uint64(kept)] = key
        kept += key != 0
    return kept


@kernel
def round_floats(keys: OutInts, single: bool) -> None:
    """Round as the shard does, and give each value one key: -0.0 becomes 0.0, and -nan becomes nan."""
    for at in range(len(keys)):
        value = np.nan if np.isnan(bits_float(keys[at])) else bits_float(keys[at])
        keys[at] = float_bits((np.float64(np.float32(value)) if single else value) + 0.0)


@kernel
def hash_texts(cells: Ints, text: Bytes, keys: OutInts) -> None:
    for start in range(0, len(cells), _TILE):
        _hash_all(cells[start : start + _TILE], text, keys[start : start + _TILE])


@kernel
def sample(keys: Ints, weights: Ints, total: int, picked: OutInts) -> None:
    """Pick one key at random in each of as many equal stretches, so no period in the rows can bias it."""
    stretch = total / len(picked)
    seed, at, passed = _mix(keys[0] ^ _mix(keys[-1] + total)), np.uint64(0), weights[0]
    for index in range(len(picked)):
        share = shift_right(_mix(seed + index), 64 - _SHARE_BITS) / (1 << _SHARE_BITS)
        place = int((index + share) * stretch)
        while passed <= place and total > len(keys):
            at += np.uint64(1)
            passed += weights[at]
        picked[index] = keys[at if total > len(keys) else np.uint64(place)]


@kernel
def register(keys: Ints, registers: OutBytes) -> None:
    """Add keys to a HyperLogLog sketch.

    A hash's high bits choose a register, which keeps the longest run of zeros in the bits below those.
    """
    for key in keys:
        mixed = _mix(key)
        at = np.uint64(shift_right(mixed, 64 - REGISTER_BITS))
        registers[at] = max(registers[at], trailing_zeros(mixed | (1 << (64 - REGISTER_BITS))) + 1)


@kernel
def float_sums(keys: Ints, weights: Ints, centre: float, scale: float) -> tuple[float, float]:
    """Sum `(value - centre) * scale`, and its square."""
    total = squares = 0.0
    for at in range(len(keys)):
        distance = bits_float(keys[at]) * scale - centre * scale
        total, squares = total + weights[at] * distance, squares + weights[at] * distance * distance
    return total, squares


@kernel
def int_sums(keys: Ints, weights: Ints, centre: int, are_near: bool) -> tuple[float, float]:
    """Sum `value - centre`, and its square. Unless all are near, halving first keeps that within range."""
    total = squares = 0.0
    for at in range(len(keys)):
        key = keys[at]
        distance = (
            float(key - centre)
            if are_near
            else 2.0 * ((key >> 1) - (centre >> 1)) + ((key & 1) - (centre & 1))
        )
        total, squares = total + weights[at] * distance, squares + weights[at] * distance * distance
    return total, squares


@kernel
def runs(ordered: Ints, least: int, common: OutInts) -> tuple[int, int]:
    """Count the distinct keys, and those that occur `least` times or more, which go in `common`."""
    distinct = 1
    found = length = 0
    for at in range(len(ordered)):
        same = ordered[at] == ordered[max(at - 1, 0)]
        distinct += not same
        length = length * same + 1
        if length == least:
            common[found] = ordered[at]
            found += 1
    return distinct, found


@inline
def _slot(table: OutIntGrid, key: int) -> np.uint64:
    """Find the key's slot, or else the next free one. The number of slots is a power of two."""
    slot = np.uint64(folded_product(key, _ODD) & (len(table) - 1))
    while (table[slot, KEY] != key) & (table[slot, WHERE] != 0):
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
    return slot


@kernel
def count(keys: Ints, weights: Ints, wanted: Ints, room: int, table: OutIntGrid) -> int:
    """Count the wanted keys, and the first `room` others. Returns how many values went uncounted."""
    for key in wanted:
        slot = _slot(table, key)
        table[slot, KEY], table[slot, WHERE] = key, 1
    uncounted = 0
    for at in range(len(keys)):
        slot = _slot(table, keys[at])
        if table[slot, WHERE] or room:
            room -= table[slot, WHERE] == 0
            table[slot, KEY], table[slot, WHERE] = keys[at], at + 1
            table[slot, COUNT] += weights[at]
        else:
            uncounted += weights[at]
    return uncounted
