"""Collecting rows that come a few at a time into memory that is used again and again."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels import (
    BoolGrid,
    Bytes,
    IntGrid,
    Ints,
    OutBytes,
    OutIntGrid,
    OutInts,
    append,
    inline,
    kernel,
    load_flag,
)
from shardmill.rows.rows import COLUMN, IS_LIST, IS_TEXT, Rows, sliced_columns
from shardmill.rows.slices import length_of, slice_at, start_of

MEMORY_PER_CELL = 9
"""The bytes that a cell of `Rows` takes, present or not: eight for its value, and one for its presence."""
MEMORY_PER_ELEMENT = 8
"""The bytes that an element of a list takes in `Rows.items`."""
MEMORY_PER_OUTPUT = 2
"""A unit's rows may take this many times `shard_size` in memory while they wait to be shuffled."""
MEMORY_PER_ROW = 64
"""The bytes that a row takes beside its cells while a shard is made: its size, split, place in the shuffled
order and so on, in eight arrays. In a table of one column they outweigh the cells."""

T = TypeVar("T", bound=np.generic)


class RowBuffer:
    """Holds copies of rows, and of only the text that they refer to."""

    def __init__(self, types: tuple[str, ...], expected_bytes: int) -> None:
        self._types, self._expected_bytes = types, expected_bytes
        self._sliced = sliced_columns(types)
        self.release()

    def release(self) -> None:
        """Forget the rows, and give back the memory that they took."""
        # Pages that are never touched cost nothing, so each array can be large enough for any mix.
        capacity = self._expected_bytes // (MEMORY_PER_CELL * len(self._types)) + 1
        self._values = np.empty((capacity, len(self._types)), np.int64)
        self._present = np.empty((capacity, len(self._types)), np.bool_)
        self._text = np.empty(self._expected_bytes, np.uint8)
        self._items = np.empty(self._expected_bytes // MEMORY_PER_ELEMENT, np.int64)
        self.clear()

    def __len__(self) -> int:
        return self._count

    def clear(self) -> None:
        """Forget the rows. What `rows` returned before is overwritten from now on."""
        self._count = self._text_size = self._item_count = 0

    @property
    def size(self) -> int:
        """The bytes in use."""
        return _memory(self._count * len(self._types), self._text_size, self._item_count)

    @property
    def rows(self) -> Rows:
        values, present = self._values[: self._count], self._present[: self._count]
        return Rows(
            self._types, values, present, self._text[: self._text_size], self._items[: self._item_count]
        )

    def add(self, rows: Rows) -> None:
        """Copy some rows in, growing if they do not fit."""
        first, end = self._count, self._count + len(rows)
        self._values, self._present = roomy(self._values, first, end), roomy(self._present, first, end)
        self._values[first:end], self._present[first:end], self._count = rows.values, rows.present, end
        text_size, item_count = _measure(rows.values, rows.present, self._sliced, rows.items)
        self._text = roomy(self._text, self._text_size, self._text_size + text_size)
        self._items = roomy(self._items, self._item_count, self._item_count + item_count)
        own = (self._text, self._text_size, self._items, self._item_count)
        _adopt(self._values[first:end], rows.present, self._sliced, rows.text, rows.items, *own)
        self._text_size += text_size
        self._item_count += item_count


def size_in_buffer(rows: Rows) -> int:
    """Measure the bytes that these rows would take in a `RowBuffer`."""
    text_size, item_count = _measure(rows.values, rows.present, sliced_columns(rows.types), rows.items)
    return _memory(rows.values.size, text_size, item_count)


def _memory(cells: int, text_size: int, item_count: int) -> int:
    return MEMORY_PER_CELL * cells + text_size + MEMORY_PER_ELEMENT * item_count


def roomy(array: NDArray[T], used: int, needed: int) -> NDArray[T]:
    """Give the array if it has room for `needed` entries, or else a larger copy of its used ones."""
    if needed <= len(array):
        return array
    larger = np.empty((2 * needed, *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger


@kernel
def _measure(values: IntGrid, present: BoolGrid, sliced: IntGrid, items: Ints) -> tuple[int, int]:
    """Count the bytes of text and the list elements that the rows refer to."""
    text_size = item_count = 0
    for i in range(len(sliced)):
        column, listed, textual = np.uint64(sliced[i, COLUMN]), sliced[i, IS_LIST], sliced[i, IS_TEXT]
        total = 0
        for row in range(len(values)):
            total += length_of(values[row, column]) * present[row, column]
        if listed:
            item_count += total
        else:
            text_size += total
        for row in range(len(values) if listed and textual else 0):
            cell = values[row, column] * present[row, column]
            for item in range(length_of(cell)):
                text_size += length_of(items[start_of(cell) + item])
    return text_size, item_count


@inline
def _move(cell: int, text: Bytes, out: OutBytes, end: int) -> tuple[int, int]:
    """Copy a slice of text to `end` in `out`. Returns the slice of the copy, and the new end."""
    length = length_of(cell)
    return slice_at(end, length), append(out, end, text, start_of(cell), length)


@kernel
def _adopt(
    values: OutIntGrid,
    present: BoolGrid,
    sliced: IntGrid,
    text: Bytes,
    items: Ints,
    own_text: OutBytes,
    text_end: int,
    own_items: OutInts,
    item_end: int,
) -> None:
    """Copy what the cells refer to, and point them at the copies."""
    for row in range(len(values)):
        cells, here = values[row], present[row]
        for i in range(len(sliced)):
            column, listed, textual = np.uint64(sliced[i, COLUMN]), sliced[i, IS_LIST], sliced[i, IS_TEXT]
            cell = cells[column] * load_flag(here, column)
            if not listed:
                cells[column], text_end = _move(cell, text, own_text, text_end)
                continue
            cells[column] = slice_at(item_end, length_of(cell))
            for item in range(length_of(cell)):
                element = items[start_of(cell) + item]
                if textual:
                    element, text_end = _move(element, text, own_text, text_end)
                own_items[item_end] = element
                item_end += 1
