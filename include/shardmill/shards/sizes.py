"""The bytes that rows hold, and runs of rows that are small enough to work on at one time."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels import BoolGrid, IntGrid, Ints, OutInts, kernel
from shardmill.rows.rows import COLUMN, IS_LIST, IS_TEXT, Rows, sliced_columns
from shardmill.rows.slices import length_of, start_of
from shardmill.rows.types import element_of
from shardmill.spec.columns import is_list

_TEXT_OVERHEAD = 2
"""The bytes that a stored text takes beside its own: a tag and a length, or a pair of quotes."""
_LIST_OVERHEAD = 4
"""The bytes that a stored list takes beside its elements: its length."""


def raw_sizes(rows: Rows) -> NDArray[np.int64]:
    """Measure each row's bytes as raw values, missing ones included."""
    (fixed, widths), sliced = _widths(rows.types), sliced_columns(rows.types)
    sizes = np.full(len(rows), fixed, np.int64)
    if len(sliced):
        _add_slices(rows.values, rows.present, rows.items, sliced, widths[sliced[:, COLUMN]], sizes)
    return sizes


@lru_cache
def _widths(types: tuple[str, ...]) -> tuple[int, Ints]:
    """Give the bytes that every row has, and those of each column's value or element beside any text."""
    widths = np.array([element_of(type_).raw_size or _TEXT_OVERHEAD for type_ in types], np.int64)
    return int(np.where(list(map(is_list, types)), _LIST_OVERHEAD, widths).sum()), widths


def runs(order: Ints, sizes: Ints, size: int, multiple: int = 1) -> Iterator[Ints]:
    """Cut `order` into runs of about `size` bytes. All but the last have a multiple of `multiple` rows."""
    ends = np.cumsum(sizes[order])
    start = 0
    while start < len(order):
        fitting = int(np.searchsorted(ends, ends[start] + size)) - start
        stop = start + max(fitting // multiple, 1) * multiple
        yield order[start:stop]
        start = stop


@kernel
def _add_slices(
    values: IntGrid, present: BoolGrid, items: Ints, sliced: IntGrid, widths: Ints, sizes: OutInts
) -> None:
    """Add the bytes of each row's text and list elements. `widths` has an element's, by sliced column."""
    for row in range(len(values)):
        for i in range(len(sliced)):
            column, listed, textual = sliced[i, COLUMN], sliced[i, IS_LIST], sliced[i, IS_TEXT]
            length = length_of(values[row, column]) * present[row, column]
            sizes[row] += length * widths[i] if listed else length
            for item in range(length if listed and textual else 0):
                sizes[row] += length_of(items[start_of(values[row, column]) + item])
