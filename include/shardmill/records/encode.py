"""Rows to framed `tf.train.Example` records.

Every field here is length-delimited: a tag byte, a varint size, and that many bytes.

    0A size                        Example.features
      0A size                        one entry per feature that is present
        0A size key
        12 size                      Feature
          0A | 12 | 1A size            its bytes_list, float_list or int64_list
            0A size payload              numbers are packed into one; each bytes value has its own
"""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros
from numpy.typing import NDArray

from shardmill.compiled import (
    BoolGrid,
    Bytes,
    IntGrid,
    Ints,
    OutBytes,
    OutInts,
    append,
    bits_float,
    inline,
    kernel,
    shift_right,
    store8,
    store32,
    store64,
)
from shardmill.records.features import (
    COUNT,
    DOUBLE,
    ELEMENT,
    FIRST,
    FLOAT,
    INT,
    KEY_SIZE,
    KEY_START,
    LIST,
    SCALAR,
    SHAPE,
    TEXT,
    VECTOR,
    Features,
)
from shardmill.records.framing import HEAD, TAIL, frame
from shardmill.table.rows import LENGTH_MASK, SLICE_BITS, Rows

_NAN = 0x7FC00000
_SHORT = 128 - 10  # a key and a scalar up to this size leave every size field of their entry one byte long


def record_sizes(features: Features, rows: Rows) -> NDArray[np.int64]:
    """The bytes that each row's record takes, framing included."""
    sizes = np.empty(len(rows), np.int64)
    _measure(rows.values, rows.present, rows.items, features.table, features.members, sizes)
    return sizes


def encode(features: Features, rows: Rows, order: Ints, sizes: Ints) -> NDArray[np.uint8]:
    """The records of the rows numbered in `order`. `sizes` are the `record_sizes` of all the rows."""
    out = np.empty(sizes[order].sum(), np.uint8)
    cells = (rows.values, rows.present, rows.text, rows.items)
    _encode(*cells, features.table, features.members, features.keys, order, sizes, out)
    return out


@inline
def _varint_size(value: int) -> int:
    return int((64 - leading_zeros(value | 1)) * 9 + 64) >> 6


@inline
def _field_size(size: int) -> int:
    return 1 + _varint_size(size) + size


@inline
def _put_varint(out: OutBytes, at: int, value: int) -> int:
    while value & ~0x7F:
        store8(out, at, value | 0x80)
        value = shift_right(value, 7)
        at += 1
    store8(out, at, value)
    return at + 1


@inline
def _open_field(out: OutBytes, at: int, tag: int, size: int) -> int:
    store8(out, at, tag)
    return _put_varint(out, at + 1, size)


@inline
def _value_size(element: int, value: int) -> int:
    if element == FLOAT:
        return 4
    if element == TEXT:
        return value & LENGTH_MASK
    return _varint_size(value) if element == INT else 8


@inline
def _put_value(out: OutBytes, at: int, element: int, value: int, text: Bytes) -> int:
    if element == FLOAT:
        store32(out, at, np.float32(bits_float(value)).view(np.int32))  # type: ignore[arg-type]
        return at + 4
    if element == TEXT:
        return append(out, at, text, value >> SLICE_BITS, value & LENGTH_MASK)
    if element == INT:
        return _put_varint(out, at, value)
    store64(out, at, value)
    return at + 8


@inline
def _list_tag(element: int) -> int:
    return 0x12 if element == FLOAT else 0x1A if element == INT else 0x0A


@inline
def _payload_size(element: int, shape: int, count: int, cell: int, items: Ints) -> int:
    """The size of a feature's packed numbers, or of all its bytes fields."""
    if shape == VECTOR:
        return 4 * count
    total = 0
    for i in range(cell & LENGTH_MASK if shape == LIST else 1):
        size = _value_size(element, items[(cell >> SLICE_BITS) + i] if shape == LIST else cell)
        total += _field_size(size) if element >= DOUBLE else size
    return total


@inline
def _nested_sizes(element: int, key_size: int, payload: int) -> tuple[int, int, int]:
    """The sizes of the list, the Feature and the entry around a payload."""
    listed = payload if element >= DOUBLE or payload == 0 else _field_size(payload)
    feature = _field_size(listed)
    return listed, feature, _field_size(key_size) + _field_size(feature)


@kernel
def _measure(
    values: IntGrid, present: BoolGrid, items: Ints, table: IntGrid, members: Ints, sizes: OutInts
) -> None:
    for row in range(len(values)):
        total = 0
        for f in range(len(table)):
            element, shape, key_size = table[f, ELEMENT], table[f, SHAPE], table[f, KEY_SIZE]
            column = np.uint64(members[np.uint64(table[f, FIRST])])
            cell, here = values[row, column], present[row, column]
            short = key_size + _value_size(element, cell)
            if shape == SCALAR and short < _SHORT:
                total += (10 + short) * here
            elif here or shape == VECTOR:
                payload = _payload_size(element, shape, table[f, COUNT], cell, items)
                total += _field_size(_nested_sizes(element, key_size, payload)[2])
        sizes[row] = HEAD + _field_size(total) + TAIL


@inline
def _open_example(out: OutBytes, at: int, size: int) -> int:
    """Start the one field that fills `size` bytes."""
    features = size - 2
    while _field_size(features) > size:
        features -= 1
    return _open_field(out, at, 0x0A, features)


@kernel
def _encode(
    values: IntGrid,
    present: BoolGrid,
    text: Bytes,
    items: Ints,
    table: IntGrid,
    members: Ints,
    keys: Bytes,
    order: Ints,
    sizes: Ints,
    out: OutBytes,
) -> None:
    start = 0
    for position in range(len(order)):
        row = np.uint64(order[position])
        size = sizes[row] - HEAD - TAIL
        at = _open_example(out, start + HEAD, size)
        for f in range(len(table)):
            element, shape, key_size = table[f, ELEMENT], table[f, SHAPE], table[f, KEY_SIZE]
            column = np.uint64(members[np.uint64(table[f, FIRST])])
            if not present[row, column] and shape != VECTOR:
                continue
            cell = values[row, column]
            n = _value_size(element, cell)
            if shape == SCALAR and key_size + n < _SHORT:
                store32(out, at, 0x0A | (8 + key_size + n) << 8 | 0x0A << 16 | key_size << 24)
                at = append(out, at + 4, keys, table[f, KEY_START], key_size)
                opening = (
                    0x12 | (n + 4) << 8 | _list_tag(element) << 16 | (n + 2) << 24 | 0x0A << 32 | n << 40
                )
                store64(out, at, opening)  # its last two bytes are overwritten by what follows
                at = _put_value(out, at + 6, element, cell, text)
                continue
            payload = _payload_size(element, shape, table[f, COUNT], cell, items)
            listed, feature, entry = _nested_sizes(element, key_size, payload)
            at = _open_field(out, _open_field(out, at, 0x0A, entry), 0x0A, key_size)
            at = append(out, at, keys, table[f, KEY_START], key_size)
            at = _open_field(out, _open_field(out, at, 0x12, feature), _list_tag(element), listed)
            if element < DOUBLE and payload:
                at = _open_field(out, at, 0x0A, payload)
            if shape == VECTOR:
                for i in range(table[f, FIRST], table[f, FIRST] + table[f, COUNT]):
                    _put_value(out, at, FLOAT, values[row, members[i]], text)
                    if not present[row, members[i]]:
                        store32(out, at, _NAN)
                    at += 4
                continue
            for i in range(cell & LENGTH_MASK if shape == LIST else 1):
                value = items[(cell >> SLICE_BITS) + i] if shape == LIST else cell
                if element >= DOUBLE:
                    at = _open_field(out, at, 0x0A, _value_size(element, value))
                at = _put_value(out, at, element, value, text)
        start = frame(out, start, size)
