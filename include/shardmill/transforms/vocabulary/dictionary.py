"""Numbering distinct values in the order in which they first come. That number is a value's *code*.

The table has linear probing, and a slot is two words, so that a short value costs one miss of the cache:

    | the value itself, or its hash if it has over 8 bytes | its tag: 32 bits | its code: 32 |

A tag holds the vocabulary's number and the value's length up to 9, and is 0 only in a free slot.
"""

from typing import NamedTuple

import numpy as np

from shardmill.kernels import (
    Bytes,
    IntGrid,
    Ints,
    OutBoolGrid,
    OutBytes,
    OutIntGrid,
    OutInts,
    anywhere,
    append,
    folded_product,
    inline,
    kernel,
    leading_zeros,
    load64,
    on_demand,
    prefetch,
    shift_right,
)
from shardmill.rows.buffer import roomy
from shardmill.rows.farmhash import first_word, past_16
from shardmill.rows.slices import length_of, slice_at, start_of
from shardmill.rows.slots import PLACE, same_bytes
from shardmill.rows.tiles import gather_cells, scatter_cells

_KEY, _MARK = range(2)
_SHORT, _LENGTH_BITS = 8, 4
_LEAST_ROOM = 2**10
_CELLS_AT_ONCE = 256
"""The slots of so many cells are prefetched before the first is read."""
_BYTES_PER_VALUE = 16
_ODD, _OTHER_ODD = -0x61C8864680B583EB, -0x40A7B892E31B1A47


class Cells(NamedTuple):
    """Some columns of a grid of slices of text. They are overwritten with numbers, and all become present."""

    text: Bytes
    values: OutIntGrid
    present: OutBoolGrid
    places: Ints

    @classmethod
    def of(cls, text: Bytes, slices: OutInts) -> "Cells":
        """Make one column of some slices, without copying them."""
        return cls(text, slices.reshape(-1, 1), np.ones((len(slices), 1), np.bool_), np.zeros(1, np.int64))


class Values(NamedTuple):
    """Some values, each with the number of its vocabulary."""

    text: Bytes
    slices: Ints
    numbers: Ints

    def take(self, chosen: Ints | slice) -> "Values":
        return Values(self.text, self.slices[chosen], self.numbers[chosen])


class Dictionary:
    """The distinct values of some vocabularies, by code. A missing cell counts as the empty value."""

    def __init__(self) -> None:
        self._slots = np.zeros((_LEAST_ROOM, 2), np.int64)
        self._text = np.empty(_LEAST_ROOM, np.uint8)
        self._slices, self._numbers = np.empty(_LEAST_ROOM, np.int64), np.empty(_LEAST_ROOM, np.int64)
        self._count = self._end = 0

    def __len__(self) -> int:
        return self._count

    @property
    def size(self) -> int:
        """The bytes that its values would take in a file of counts."""
        return _BYTES_PER_VALUE * self._count + self._end

    @property
    def values(self) -> Values:
        """Its values, whose text lies end to end. They hold only until it next changes."""
        return Values(self._text[: self._end], self._slices[: self._count], self._numbers[: self._count])

    def clear(self) -> None:
        """Forget the values, and keep the memory."""
        if self._count:
            self._slots[:] = 0
        self._count = self._end = 0

    def put_codes(self, cells: Cells, numbers: Ints) -> None:
        """Replace cells with their codes. `numbers` has the vocabulary of each column, or of each cell."""
        text, grid, present, places = cells
        width = len(places)
        row, scratch = 0, np.empty((4, max(_CELLS_AT_ONCE // width, 1) * width), np.int64)
        if len(numbers) == width:
            numbers = np.tile(numbers, scratch.shape[1] // width)
        while True:
            stored = (self._slots, self._text, self._slices, self._numbers, self._count, self._end)
            row, self._count, self._end, text_size = _put_codes(
                text, grid, present, places, numbers, row, *stored, scratch
            )
            if row == len(grid):
                return
            self._make_room(scratch.shape[1], text_size)
            if _is_crowded(self._count + scratch.shape[1], len(self._slots)):
                old, self._slots = self._slots, np.zeros((2 * len(self._slots), 2), np.int64)
                _enter(old, self._slots)

    def extend(self, values: Values) -> None:
        """Append the next values of another dictionary, to read its codes. `put_codes` will not find them."""
        self._make_room(len(values.slices), len(values.text))
        added = slice(self._count, self._count + len(values.slices))
        self._slices[added], self._numbers[added] = values.slices + slice_at(self._end, 0), values.numbers
        self._text[self._end : self._end + len(values.text)] = values.text
        self._count, self._end = added.stop, self._end + len(values.text)

    def _make_room(self, values: int, text_size: int) -> None:
        self._text = roomy(self._text, self._end, self._end + text_size)
        self._slices = roomy(self._slices, self._count, self._count + values)
        self._numbers = roomy(self._numbers, self._count, self._count + values)


@anywhere
def _is_crowded(values: int, slots: int) -> bool:
    return 8 * values > 5 * slots


@inline
def _key(text: Bytes, cell: int) -> int:
    start, length = start_of(cell), length_of(cell)
    if length > 2 * _SHORT:
        return np.int64(past_16(text, start, length))  # type: ignore[return-value]
    if length > _SHORT:
        return folded_product(load64(text, start) ^ _ODD, load64(text, start + length - _SHORT) ^ _OTHER_ODD)
    return first_word(text, start) & ~(-1 << 4 * length << 4 * length)  # 64 bits is no valid shift


@inline
def _home(key: int, tag: int, shift: int) -> int:
    """Find where probing starts. It goes by a hash's high bits, so a larger table is filled in order."""
    mixed = (key + tag * _OTHER_ODD) * _ODD
    return shift_right((mixed ^ shift_right(mixed, 32)) * _OTHER_ODD, shift)


@inline
def _find(
    text: Bytes, cell: int, key: int, tag: int, home: int, slots: IntGrid, own_text: Bytes, own_slices: Ints
) -> np.uint64:
    """Find the slot of a cell's value, or else the next free one."""
    slot, length = np.uint64(home), length_of(cell)
    while slots[slot, _MARK]:
        if (slots[slot, _KEY] == key) & (slots[slot, _MARK] >> 32 == tag):
            if length <= _SHORT:
                break
            own = own_slices[slots[slot, _MARK] & PLACE]
            if length == length_of(own) and same_bytes(text, start_of(cell), own_text, start_of(own), length):
                break
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


@on_demand
@kernel
def _enter(old: IntGrid, slots: OutIntGrid) -> None:
    for i in range(len(old)):
        if old[i, _MARK]:
            at = _home(old[i, _KEY], old[i, _MARK] >> 32, leading_zeros(len(slots)) + 1)
            while slots[at, _MARK]:
                at = (at + 1) & (len(slots) - 1)
            slots[at, _KEY], slots[at, _MARK] = old[i, _KEY], old[i, _MARK]


@on_demand
@kernel
def _put_codes(
    text: Bytes,
    cells: OutIntGrid,
    present: OutBoolGrid,
    places: Ints,
    numbers: Ints,
    first_row: int,
    slots: OutIntGrid,
    own_text: OutBytes,
    own_slices: OutInts,
    own_numbers: OutInts,
    count: int,
    end: int,
    scratch: OutIntGrid,
) -> tuple[int, int, int, int]:
    """Go on from a row, a few rows at a time, until there may be no room for their values.

    Gives the row at which it stopped, the new `count` and `end`, and the bytes of text in the next rows.
    """
    slices, keys, tags, homes = scratch[0], scratch[1], scratch[2], scratch[3]
    step, shift = len(keys) // len(places), leading_zeros(len(slots)) + 1
    for start in range(first_row, len(cells), step):
        rows = range(start, min(start + step, len(cells)))
        gathered, size = gather_cells(cells, present, rows, places, slices), 0
        of_cells = numbers[start * len(places) if len(numbers) > len(keys) else 0 :]
        for i in range(gathered):
            length = length_of(slices[i])
            keys[i] = key = _key(text, slices[i])
            tags[i] = tag = (of_cells[i] << _LENGTH_BITS) + min(length, _SHORT + 1) + 1
            homes[i] = home = _home(key, tag, shift)
            prefetch(slots, 16 * home, 0)
            size += length
        most = count + len(keys)
        if _is_crowded(most, len(slots)) or most > len(own_slices) or end + size > len(own_text):
            return start, count, end, size
        for i in range(gathered):
            cell, key, tag = slices[i], keys[i], tags[i]
            slot = _find(text, cell, key, tag, homes[i], slots, own_text, own_slices)
            if not slots[slot, _MARK]:
                slots[slot, _KEY], slots[slot, _MARK] = key, tag << 32 | count
                own_slices[count], own_numbers[count] = slice_at(end, length_of(cell)), tag >> _LENGTH_BITS
                count, end = count + 1, append(own_text, end, text, start_of(cell), length_of(cell))
            keys[i] = slots[slot, _MARK] & PLACE
        scatter_cells(keys, rows, places, cells, present)
    return len(cells), count, end, 0
