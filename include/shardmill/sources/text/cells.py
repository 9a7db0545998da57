"""Reading the text of cells as values and kinds."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels import (
    Bools,
    Bytes,
    IntGrid,
    Ints,
    OutBytes,
    OutFlagGrid,
    OutIntGrid,
    OutInts,
    anywhere,
    as_bytes,
    float_bits,
    inline,
    kernel,
    load8,
    load_flag,
    record_array,
    shift_right,
    store8,
)
from shardmill.rows.rows import trimmed
from shardmill.rows.slices import length_of, slices_of, start_of
from shardmill.sources import kinds
from shardmill.sources.text.dates import COMMA, DOT, SLASH, SPACE, read_date, read_word, word
from shardmill.sources.text.iso_times import parse_iso_times
from shardmill.sources.text.numbers import MINUS, PLUS, is_digit, read_number
from shardmill.sources.text.short_numbers import parse_short_numbers

ALWAYS_MISSING = ("\\N",)
USUAL_MARKERS = tuple("NA N/A n/a #N/A #NA <NA> NULL null Null None NaN nan NAN -nan NaT".split())  # noqa: SIM905

# What to make of a cell. AS_TEXT still finds its kind; AS_PLAIN_TEXT only looks for markers.
AS_INTEGER, AS_FLOAT, AS_TEXT, AS_PLAIN_TEXT, AS_FLAG, AS_TIME = range(6)
_ONE = ord("1")
_PAST_ASCII = 0x80
_TYPESET_MINUS_END = "\N{MINUS SIGN}".encode()[-1]
_TRUE, _FALSE, _INF, _INFINITY = map(word, ("true", "false", "inf", "infinity"))
_YES, _NO = (tuple(map(word, words)) for words in (("true", "t", "yes", "y"), ("false", "f", "no", "n")))


class CellRule(NamedTuple):
    """How to read the cells of one column."""

    position: int
    """The cell's place in a record, or -1 where the source lacks the column."""
    target: int = AS_TEXT
    decimal: str = "."
    thousands: str = ""
    day_first: bool = False
    missing: tuple[str, ...] = ALWAYS_MISSING
    markers: tuple[str, ...] = USUAL_MARKERS


class _Rule(NamedTuple):
    """A `CellRule` as kernels see it: a record of integers."""

    position: int
    target: int
    decimal: int
    thousands: int
    """The byte, or -1 for none."""
    day_first: int
    first_marker: int
    """Its `missing` texts start here in the parser's list of markers."""
    first_soft_marker: int
    """Its `markers` follow them from here."""
    markers_end: int
    marker_lengths: int
    """This bit set and the next rule out almost every cell before any marker is compared with it."""
    marker_initials: int
    takes_short_cut: int
    """Whether no marker looks like a number, so that a short cut cannot mistake one."""


_RULE = np.dtype([(name, np.int64) for name in _Rule._fields], align=True)
_Rules = Annotated[NDArray[np.void], record_array(_RULE)]


@anywhere
def _length_bit(length: int) -> int:
    """Give the place in `marker_lengths` for a length."""
    return length & 31


@anywhere
def _initial_bit(byte: int) -> int:
    """Give the place in `marker_initials` for a first byte. It is even, and so never the sign bit."""
    return (byte >> 1) & 62


def _add_markers(missing: Sequence[str], soft: Sequence[str], markers: list[bytes]) -> dict[str, int]:
    """Append a rule's markers to the list of all, and give the fields of `_Rule` that describe them."""
    own, first = [marker.encode() for marker in (*missing, *soft)], len(markers)
    markers += own
    return {
        "first_marker": first,
        "first_soft_marker": first + len(missing),
        "markers_end": len(markers),
        "marker_lengths": sum({1 << _length_bit(len(marker)) for marker in own}),
        "marker_initials": sum({1 << _initial_bit(marker[0]) for marker in own if marker}),
        "takes_short_cut": not any(re.match(rb"-?[0-9]", marker) for marker in own),
    }


class CellParser:
    """Reads a grid of cells by one rule for each column: the commonest by a short cut, the rest in full."""

    def __init__(self, rules: Sequence[CellRule]) -> None:
        markers: list[bytes] = []
        distinct = dict.fromkeys((rule.missing, rule.markers) for rule in rules)
        marker_fields = {pair: _add_markers(*pair, markers) for pair in distinct}
        self._marker_text = as_bytes(b"".join(markers))
        self._markers = slices_of(markers)
        self._doubtful = np.arange(256) <= SPACE
        """By a cell's first byte: whether it may be blank, or a marker."""
        self._doubtful[[marker[0] for marker in markers if marker]] = True
        records = [
            _Rule(
                position=rule.position,
                target=rule.target,
                decimal=ord(rule.decimal),
                thousands=ord(rule.thousands) if rule.thousands else -1,
                day_first=rule.day_first,
                **marker_fields[rule.missing, rule.markers],
            )
            for rule in rules
        ]
        self._rules = np.array(records, _RULE)
        alike: defaultdict[_Rule, list[int]] = defaultdict(list)
        for column, record in enumerate(records):
            alike[record._replace(position=min(record.position, 0))].append(column)
        self._groups = [(rule, self._rules["position"][own], np.array(own)) for rule, own in alike.items()]
        """The columns whose rules differ only in position: such a rule, their positions and their numbers."""

    def parse(self, text: Bytes, cells: IntGrid) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
        """Give the cells' values, as `Rows` holds them, and their kinds.

        A value means nothing unless its kind suits its target.
        """
        shape = (len(cells), len(self._rules))
        values, found = np.empty(shape, np.int64), np.empty(shape, np.int32)
        for rule, positions, columns in self._groups:  # the short cuts leave kind 0 for what they pass over
            group = (text, cells, positions, columns, values, found)
            if rule.position < 0:
                values[:, columns], found[:, columns] = 0, kinds.MISSING
            elif rule.target == AS_PLAIN_TEXT:
                _parse_plain_texts(*group, self._doubtful, rule.marker_lengths)
            elif rule.target == AS_TIME and rule.takes_short_cut:
                parse_iso_times(*group)
            elif rule.target != AS_FLAG and rule.takes_short_cut:
                parse_short_numbers(*group, rule.decimal, rule.target == AS_FLOAT, rule.target == AS_TEXT)
            else:
                found[:, columns] = 0
        unread = np.count_nonzero(found) < found.size
        if unread and _parse(text, cells, self._rules, self._marker_text, self._markers, values, found):
            self._finish_long_floats(text, cells, values, found)
        return values, found

    def _finish_long_floats(
        self, text: Bytes, cells: IntGrid, values: IntGrid, found: NDArray[np.int32]
    ) -> None:
        """Have Arrow read the approximate floats again.

        Correct rounding of 17 digits or more takes an algorithm of its own.
        """
        import pyarrow as pa

        rows, columns = np.nonzero(
            (found & kinds.APPROXIMATE).astype(bool) & (self._rules["target"] == AS_FLOAT)
        )
        rules = self._rules[columns]
        long = cells[rows, rules["position"]]
        plain, offsets = np.empty(length_of(long).sum(), np.uint8), np.zeros(len(long) + 1, np.int64)
        _standard_spelling(text, long, rules, plain, offsets)
        spelled = pa.Array.from_buffers(
            pa.large_string(), len(long), [None, pa.py_buffer(offsets), pa.py_buffer(plain)]
        )
        values[rows, columns] = np.frombuffer(spelled.cast(pa.float64()).buffers()[1], np.int64, len(long))


@lru_cache(maxsize=8)
def parser_for(rules: tuple[CellRule, ...]) -> CellParser:
    """Give a parser that is shared, since most files of a build have the same rules."""
    return CellParser(rules)


@kernel
def _standard_spelling(text: Bytes, cells: Ints, rules: _Rules, out: OutBytes, offsets: OutInts) -> None:
    """Copy numbers as Arrow reads them: `+1.234,5` becomes `1234.5`. Each cell comes with its own rule."""
    end = 0
    for i in range(len(cells)):
        rule: _Rule = rules[i]
        start = start_of(cells[i])
        for at in range(start, start + length_of(cells[i])):
            byte = load8(text, at)
            byte = MINUS if byte == _TYPESET_MINUS_END else byte
            if byte != rule.thousands and SPACE < byte < _PAST_ASCII and byte != PLUS:
                store8(out, end, DOT if byte == rule.decimal else byte)
                end += 1
        offsets[i + 1] = end


@inline
def _marker_at(
    text: Bytes, start: int, end: int, marker_text: Bytes, markers: Ints, first: int, last: int
) -> int:
    """Find which of the markers from `first` up to `last` a cell equals. Gives `last` if none does."""
    for m in range(first, last):
        if length_of(markers[m]) == end - start:
            i, at = 0, start_of(markers[m])
            while start + i < end and load8(text, start + i) == load8(marker_text, at + i):
                i += 1
            if start + i == end:
                return m
    return last


@inline
def _read_flag(text: Bytes, start: int, end: int) -> tuple[int, int]:
    """Read a declared bool, which may also be spelled 1, 0, t, f, yes, no, y or n: its kind and value."""
    spelling, stop = read_word(text, start, end)
    if end == start + 1 and (load8(text, start) | 1) == _ONE:  # 0 or 1
        return kinds.BOOL, load8(text, start) & 1
    known = stop == end and (spelling in _YES or spelling in _NO)
    return kinds.BOOL if known else kinds.TEXT, spelling in _YES


@inline
def _read_other(text: Bytes, start: int, end: int, stopped: int, day_first: bool) -> tuple[int, int, float]:
    """Read a cell that stopped being a number at `stopped`: its kinds, and its integer and float values.

    It may be an infinity, a bool, a number with other separators, a date, or just text.
    """
    first, blocker = load8(text, start), load8(text, min(stopped, end - 1))
    if is_digit(first) and blocker > SLASH:  # every separator of a date or a number sorts up to the slash
        return kinds.TEXT, 0, 0.0
    signed = first == PLUS or first == MINUS
    spelling, stop = read_word(text, start + signed, end)
    if stop == end and (spelling == _INF or spelling == _INFINITY):
        return kinds.FLOAT | kinds.NOT_INT64, 0, -math.inf if first == MINUS else math.inf
    if stop == end and not signed and (spelling == _TRUE or spelling == _FALSE):
        return kinds.BOOL, int(spelling == _TRUE), 0.0
    if spelling and (stop == end or load8(text, stop) > SLASH):
        return kinds.TEXT, 0, 0.0
    if blocker == DOT or blocker == COMMA:
        for decimal, thousands in ((DOT, COMMA), (COMMA, DOT)):
            if is_digit(load8(text, end - 1)) and read_number(text, start, end, decimal, thousands)[0]:
                return kinds.SEPARATED | (kinds.GROUPED if blocker == thousands else 0), 0, 0.0
    kind, time = read_date(text, start, end, day_first)
    return kind or kinds.TEXT, time, 0.0


@inline
def _may_be_marker(size: int, first: int, lengths: int, initials: int) -> bool:
    """Tell whether some marker may have a cell's size, and some marker its first byte."""
    return bool((lengths >> _length_bit(size)) & (initials >> _initial_bit(first)) & 1)


@kernel
def _parse_plain_texts(
    text: Bytes,
    cells: IntGrid,
    positions: Ints,
    columns: Ints,
    values: OutIntGrid,
    found: OutFlagGrid,
    doubtful: Bools,
    lengths: int,
) -> None:
    """Take the cells of some columns as they are, unless they may be blank or markers."""
    for row in range(len(cells)):
        own_cells, own_values, own_kinds = cells[row], values[row], found[row]
        for i in range(len(columns)):
            cell, column = own_cells[np.uint64(positions[i])], np.uint64(columns[i])
            start, size, kind = start_of(cell), length_of(cell), 0
            if start < len(text):
                first, filled = load8(text, start), shift_right(-size, 63)  # a comparison would be a branch
                kind = kinds.MISSING + (kinds.TEXT - kinds.MISSING) * filled
                if load_flag(doubtful, first) & filled:
                    has_space = min(first, load8(text, start + size - 1)) <= SPACE
                    kind *= not (has_space | (lengths >> _length_bit(size)) & 1)
            own_values[column], own_kinds[column] = cell, kind


@kernel
def _parse(
    text: Bytes,
    cells: IntGrid,
    rules: _Rules,
    marker_text: Bytes,
    markers: Ints,
    values: OutIntGrid,
    found: OutFlagGrid,
) -> bool:
    """Read in full the cells that the short cuts left, and return whether any float is only approximate."""
    floats = 0
    for row in range(len(cells)):
        own_kinds, unread = found[row], False
        for column in range(len(rules)):
            unread |= own_kinds[column] == 0
        for column in range(len(rules) if unread else 0):
            if found[row, column]:
                continue
            rule: _Rule = rules[column]
            position, target = rule.position, rule.target
            cell = cells[row, np.uint64(position)] if position >= 0 else 0
            start, end = trimmed(text, cell)
            kind, integer, real = 0, 0, 0.0
            if start == end:
                kind = kinds.MARKER | kinds.BLANK if length_of(cell) else kinds.MISSING
            elif _may_be_marker(end - start, load8(text, start), rule.marker_lengths, rule.marker_initials):
                first, last = rule.first_marker, rule.markers_end
                m = _marker_at(text, start, end, marker_text, markers, first, last)
                if m < last:
                    kind = kinds.MISSING if m < rule.first_soft_marker else kinds.MARKER
            if kind:
                pass
            elif target == AS_PLAIN_TEXT:
                kind = kinds.TEXT
            elif target == AS_FLAG:
                kind, integer = _read_flag(text, start, end)
            else:
                kind, integer, real, stopped = read_number(text, start, end, rule.decimal, rule.thousands)
                if not kind:
                    kind, integer, real = _read_other(text, start, end, stopped, rule.day_first != 0)
            found[row, column] = kind
            if target == AS_FLOAT:
                values[row, column] = float_bits(real)
                floats |= kind
            else:
                values[row, column] = cell if target == AS_TEXT or target == AS_PLAIN_TEXT else integer
    return floats & kinds.APPROXIMATE != 0
