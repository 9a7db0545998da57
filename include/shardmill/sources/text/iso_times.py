"""Times as programs write them, read from fixed places: 2026-01-31, then perhaps T09:30:15, .25 and a zone.

This is only a short cut: whatever it passes over, `cells` reads in full, and a test holds the two equal.
"""

import numpy as np

from shardmill.kernels import (
    Bytes,
    IntGrid,
    Ints,
    OutFlagGrid,
    OutIntGrid,
    inline,
    kernel,
    load8,
    load64,
    on_demand,
)
from shardmill.rows.slices import length_of, start_of
from shardmill.sources import kinds
from shardmill.sources.text.dates import DOT, MICROSECONDS, SPACE, days_since_1970, is_date, read_zone
from shardmill.sources.text.short_numbers import leading_digits, not_digits

_U = np.uint64
_YEAR_AND_MONTH, _MONTH_AND_DAY, _CLOCK = (
    _U(int.from_bytes(form, "little")) for form in (b"0000-00-", b"00-00-00", b"00:00:00")
)
"""XORed with its form, a digit becomes its value and a separator becomes 0."""
_BETWEEN_PAIRS = _U(0x0000FF0000FF0000)
_DATE_SIZE, _CLOCK_START, _CLOCK_END, _READ = 10, 11, 19, 28
_MOST_PLACES = 6
_T = ord("T")


@inline
def _pairs(word: np.uint64) -> tuple[bool, int, int, int]:
    """Read a word such as 09:30:15, less its form: whether it had that form, and its three numbers."""
    joined = np.int64(word * _U(10) + (word >> _U(8)))
    has_form = (not_digits(word) | word & _BETWEEN_PAIRS) == 0
    return has_form, joined & 0xFF, joined >> 24 & 0xFF, joined >> 48 & 0xFF  # type: ignore[return-value]


@inline
def _midnight(text: Bytes, start: int) -> tuple[bool, int]:
    """Read a date: whether it is one, and its microseconds since 1970."""
    has_form, year, month, day = _pairs(_U(load64(text, start + 2)) ^ _MONTH_AND_DAY)
    first = _U(load64(text, start)) ^ _YEAR_AND_MONTH
    year += 1000 * int(first & _U(0xFF)) + 100 * int(first >> _U(8) & _U(0xFF))
    if not (has_form and not_digits(first) == 0 and is_date(year, month, day)):
        return False, 0
    return True, days_since_1970(year, month, day) * 86_400 * MICROSECONDS


@inline
def _clock(text: Bytes, start: int, end: int) -> tuple[bool, int]:
    """Read what follows a date: whether it is a time, and its microseconds from midnight UTC."""
    valid, hour, minute, second = _pairs(_U(load64(text, start + _CLOCK_START)) ^ _CLOCK)
    between, at, fraction, east = load8(text, start + _DATE_SIZE), start + _CLOCK_END, 0, 0
    valid &= (
        ((between == _T) | (between == SPACE)) & (at <= end) & (hour < 24) & (minute < 60) & (second < 60)
    )
    if at < end and load8(text, at) == DOT:
        places, fraction = leading_digits(_U(load64(text, at + 1)), min(end - at - 1, _MOST_PLACES))
        at += 1 + places
    if at < end:
        zoned, east = read_zone(text, at, end)
        valid &= zoned
    return valid, ((hour * 60 + minute - east) * 60 + second) * MICROSECONDS + fraction // 100


@on_demand
@kernel
def parse_iso_times(
    text: Bytes, cells: IntGrid, positions: Ints, columns: Ints, values: OutIntGrid, found: OutFlagGrid
) -> None:
    """Read the cells at some positions into as many columns of `values` and `found`.

    A cell gets kind 0 unless it is empty or such a time.
    """
    for i in range(len(columns)):
        position, column = _U(positions[i]), _U(columns[i])
        last, is_day, midnight = (0, 0), False, 0
        for row in range(len(cells)):
            start, size = start_of(cells[row, position]), length_of(cells[row, position])
            kind, time = 0 if size else kinds.MISSING, 0
            if size >= _DATE_SIZE and start + _READ <= len(text):
                day = load64(text, start), load64(text, start + 2)
                if day != last:  # in a log it seldom is
                    last, (is_day, midnight) = day, _midnight(text, start)
                valid, time = _clock(text, start, start + size) if size > _DATE_SIZE else (True, 0)
                kind = kinds.DATE * (is_day & valid)
            values[row, column], found[row, column] = midnight + time, kind
