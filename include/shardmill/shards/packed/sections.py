"""Reading a packed column from kernels. `footer` has a picture of it."""

from typing import NamedTuple

import numpy as np

from shardmill.kernels import Bytes, float_bits, inline, load32, load64, shift_right
from shardmill.rows.slices import LONGEST
from shardmill.shards.packed.footer import FOOTER, LIST, ROWS_AT, SINGLE, TEXT, Footer, load_footer


class Sections(NamedTuple):
    """Where the sections of a column start, in bits."""

    missing: int
    ends: int
    codes: int
    values: int


@inline
def end_if_filled(data: Bytes, end: int) -> int:
    """Give 0 in place of the end of a column that has no value."""
    return 0 if FOOTER <= end <= len(data) and not load32(data, end - FOOTER + ROWS_AT) else end


@inline
def located(data: Bytes, end: int, rows: int) -> tuple[Footer, Sections]:
    """Read a column's footer, and find its sections. If they cannot be, `missing` is negative."""
    if not FOOTER <= end <= len(data):
        return Footer(0, 0, 0, 0, 0, 0, 0, 0), Sections(-1, 0, 0, 0)
    footer = load_footer(data, end - FOOTER)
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
