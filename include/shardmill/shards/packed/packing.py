"""Packing the columns of one block, each in the smaller of two ways: as its values, or with a dictionary."""

import numpy as np

from shardmill.kernels import (
    BoolGrid,
    Bytes,
    IntGrid,
    Ints,
    OutBytes,
    OutIntGrid,
    OutInts,
    append,
    bits_float,
    inline,
    kernel,
    leading_zeros,
    load_flag,
    outlined,
    shift_right,
    store64,
)
from shardmill.rows.rows import Rows
from shardmill.rows.slices import length_of, slice_at, start_of
from shardmill.shards.packed.column import FOOTER, LIST, NAN_IS_MISSING, SINGLE, TEXT, Footer, store_footer
from shardmill.shards.packed.dictionary import (
    CODES,
    ENTRIES,
    LINES,
    MOST_LOOKED_UP,
    Slots,
    look_up,
    look_up_text,
    new_table,
)

_GAPS, _ENDS = len(LINES), len(LINES) + 1
"""Two more lines of working memory."""
_AT_ONCE = 8
"""Columns whose cells fill a cache line."""
_WIDEST_SHIFTED = 56
"""A wider value might not lie within eight bytes, and so takes all 64 bits."""


def packed_columns(rows: Rows, numbers: Ints, forms: Ints, raw_size: int) -> tuple[Bytes, Ints]:
    """Pack the rows with these numbers. Gives some bytes, and each column's slice of them.

    `raw_size` is the sum of the rows' `raw_sizes`.
    """
    lengths = np.zeros(0, np.int64)
    if len(listed := np.flatnonzero(forms & LIST)):
        lists = np.ix_(numbers, listed)
        lengths = (length_of(rows.values[lists]) * rows.present[lists]).sum(axis=0)
    longest = int(lengths.max(initial=len(numbers)))
    # Pages that stay untouched cost nothing.
    room = np.empty(longest, np.int64)
    work = np.empty((_ENDS + 1, min(longest, MOST_LOOKED_UP) + 1), np.int64)
    lines = np.empty((_AT_ONCE + 1, len(numbers) + 8), np.int64)  # padded, to start in different cache sets
    most = 8 * int(lengths.sum()) + (9 * len(numbers) + 2 * FOOTER) * len(forms)
    out, columns = np.empty(most + (raw_size if (forms & TEXT).any() else 0), np.uint8), np.empty_like(forms)
    cells = rows.values, rows.present, rows.text, rows.items
    end = _pack(*cells, numbers, forms, room, lines, work, new_table(), out, columns)
    return out[:end], columns


@kernel
def _pack(
    values: IntGrid,
    present: BoolGrid,
    text: Bytes,
    items: Ints,
    numbers: Ints,
    forms: Ints,
    room: OutInts,
    lines: OutIntGrid,
    work: OutIntGrid,
    table: Slots,
    out: OutBytes,
    columns: OutInts,
) -> int:
    rows, at = len(numbers), 0
    gaps, ends = work[_GAPS, :rows], work[_ENDS, :rows]
    for column in range(len(forms)):
        form, start = forms[column], at
        elements = ends if form & LIST else room[:rows]
        if column % _AT_ONCE == 0:
            _transpose(values, present, numbers, column, lines)
        missing = _gather(lines, column % _AT_ONCE, form & NAN_IS_MISSING != 0, elements, gaps)
        if missing == rows:
            store_footer(out, at, Footer(0, 0, 0, 0, 0, 0, 0, 0))
            columns[column], at = slice_at(at, FOOTER), at + FOOTER
            continue
        if form & LIST:
            elements = room[: _flatten(items, ends, room)]
        if form & TEXT:
            count = look_up_text(text, elements, work, table)
            entries = work[ENTRIES, 1 : count + 1] if count else elements
            base, span, at = _put_text(text, entries, out, at)
        else:
            if missing and not form & LIST:
                _fill_gaps(elements, gaps)
            if form & SINGLE:
                _round_to_single(elements)
            base, span = _range_of(elements)
            count = look_up(elements, _width(span), work, table)
            entries = work[ENTRIES, 1 : count + 1] if count else elements
        footer = Footer(
            base,
            rows,
            len(elements),
            len(entries),
            int(missing > 0),
            _width(len(elements)) if form & LIST else 0,
            _width(len(entries) - 1) if len(entries) < len(elements) else 0,
            _width(span),
        )
        at = _put_bits(gaps, 0, footer.missing_bits, out, at)
        at = _put_bits(ends, 0, footer.end_bits, out, at)
        at = _put_bits(work[CODES, : len(elements)], 1, footer.code_bits, out, at)
        at = _put_bits(entries, 0 if form & TEXT else base, footer.value_bits, out, at)
        store_footer(out, at, footer)
        at += FOOTER
        columns[column] = slice_at(start, at - start)
    return at


@inline
def _transpose(values: IntGrid, present: BoolGrid, numbers: Ints, first: int, lines: OutIntGrid) -> None:
    """Copy the next few columns into a line each. The last line gets a bit for each cell that is present."""
    for at in range(len(numbers)):
        row, flags = np.uint64(numbers[at]), 0
        for line in range(_AT_ONCE):
            column = np.uint64(min(first + line, values.shape[1] - 1))
            lines[line, at] = values[row, column]
            flags |= load_flag(present[row], column) << line
        lines[_AT_ONCE, at] = flags


@inline
def _gather(lines: OutIntGrid, line: int, nan_is_missing: bool, cells: OutInts, gaps: OutInts) -> int:
    """Copy a line's cells, with 0 for each gap. Returns the number of gaps."""
    missing, own, flags = 0, lines[line], lines[_AT_ONCE]
    for at in range(len(cells)):
        gap = (~flags[at] >> line & 1) | (nan_is_missing & np.isnan(bits_float(own[at])))
        cells[at], gaps[at] = own[at] & (gap - 1), gap
        missing += gap
    return missing


@inline
def _flatten(items: Ints, lists: OutInts, elements: OutInts) -> int:
    """Lay some lists' elements end to end, and replace each list with where it ends."""
    end = 0
    for at in range(len(lists)):
        start, length = start_of(lists[at]), length_of(lists[at])
        for item in range(length):
            elements[np.uint64(end + item)] = items[np.uint64(start + item)]
        lists[at] = end = end + length
    return end


@inline
def _fill_gaps(cells: OutInts, gaps: Ints) -> None:
    """Give gaps the first value, so that they widen neither the range nor the dictionary."""
    first = 0
    while gaps[first]:
        first += 1
    value = cells[first]
    for at in range(len(cells)):
        cells[at] |= value & -gaps[at]


@inline
def _round_to_single(cells: OutInts) -> None:
    for at in range(len(cells)):
        cells[at] = np.float32(bits_float(cells[at])).view(np.uint32)


@inline
def _range_of(numbers: Ints) -> tuple[int, int]:
    """Find the least number, and how far above it the greatest is, as 64 bits without a sign."""
    low = high = numbers[0] if len(numbers) else 0
    for at in range(len(numbers)):
        low, high = min(low, numbers[at]), max(high, numbers[at])
    return low, np.int64(np.uint64(high) - np.uint64(low))  # type: ignore[return-value]


@inline
def _width(greatest: int) -> int:
    bits = 64 - leading_zeros(greatest)
    return bits if bits <= _WIDEST_SHIFTED else 64


@inline
def _put_text(text: Bytes, entries: OutInts, out: OutBytes, at: int) -> tuple[int, int, int]:
    """Write some slices of text, and replace each with how many bytes beyond the shortest all so far have.

    Returns the shortest length, the last of those sums, and the new end of `out`.
    """
    shortest, beyond = length_of(entries[0]) if len(entries) else 0, 0
    for entry in range(len(entries)):
        shortest = min(shortest, length_of(entries[entry]))
    for entry in range(len(entries)):
        size = length_of(entries[entry])
        at = append(out, at, text, start_of(entries[entry]), size)
        entries[entry] = beyond = beyond + size - shortest
    return shortest, beyond, at


@outlined
def _put_bits(numbers: OutInts, base: int, width: int, out: OutBytes, at: int) -> int:
    """Write how far each number is above a base, lowest bits first. Returns the new end."""
    whole = len(numbers) & ~7  # so many end on a byte
    if 8 * width <= _WIDEST_SHIFTED:
        at = _put_joined(numbers[:whole], 8, base, width, out, at)
    elif 4 * width <= _WIDEST_SHIFTED:
        at = _put_joined(numbers[:whole], 4, base, width, out, at)
    elif 2 * width <= _WIDEST_SHIFTED:
        at = _put_joined(numbers[:whole], 2, base, width, out, at)
    else:
        whole = 0
    return _put_joined(numbers[whole:], 1, base, width, out, at)


@inline
def _put_joined(numbers: OutInts, together: int, base: int, width: int, out: OutBytes, at: int) -> int:
    """Write several numbers with each store. `together` is a constant, so that its loop is unrolled."""
    pending = bits = 0
    for group in range(len(numbers) // together if width else 0):
        joined = 0
        for index in range(together):
            above = np.uint64(numbers[np.uint64(group * together + index)]) - np.uint64(base)
            joined |= np.int64(above) << index * width  # type: ignore[assignment]
        pending |= joined << bits
        bits += width * together
        store64(out, at, pending)
        at += bits >> 3
        pending = 0 if width == 64 else shift_right(pending, bits & ~7)
        bits &= 7
    return at + (bits > 0)
