"""A packed column, as the packer and the unpacker both know it.

    | text | missing | ends | codes | values | footer |

The four sections in the middle are arrays of bit-packed integers, whose counts and widths the footer has.
So a column is found from its end alone, and reading eight bytes at any of its values stays inside it.
"""

from typing import NamedTuple

import numpy as np

from shardmill.kernels import (
    Bytes,
    OutBytes,
    OutInts,
    float_bits,
    inline,
    load8,
    load32,
    load64,
    shift_right,
    store8,
    store32,
    store64,
)
from shardmill.rows.slices import LONGEST, slice_at
from shardmill.rows.types import element_of
from shardmill.spec.columns import is_list

FOOTER = 24
"""The size of a footer."""
ROWS_AT = 8
"""Where in it `rows` is."""

DAMAGED = -1
"""What a kernel returns for a column that cannot be."""

LIST, TEXT, SINGLE, NAN_IS_MISSING = 1, 2, 4, 8
"""The bits of a column's *form*, which is all that a kernel knows of its type. SINGLE is a float32."""


def form_of(type_: str) -> int:
    element = element_of(type_)
    return LIST * is_list(type_) | TEXT * element.is_text | SINGLE * element.is_single_precision


class Footer(NamedTuple):
    base: int
    """What is added to each of the values. For text, the length of the shortest."""
    rows: int
    """0 if none has a value, so that it reads alike if the column's type is only decided later."""
    elements: int
    """As many as the rows, unless these are lists."""
    entries: int
    """How many values there are. Fewer than the elements are a dictionary, and each element has a code."""
    missing_bits: int
    end_bits: int
    code_bits: int
    value_bits: int


class Sections(NamedTuple):
    """Where the sections of a column start, in bits."""

    missing: int
    ends: int
    codes: int
    values: int


@inline
def store_footer(out: OutBytes, at: int, footer: Footer) -> None:
    store64(out, at, footer.base)
    store32(out, at + ROWS_AT, footer.rows)
    store32(out, at + 12, footer.elements)
    store32(out, at + 16, footer.entries)
    store8(out, at + 20, footer.missing_bits)
    store8(out, at + 21, footer.end_bits)
    store8(out, at + 22, footer.code_bits)
    store8(out, at + 23, footer.value_bits)


@inline
def _load_footer(data: Bytes, at: int) -> Footer:
    return Footer(
        load64(data, at),
        load32(data, at + ROWS_AT),
        load32(data, at + 12),
        load32(data, at + 16),
        load8(data, at + 20),
        load8(data, at + 21),
        load8(data, at + 22),
        load8(data, at + 23),
    )


@inline
def end_if_filled(data: Bytes, end: int) -> int:
    """Give 0 in place of the end of a column that has no value."""
    return 0 if FOOTER <= end <= len(data) and not load32(data, end - FOOTER + ROWS_AT) else end


@inline
def located(data: Bytes, end: int, rows: int) -> tuple[Footer, Sections]:
    """Read a column's footer, and find its sections. If they cannot be, `missing` is negative."""
    if not FOOTER <= end <= len(data):
        return Footer(0, 0, 0, 0, 0, 0, 0, 0), Sections(-1, 0, 0, 0)
    footer = _load_footer(data, end - FOOTER)
    values = 8 * (end - FOOTER) - _padded(footer.entries * footer.value_bits)
    codes = values - _padded(footer.elements * footer.code_bits)
    ends = codes - _padded(rows * footer.end_bits)
    missing = ends - _padded(rows * footer.missing_bits)
    is_sound = (footer.rows == rows) & (footer.missing_bits <= 1) & (footer.value_bits <= 64)
    is_sound &= (footer.end_bits <= 32) & (footer.code_bits <= 32)
    return footer, Sections(missing if is_sound else -1, ends, codes, values)


@inline
def _padded(bits: int) -> int:
    return (bits + 7) & ~7


@inline
def bits_at(data: Bytes, start: int, index: int, width: int) -> int:
    """Read one of the bit-packed integers that start at this bit."""
    bit = start + index * width
    return (load64(data, bit >> 3) >> (bit & 7)) & (shift_right(-1, 64 - width) if width else 0)


@inline
def cell_of(number: int, form: int) -> int:
    """Make a cell of `Rows` from a stored number."""
    return float_bits(np.uint32(number).view(np.float32)) if form & SINGLE else number  # type: ignore[arg-type]


@inline
def is_whole(data: Bytes, footer: Footer, column: Sections, form: int) -> bool:
    """Tell whether a column of text or lists has as many elements as its rows need."""
    if form & TEXT and not (0 <= footer.base <= LONGEST and footer.value_bits <= 32):
        return False
    if form & LIST:
        return bits_at(data, column.ends, footer.rows - 1, footer.end_bits) == footer.elements <= LONGEST
    return footer.elements == footer.rows


@inline
def text_end(data: Bytes, footer: Footer, column: Sections, entries: int) -> int:
    """Measure the text of a column's first few entries."""
    # With no branch, since nothing foretells which elements are the first entry.
    beyond = bits_at(data, column.values, max(entries - 1, 0), footer.value_bits) & -int(entries > 0)
    return entries * footer.base + beyond


@inline
def slice_entries(data: Bytes, footer: Footer, column: Sections, entries: OutInts) -> bool:
    """Make a slice of `data` for each entry of a column of text. Returns whether all lie within that text."""
    size = text_end(data, footer, column, footer.entries)
    origin, begin, shortest = (column.missing >> 3) - size, 0, 0
    for at in range(footer.entries):
        past = text_end(data, footer, column, at + 1)
        entries[np.uint64(at)] = slice_at(origin + begin, past - begin)
        begin, shortest = past, min(shortest, past - begin)
    return origin >= 0 and shortest == 0 and size <= LONGEST


@inline
def entry_of(data: Bytes, footer: Footer, column: Sections, element: int) -> int:
    """Say which of a column's values an element has. The caller checks that there is such a one."""
    if footer.entries == footer.elements:
        return element
    return bits_at(data, column.codes, element, footer.code_bits)
