"""Values go from Arrow straight into rows. They get the kinds that their text would."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.kernels import (
    Bytes,
    IntGrid,
    Ints,
    OutFlagGrid,
    OutIntGrid,
    OutInts,
    float_bits,
    inline,
    kernel,
    load8,
    on_demand,
)
from shardmill.rows.arrow import Heaps
from shardmill.rows.slices import slice_at
from shardmill.sources import kinds
from shardmill.sources.parquet.types import STORED_TYPE, Form, in_64_bits
from shardmill.sources.text.numbers import EIGHT_DIGITS, magnitude_kinds

# What the column is read as. A float32 also needs to know whether a value has more digits than it keeps.
AS_INTEGER, AS_FLOAT64, AS_FLOAT32 = range(3)
_INTEGER, _UNSIGNED, _SINGLE, _DOUBLE, _BOOL, _MICROSECONDS, _NANOSECONDS = map(int, list(Form)[:7])
_WIDENED_BY_NUMPY = {pa.float32().id: "f4", pa.int32().id: "i4"}
"""The commonest narrow types. NumPy widens them in a fraction of the time that a call to Arrow takes."""
_TILE = 64
"""Rows that stay in the cache while their columns are visited one by one."""
_NO_BITS = np.empty(0, np.uint8)


def words(array: pa.Array) -> NDArray[np.int64]:
    """View the values of an array whose entries take 64 bits."""
    return np.frombuffer(array.buffers()[1] or b"", np.int64, len(array), 8 * array.offset)


def put(array: pa.Array, form: Form, target: int, values: OutInts, found: OutInts) -> int:
    """Write one column's values and kinds. Gives all the kinds that it has."""
    narrow = _WIDENED_BY_NUMPY.get(array.type.id)
    array = array if narrow else in_64_bits(array, form)
    bits, data = array.buffers()
    valid = np.frombuffer(bits, np.uint8) if array.null_count else _NO_BITS
    stored = np.frombuffer(data or b"", narrow or np.int64, array.offset + len(array))[array.offset :]
    wide = stored.astype(np.float64 if form == Form.SINGLE else np.int64) if narrow else stored
    missing = kinds.MISSING | STORED_TYPE[form]
    return _put(wide.view(np.int64), valid, array.offset, int(form), target, missing, values, found)


def put_text(texts: pa.Array, heaps: Heaps, values: OutInts, found: OutInts) -> None:
    """Keep an array's text, and write its cells and their kinds. A null is an empty cell."""
    if not len(texts):
        return
    bits, bounds, data = texts.buffers()
    width = np.dtype(np.int32 if pa.types.is_string(texts.type) else np.int64)
    offsets = np.frombuffer(bounds, width, len(texts) + 1, width.itemsize * texts.offset).astype(np.int64)
    text = np.frombuffer(data or b"", np.uint8)[: offsets[-1]]
    if text.max(initial=0) >= 0x80:
        texts.validate(full=True)  # Arrow does not check that a file's text is UTF-8
    valid = np.frombuffer(bits, np.uint8) if texts.null_count else _NO_BITS
    _put_text(offsets, valid, texts.offset, heaps.text_size, values, found)
    heaps.add_text(text)


@inline
def _is_valid(valid: Bytes, bit: int) -> bool:
    return not len(valid) or load8(valid, bit >> 3) >> (bit & 7) & 1 != 0


@on_demand
@kernel
def _put_text(
    offsets: Ints,
    valid: Bytes,
    first_bit: int,
    base: int,
    values: OutInts,
    found: OutInts,
) -> None:
    for row in range(len(offsets) - 1):
        length = (offsets[row + 1] - offsets[row]) * _is_valid(valid, first_bit + row)
        values[row] = slice_at(base + offsets[row], length)
        found[row] = kinds.TEXT if length else kinds.MISSING | kinds.OF_TEXTS


@inline
def _integer_kinds(size: float, past_2_53: bool) -> int:
    return kinds.INTEGER | kinds.PAST_2_24 * (size >= 2.0**24) | kinds.PAST_2_53 * past_2_53


@inline
def _has_eight_digits(size: float) -> bool:
    scale = 1.0
    while size * scale < EIGHT_DIGITS // 10 and scale < 1e22:
        scale *= 10
    return size < EIGHT_DIGITS and np.rint(size * scale) / scale != size


@inline
def _float_kinds(real: float, form: int, target: int) -> int:
    size = abs(real)
    if size != size:
        return kinds.MISSING | kinds.MARKER
    kind = kinds.FLOAT | kinds.NOT_INT64 * ((size != np.floor(size)) | (size > 2.0**53))
    if form == _DOUBLE and size != math.inf:
        kind |= magnitude_kinds(size)
        if target == AS_FLOAT32 and _has_eight_digits(size):
            kind |= kinds.PRECISE
    return kind  # type: ignore[no-any-return]


@on_demand
@kernel
def _put(
    words: Ints,
    valid: Bytes,
    first_bit: int,
    form: int,
    target: int,
    missing: int,
    values: OutInts,
    found: OutInts,
) -> int:
    reals, seen = words.view(np.float64), 0
    for row in range(len(words)):
        value = words[row]
        if form == _INTEGER:
            kind = _integer_kinds(abs(float(value)), (value > 2**53) | (value < -(2**53)))
            value = value if target == AS_INTEGER else float_bits(float(value))
        elif form == _SINGLE or form == _DOUBLE:
            kind = _float_kinds(reals[row], form, target) | missing & ~kinds.MISSING
            if target == AS_INTEGER:
                value = 0 if kind & (kinds.NOT_INT64 | kinds.MISSING) else int(reals[row])
        elif form == _UNSIGNED:
            size = float(np.uint64(value))
            kind = _integer_kinds(size, (value > 2**53) | (value < 0)) | (kinds.CODE | kinds.NOT_INT64) * (
                value < 0
            )
            value = value if target == AS_INTEGER else float_bits(size)
        elif form == _NANOSECONDS:
            kind, value = kinds.DATE | kinds.CODE * (value % 1000 != 0), value // 1000
        else:
            kind = kinds.BOOL if form == _BOOL else kinds.DATE
        kind = kind if _is_valid(valid, first_bit + row) else missing
        values[row], found[row] = value, kind
        seen |= kind
    return seen


@on_demand
@kernel
def into_rows(
    values: IntGrid, found: IntGrid, fields: Ints, cells: OutIntGrid, cell_kinds: OutFlagGrid
) -> None:
    """Copy the values and kinds of some fields, which are by column, into grids that are by row."""
    for start in range(0, len(cells), _TILE):
        for i in range(len(fields)):
            field, own_values, own_kinds = np.uint64(fields[i]), values[i], found[i]
            for at in range(start, min(start + _TILE, len(cells))):
                row = np.uint64(at)
                cells[row, field], cell_kinds[row, field] = own_values[row], own_kinds[row]
