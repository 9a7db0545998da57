"""Columns of `Rows` as Arrow arrays, and back."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.kernels import Bytes
from shardmill.rows.lists import elements
from shardmill.rows.rows import Rows, gather, joined_heap
from shardmill.rows.slices import offsets_of, slices
from shardmill.rows.types import element_of
from shardmill.spec.columns import element_type, is_list


def arrow_type(type_: str) -> pa.DataType:
    """Give the Arrow type of a column type."""
    element = element_of(type_).arrow(pa)
    return pa.large_list(element) if is_list(type_) else element


def to_arrow(rows: Rows, column: int) -> pa.Array:
    """Convert one column, with nulls where it is missing."""
    type_, present = rows.types[column], rows.present[:, column]
    values = np.where(present, rows.values[:, column], 0)
    validity = bitmap(present)
    if not is_list(type_):
        return _scalars(type_, values, rows.text, validity)
    return list_array(flat_array(rows, column, values), offsets_of(values), validity)


def nans_as_nulls(array: pa.Array) -> pa.Array:
    """Make nulls of the NaNs that are gaps in lists of floats. Any other array stays as it is."""
    if not (pa.types.is_large_list(array.type) and pa.types.is_floating(array.type.value_type)):
        return array
    flat = array.values
    numbers = bitmap(~np.isnan(_floats(flat)))
    gapped = pa.Array.from_buffers(flat.type, len(flat), [numbers, flat.buffers()[1]])
    return list_array(gapped, _offsets(array), array.buffers()[0])


def flat_array(rows: Rows, column: int, lists: NDArray[np.int64]) -> pa.Array:
    """Give the elements of some lists of a column, end to end."""
    return _scalars(element_type(rows.types[column]), elements(rows.items, lists), rows.text, None)


def list_array(flat: pa.Array, offsets: NDArray[np.int64], validity: pa.Buffer | None = None) -> pa.Array:
    """Group elements into lists, which start at the offsets."""
    buffers = [validity, pa.py_buffer(offsets)]
    return pa.Array.from_buffers(pa.large_list(flat.type), len(offsets) - 1, buffers, children=[flat])


def strings(text: Bytes, packed: NDArray[np.int64], validity: pa.Buffer | None = None) -> pa.Array:
    """Copy slices of text into an array of strings."""
    return _scalars("string", packed, text, validity)


def bitmap(flags: NDArray[np.bool_] | NDArray[np.integer]) -> pa.Buffer:
    """Pack flags as Arrow holds bools and validity."""
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def from_arrow(arrays: Sequence[pa.Array], types: Sequence[str], heaps: "Heaps | None" = None) -> Rows:
    """Make rows of columns that have the `arrow_type` of their types. `heaps` need not be empty."""
    heaps = heaps or Heaps()
    values = [heaps.add(array, type_) for array, type_ in zip(arrays, types, strict=True)]
    present = [validity_of(array) for array in arrays]
    return Rows(tuple(types), np.stack(values, axis=1), np.stack(present, axis=1), heaps.text, heaps.items)


def validity_of(array: pa.Array) -> NDArray[np.bool_]:
    """Say which of an array's values are not null."""
    if not array.null_count:
        return np.ones(len(array), np.bool_)
    return _words(array.is_valid().cast(pa.int64())).astype(np.bool_)


class Heaps:
    """The `text` and `items` of some rows, growing as columns are added."""

    def __init__(self, text: Bytes | None = None, items: NDArray[np.int64] | None = None) -> None:
        self._texts = [np.empty(0, np.uint8) if text is None else text]
        self._items = [np.empty(0, np.int64) if items is None else items]
        self.text_size, self._item_count = len(self._texts[0]), len(self._items[0])

    @classmethod
    def after(cls, text_size: int, item_count: int) -> "Heaps":
        """Make empty heaps that go on from others of these sizes, which are held elsewhere."""
        heaps = cls()
        heaps.text_size, heaps._item_count = text_size, item_count
        return heaps

    @property
    def text(self) -> Bytes:
        return joined_heap(self._texts)

    @property
    def items(self) -> NDArray[np.int64]:
        return joined_heap(self._items)

    def add(self, array: pa.Array, type_: str) -> NDArray[np.int64]:
        """Keep what the array's cells refer to, and return the cells."""
        if is_list(type_):
            return self.add_lists(self.add(array.values, element_type(type_)), _offsets(array))
        if element_of(type_).is_text:
            cells = slices(_offsets(array), self.text_size)
            self.add_text(np.frombuffer(array.buffers()[2] or b"", np.uint8))
            return cells
        return _words(array.cast(_cell_type(type_)))

    def add_text(self, text: Bytes) -> None:
        self._texts.append(text)
        self.text_size += len(text)

    def add_lists(self, items: NDArray[np.int64], offsets: NDArray[np.int64]) -> NDArray[np.int64]:
        cells = slices(offsets, self._item_count)
        self._items.append(items)
        self._item_count += len(items)
        return cells


# Arrays are made from and read as raw buffers: `pa.array` would import pandas, which takes longer
# than a worker needs to start.
def _scalars(type_: str, values: NDArray[np.int64], text: Bytes, validity: pa.Buffer | None) -> pa.Array:
    if element_of(type_).is_text:
        joined, offsets = gather(text, values)
        buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(joined)]
        return pa.Array.from_buffers(pa.large_string(), len(values), buffers)
    cells = pa.Array.from_buffers(_cell_type(type_), len(values), [validity, pa.py_buffer(values)])
    return cells.cast(arrow_type(type_))


def _cell_type(type_: str) -> pa.DataType:
    """Give the 64-bit type that the cells of `Rows` hold, for any element type but text."""
    return pa.float64() if element_of(type_).is_float else pa.int64()


def _words(array: pa.Array, extra: int = 0) -> NDArray[np.int64]:
    """View the values, or the offsets, of an array whose entries take 64 bits."""
    return np.frombuffer(array.buffers()[1] or b"", np.int64, len(array) + extra, 8 * array.offset)


def _floats(array: pa.Array) -> NDArray[np.floating]:
    return np.frombuffer(array.buffers()[1] or b"", f"f{array.type.byte_width}", len(array))


def _offsets(array: pa.Array) -> NDArray[np.int64]:
    return _words(array, extra=1)
