"""Reading a number's text, and judging what would be lost by storing it."""

import math

import numpy as np

from shardmill.kernels import Bytes, inline, load8
from shardmill.sources import kinds

PLUS, MINUS, ZERO = b"+-0"
LOWER_CASE = 0x20
"""The bit that makes an ASCII letter lower case."""
_EXPONENT, _SPACE = b"e "
_TYPESET_MINUS = int.from_bytes("\N{MINUS SIGN}".encode())
_TYPESET_MINUS_START = _TYPESET_MINUS >> 16
_NO_BREAK_SPACE = int.from_bytes("\N{NO-BREAK SPACE}".encode())
_NARROW_NO_BREAK_SPACE = int.from_bytes("\N{NARROW NO-BREAK SPACE}".encode())

_MOST_EXACT_POWER = 22  # of ten, in a float64
_POWERS = 10.0 ** np.arange(_MOST_EXACT_POWER + 1)
_FLOAT32 = np.finfo(np.float32)
# Up to a quarter of a step past the largest float32, a value still rounds to it.
FLOAT32_MAX, FLOAT32_TINY = float(_FLOAT32.max) * (1 + 2**-25), float(_FLOAT32.tiny)
EIGHT_DIGITS = 10**7
"""The least mantissa with more significant digits than the seven that a float32 keeps."""
_TEN = np.uint64(10)
_ROOM = np.uint64(10**18)  # below this, a mantissa takes another digit without overflowing
_LARGEST_EXPONENT = np.uint64(9999)  # far outside a float64's range, and safe to add to
_LARGEST_CAST = 2.0**62  # casting a float that is outside int64 is undefined
_TELEPHONE_DIGITS = 8  # from here on, digits after a plus sign are taken for a telephone number
_HASH_LENGTH = 6  # from here on, a cell such as 636e10 is taken for a hexadecimal hash


@inline
def is_digit(byte: int) -> bool:
    """Tell whether a byte is an ASCII digit, by one unsigned comparison."""
    return bool(np.uint64(byte - ZERO) < _TEN)


@inline
def _digits(text: Bytes, at: int, end: int, mantissa: np.uint64) -> tuple[int, np.uint64, int]:
    """Append digits to a mantissa. Returns where they stop, the mantissa, and how many did not fit."""
    dropped = 0
    while at < end and is_digit(load8(text, at)):
        if mantissa < _ROOM:
            mantissa = mantissa * _TEN + np.uint64(load8(text, at) - ZERO)
        else:
            dropped += 1
        at += 1
    return at, mantissa, dropped


@inline
def _are_zeros(text: Bytes, start: int, end: int) -> bool:
    while end > start and load8(text, end - 1) == ZERO:
        end -= 1
    return end == start


@inline
def _three_bytes(text: Bytes, at: int, end: int) -> int:
    """Read three bytes as one number with the first on top, or give 0 if the cell has fewer left."""
    return load8(text, at) << 16 | load8(text, at + 1) << 8 | load8(text, at + 2) if at + 3 <= end else 0


@inline
def _separator_size(text: Bytes, at: int, end: int, thousands: int) -> int:
    """Measure the thousands separator at `at` in bytes, or give 0 if there is none.

    A space stands for the no-break spaces too, which are what spreadsheets write.
    """
    following = _three_bytes(text, at, end)
    if following >> 16 == thousands:
        return 1
    size = 2 * (following >> 8 == _NO_BREAK_SPACE) + 3 * (following == _NARROW_NO_BREAK_SPACE)
    return size * (thousands == _SPACE)


@inline
def magnitude_kinds(size: float) -> int:
    """Give the kinds that say whether a float32 can hold a number of this absolute size."""
    if size < 2.0**24:
        return kinds.BELOW_FLOAT32 if (size < FLOAT32_TINY) & (size > 0) else 0
    return kinds.PAST_2_24 | (kinds.PAST_FLOAT32 if size > FLOAT32_MAX else 0)


@inline
def _float(mantissa: np.uint64, exponent: int, dropped: int) -> tuple[int, float]:
    """Give the kinds and the size of mantissa * 10^exponent; no kinds if a float64 cannot hold it."""
    kind = kinds.FLOAT
    if mantissa >= np.uint64(EIGHT_DIGITS):
        while mantissa % _TEN == 0:
            mantissa //= _TEN
            exponent += 1
        kind |= kinds.PRECISE if mantissa >= np.uint64(EIGHT_DIGITS) else 0
    if mantissa <= np.uint64(2**53) and -_MOST_EXACT_POWER <= exponent <= _MOST_EXACT_POWER and not dropped:
        # Both operands are exact, so the one rounding is the correct one.
        exact = float(np.int64(mantissa))
        size = exact / _POWERS[np.uint64(-exponent)] if exponent < 0 else exact * _POWERS[exponent]
        whole = (size == np.floor(size)) & (size <= 2.0**53) & ((exponent >= 0) | (kind == kinds.FLOAT))
        return kind | (0 if whole else kinds.NOT_INT64) | magnitude_kinds(size), size
    if mantissa == 0:
        return kind, 0.0
    # Scaled down a little, so that rounding here cannot push the largest float64 out of range.
    size = (
        float(mantissa) * (1 - 2**-50) * math.pow(10.0, exponent // 2) * math.pow(10.0, (exponent + 1) // 2)
    )
    if size == 0 or size == math.inf:
        return 0, 0.0
    return kind | kinds.NOT_INT64 | kinds.APPROXIMATE | magnitude_kinds(size * (1 + 2**-48)), size


@inline
def read_number(
    text: Bytes, start: int, end: int, decimal: int, thousands: int
) -> tuple[int, int, float, int]:
    """Read a cell as a number: its kinds (0 if it is none), its integer and float values, and its stop.

    The form is a sign, digits in groups of three or ungrouped, a fraction and an exponent: `-1,234.5e6`.
    """
    sign = load8(text, start)
    typeset = sign == _TYPESET_MINUS_START and _three_bytes(text, start, end) == _TYPESET_MINUS
    negative = sign == MINUS or typeset
    first = start + (negative | (sign == PLUS)) + 2 * typeset
    at, mantissa, dropped = _digits(text, first, end, np.uint64(0))
    digits = at - first
    padded = digits > 1 and load8(text, first) == ZERO
    if thousands >= 0 and 0 < digits <= 3 and mantissa and not padded:
        while _separator_size(text, at, end, thousands):
            separator, group = at, at + _separator_size(text, at, end, thousands)
            at, mantissa, more = _digits(text, group, end, mantissa)
            dropped += more
            if at - group != 3:
                return 0, 0, 0.0, separator
    factor = 1 - 2 * negative
    code = kinds.CODE if padded else 0
    if at == end and digits:
        size = float(mantissa) * (math.pow(10.0, dropped) if dropped else 1.0)
        if size == math.inf:
            return 0, 0, 0.0, at
        kind = kinds.INTEGER | code | magnitude_kinds(size)
        if mantissa > np.uint64(2**53):
            kind |= kinds.PAST_2_53
            if dropped or mantissa > np.uint64(2**63 - 1) + np.uint64(negative):
                kind |= kinds.CODE | kinds.NOT_INT64 | kinds.APPROXIMATE
        if sign == PLUS and digits >= _TELEPHONE_DIGITS and at - first == digits:
            kind |= kinds.CODE
        signed = np.uint64(0) - mantissa if negative else mantissa
        return kind, np.int64(signed), size * factor, at  # type: ignore[return-value]
    exponent, point, whole = dropped, at, np.int64(np.uint64(0) - mantissa if negative else mantissa)
    fits = not dropped and mantissa <= np.uint64(2**63 - 1) + np.uint64(negative)
    if at < end and load8(text, at) == decimal:
        at, mantissa, more = _digits(text, at + 1, end, mantissa)
        digits += at - point - 1
        exponent -= at - point - 1 - more
        dropped += more
    written_out = at == end
    if not written_out:
        if (load8(text, at) | LOWER_CASE) != _EXPONENT or at + 1 == end:
            return 0, 0, 0.0, at
        sign = load8(text, at + 1)
        power_start = at + 1 + (sign == PLUS or sign == MINUS)
        stop, power, _ = _digits(text, power_start, end, np.uint64(0))
        if stop < end or stop == power_start:
            return 0, 0, 0.0, at
        exponent += int(min(power, _LARGEST_EXPONENT)) * (-1 if sign == MINUS else 1)
        if at == point and power_start == at + 1 and end - start >= _HASH_LENGTH:
            code = kinds.CODE
    kind, size = _float(mantissa, exponent, dropped)
    if not kind or not digits:
        return 0, 0, 0.0, at
    if written_out and size > 2.0**53:
        kind |= kinds.PAST_2_53
    if written_out and fits and _are_zeros(text, point + 1, end):  # as a database writes a NUMERIC id
        return kind & ~kinds.NOT_INT64 | code, whole, size * factor, at  # type: ignore[return-value]
    return kind | code, int(min(size, _LARGEST_CAST)) * factor, size * factor, at
