"""Making a dictionary of the distinct values in a column, and a code for each of its elements."""

from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from shardmill.kernels import (
    BoolGrid,
    Bytes,
    IntGrid,
    Ints,
    OutIntGrid,
    OutInts,
    folded_product,
    inline,
    kernel,
    leading_zeros,
    load8,
    load64,
    on_demand,
    outlined,
    prefetch,
    shift_right,
)
from shardmill.rows.rows import Rows
from shardmill.rows.slices import length_of, start_of
from shardmill.rows.slots import same_bytes

Slots = Annotated[NDArray[np.uint16], types.Array(types.uint16, 1, "C")]

LINES = _KEYS, CODES, ENTRIES = range(3)
"""The first lines of a kernel's working memory. Each is one longer than the elements."""
_MOST_CODE_BITS = 15
_SLOTS_PER_ENTRY = 4
MOST_LOOKED_UP = 2**19
"""More elements than this get no dictionary, since their codes would take too much memory."""
_TRIAL, _MOST_NEW_IN_TRIAL = 512, 480
"""A dictionary is given up early if nearly all of the first elements differ."""
_AHEAD = 48
"""Elements."""
_TILE = 64
"""Rows that stay in the cache while their columns are visited one by one."""
_ODD = -0x61C8864680B583EB
_SIGN = -(2**63)


def new_table() -> Slots:
    return np.empty(_SLOTS_PER_ENTRY << _MOST_CODE_BITS, np.uint16)


def distinct_texts(rows: Rows, columns: Ints) -> tuple[Ints, IntGrid]:
    """Give slices of text among which few repeat, and as `[columns, rows]` the number of each cell's.

    A missing cell has an empty one.
    """
    entries, codes = (
        np.empty(len(columns) * len(rows), np.int64),
        np.empty((len(columns), len(rows)), np.int64),
    )
    work = np.empty((len(LINES), len(rows) + 1), np.int64)
    count = _distinct(rows.values, rows.present, rows.text, columns, work, new_table(), entries, codes)
    return entries[:count], codes


@on_demand
@kernel
def _distinct(
    values: IntGrid,
    present: BoolGrid,
    text: Bytes,
    columns: Ints,
    work: OutIntGrid,
    table: Slots,
    entries: OutInts,
    codes: OutIntGrid,
) -> int:
    for start in range(0, len(values), _TILE):
        for line in range(len(columns)):
            column, cells = np.uint64(columns[line]), codes[line]
            for row in range(np.uint64(start), np.uint64(min(start + _TILE, len(values)))):
                cells[row] = values[row, column] & -int(present[row, column])
    total = 0
    for line in range(len(columns)):
        cells = codes[line]
        count = look_up_text(text, cells, work, table)
        for at in range(count or len(cells)):
            entries[np.uint64(total + at)] = work[ENTRIES, at + 1] if count else cells[at]
        for at in range(len(cells)):
            cells[at] = total + (work[CODES, at] - 1 if count else at)
        total += count or len(cells)
    return total


@outlined
def look_up(keys: OutInts, bits: int, work: OutIntGrid, table: Slots) -> int:
    """Make a dictionary of some keys that take `bits` each without one. Returns its size, or 0 for none.

    Codes and entries count from 1 in the working memory, since 0 marks a free slot.
    """
    most = 0  # entries, with which a dictionary is still the smaller
    for code_bits in range(1, min(bits, _MOST_CODE_BITS + 1)):
        most = max(most, min(1 << code_bits, len(keys) * (bits - code_bits) // bits))
    if not most or len(keys) > MOST_LOOKED_UP:
        return 0
    slot_bits = 64 - leading_zeros(most * _SLOTS_PER_ENTRY - 1)
    for slot in range(1 << slot_bits):
        table[slot] = 0
    codes, entries, count = work[CODES], work[ENTRIES], 0
    for at in range(len(keys)):
        # Entry 0 is the key itself, so one test, which seldom fails, serves for both a hit and a free slot.
        entries[0] = key = keys[at]
        slot = shift_right(key * _ODD, 64 - slot_bits)
        while entries[table[np.uint64(slot)]] != key:
            slot = (slot + 1) & ((1 << slot_bits) - 1)
        code = np.int64(table[np.uint64(slot)])
        is_new = int(code == 0)
        count += is_new
        codes[at] = table[np.uint64(slot)] = code = code | (count & -is_new)
        entries[np.uint64(code)] = key
        if count > most or (at == _TRIAL and count > _MOST_NEW_IN_TRIAL):
            return 0
    return count


@inline
def look_up_text(text: Bytes, cells: OutInts, work: OutIntGrid, table: Slots) -> int:
    """Make a dictionary of some slices of text, as `look_up` does of numbers."""
    if not 0 < len(cells) <= MOST_LOOKED_UP:
        return 0
    keys, size = work[_KEYS, : len(cells)], 0
    for at in range(len(cells)):
        prefetch(text, start_of(cells[min(at + _AHEAD, len(cells) - 1)]), 1)
        keys[at] = _key(text, start_of(cells[at]), length_of(cells[at]))
        size += length_of(cells[at])
    if not look_up(keys, 8 * size // len(cells) + 64 - leading_zeros(size), work, table):
        return 0
    codes, entries, count = work[CODES], work[ENTRIES], 0
    for at in range(len(cells)):
        cell, code = cells[at], codes[at]
        if code > count:
            entries[code], count = cell, code
        elif keys[at] < 0 and not _same_text(text, cell, entries[code]):
            return 0
    return count


@inline
def _key(text: Bytes, start: int, size: int) -> int:
    """Give a short text itself as a number, and a longer one's hash as a negative number."""
    if size == 8 and load64(text, start) >> 56 >= 8:  # its last byte is no shorter text's size
        return load64(text, start)
    if size >= 8:
        key = size
        for at in range(start, start + size - 8, 8):
            key = folded_product(key ^ load64(text, at), _ODD)
        return folded_product(key ^ load64(text, start + size - 8), _ODD) | _SIGN
    key = size << 56
    if start + 8 <= len(text):
        return key | load64(text, start) & ((1 << 8 * size) - 1)
    for at in range(size):
        key |= load8(text, start + at) << 8 * at
    return key


@inline
def _same_text(text: Bytes, one: int, other: int) -> bool:
    size = length_of(one)
    return size == length_of(other) and same_bytes(text, start_of(one), text, start_of(other), size)
