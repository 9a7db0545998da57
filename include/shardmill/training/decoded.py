"""Rows between a shard and a batch, held so that cutting, joining and shuffling them costs little."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardmill.table.buffer import MEMORY_PER_CELL, SPAN_PER_TEXT, RowBuffer, size_in_buffer
from shardmill.table.rows import Rows

Array = NDArray[Any]
T = TypeVar("T")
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

    def compacted(self) -> "Decoded":
        """Give the same rows without holding on to other rows' text."""
        return self if self.sliced is None else Decoded(self.grids, joined_rows([self.sliced]))


class Picked(NamedTuple):
    """Rows that have been chosen, but not yet copied."""

    rows: Decoded
    numbers: Array


def gathered(parts: list[Picked]) -> Decoded:
    """Copy the chosen rows, end to end."""
    if len(parts) == 1 or parts[0].rows.sliced is not None:
        taken = [rows.take(numbers) for rows, numbers in emptied(parts)]
        return taken[0] if len(taken) == 1 else joined(taken)
    count, at = sum(len(numbers) for _, numbers in parts), 0
    grids = [np.empty((count, grid.shape[1]), grid.dtype) for grid in parts[0].rows.grids]
    for rows, numbers in emptied(parts):
        for grid, out in zip(rows.grids, grids, strict=True):
            grid.take(numbers, 0, out[at : at + len(numbers)], "clip")  # any other mode copies twice
        at += len(numbers)
    return Decoded(grids, None)


def joined(parts: list[Decoded]) -> Decoded:
    """Lay some rows end to end. It empties the list as it goes, so long records are not all held twice."""
    if len(parts) == 1 and parts[0].sliced is None:
        return parts.pop()
    grids = [np.concatenate(alike) for alike in zip(*(part.grids for part in parts), strict=True)]
    sliced = [part.sliced for part in emptied(parts) if part.sliced is not None]
    return Decoded(grids, joined_rows(sliced) if sliced else None)


def emptied(parts: list[T]) -> Iterator[T]:
    """Give the items of a list in order, taking each out of it."""
    parts.reverse()
    while parts:
        yield parts.pop()


def joined_rows(parts: list[Rows]) -> Rows:
    """Copy rows into one table, with little more than the text that they refer to."""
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
        return int(size_in_buffer(rows) * SPAN_PER_TEXT)  # pages that stay untouched cost nothing
    return MEMORY_PER_CELL * rows.values.size
