"""A table held row by row, so that a kernel crosses all its columns in one call."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels import BoolGrid, Bytes, IntGrid, Ints, OutBytes, OutInts, append, inline, kernel, load8
from shardmill.rows.slices import LONGEST, length_of, offsets_of, slice_at, start_of
from shardmill.rows.types import element_of
from shardmill.spec.columns import is_list

T = TypeVar("T", bound=np.generic)
_SPACE, _TAB, _LINE_FEED, _RETURN = b" \t\n\r"

_FIELDS = COLUMN, IS_LIST, IS_TEXT = range(3)


@dataclass(frozen=True)
class Rows:
    """One int64 per cell, whose meaning depends on its column's type:

    integer, bool, timestamp the value
    float32, float64         the bits of a float64; float32 is rounded when it is stored
    string                   a slice of `text`, in UTF-8
    a list                   a slice of `items`, each of which is like a cell of the element type

    A cell that is not `present` holds anything.
    """

    types: tuple[str, ...]
    values: IntGrid
    present: BoolGrid
    text: Bytes = field(default_factory=lambda: np.empty(0, np.uint8))
    items: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.values)

    def take(self, chosen: NDArray[np.int64] | NDArray[np.bool_] | slice) -> Self:
        """Pick some rows. They share `text` and `items` with these."""
        if isinstance(chosen, np.ndarray) and chosen.dtype != np.bool_:  # several times as fast as indexing
            values, present = self.values.take(chosen, 0), self.present.take(chosen, 0)
        else:
            values, present = self.values[chosen], self.present[chosen]
        return type(self)(self.types, values, present, self.text, self.items)  # `replace` is slow

    def select(self, columns: list[int]) -> Self:
        """Pick some columns. They share `text` and `items` with these."""
        return replace(
            self,
            types=tuple(self.types[column] for column in columns),
            values=self.values.take(columns, axis=1),
            present=self.present.take(columns, axis=1),
        )

    def abridged(self, most: int) -> Self:
        """Cut every list down to its first `most` elements, for showing to a person."""
        values, listed = self.values.copy(), np.array([is_list(type_) for type_ in self.types])
        values[:, listed] -= np.maximum(length_of(values[:, listed]) - most, 0)
        return replace(self, values=values)


def gather(text: Bytes, packed: NDArray[np.int64]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Lay slices of text end to end. Also returns their offsets."""
    offsets = offsets_of(packed)
    joined = np.empty(offsets[-1], np.uint8)
    _gather(text, np.ascontiguousarray(packed), joined)
    return joined, offsets


def relocate(text: Bytes, packed: OutInts, base: int) -> NDArray[np.uint8]:
    """Lay slices of text end to end, and point `packed` at the copies as if those started at `base`."""
    joined = np.empty(_total_length(packed), np.uint8)
    _relocate(text, packed, base, joined)
    return joined


def joined_heap(parts: Sequence[NDArray[T]]) -> NDArray[T]:
    """Concatenate the parts of `text` or `items`. If only one holds anything, it is not copied."""
    filled = [part for part in parts if len(part)]
    return filled[0] if len(filled) == 1 else np.concatenate(parts)


def text_at(text: Bytes, packed: int, most: int = LONGEST) -> bytes:
    """Copy a slice of text, or its first `most` bytes."""
    start = start_of(packed)
    return text[start : start + min(length_of(packed), most)].tobytes()


@inline
def trimmed(text: Bytes, cell: int) -> tuple[int, int]:
    """Find a cell's start and end, without the spaces, tabs and line breaks around it."""
    start = start_of(cell)
    end = start + length_of(cell)
    while start < end and _is_space(load8(text, start)):
        start += 1
    while start < end and _is_space(load8(text, end - 1)):
        end -= 1
    return start, end


@inline
def _is_space(byte: int) -> bool:
    # The first comparison alone settles nearly every byte.
    return byte <= _SPACE and (byte == _SPACE or byte == _TAB or byte == _LINE_FEED or byte == _RETURN)


@kernel
def _gather(text: Bytes, packed: Ints, out: OutBytes) -> None:
    end = 0
    for one in packed:
        end = append(out, end, text, start_of(one), length_of(one))


@kernel
def _total_length(packed: Ints) -> int:
    total = 0
    for one in packed:
        total += length_of(one)
    return total


@kernel
def _relocate(text: Bytes, packed: OutInts, base: int, out: OutBytes) -> None:
    end = 0
    for i in range(len(packed)):
        start, length = start_of(packed[i]), length_of(packed[i])
        packed[i] = slice_at(base + end, length)
        end = append(out, end, text, start, length)


@lru_cache
def sliced_columns(types: tuple[str, ...]) -> IntGrid:
    """Describe each such column: its index, whether it is a list, and whether its elements are text."""
    described = [(column, is_list(type_), element_of(type_).is_text) for column, type_ in enumerate(types)]
    sliced = [(column, listed, textual) for column, listed, textual in described if listed or textual]
    return np.array(sliced, np.int64).reshape(len(sliced), len(_FIELDS))
