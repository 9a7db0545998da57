"""Cutting values that the parser has checked and put in order into cells.

[7,"a\\n",null,[1,2]]   ->   7   a⏎   (empty)   [1,2]
"""

import numpy as np

from shardmill.kernels import (
    Ints,
    OutBytes,
    OutFlagGrid,
    OutIntGrid,
    find,
    inline,
    kernel,
    load8,
    on_demand,
    store8,
)
from shardmill.rows.slices import slice_at

# What a value was in JSON, where its text alone does not show that.
STRING, ARRAY, EMPTY_OBJECT = 1, 2, 4
_QUOTE, _BACKSLASH, _COMMA, _N, _U = b'"\\,nu'
_OPENING_BRACKET, _CLOSING_BRACKET, _OPENING_BRACE, _CLOSING_BRACE = b"[]{}"
_MEANINGS = np.arange(256)
"""By the byte after a backslash. Those that are not letters stand for themselves."""
_MEANINGS[list(b"bfnrt")] = list(b"\b\f\n\r\t")
_HIGH_SURROGATES, _LOW_SURROGATES = 0xD800, 0xDC00


@inline
def _four_digits(text: OutBytes, at: int) -> int:
    value = 0
    for place in range(at, at + 4):
        digit = load8(text, place)
        value = value << 4 | (digit & 15) + 9 * (digit >> 6)  # letters have the bit 64, and count from 1
    return value


@inline
def _write_utf8(text: OutBytes, end: int, code: int) -> int:
    """Write a code point at `end`, and give the new end."""
    more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    store8(text, end, code >> 6 * more | (0xFF80 >> more & 0xFF if more else 0))
    for place in range(1, more + 1):
        store8(text, end + place, 0x80 | code >> 6 * (more - place) & 0x3F)
    return end + more + 1


@inline
def _unescape(text: OutBytes, at: int) -> tuple[int, int]:
    """Undo a string's escapes in place, from after its opening quote: its new end, and its closing quote."""
    end = at = find(text, at, (_QUOTE, _BACKSLASH))
    while load8(text, at) != _QUOTE:
        byte = load8(text, at)
        if byte == _BACKSLASH and load8(text, at + 1) == _U:
            code, at = _four_digits(text, at + 2), at + 6
            if _HIGH_SURROGATES <= code < _LOW_SURROGATES:
                low, at = _four_digits(text, at + 2), at + 6
                code = 0x10000 + (code - _HIGH_SURROGATES << 10) + low - _LOW_SURROGATES
            end = _write_utf8(text, end, code)
        elif byte == _BACKSLASH:
            store8(text, end, _MEANINGS[load8(text, at + 1)])
            end, at = end + 1, at + 2
        else:
            store8(text, end, byte)
            end, at = end + 1, at + 1
    return end, at


@inline
def _end_of_nested(text: OutBytes, at: int) -> int:
    """Find the end of the array or object that starts here."""
    depth, at = 1, at + 1
    while depth:
        at = find(text, at, (_QUOTE, _OPENING_BRACKET, _CLOSING_BRACKET, _OPENING_BRACE, _CLOSING_BRACE))
        byte, at = load8(text, at), at + 1
        if byte != _QUOTE:
            depth += 1 if byte == _OPENING_BRACKET or byte == _OPENING_BRACE else -1
            continue
        while load8(text, at) != _QUOTE:
            at += 1 + (load8(text, at) == _BACKSLASH)
        at += 1
    return at


@on_demand
@kernel
def cut_values(text: OutBytes, at: int, positions: Ints, cells: OutIntGrid, forms: OutFlagGrid) -> int:
    """Cut the array at `at`, which has each row's values for `positions`, and give where it ends.

    The last row of `forms` gathers all the others.
    """
    for row in range(len(cells)):
        for position in positions:
            start = at + 1
            first, form = load8(text, start), 0
            if first == _QUOTE:
                end, at = _unescape(text, start + 1)
                start, at, form = start + 1, at + 1, STRING
            elif first == _OPENING_BRACKET or first == _OPENING_BRACE:
                end = at = _end_of_nested(text, start)
                form = ARRAY if first == _OPENING_BRACKET else EMPTY_OBJECT * (end == start + 2)
            else:
                at = find(text, start, (_COMMA, _CLOSING_BRACKET))
                end = start if first == _N else at
            if position >= 0:
                place = np.uint64(position)
                cells[row, place], forms[row, place] = slice_at(start, end - start), form
                forms[len(cells), place] |= form
    return at + 1
