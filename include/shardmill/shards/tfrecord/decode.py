"""`tf.train.Example` records back to rows. `encode` has a picture of the bytes."""

from collections.abc import Sequence

import numpy as np

from shardmill.errors import FormatError
from shardmill.kernels import (
    Bytes,
    IntGrid,
    Ints,
    OutBoolGrid,
    OutIntGrid,
    OutInts,
    checked_inline,
    checked_kernel,
    float_bits,
    load8,
    load32,
    load64,
)
from shardmill.rows.rows import Rows
from shardmill.rows.slices import length_of, slice_at, start_of
from shardmill.shards.tfrecord.features import (
    COUNT,
    DOUBLE,
    ELEMENT,
    FIRST,
    FLOAT,
    GAPS,
    INT,
    KEY_SIZE,
    KEY_START,
    LIST,
    SHAPE,
    VECTOR,
    Features,
)

# Of a float32's bits. Without its sign, only a NaN is greater than infinity.
_ALL_BUT_SIGN, _INFINITY = 0x7FFFFFFF, 0x7F800000


def decode(features: Features, data: Bytes, records: Ints, columns: Sequence[int]) -> Rows:
    """Read the given columns of some records, which are slices of `data`. Text is not copied."""
    targets = np.full(len(features.types), -1, np.int64)
    targets[list(columns)] = np.arange(len(columns))
    values = np.zeros((len(records), len(columns)), np.int64)
    present = np.zeros(values.shape, np.bool_)
    has_lists = LIST in features.table[:, SHAPE]
    items = np.empty(length_of(records).sum() if has_lists else 0, np.int64)
    try:
        used = _decode(
            data, records, features.table, targets[features.members], features.keys, values, present, items
        )
    except IndexError:
        raise FormatError("a record is not an Example with this dataset's columns") from None
    return Rows(tuple(features.types[column] for column in columns), values, present, data, items[:used])


@checked_inline
def _varint(data: Bytes, at: int) -> tuple[int, int]:
    """Read the varint at `at`. Also returns its end."""
    value = shift = 0
    while True:
        byte = load8(data, at)
        value |= (byte & 0x7F) << (shift & 63)
        at += 1
        shift += 7
        if byte < 0x80:
            return value, at


@checked_inline
def _field(data: Bytes, at: int) -> tuple[int, int]:
    """Find where the content of the field at `at` starts and ends."""
    size, start = _varint(data, at + 1)
    if not 0 <= size <= len(data) - start:
        raise IndexError
    return start, start + size


@checked_inline
def _next_value(data: Bytes, at: int, element: int) -> tuple[int, int]:
    """Read the value at `at` as a cell. Also returns its end."""
    if element == INT:
        return _varint(data, at)
    if element == FLOAT:
        return float_bits(np.int32(load32(data, at)).view(np.float32)), at + 4  # type: ignore[arg-type]
    start, end = _field(data, at)
    return (load64(data, start) if element == DOUBLE else slice_at(start, end - start)), end


@checked_inline
def _feature_named(data: Bytes, start: int, end: int, table: IntGrid, keys: Bytes, f: int) -> int:
    """Find the feature with this key, or -1. Keys come in the table's order, so the search starts at `f`."""
    for _ in range(len(table)):
        f = f if f < len(table) else 0
        if table[f, KEY_SIZE] == end - start:
            i, key = 0, table[f, KEY_START]
            while start + i < end and load8(data, start + i) == load8(keys, key + i):
                i += 1
            if start + i == end:
                return f
        f += 1
    return -1


@checked_kernel
def _decode(
    data: Bytes,
    records: Ints,
    table: IntGrid,
    targets: Ints,
    keys: Bytes,
    values: OutIntGrid,
    present: OutBoolGrid,
    items: OutInts,
) -> int:
    """Fill in the cells, and return how many `items` were used. `targets` has -1 for an unwanted column."""
    used = 0
    for row in range(len(records)):
        next_entry, last = _field(data, start_of(records[row]))
        f = -1
        while next_entry < last:
            entry, next_entry = _field(data, next_entry)
            key, key_end = _field(data, entry)
            f = _feature_named(data, key, key_end, table, keys, f + 1)
            if f < 0:
                continue
            element, shape, first = table[f, ELEMENT], table[f, SHAPE], table[f, FIRST]
            column = targets[first]
            if column < 0 and shape < VECTOR:
                continue
            at, end = _field(data, _field(data, key_end)[0])
            if (element == INT or element == FLOAT) and at < end:  # packed into one more field
                at, end = _field(data, at)
            if shape >= VECTOR:
                for column in targets[first : first + table[f, COUNT]]:
                    is_nan = element == FLOAT and (load32(data, at) & _ALL_BUT_SIGN) > _INFINITY
                    value, at = _next_value(data, at, element)
                    if column >= 0 and shape == GAPS:
                        present[row, column] = not value
                    elif column >= 0:
                        values[row, column], present[row, column] = value, not is_nan
                continue
            present[row, column] = True
            if shape == LIST:
                start = used
                while at < end:
                    items[used], at = _next_value(data, at, element)
                    used += 1
                values[row, column] = slice_at(start, used - start)
            else:
                values[row, column] = _next_value(data, at, element)[0]
    return used
