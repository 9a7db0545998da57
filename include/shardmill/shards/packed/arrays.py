"""Decoding a column of whole packed blocks, in order, into an Arrow array.

As in `unpacking`, the kernel checks every count, code and offset before it follows it.
"""

import numpy as np
import pyarrow as pa

from shardmill.errors import FormatError
from shardmill.kernels import (
    Bytes,
    Ints,
    OutBytes,
    OutInts,
    inline,
    kernel,
    load8,
    load32,
    load64,
    on_demand,
    outlined,
    shift_right,
    store8,
    store32,
    store64,
)
from shardmill.rows.arrow import arrow_type, bitmap, list_array, nans_as_nulls, strings
from shardmill.rows.types import element_of
from shardmill.shards.packed.column import (
    DAMAGED,
    LIST,
    TEXT,
    Footer,
    Sections,
    bits_at,
    end_if_filled,
    form_of,
    is_whole,
    located,
    slice_entries,
)
from shardmill.spec.columns import element_type

_SEVEN_BYTES, _A_BIT_OF_EACH = 0x01010101010101, 0x40201008040201


def column_array(type_: str, data: Bytes, ends: Ints, counts: Ints) -> pa.Array:
    """Decode a column, given where it ends in each of some blocks, and their numbers of rows."""
    form, element, rows = form_of(type_), element_of(type_), int(counts.sum())
    size = max(element.raw_size or 8, 4)
    gaps, offsets = np.zeros(rows + 8, np.uint8), np.zeros(rows + 1 if form & LIST else 0, np.int64)
    room, count = -1, rows
    while count > room:  # lists may need a second try
        room, entries = count, np.empty(count, np.int64)
        out = np.frombuffer(pa.allocate_buffer(count * size), np.uint8)  # Arrow's pool keeps its pages
        if (count := _decode(data, ends, counts, form, size, entries, out, gaps, offsets)) == DAMAGED:
            raise FormatError("a block does not fit this dataset's columns")
    validity = bitmap(gaps[:rows] == 0) if gaps.max() else None
    values, own_validity = out[: count * size], None if form & LIST else validity
    if form & TEXT:
        elements = strings(data, values.view(np.int64), own_validity)
    else:
        buffer = bitmap(values.view(np.int32)) if element.is_bool else pa.py_buffer(values)
        elements = pa.Array.from_buffers(arrow_type(element_type(type_)), count, [own_validity, buffer])
    return nans_as_nulls(list_array(elements, offsets, validity)) if form & LIST else elements


@on_demand
@kernel
def _decode(
    data: Bytes,
    ends: Ints,
    counts: Ints,
    form: int,
    size: int,
    entries: OutInts,
    out: OutBytes,
    gaps: OutBytes,
    offsets: OutInts,
) -> int:
    """Write the elements: numbers of this size, or slices of `data`. Returns how many, or `DAMAGED`.

    There is room for as many as `entries` has, and any more are only counted. A gap's byte is not 0.
    """
    row = count = 0
    for block in range(len(ends)):
        end, rows = end_if_filled(data, ends[block]), counts[block]
        footer, column = located(data, end, rows)
        if not end:
            for at in range(row, row + rows):
                store8(gaps, at, 1)
                if form & LIST:
                    offsets[at + 1] = count
                else:
                    _store(out, at, size, 0)
            row, count = row + rows, count + (0 if form & LIST else rows)
            continue
        if column.missing < 0 or footer.entries > footer.elements or not is_whole(data, footer, column, form):
            return DAMAGED
        for byte in range((rows + 7) >> 3 if footer.missing_bits else 0):
            store64(gaps, row + 8 * byte, _as_bytes(load8(data, (column.missing >> 3) + byte)))
        for at in range(rows if form & LIST else 0):
            offsets[row + at + 1] = count + bits_at(data, column.ends, at, footer.end_bits)
            if offsets[row + at + 1] < offsets[row + at]:
                return DAMAGED
        fits = count + footer.elements <= len(entries)
        if fits and not _read_elements(data, footer, column, form, entries, out, count, size):
            return DAMAGED
        row, count = row + rows, count + footer.elements
    return count


@inline
def _as_bytes(bits: int) -> int:
    """Give each of eight bits a byte, which is 0 only if the bit is."""
    return (bits & 127) * _SEVEN_BYTES & _A_BIT_OF_EACH | (bits >> 7) << 56


@inline
def _read_elements(
    data: Bytes,
    footer: Footer,
    column: Sections,
    form: int,
    entries: OutInts,
    out: OutBytes,
    first: int,
    size: int,
) -> bool:
    """Write one block's elements. Returns whether all its text and its codes are where they may be."""
    is_plain, count = footer.entries == footer.elements, footer.elements
    if form & TEXT:
        if not slice_entries(data, footer, column, entries):
            return False
    elif is_plain:
        _unpack(data, column.values, footer.value_bits, footer.base, count, out, first, size)
        return True
    else:
        for at in range(footer.entries):
            entries[np.uint64(at)] = footer.base + bits_at(data, column.values, at, footer.value_bits)
    if is_plain:
        for at in range(count):
            _store(out, first + at, size, entries[np.uint64(at)])
        return True
    _unpack(data, column.codes, footer.code_bits, 0, count, out, first, size)
    greatest = 0
    for at in range(first, first + count):
        greatest = max(greatest, load32(out, 4 * at) if size == 4 else load64(out, 8 * at))
    if greatest >= footer.entries:
        return False
    for at in range(first, first + count):
        code = load32(out, 4 * at) if size == 4 else load64(out, 8 * at)
        _store(out, at, size, entries[np.uint64(code)])
    return True


@outlined
def _unpack(
    data: Bytes, start: int, width: int, base: int, count: int, out: OutBytes, first: int, size: int
) -> None:
    """Write bit-packed integers. Every eight take whole bytes, and so have the same offsets and shifts."""
    mask = shift_right(-1, 64 - width) if width else 0
    for group in range(count >> 3):
        for at in range(8):
            word = load64(data, (start >> 3) + group * width + (at * width >> 3))
            number = word >> (at * width & 7) & mask
            _store(out, first + 8 * group + at, size, base + number)
    for at in range(count & ~7, count):
        _store(out, first + at, size, base + bits_at(data, start, at, width))


@inline
def _store(out: OutBytes, index: int, size: int, number: int) -> None:
    if size == 4:
        store32(out, 4 * index, number)
    else:
        store64(out, 8 * index, number)
