"""Rows between a shard and a batch, held so that cutting, joining and shuffling them costs little."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardmill.rows.buffer import MEMORY_PER_CELL, RowBuffer, size_in_buffer
from shardmill.rows.rows import Rows, relocate

Array = NDArray[Any]
T = TypeVar("T")
_MOST_RESERVED = 2**28  # bytes, on the evidence of a first few rows
_LARGE_HEAP = 2**23  # bytes of text and list elements: more than one read of a shard, so a record is long


class Decoded:
    """Some rows of a selection. `Arrays` makes them, and knows which columns are where."""

    __slots__ = ("_count", "grids", "sliced")

    def __init__(self, grids: list[Array], sliced: Rows | None) -> None:
        self.grids = grids
        """Numbers as batches hold them, with defaults filled in, and their masks: each `[rows, columns]`."""
        self.sliced = sliced
        """The columns of text and of lists, if there are any."""
        self._count = len(grids[0] if sliced is None else sliced)

    def __len__(self) -> int:
        return self._count

    def take(self, chosen: Array | slice) -> "Decoded":
        """Pick some rows, by number or by a slice. Only a slice shares its numbers with these rows."""
        sliced = None if self.sliced is None else self.sliced.take(chosen)
        if isinstance(chosen, slice):
            return Decoded([grid[chosen] for grid in self.grids], sliced)
        return Decoded([grid.take(chosen, axis=0) for grid in self.grids], sliced)


def collected(parts: Iterator[Decoded], count: int) -> Decoded:
    """Lay `count` rows end to end as they come, so that they are not all held twice."""
    first = next(parts)
    if len(first) == count:
        return first
    grids = [np.empty((count, grid.shape[1]), grid.dtype) for grid in first.grids]
    buffer, at = None, 0
    if first.sliced is not None:  # pages that stay untouched cost nothing
        buffer = RowBuffer(
            first.sliced.types, min(2 * size_in_buffer(first.sliced) * count // len(first), _MOST_RESERVED)
        )
    for part in chain([first], parts):
        for grid, whole in zip(part.grids, grids, strict=True):
            whole[at : at + len(part)] = grid
        if buffer is not None and part.sliced is not None:
            buffer.add(part.sliced)
        at += len(part)
    return Decoded(grids, None if buffer is None else buffer.rows)


def emptied(parts: list[T]) -> Iterator[T]:
    """Give the items of a list in order, taking each out of it."""
    parts.reverse()
    while parts:
        yield parts.pop()


def compacted(rows: Rows) -> Rows:
    """Copy rows with their own text and list elements only, in the order of the rows."""
    if len(rows.items) or _heap_size(rows) > _LARGE_HEAP:
        return joined_rows([rows])
    cells = np.multiply(rows.values, rows.present, order="C")  # all are text, or lists with no elements
    return Rows(rows.types, cells, rows.present, relocate(rows.text, cells.reshape(-1), 0))


def joined_rows(parts: list[Rows]) -> Rows:
    """Copy rows into one table, with only the text that they refer to."""
    if len(parts) == 1 and _heap_size(parts[0]) > _LARGE_HEAP:
        return parts.pop()
    buffer = RowBuffer(parts[0].types, sum(map(_expected_size, parts)))
    for rows in emptied(parts):
        buffer.add(rows)
    return buffer.rows


def _heap_size(rows: Rows) -> int:
    return rows.text.nbytes + rows.items.nbytes


def _expected_size(rows: Rows) -> int:
    """Estimate the room that rows need. Measuring spares the buffer a copy, which pays only if large."""
    if _heap_size(rows) > _LARGE_HEAP:
        return size_in_buffer(rows)
    return MEMORY_PER_CELL * rows.values.size
