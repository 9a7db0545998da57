"""Rows to framed `tf.train.Example` records, which are first measured and then written.

Every field here is length-delimited: a tag byte, a varint size, and that many bytes.

    0A size                        Example.features
      0A size                        one entry per feature that is present
        0A size key
        12 size                      Feature
          0A | 12 | 1A size            its bytes_list, float_list or int64_list
            0A size payload              numbers are packed into one; each bytes value has its own
"""

from collections.abc import Callable

import numpy as np

from shardmill.errors import ProofError
from shardmill.kernels import (
    BoolGrid,
    Bools,
    Bytes,
    IntGrid,
    Ints,
    OutBytes,
    OutInts,
    append,
    bits_float,
    copy32,
    inline,
    kernel,
    leading_zeros,
    load_flag,
    outlined,
    prefetch,
    shift_right,
    store8,
    store32,
    store64,
)
from shardmill.rows.recycler import fresh
from shardmill.rows.rows import Rows
from shardmill.rows.slices import length_of, start_of
from shardmill.shards.tfrecord.features import (
    COLUMN,
    COUNT,
    DOUBLE,
    ELEMENT,
    FIELD_1,
    FIELD_2,
    FIRST,
    FLOAT,
    GAPS,
    INT,
    KEY_SIZE,
    KEY_START,
    LIST,
    LIST_TAGS,
    QUICK,
    SCALAR,
    SHAPE,
    TEMPLATE,
    TEXT,
    VECTOR,
    Features,
)
from shardmill.shards.tfrecord.framing import HEAD, TAIL, close_records, open_record

_SHORT_VALUE = 127 - TEMPLATE
"""Up to this many bytes of value, every size in an entry with a template takes one byte."""
_NAN = 0x7FF8000000000000
_TILE = 128  # rows that stay in the cache while their runs of features are measured one by one
_LIST_TAGS = np.array(LIST_TAGS)
_OVERSHOOT = 2 * TEMPLATE  # a template and a value are written even for a last cell that is missing
_AHEAD = 3  # rows: their text is prefetched this far ahead, and their cells twice as far
_CLOSED_AT_ONCE = 8  # records: their checksums are taken side by side, while they are still in the cache
_USUAL_ENTRY = 16  # bytes: what a record holds beyond this for each other column is guessed to be text
_CONTINUATION_BITS = 0x0080808080808080  # of a varint of eight bytes
_SIZE_BYTES = (1 << 8) | (1 << 24) | (1 << 40)  # a one in each of the three sizes that precede a value


def record_sizes(features: Features, rows: Rows) -> Ints:
    """Measure the bytes that each row's record takes, framing included."""
    sizes = np.empty(len(rows), np.int64)
    tables = (features.table, features.runs, features.template_sizes, features.members)
    _measure(rows.values, rows.present, rows.items, *tables, sizes)
    return sizes


def encode(
    features: Features, rows: Rows, order: Ints, sizes: Ints, allocate: Callable[[int], OutBytes] = fresh
) -> Bytes:
    """Write the records of the rows numbered in `order`. `sizes` are the `record_sizes` of all the rows."""
    total = int(sizes[order].sum())
    out = allocate(total + _OVERSHOOT)
    cells = (rows.values, rows.present, rows.text, rows.items)
    tables = (features.table, features.members, features.keys, features.templates)
    if _encode(*cells, *tables, features.template_sizes, order, sizes, out) != total:
        raise ProofError("A record did not have the size that was measured for it.")
    return out[:total]


# Measuring


@inline
def _varint_size(value: int) -> int:
    """Count a varint's bytes, each of which holds seven bits.

    For 1 to 64 bits, `(9 * bits + 64) / 64` rounds down to what `bits / 7` rounds up to, with no division.
    """
    bits = 64 - leading_zeros(value | 1)
    return (9 * bits + 64) >> 6


@inline
def _field_size(size: int) -> int:
    """Count the bytes of a field with this much content: its tag, its size and the content."""
    return 1 + _varint_size(size) + size


@inline
def _value_size(element: int, value: int) -> int:
    if element == FLOAT:
        return 4
    if element == TEXT:
        return length_of(value)
    return _varint_size(value) if element == INT else 8


@inline
def _is_packed(element: int) -> bool:
    """Say whether a feature's values share one field. Otherwise each is a bytes field of its own."""
    return element == INT or element == FLOAT


@inline
def _member_value(feature: Ints, cells: Ints, here: Bools, column: int) -> int:
    """Give what a vector, or the feature of its gaps, holds for one of its columns."""
    if feature[SHAPE] == GAPS:
        return 0 if here[column] else 1
    return int(cells[column]) if here[column] else _NAN if feature[ELEMENT] == FLOAT else 0


@inline
def _is_written(feature: Ints, here: Bools, members: Ints) -> bool:
    """Say whether a row's record has a feature."""
    if feature[SHAPE] != GAPS:
        return bool(here[feature[COLUMN]] or feature[SHAPE] == VECTOR)
    whole = True
    for member in members[feature[FIRST] : feature[FIRST] + feature[COUNT]]:
        whole &= here[member]
    return not whole


@inline
def _payload_size(feature: Ints, cells: Ints, here: Bools, items: Ints, members: Ints) -> int:
    """Measure a feature's packed numbers, or all its bytes fields."""
    element, shape, cell, total = feature[ELEMENT], feature[SHAPE], cells[feature[COLUMN]], 0
    if shape == VECTOR and element == FLOAT:
        return int(4 * feature[COUNT])
    if shape >= VECTOR:
        for member in members[feature[FIRST] : feature[FIRST] + feature[COUNT]]:
            total += _varint_size(_member_value(feature, cells, here, member))
        return total
    for i in range(length_of(cell) if shape == LIST else 1):
        size = _value_size(element, items[start_of(cell) + i] if shape == LIST else cell)
        total += size if _is_packed(element) else _field_size(size)
    return total


@inline
def _nested_sizes(element: int, key_size: int, payload: int) -> tuple[int, int, int]:
    """Measure the list, the Feature and the entry around a payload."""
    listed = _field_size(payload) if _is_packed(element) and payload else payload
    feature = _field_size(listed)
    return listed, feature, _field_size(key_size) + _field_size(feature)


@inline
def _measure_run(element: int, cells: Ints, here: Bools, column: int, template_sizes: Ints) -> int:
    """Measure the entries of a run that starts at a column. Gives -1 if a value is not short."""
    total, too_long = 0, False
    for i in range(len(template_sizes)):
        mask = -load_flag(here, column + i)  # all ones, or 0 for a missing cell
        size = _value_size(element, cells[np.uint64(column + i)]) & mask
        total += (template_sizes[i] & mask) + size
        too_long |= size > _SHORT_VALUE
    return -1 if too_long else total


@inline
def _measure_features(table: IntGrid, cells: Ints, here: Bools, items: Ints, members: Ints) -> int:
    """Measure the entries of any features."""
    total = 0
    for feature in table:
        if _is_written(feature, here, members):
            payload = _payload_size(feature, cells, here, items, members)
            total += _field_size(_nested_sizes(feature[ELEMENT], feature[KEY_SIZE], payload)[2])
    return total


@kernel
def _measure(
    values: IntGrid,
    present: BoolGrid,
    items: Ints,
    table: IntGrid,
    runs: Ints,
    template_sizes: Ints,
    members: Ints,
    sizes: OutInts,
) -> None:
    for first in range(0, len(values), _TILE):
        rows = range(first, min(first + _TILE, len(values)))
        sizes[first : first + _TILE] = 0
        for run in range(len(runs) - 1):
            features, own_sizes = table[runs[run] : runs[run + 1]], template_sizes[runs[run] : runs[run + 1]]
            element, column = features[0, QUICK], features[0, COLUMN]
            for row in rows:
                cells, here, size = values[row], present[row], -1
                # Each branch names its element, so that it is compiled for that one alone.
                if element == FLOAT:
                    size = _measure_run(FLOAT, cells, here, column, own_sizes)
                elif element == INT:
                    size = _measure_run(INT, cells, here, column, own_sizes)
                elif element == TEXT:
                    size = _measure_run(TEXT, cells, here, column, own_sizes)
                elif element == DOUBLE:
                    size = _measure_run(DOUBLE, cells, here, column, own_sizes)
                sizes[row] += size if size >= 0 else _measure_features(features, cells, here, items, members)
        for row in rows:
            sizes[row] = HEAD + _field_size(sizes[row]) + TAIL


# Writing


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
def _put_value(out: OutBytes, at: int, element: int, value: int, text: Bytes) -> int:
    if element == FLOAT:
        store32(out, at, np.float32(bits_float(value)).view(np.int32))  # type: ignore[arg-type]
        return at + 4
    if element == TEXT:
        return append(out, at, text, start_of(value), length_of(value))
    if element == INT:
        return _put_varint(out, at, value)
    store64(out, at, value)
    return at + 8


@inline
def _open_example(out: OutBytes, at: int, size: int) -> int:
    """Start the one field that fills `size` bytes."""
    features = size - 2
    while _field_size(features) > size:
        features -= 1
    return _open_field(out, at, FIELD_1, features)


@inline
def _spread(value: int) -> int:
    """Spread a number below 2^56 over one word, seven bits to a byte, with no continuation bit set.

    Each line halves the groups of bits and moves the upper halves up: to 28 bits, to 14, and to 7.
    """
    value = (value & 0x0FFFFFFF) | ((value << 4) & 0x0FFFFFFF00000000)
    value = (value & 0x00003FFF00003FFF) | ((value << 2) & 0x3FFF00003FFF0000)
    return (value & 0x007F007F007F007F) | ((value << 1) & 0x7F007F007F007F00)


@inline
def _put_quickly(out: OutBytes, at: int, element: int, template_size: int, cell: int, text: Bytes) -> int:
    """Finish the entry whose template is at `at`, and return its size. A branch costs more than a store.

    Where the value's size varies, the four sizes that take it in are written again:

        0A key+8+size 0A key ... 12 4+size TAG 2+size 0A size value
           at + 1                start - 6                    start
    """
    start, size = at + template_size, _value_size(element, cell)
    if element == INT or element == TEXT:
        store8(out, at + 1, template_size - 2 + size)
        opening = FIELD_2 | (4 << 8) | (_LIST_TAGS[element] << 16) | (2 << 24) | (FIELD_1 << 32)
        store64(out, start - 6, opening + size * _SIZE_BYTES)
    if element == INT and size <= 8:
        store64(out, start, _spread(cell) | (_CONTINUATION_BITS >> (8 * (8 - size))))
    else:
        _put_value(out, start, element, cell, text)
    return template_size + size


@outlined
def _put_feature(
    out: OutBytes,
    at: int,
    feature: Ints,
    cells: Ints,
    here: Bools,
    text: Bytes,
    items: Ints,
    members: Ints,
    keys: Bytes,
) -> int:
    """Write the entry of any feature, without a template, and return its end."""
    element, shape, key_size = feature[ELEMENT], feature[SHAPE], feature[KEY_SIZE]
    cell = cells[feature[COLUMN]]
    payload = _payload_size(feature, cells, here, items, members)
    listed, inner, entry = _nested_sizes(element, key_size, payload)
    at = _open_field(out, _open_field(out, at, FIELD_1, entry), FIELD_1, key_size)
    at = append(out, at, keys, feature[KEY_START], key_size)
    at = _open_field(out, _open_field(out, at, FIELD_2, inner), _LIST_TAGS[element], listed)
    if _is_packed(element) and payload:
        at = _open_field(out, at, FIELD_1, payload)
    if shape >= VECTOR:
        for member in members[feature[FIRST] : feature[FIRST] + feature[COUNT]]:
            at = _put_value(out, at, element, _member_value(feature, cells, here, member), text)
        return at
    for i in range(length_of(cell) if shape == LIST else 1):
        value = items[start_of(cell) + i] if shape == LIST else cell
        if not _is_packed(element):
            at = _open_field(out, at, FIELD_1, _value_size(element, value))
        at = _put_value(out, at, element, value, text)
    return at


@inline
def _first_text_column(table: IntGrid) -> int:
    for feature in table:
        if feature[ELEMENT] == TEXT and feature[SHAPE] == SCALAR:
            return int(feature[COLUMN])
    return -1


@kernel
def _encode(
    values: IntGrid,
    present: BoolGrid,
    text: Bytes,
    items: Ints,
    table: IntGrid,
    members: Ints,
    keys: Bytes,
    templates: Bytes,
    template_sizes: Ints,
    order: Ints,
    sizes: Ints,
    out: OutBytes,
) -> int:
    """Write the records. Returns where the last ends, or -1 at one that is not of its measured size."""
    start, unclosed, width, text_column = 0, 0, values.shape[1], _first_text_column(table)
    usual_text = len(text) // max(len(values), 1)
    for position, row in enumerate(order):
        if position + 2 * _AHEAD < len(order):  # shuffled rows come from all over memory
            far, near = order[position + 2 * _AHEAD], order[position + _AHEAD]
            prefetch(values, 8 * width * far, 8 * width)
            prefetch(present, width * far, width)
            prefetch(sizes, 8 * far, 1)
            if text_column >= 0:
                text_size = max(sizes[near] - _USUAL_ENTRY * (width - 1), usual_text)
                prefetch(text, start_of(values[near, text_column]), text_size)
        cells, here, size = values[row], present[row], sizes[row] - HEAD - TAIL
        at = _open_example(out, open_record(out, start, size), size)
        for f in range(len(table)):
            feature, template_size = table[f], template_sizes[f]
            column, quick = feature[COLUMN], feature[QUICK]
            filled = load_flag(here, column)
            cell = cells[np.uint64(column)] * filled
            # A missing value is written too, and then overwritten by whatever comes next.
            # Each branch names its element, so that it is compiled for that one alone.
            copy32(out, at, templates, f * TEMPLATE)
            if template_size > 32:
                copy32(out, at + 32, templates, f * TEMPLATE + 32)
            if quick == FLOAT:
                at += _put_quickly(out, at, FLOAT, template_size, cell, text) * filled
            elif quick == INT:
                at += _put_quickly(out, at, INT, template_size, cell, text) * filled
            elif quick == TEXT and length_of(cell) <= _SHORT_VALUE:
                at += _put_quickly(out, at, TEXT, template_size, cell, text) * filled
            elif quick == DOUBLE:
                at += _put_quickly(out, at, DOUBLE, template_size, cell, text) * filled
            elif _is_written(feature, here, members):
                at = _put_feature(out, at, feature, cells, here, text, items, members, keys)
        if at != start + HEAD + size:
            return -1
        start = at + TAIL
        if (position + 1) % _CLOSED_AT_ONCE == 0 or position + 1 == len(order):
            close_records(out, unclosed, start)
            unclosed = start
    return start
