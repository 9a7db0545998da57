"""The commonest numbers, read from two words of eight bytes and with no branch.

This is only a short cut: whatever it passes over, `cells` reads in full, and a test holds the two equal.
With no branch and no table in it, the compiler turns the loop over cells into vector instructions.
"""

import numpy as np

from shardmill.kernels import (
    Bytes,
    IntGrid,
    Ints,
    OutFlagGrid,
    OutIntGrid,
    float_bits,
    inline,
    kernel,
    leading_zeros,
    load64,
    trailing_zeros,
)
from shardmill.rows.slices import length_of, start_of
from shardmill.sources import kinds
from shardmill.sources.text.numbers import EIGHT_DIGITS, MINUS

_LONGEST = 16  # bytes, with the sign and the decimal mark
_CELLS_AT_ONCE = 256  # few enough to stay in the fastest cache
_SCRATCH_LINES = 5
_U = np.uint64
_ZEROS = _U(0x3030303030303030)  # XORed with these, a digit becomes its value
_PAST_NINE = _U(0x7676767676767676)  # added to a byte above 9, this sets its top bit
_TOP_BITS = _U(0x8080808080808080)
_EVEN_BYTES, _EVEN_PAIRS = _U(0x00FF00FF00FF00FF), _U(0x0000FFFF0000FFFF)
_BYTE, _ALL_BYTES = _U(0xFF), _U(2**64 - 1)


def parse_short_numbers(
    text: Bytes,
    cells: IntGrid,
    positions: Ints,
    columns: Ints,
    values: OutIntGrid,
    found: OutFlagGrid,
    decimal: int,
    as_float: bool,
    as_text: bool,
) -> None:
    """Read the cells at some positions into as many columns of `values` and `found`.

    A value is an integer, unless it is asked for as the bits of a float or as the cell's own text.
    A cell gets kind 0 unless it is empty or a short number. An empty cell's number means nothing.
    """
    scratch = np.empty((_SCRATCH_LINES, max(_CELLS_AT_ONCE, len(columns))), np.int64)
    _parse(text, cells, positions, columns, values, found, decimal, as_float, as_text, scratch)


@inline
def not_digits(word: np.uint64) -> np.uint64:
    """Set the top bit of the first byte that is above 9, and of none before it."""
    return (word | (word + _PAST_NINE)) & _TOP_BITS


@inline
def _moved_up(word: np.uint64, count: int) -> np.uint64:
    """Shift a word up by 0 to 8 bytes. It takes two steps, since 64 bits is no valid shift."""
    return word << _U(4 * count) << _U(4 * count)


@inline
def _value(digits: np.uint64) -> np.int32:
    """Join eight digits, of which the first is the lowest byte.

    Each multiplication joins neighbours:  1 2 3 4 5 6 7 8  ->  12 34 56 78  ->  1234 5678  ->  12345678.
    """
    pairs = (digits * _U(10 << 8 | 1) >> _U(8)) & _EVEN_BYTES
    fours = (pairs * _U(100 << 16 | 1) >> _U(16)) & _EVEN_PAIRS
    return np.int32(fours * _U(10_000 << 32 | 1) >> _U(32))


@inline
def leading_digits(word: np.uint64, most: int) -> tuple[int, int]:
    """Count the digits that a word starts with, up to `most`, and read them as a fraction of eight places."""
    digits = word ^ _ZEROS
    places = min(trailing_zeros(not_digits(digits)) >> 3, most)  # type: ignore[arg-type]
    return places, int(_value(digits & ~_moved_up(_ALL_BYTES, places)))


@inline
def _read_integer(first: np.uint64, second: np.uint64, size: int) -> tuple[int, int]:
    """Read an integer of up to 15 digits, which a float64 holds too. Gives its kinds, or 0, and its value."""
    negative = first & _BYTE == MINUS
    if negative:
        first, second = (first >> _U(8)) | (second << _U(56)), second >> _U(8)
    low, high, digits = first ^ _ZEROS, second ^ _ZEROS, min(size - negative, _LONGEST)
    # The last eight digits go into one word, and any before them into another.
    leading = max(digits - 8, 0)
    front = _moved_up(low, 8 - leading)
    back = _moved_up(
        low >> _U(4 * leading) >> _U(4 * leading) | _moved_up(high, 8 - leading), 8 + leading - digits
    )
    whole = int(_value(front)) * 10**8 + int(_value(back))
    padded = (digits > 1) & (low & _BYTE == 0)
    kind = kinds.INTEGER | kinds.CODE * padded | kinds.PAST_2_24 * (whole >= 2**24)
    is_integer = (not_digits(front) | not_digits(back) == 0) & (digits > 0) & (digits < _LONGEST)
    return kind * is_integer if size else kinds.MISSING, -whole if negative else whole


@inline
def _read_unsigned(first: np.uint64, second: np.uint64, size: int, decimal: int) -> tuple[int, int, float]:
    """Read a number with no sign from the two words that start with its `size` bytes.

    Gives its kinds and its values as an integer and a float. The kinds are 0 unless it has up to eight
    digits, or up to seven before the decimal mark and eight after it.
    """
    low, high = first ^ _ZEROS, second ^ _ZEROS
    digits = min(trailing_zeros(not_digits(low)) >> 3, size)  # type: ignore[arg-type]
    whole = _value(_moved_up(low, 8 - digits))
    padded = (digits > 1) & (low & _BYTE == 0)
    integer_kinds = kinds.INTEGER | kinds.CODE * padded | kinds.PAST_2_24 * (whole >= 2**24)

    # The fraction is filled up with zeros to eight places, so that every number has the same divisor.
    mark_bit, places = _U(8 * (digits & 7)), size - digits - 1
    following = (low >> mark_bit >> _U(8)) | (high << (_U(56) - mark_bit))
    fraction_digits = following & ~_moved_up(_ALL_BYTES, min(max(places, 0), 8))
    fraction = _value(fraction_digits)
    has_mark = (digits < 8) & ((first >> mark_bit) & _BYTE == _U(decimal))
    is_float = has_mark & (places <= 8) & (not_digits(fraction_digits) == 0) & (not padded)
    significant = digits - (whole == 0) + 8 - (leading_zeros(fraction_digits) >> 3)  # type: ignore[arg-type]
    precise = (significant >= 8) & ((whole > 0) | (fraction >= EIGHT_DIGITS))
    float_kinds = kinds.FLOAT | kinds.NOT_INT64 * (fraction != 0) | kinds.PRECISE * precise

    kind = integer_kinds if digits == size else float_kinds * is_float
    # The sum is exact, so the division is the only rounding.
    return kind * (digits > 0), int(whole), (float(whole) * 1e8 + float(fraction)) / 1e8


@inline
def _read(first: np.uint64, second: np.uint64, size: int, decimal: int) -> tuple[int, int, float]:
    """Do as `_read_unsigned` does, for a cell that may be empty or have a minus sign."""
    negative = first & _BYTE == MINUS
    if negative:  # a zero byte, which is no digit, comes in at the end
        first, second = (first >> _U(8)) | (second << _U(56)), second >> _U(8)
    kind, integer, real = _read_unsigned(first, second, size - negative, decimal)
    return kind if size else kinds.MISSING, -integer if negative else integer, -real if negative else real


@kernel
def _parse(
    text: Bytes,
    cells: IntGrid,
    positions: Ints,
    columns: Ints,
    values: OutIntGrid,
    found: OutFlagGrid,
    decimal: int,
    as_float: bool,
    as_text: bool,
    scratch: OutIntGrid,
) -> None:
    """Take a few rows at a time: lay their cells' bytes side by side, read those, and store the results."""
    slices, firsts, seconds, read_values, read_kinds = (
        scratch[0],
        scratch[1],
        scratch[2],
        scratch[3],
        scratch[4],
    )
    step = len(slices) // len(columns)
    for first_row in range(0, len(cells), step):
        rows, at = range(first_row, min(first_row + step, len(cells))), _U(0)
        for row in rows:
            for position in positions:
                slices[at] = cell = cells[_U(row), _U(position)]
                if start_of(cell) <= len(text) - _LONGEST:
                    firsts[at], seconds[at] = load64(text, start_of(cell)), load64(text, start_of(cell) + 8)
                else:
                    firsts[at] = 0  # which is no number
                at += _U(1)
        unread = as_float | as_text
        for i in range(_U(0) if unread else at):
            read_kinds[i], read_values[i] = _read_integer(_U(firsts[i]), _U(seconds[i]), length_of(slices[i]))
            unread |= (read_kinds[i] == 0) & (length_of(slices[i]) < _LONGEST)
        for i in range(at if unread else _U(0)):
            kind, integer, real = _read(_U(firsts[i]), _U(seconds[i]), length_of(slices[i]), decimal)
            if as_float | as_text | (read_kinds[i] == 0):
                read_values[i] = slices[i] if as_text else float_bits(real) if as_float else integer
                read_kinds[i] = kind
        at = _U(0)
        for row in rows:
            for column in columns:
                values[_U(row), _U(column)], found[_U(row), _U(column)] = read_values[at], read_kinds[at]
                at += _U(1)
