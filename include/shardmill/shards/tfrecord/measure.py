"""The sizes of `tf.train.Example` records and of their fields. `encode` has a picture of them."""

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels import (
    BoolGrid,
    Bools,
    IntGrid,
    Ints,
    OutInts,
    inline,
    kernel,
    leading_zeros,
    load_flag,
)
from shardmill.rows.rows import Rows
from shardmill.rows.slices import length_of, start_of
from shardmill.shards.tfrecord.features import (
    COLUMN,
    COUNT,
    DOUBLE,
    ELEMENT,
    FIRST,
    FLOAT,
    GAPS,
    INT,
    KEY_SIZE,
    LIST,
    QUICK,
    SHAPE,
    TEMPLATE,
    TEXT,
    VECTOR,
    Features,
)
from shardmill.shards.tfrecord.framing import HEAD, TAIL

SHORT_VALUE = 127 - TEMPLATE
"""Up to this many bytes of value, every size in an entry with a template takes one byte."""
_NAN = 0x7FF8000000000000
_TILE = 128  # rows that stay in the cache while their runs of features are measured one by one


def record_sizes(features: Features, rows: Rows) -> NDArray[np.int64]:
    """Measure the bytes that each row's record takes, framing included."""
    sizes = np.empty(len(rows), np.int64)
    tables = (features.table, features.runs, features.template_sizes, features.members)
    _measure(rows.values, rows.present, rows.items, *tables, sizes)
    return sizes


@inline
def varint_size(value: int) -> int:
    """Count a varint's bytes, each of which holds seven bits.

    For 1 to 64 bits, `(9 * bits + 64) / 64` rounds down to what `bits / 7` rounds up to, with no division.
    """
    bits = 64 - leading_zeros(value | 1)
    return (9 * bits + 64) >> 6


@inline
def field_size(size: int) -> int:
    """Count the bytes of a field with this much content: its tag, its size and the content."""
    return 1 + varint_size(size) + size


@inline
def value_size(element: int, value: int) -> int:
    if element == FLOAT:
        return 4
    if element == TEXT:
        return length_of(value)
    return varint_size(value) if element == INT else 8


@inline
def is_packed(element: int) -> bool:
    """Say whether a feature's values share one field. Otherwise each is a bytes field of its own."""
    return element == INT or element == FLOAT


@inline
def member_value(feature: Ints, cells: Ints, here: Bools, column: int) -> int:
    """Give what a vector, or the feature of its gaps, holds for one of its columns."""
    if feature[SHAPE] == GAPS:
        return 0 if here[column] else 1
    return int(cells[column]) if here[column] else _NAN if feature[ELEMENT] == FLOAT else 0


@inline
def is_written(feature: Ints, here: Bools, members: Ints) -> bool:
    """Say whether a row's record has a feature."""
    if feature[SHAPE] != GAPS:
        return bool(here[feature[COLUMN]] or feature[SHAPE] == VECTOR)
    whole = True
    for member in members[feature[FIRST] : feature[FIRST] + feature[COUNT]]:
        whole &= here[member]
    return not whole


@inline
def payload_size(feature: Ints, cells: Ints, here: Bools, items: Ints, members: Ints) -> int:
    """Measure a feature's packed numbers, or all its bytes fields."""
    element, shape, cell, total = feature[ELEMENT], feature[SHAPE], cells[feature[COLUMN]], 0
    if shape == VECTOR and element == FLOAT:
        return int(4 * feature[COUNT])
    if shape >= VECTOR:
        for member in members[feature[FIRST] : feature[FIRST] + feature[COUNT]]:
            total += varint_size(member_value(feature, cells, here, member))
        return total
    for i in range(length_of(cell) if shape == LIST else 1):
        size = value_size(element, items[start_of(cell) + i] if shape == LIST else cell)
        total += size if is_packed(element) else field_size(size)
    return total


@inline
def nested_sizes(element: int, key_size: int, payload: int) -> tuple[int, int, int]:
    """Measure the list, the Feature and the entry around a payload."""
    listed = field_size(payload) if is_packed(element) and payload else payload
    feature = field_size(listed)
    return listed, feature, field_size(key_size) + field_size(feature)


@inline
def _measure_run(element: int, cells: Ints, here: Bools, column: int, template_sizes: Ints) -> int:
    """Measure the entries of a run that starts at a column. Gives -1 if a value is not short."""
    total, too_long = 0, False
    for i in range(len(template_sizes)):
        mask = -load_flag(here, column + i)  # all ones, or 0 for a missing cell
        size = value_size(element, cells[np.uint64(column + i)]) & mask
        total += (template_sizes[i] & mask) + size
        too_long |= size > SHORT_VALUE
    return -1 if too_long else total


@inline
def _measure_features(table: IntGrid, cells: Ints, here: Bools, items: Ints, members: Ints) -> int:
    """Measure the entries of any features."""
    total = 0
    for feature in table:
        if is_written(feature, here, members):
            payload = payload_size(feature, cells, here, items, members)
            total += field_size(nested_sizes(feature[ELEMENT], feature[KEY_SIZE], payload)[2])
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
            sizes[row] = HEAD + field_size(sizes[row]) + TAIL
