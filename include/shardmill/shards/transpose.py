"""Turning rows into blocks, and back.

All columns of one type move together, as a `[blocks, columns, rows]` array.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import FormatError
from shardmill.kernels import Ints
from shardmill.rows.lists import elements
from shardmill.rows.rows import Rows, gather, joined_heap, relocate
from shardmill.rows.slices import length_of, offsets_of, slices
from shardmill.rows.types import ElementType, element_of
from shardmill.spec.columns import is_list
from shardmill.spec.layouts import FLAG_TYPE, LENGTH_TYPE

Array = NDArray[Any]

ROW_COUNT = 0
"""The place of the feature in which a block states its rows."""


class Vector(NamedTuple):
    """Where a vector's columns are in the rows, and where its features are in a block."""

    columns: Ints
    element: ElementType
    values: int
    missing: int
    """Only a vector of integers uses this feature. Floats have NaN for a gap."""


class Places(NamedTuple):
    """Where some columns of one type are in the rows, and where their features are in a block."""

    columns: Ints
    values: Ints
    missing: Ints
    lengths: Ints
    """Only lists have this feature."""


class Packer:
    """Makes blocks of equal length. `numbers` has a line of row numbers for each."""

    def __init__(self, rows: Rows, numbers: Array, types: tuple[str, ...]) -> None:
        self._rows, self._types = rows, types
        self._cells, self._here = rows.values.take(numbers, axis=0), rows.present.take(numbers, axis=0)
        self._values = np.zeros((len(numbers), len(types)), np.int64)
        self._present = np.zeros(self._values.shape, np.bool_)
        self._values[:, ROW_COUNT], self._present[:, ROW_COUNT] = numbers.shape[1], True
        self._texts: list[Array] = []
        self._items: list[Array] = [np.empty(0, np.int64)]

    def blocks(self) -> Rows:
        text, items = joined_heap(self._texts), joined_heap(self._items)
        return Rows(self._types, self._values, self._present, text, items)

    def vector(self, vector: Vector) -> None:
        """Store some columns as one feature, row by row."""
        columns = _as_slice(vector.columns)
        cells, here = self._cells[:, :, columns], self._here[:, :, columns]
        whole = here.all()
        raw = np.ascontiguousarray(_raw(cells if whole else cells * here, vector.element))
        if not whole and vector.element.is_float:
            raw[~here] = np.nan
        elif not whole:
            has_gaps = np.asarray(~here.reshape(len(raw), 1, -1).all(axis=2))
            self._put(np.array([vector.missing]), ~here, raw[0].size, has_gaps)
        self._put(np.array([vector.values]), raw, raw[0].size, np.ones((len(raw), 1), np.bool_))

    def columns(self, type_: str, places: Places) -> None:
        """Store some columns of one type. A block leaves out those in which it has no value."""
        element, (columns, values, missing, lengths) = element_of(type_), places
        cells, here = self._cells.transpose(0, 2, 1)[:, columns], self._here.transpose(0, 2, 1)[:, columns]
        cells, here = np.ascontiguousarray(cells), np.ascontiguousarray(here)
        rows, known = here.shape[2], np.asarray(here.any(axis=2))
        if not here.all():
            cells *= here
            self._put(missing, ~here, rows, known & ~here.all(axis=2))
        counts: Array | int = rows
        if is_list(type_):
            self._put(lengths, length_of(cells).astype(LENGTH_TYPE), rows, known)
            cells, counts = elements(self._rows.items, cells.ravel()), length_of(cells).sum(axis=2)
        if not element.is_text:
            self._put(values, _raw(cells, element), counts, known)
            return
        self._point(values, counts, sum(map(len, self._items)), known)
        self._items.append(cells.ravel())
        self._texts.append(relocate(self._rows.text, self._items[-1], sum(map(len, self._texts))))

    def _put(self, features: Ints, raw: Array, counts: Array | int, present: Array) -> None:
        """Store raw values as the bytes of these features, `counts` values in each."""
        self._point(features, counts * raw.itemsize, sum(map(len, self._texts)), present)
        self._texts.append(raw.ravel().view(np.uint8))

    def _point(self, features: Ints, sizes: Array | int, base: int, present: Array) -> None:
        """Make these features of every block refer to consecutive stretches of a heap."""
        offsets = offsets_of(np.broadcast_to(sizes, present.shape).ravel())
        self._values[:, features] = slices(offsets, base).reshape(present.shape)
        self._present[:, features] = present


class Unpacker:
    """Makes rows of blocks of equal length. What a block lacks is missing."""

    def __init__(self, blocks: Rows, types: tuple[str, ...]) -> None:
        self._blocks, self._types, self._rows = blocks, types, int(blocks.values[0, ROW_COUNT])
        self._values = np.zeros((len(blocks), self._rows, len(types)), np.int64)
        self._present = np.zeros(self._values.shape, np.bool_)
        self._items: list[Array] = [np.empty(0, np.int64)]

    def rows(self) -> Rows:
        shape = (len(self._blocks) * self._rows, len(self._types))
        values, present = self._values.reshape(shape), self._present.reshape(shape)
        return Rows(self._types, values, present, self._blocks.text, joined_heap(self._items))

    def vector(self, vector: Vector) -> None:
        """Read a vector's columns. Those whose place in the rows is -1 are left out."""
        wanted = vector.columns >= 0

        def members(feature: int, raw_type: str | None) -> Array:
            grid = self._grid(np.array([feature]), raw_type, len(wanted))
            return grid.reshape(len(self._blocks), self._rows, len(wanted)).compress(wanted, axis=2)

        raw, targets = members(vector.values, vector.element.raw), _as_slice(vector.columns[wanted])
        gaps = np.isnan(raw) if vector.element.is_float else members(vector.missing, FLAG_TYPE) != 0
        self._values[:, :, targets] = _cells(raw)
        self._present[:, :, targets] = ~gaps & self._blocks.present[:, vector.values, None, None]

    def columns(self, type_: str, places: Places) -> None:
        """Read some columns of one type."""
        raw_type, (targets, values, missing, lengths) = element_of(type_).raw, places
        if is_list(type_):
            counts = self._grid(lengths, LENGTH_TYPE).astype(np.int64)
            if (counts < 0).any():
                raise FormatError("a block has a list of negative length")
            offsets = offsets_of(counts.ravel())
            cells = slices(offsets, sum(map(len, self._items))).reshape(counts.shape)
            self._items.append(_cells(self._flat(values, raw_type, counts.sum(axis=2))))
        else:
            cells = _cells(self._grid(values, raw_type))
        here = self._blocks.present[:, values, None]
        if self._blocks.present[:, missing].any():
            here = here & (self._grid(missing, FLAG_TYPE) == 0)
        self._values.transpose(0, 2, 1)[:, targets] = cells
        self._present.transpose(0, 2, 1)[:, targets] = here

    def _grid(self, features: Ints, raw_type: str | None, width: int = 1) -> Array:
        """Read features that have `width` values for every row. Zeros stand for those that a block lacks."""
        known, count = self._blocks.present[:, features], self._rows * width
        flat = self._flat(features, raw_type, known * count)
        if known.all():
            return flat.reshape(*known.shape, count)
        grid = np.zeros((*known.shape, count), flat.dtype)
        grid[known] = flat.reshape(-1, count)
        return grid

    def _flat(self, features: Ints, raw_type: str | None, counts: Array) -> Array:
        """Lay the features' values end to end: raw numbers, or with no type the slices of strings."""
        packed = self._blocks.values[:, features]
        if (length_of(packed) != counts * (np.dtype(raw_type).itemsize if raw_type else 1)).any():
            raise FormatError("a block does not fit this dataset's columns")
        if raw_type is None:
            return elements(self._blocks.items, packed.ravel())
        return gather(self._blocks.text, packed.ravel())[0].view(raw_type)


def _as_slice(columns: Ints) -> slice | Ints:
    """Give consecutive columns as a slice, through which NumPy reaches them without a copy."""
    return slice(columns[0], columns[-1] + 1) if (np.diff(columns) == 1).all() else columns


def _raw(cells: Array, element: ElementType) -> Array:
    """Convert cells to the values that a block stores."""
    return (cells.view(np.float64) if element.is_float else cells).astype(element.raw, copy=False)


def _cells(raw: Array) -> Array:
    """Convert the values that a block stores to cells."""
    if raw.dtype.kind == "f":
        return raw.astype(np.float64).view(np.int64)
    return raw.astype(np.int64, copy=False)
