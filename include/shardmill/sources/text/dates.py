"""Reading the dates and times that need no format.

2026-01-31    2026/1/31    31.01.2026    1/31/2026    31-Jan-2026    January 31, 2026
... then perhaps    T09:30    9:30:15 PM    09:30:15.25    and then    Z    UTC    +02:00    -0800
"""

import numpy as np

from shardmill.kernels import Bytes, inline, load8
from shardmill.sources import kinds
from shardmill.sources.text.numbers import LOWER_CASE, MINUS, PLUS, ZERO, is_digit

SLASH, DOT, COMMA, COLON, SPACE = b"/.,: "
_NAMED = -1  # in place of a field's number of digits
_LOWER_A, _LOWER_Z = b"az"
_LETTER_BITS = 5  # a letter's low bits are its place in the alphabet, whatever its case
_LETTER_MASK = (1 << _LETTER_BITS) - 1
_WORD_BITS = 12 * _LETTER_BITS  # as many letters as fit in an int64
_MOST_DIGITS = 12  # of any field, so a second's fraction is read in picoseconds
MICROSECONDS = 10**6  # in a second
_PICOSECONDS = 10**6  # in a microsecond
_SECONDS_A_DAY = 86_400
_DAYS_BEFORE_1970 = 719_468  # from 1 March of the year 0


def word(letters: str) -> int:
    """Pack up to twelve letters into one number, whatever their case."""
    return sum((ord(letter) & _LETTER_MASK) << (_LETTER_BITS * i) for i, letter in enumerate(letters))


_NAMES = "january february march april may june july august september october november december"
_MONTHS = {word(name[:size]): month for month, name in enumerate(_NAMES.split(), 1) for size in (3, None)}
_MONTHS[word("sept")] = 9
_MONTH_WORDS, _MONTH_NUMBERS = np.array(list(_MONTHS)), np.array(list(_MONTHS.values()))
_DAYS_IN = np.array([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_T, _Z, _UTC, _GMT, _AM, _PM = map(word, ("t", "z", "utc", "gmt", "am", "pm"))


@inline
def read_word(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """Read the letters at `at`: their `word`, and where they stop."""
    value = shift = 0
    while at < end and _LOWER_A <= (load8(text, at) | LOWER_CASE) <= _LOWER_Z and shift < _WORD_BITS:
        value |= (load8(text, at) & _LETTER_MASK) << shift
        shift += _LETTER_BITS
        at += 1
    return value, at


@inline
def _byte(text: Bytes, at: int, end: int) -> int:
    """Read a byte, or give 0 past the cell's end."""
    return load8(text, at) if at < end else 0


@inline
def _number(text: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """Read digits: their value, their number, and where they stop."""
    value, start = 0, at
    while is_digit(_byte(text, at, end)) and at - start < _MOST_DIGITS:
        value = value * 10 + load8(text, at) - ZERO
        at += 1
    return value, at - start, at


@inline
def _field(text: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """Read a month's name, or else digits as `_number` does."""
    name, stop = read_word(text, at, end)
    for i in range(len(_MONTH_WORDS) if stop >= at + 3 else 0):
        if _MONTH_WORDS[i] == name:
            return _MONTH_NUMBERS[i], _NAMED, stop
    return _number(text, at, end)


@inline
def _separator(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """Read what divides two fields: its byte (0 if it is no separator), and where the next field starts."""
    byte = _byte(text, at, end)
    if (byte == COMMA or byte == DOT) and _byte(text, at + 1, end) == SPACE:
        return SPACE, at + 2
    return (byte if byte == MINUS or byte == SLASH or byte == DOT or byte == SPACE else 0), at + 1


@inline
def is_date(year: int, month: int, day: int) -> bool:
    """Tell whether the Gregorian calendar has this day."""
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    return year > 0 and 1 <= month <= 12 and 1 <= day <= _DAYS_IN[month] - (month == 2 and not leap)


@inline
def days_since_1970(year: int, month: int, day: int) -> int:
    """Count the days from 1 January 1970 to a date."""
    year -= month < 3  # with March first, a leap day is the last of its year
    day_of_year = (153 * ((month + 9) % 12) + 2) // 5 + day - 1  # every five months have 153 days
    return 365 * year + year // 4 - year // 100 + year // 400 + day_of_year - _DAYS_BEFORE_1970


@inline
def read_zone(text: Bytes, at: int, end: int) -> tuple[bool, int]:
    """Read the rest of the cell: whether it is a zone or nothing, and its minutes east of UTC."""
    name, at = read_word(text, at + (_byte(text, at, end) == SPACE), end)
    if name and name != _Z and name != _UTC and name != _GMT:
        return False, 0
    sign = _byte(text, at, end)
    if sign != PLUS and sign != MINUS:
        return at == end, 0
    hours, digits, at = _number(text, at + 1, end)
    minutes, minute_digits = 0, 2
    if digits == 4:
        hours, minutes, digits = hours // 100, hours % 100, 2
    elif _byte(text, at, end) == COLON:
        minutes, minute_digits, at = _number(text, at + 1, end)
    valid = at == end and digits == minute_digits == 2 and hours < 24 and minutes < 60
    return valid, (60 * hours + minutes) * (-1 if sign == MINUS else 1)


@inline
def _time(text: Bytes, at: int, end: int) -> tuple[bool, int, bool]:
    """Read the rest: whether it is a time, its microseconds from midnight UTC, and if it has finer digits."""
    hour, hour_digits, at = _number(text, at, end)
    if not 1 <= hour_digits <= 2 or _byte(text, at, end) != COLON:
        return False, 0, False
    minute, minute_digits, at = _number(text, at + 1, end)
    second, second_digits, fraction = 0, 2, 0
    if _byte(text, at, end) == COLON:
        second, second_digits, at = _number(text, at + 1, end)
        if _byte(text, at, end) == DOT or _byte(text, at, end) == COMMA:
            fraction, digits, at = _number(text, at + 1, end)
            fraction *= 10 ** (_MOST_DIGITS - digits)
    half, after = read_word(text, at + (_byte(text, at, end) == SPACE), end)
    if half == _AM or half == _PM:
        hour, at = (hour % 12 + 12 * (half == _PM) if 1 <= hour <= 12 else 24), after
    zoned, east = read_zone(text, at, end)
    valid = zoned and minute_digits == second_digits == 2 and hour < 24 and minute < 60 and second < 60
    seconds = (hour * 60 + minute - east) * 60 + second
    return valid, seconds * MICROSECONDS + fraction // _PICOSECONDS, fraction % _PICOSECONDS != 0


@inline
def read_date(text: Bytes, at: int, end: int, day_first: bool) -> tuple[int, int]:
    """Read a cell as a date: its kind (0 if it is none) and its microseconds since 1970.

    `day_first` settles a ambiguous order. `a`, `b` and `c` are the three fields as they are written.
    """
    a, a_digits, at = _field(text, at, end)
    if a_digits == 0:
        return 0, 0
    first_separator, at = _separator(text, at, end)
    b, b_digits, at = _field(text, at, end)
    second_separator, at = _separator(text, at, end)
    c, c_digits, at = _number(text, at, end)
    named = (a_digits == _NAMED) != (b_digits == _NAMED)
    numeric = a_digits > 0 and b_digits > 0 and first_separator == second_separator != SPACE
    if not (first_separator and second_separator and b_digits and b_digits <= 2 and (named or numeric)):
        return 0, 0
    if a_digits == 4 and 1 <= c_digits <= 2:
        kind, year, month, day = kinds.DATE, a, b, c
    elif a_digits > 2 or c_digits != 4:
        return 0, 0
    else:
        year = c
        if named:
            kind, day_first = kinds.DATE, b_digits == _NAMED
        elif a <= 12 and b <= 12:
            kind = kinds.EITHER_ORDER
        else:
            kind, day_first = (kinds.DAY_MONTH if a > 12 else kinds.MONTH_DAY), a > 12
        month, day = (b, a) if day_first else (a, b)
    if not is_date(year, month, day):
        return 0, 0
    midnight = days_since_1970(year, month, day) * _SECONDS_A_DAY * MICROSECONDS
    if at == end:
        return kind, midnight
    separator, after = _separator(text, at, end)
    valid, time, finer = _time(text, after, end)
    if not valid or (separator != SPACE and read_word(text, at, end)[0] != _T):
        return 0, 0
    return kind | (kinds.CODE if finer else 0), midnight + time
