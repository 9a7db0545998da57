"""Checks JSON's strings, numbers and nested values, and finds their ends. Only kernels call these.

The text must end with `PADDING`. Whatever is malformed "ends" in the middle of that, at a line feed, which
no rule takes. So a caller need only look for what should come next.
"""

import numpy as np

from shardmill.kernels import Bytes, OutBytes, inline, load8, load32, load64, store8, store64, trailing_zeros

_LOOK_AHEAD = 16
"""No read goes further than this past a line feed."""
PADDING = b"\n" * 2 * _LOOK_AHEAD
QUOTE, COMMA, OPENING_BRACKET, OPENING_BRACE, CLOSING_BRACE = b'",[{}'
NULL, _TRUE, _FALSE, _INFINITY, _ESCAPED_CODE = (
    int.from_bytes(word, "little") for word in (b"null", b"true", b"false", b"Infinity", b"\\u")
)
_SPACE, _TAB, _RETURN, _BACKSLASH, _COLON, _PLUS, _MINUS, _DOT, _ZERO, _E = b" \t\r\\:+-.0e"
_LOWER_CASE, _TO_CLOSING = ord("e") - ord("E"), ord("}") - ord("{")
_MEANINGS, _HEX_DIGITS = np.full((2, 256), -1)
"""By byte: what it stands for after a backslash, and in the four digits of a code. Otherwise -1."""
_MEANINGS[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_HIGH_SURROGATES, _LOW_SURROGATES, _PAST_SURROGATES = 0xD800, 0xDC00, 0xE000
_EACH_BYTE, _TOP_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)


@inline
def _malformed(text: Bytes) -> int:
    return len(text) - _LOOK_AHEAD


@inline
def _below(word: int, byte: int, limit: int) -> int:
    """Mark the first of eight bytes that is under `limit` once XORed with `byte`. Later marks may err."""
    changed = np.uint64(word) ^ _EACH_BYTE * np.uint64(byte)
    return np.int64(changed - _EACH_BYTE * np.uint64(limit) & ~changed & _TOP_BITS)  # type: ignore[return-value]


@inline
def after_space(text: Bytes, at: int) -> int:
    while load8(text, at) <= _SPACE and load8(text, at) in (_SPACE, _TAB, _RETURN):
        at += 1
    return at


@inline
def _escaped_code(text: Bytes, at: int) -> int:
    """Read an escape such as \\u00e9. Negative if there is none."""
    code = 0
    for place in range(at + 2, at + 6):
        code = code << 4 | _HEX_DIGITS[load8(text, place)]
    return code if load32(text, at) & 0xFFFF == _ESCAPED_CODE else -1


@inline
def _read_escape(text: Bytes, at: int) -> tuple[int, int]:
    """Give the code point that a backslash starts, or a negative number, and where its escape ends."""
    if _MEANINGS[load8(text, at + 1)] >= 0:
        return _MEANINGS[load8(text, at + 1)], at + 2
    code = _escaped_code(text, at)
    if not _HIGH_SURROGATES <= code < _PAST_SURROGATES:
        return code, at + 6
    low = _escaped_code(text, at + 6)
    is_pair = code < _LOW_SURROGATES <= low < _PAST_SURROGATES
    return 0x10000 + (code - _HIGH_SURROGATES << 10) + low - _LOW_SURROGATES if is_pair else -1, at + 12


@inline
def _write_utf8(out: OutBytes, end: int, code: int) -> int:
    """Write a code point at `end`, and give the new end."""
    more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    store8(out, end, code >> 6 * more | (0xFF80 >> more & 0xFF if more else 0))
    for place in range(1, more + 1):
        store8(out, end + place, 0x80 | code >> 6 * (more - place) & 0x3F)
    return end + more + 1


@inline
def read_string(text: Bytes, at: int, out: OutBytes, end: int) -> tuple[int, int]:
    """Write the string at `at` to `out` from `end` on, without its escapes. Gives where it ends in each."""
    at += 1
    while True:
        word = load64(text, at)
        store64(out, end, word)
        special = _below(word, QUOTE, 1) | _below(word, _BACKSLASH, 1) | _below(word, 0, _SPACE)
        if not special:
            at, end = at + 8, end + 8
            continue
        plain = trailing_zeros(special) >> 3
        at, end = at + plain, end + plain
        if load8(text, at) == QUOTE:
            return at + 1, end
        code, after = _read_escape(text, at)
        if code < 0 or load8(text, at) != _BACKSLASH:
            return _malformed(text), end
        at, end = after, _write_utf8(out, end, code)


@inline
def read_key(text: Bytes, at: int, out: OutBytes, end: int) -> tuple[int, int]:
    """Read a key as `read_string` does, and go on to where its value starts."""
    if load8(text, at) != QUOTE:
        return _malformed(text), end
    at, end = read_string(text, at, out, end)
    at = after_space(text, at)
    return after_space(text, at + 1) if load8(text, at) == _COLON else _malformed(text), end


@inline
def _end_of_digits(text: Bytes, start: int) -> int:
    at = start
    while 0 <= load8(text, at) - _ZERO <= 9:
        at += 1
    return at if at > start else _malformed(text)


@inline
def end_of_scalar(text: Bytes, at: int) -> int:
    """Find the end of a number, a bool or null. Infinity counts as a number, since Python writes it."""
    if load32(text, at) == NULL or load32(text, at) == _TRUE:
        return at + 4
    if load64(text, at) & 0xFF_FFFF_FFFF == _FALSE:
        return at + 5
    at += load8(text, at) == _MINUS
    if load64(text, at) == _INFINITY:
        return at + 8
    at = at + 1 if load8(text, at) == _ZERO else _end_of_digits(text, at)
    if load8(text, at) == _DOT:
        at = _end_of_digits(text, at + 1)
    if load8(text, at) | _LOWER_CASE == _E:
        at = _end_of_digits(text, at + 1 + (load8(text, at + 1) in (_PLUS, _MINUS)))
    return at


@inline
def end_of_nested(text: Bytes, at: int, out: OutBytes, end: int, closers: OutBytes) -> int:
    """Find the end of an array or an object that is no deeper than `closers` is long.

    That and `out` from `end` on are only room to work in.
    """
    depth = 0
    while True:
        first = load8(text, at)
        opens = first == OPENING_BRACKET or first == OPENING_BRACE
        if opens and depth < len(closers):
            store8(closers, depth, first + _TO_CLOSING)
            at, depth = at + 1, depth + 1
        else:
            at = read_string(text, at, out, end)[0] if first == QUOTE else end_of_scalar(text, at)
        at = after_space(text, at)
        if not opens or at == _malformed(text) or load8(text, at) == first + _TO_CLOSING:
            while load8(text, at) == load8(closers, depth - 1):
                if depth == 1:
                    return at + 1
                at, depth = after_space(text, at + 1), depth - 1
            if load8(text, at) != COMMA:
                return _malformed(text)
            at = after_space(text, at + 1)
        if load8(closers, depth - 1) == CLOSING_BRACE:
            at = read_key(text, at, out, end)[0]
