"""Counting values exactly. The entries lie end to end, in memory as in a file of counts:

| count: 8 bytes | the column's number: 4 | the value's length: 4 | the value |
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import FormatError
from shardmill.kernels import (
    Bytes,
    Ints,
    OutBytes,
    OutInts,
    append,
    checked_kernel,
    inline,
    kernel,
    load32,
    load64,
    on_demand,
    prefetch,
    store64,
)
from shardmill.rows.farmhash import farm_hashes
from shardmill.rows.rows import gather
from shardmill.rows.slices import length_of, slice_at, start_of
from shardmill.rows.slots import AHEAD, PLACE, same_bytes, same_hash, slots_for

_COUNT, _COLUMN, _LENGTH, _HEAD = 0, 8, 12, 16
_FIRST = 8
"""Where the first entry starts in memory, since a slot of 0 is free."""
_LEAST_ROOM = 2**12
_SPREAD = -0x61C8864680B583EB
"""Multiplies a column's number, so that a value which many columns have gets slots far apart."""


class Entries(NamedTuple):
    """Some entries, with their fields as arrays."""

    data: Bytes
    values: Ints
    """Slices of `data`."""
    columns: Ints
    counts: Ints

    @classmethod
    def of(cls, data: Bytes) -> "Entries":
        values, columns, counts = np.empty((3, len(data) // _HEAD), np.int64)
        try:
            number = _read(data, values, columns, counts)
        except IndexError:
            raise FormatError("an entry of counts is cut short") from None
        return cls(data, values[:number], columns[:number], counts[:number])

    def take(self, chosen: NDArray[np.bool_] | Ints) -> "Entries":
        return Entries(self.data, self.values[chosen], self.columns[chosen], self.counts[chosen])

    def packed(self) -> tuple[Bytes, Ints]:
        """Lay the entries end to end again. Also gives their offsets."""
        return gather(self.data, slice_at(start_of(self.values) - _HEAD, length_of(self.values) + _HEAD))


class Counter:
    """Counts values by column, in a table that grows."""

    def __init__(self) -> None:
        self._slots = np.zeros(_LEAST_ROOM, np.int64)
        self._data = np.empty(_LEAST_ROOM, np.uint8)
        self._end, self._number = _FIRST, 0

    def __len__(self) -> int:
        return self._number

    @property
    def size(self) -> int:
        """The bytes of its entries."""
        return self._end - _FIRST

    def add(self, text: Bytes, cells: Ints, columns: Ints | int, counts: Ints | int = 1) -> None:
        """Count slices of text, each in its column and so many times."""
        self._make_room(len(cells), int(length_of(cells).sum()))
        columns, counts = (
            np.full(len(cells), one) if isinstance(one, int) else one for one in (columns, counts)
        )
        hashes = farm_hashes(text, cells) + columns * _SPREAD
        self._end, added = _add(text, cells, columns, counts, hashes, self._slots, self._data, self._end)
        self._number += added

    def entries(self) -> Entries:
        """Give the entries, which hold only until it next changes."""
        return Entries.of(self._data[_FIRST : self._end])

    def clear(self) -> None:
        """Forget the values, and keep the memory."""
        if self._number:
            self._slots[:] = 0
        self._end, self._number = _FIRST, 0

    def _make_room(self, values: int, size: int) -> None:
        needed = self._end + _HEAD * values + size
        if needed > len(self._data):
            larger = np.empty(4 * needed, np.uint8)  # pages that are never touched cost nothing
            larger[: self._end] = self._data[: self._end]
            self._data = larger
        if slots_for(self._number + values) > len(self._slots):
            old = self.entries()
            self._slots = np.zeros(2 * slots_for(self._number + values), np.int64)
            hashes = farm_hashes(old.data, old.values) + old.columns * _SPREAD
            _enter(hashes, start_of(old.values) + (_FIRST - _HEAD), self._slots)


@inline
def _free_slot(slots: OutInts, hash_: int) -> int:
    at = hash_ & (len(slots) - 1)
    while slots[at]:
        at = (at + 1) & (len(slots) - 1)
    return at


@on_demand
@kernel
def _enter(hashes: Ints, places: Ints, slots: OutInts) -> None:
    for i in range(len(hashes)):
        prefetch(slots, 8 * (hashes[min(i + AHEAD, len(hashes) - 1)] & (len(slots) - 1)), 0)
        slots[_free_slot(slots, hashes[i])] = (hashes[i] & ~PLACE) | places[i]


@on_demand
@kernel
def _add(
    text: Bytes,
    cells: Ints,
    columns: Ints,
    counts: Ints,
    hashes: Ints,
    slots: OutInts,
    data: OutBytes,
    end: int,
) -> tuple[int, int]:
    """Count the cells. Returns where the entries now end, and how many are new."""
    last, added = len(slots) - 1, 0
    for i in range(len(cells)):
        if i + AHEAD < len(cells):
            prefetch(slots, 8 * (hashes[i + AHEAD] & last), 0)
            prefetch(data, slots[hashes[i + AHEAD // 2] & last] & PLACE, _HEAD)
        start, length, at = start_of(cells[i]), length_of(cells[i]), hashes[i] & last
        column_and_length = columns[i] | (length << 32)
        while slots[at]:
            entry = slots[at] & PLACE
            alike = same_hash(slots[at], hashes[i]) and load64(data, entry + _COLUMN) == column_and_length
            if alike and same_bytes(text, start, data, entry + _HEAD, length):
                store64(data, entry + _COUNT, load64(data, entry + _COUNT) + counts[i])
                break
            at = (at + 1) & last
        else:
            slots[at] = (hashes[i] & ~PLACE) | end
            store64(data, end + _COUNT, counts[i])
            store64(data, end + _COLUMN, column_and_length)
            end = append(data, end + _HEAD, text, start, length)
            added += 1
    return end, added


@on_demand
@checked_kernel
def _read(data: Bytes, values: OutInts, columns: OutInts, counts: OutInts) -> int:
    at = number = 0
    while at < len(data):
        length = load32(data, at + _LENGTH)
        values[number] = slice_at(at + _HEAD, length)
        columns[number], counts[number] = load32(data, at + _COLUMN), load64(data, at + _COUNT)
        at += _HEAD + length
        number += 1
    if at > len(data):
        raise IndexError
    return number
