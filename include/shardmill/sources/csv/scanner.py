"""Finding records and cells in CSV bytes.

A line ends at LF, CRLF or CR. A quote opens a quoted cell only as the cell's first character;
anywhere else it is text. In a quoted cell, delimiters and line breaks are text, and a quote is
written twice or after the escape character.

`_scan` reads the usual dialects, many bytes at a time. `_scan_bytewise` reads all dialects, and is used
for those with a long delimiter, runs of spaces, escape sequences or carriage returns that are text.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from shardmill.format.sources import Dialect
from shardmill.kernels import (
    WINDOW,
    Bytes,
    OutBytes,
    OutIntGrid,
    OutInts,
    as_bytes,
    copy,
    copy64,
    count_ones,
    find,
    inline,
    kernel,
    load8,
    matches,
    on_demand,
    store8,
    trailing_zeros,
)
from shardmill.rows.slices import slice_at
from shardmill.sources.packing.streams import scanned_encoding
from shardmill.spec.parsing import WHITESPACE

LF, CR, SPACE, TAB = b"\n\r \t"
_NONE = -1
_MEANINGS = np.full(256, _NONE)
"""By the byte after a backslash: what a database means by the two. `\\N` stays as it is, and is a marker."""
_MEANINGS[list(b"bfnrtv0Z\r\n\t\\\"'")] = list(b"\b\f\n\r\t\v\0\x1a\r\n\t\\\"'")
_CELLS_PER_SCAN = 2**18  # enough to hide the Python around each scan, and few enough to stay in cache

# The fields of `Scan.records`: where a record starts and ends, the lines before it and the line breaks in
# it, how many cells and quotes it has, and its fault or 0.
START, END, LINE, BREAKS, WIDTH, QUOTES, FAULT = _FIELDS = range(7)
# Faults.
TEXT_AFTER_QUOTE, UNCLOSED_QUOTE, TOO_FEW_CELLS, TOO_MANY_CELLS = range(1, 5)


class Syntax(NamedTuple):
    delimiter: int
    """Its bytes, with the first lowest."""
    delimiter_size: int
    """0 for runs of spaces and tabs."""
    sequences: int
    cr_ends_line: int
    quote: int
    escape: int
    comment: int
    trim: int
    pad: int
    skip_empty: int
    width: int
    """The cells of a good record. 0 accepts any number, and keeps none."""

    @classmethod
    def of(cls, dialect: Dialect, width: int) -> Self:
        escape = (
            "\\" if dialect.escape_sequences else "" if dialect.escape == dialect.quote else dialect.escape
        )
        marks = (ord(mark) if mark else _NONE for mark in (dialect.quote, escape, dialect.comment))
        runs = dialect.delimiter == WHITESPACE
        delimiter = b"" if runs else dialect.delimiter.encode(scanned_encoding(dialect.encoding))
        packed = int.from_bytes(delimiter.ljust(8, b"\0"), "little", signed=True)
        rare = map(int, (dialect.escape_sequences, dialect.cr_ends_line))
        options = map(int, (dialect.trim, dialect.pad_short_rows, dialect.skip_empty_rows))
        return cls._make((packed, len(delimiter), *rare, *marks, *options, width))

    @property
    def is_usual(self) -> bool:
        return self.delimiter_size == 1 and self.delimiter < 0x80 and self.cr_ends_line > self.sequences

    @property
    def records_per_scan(self) -> int:
        """The most records that a scan holds, unless its caller says otherwise."""
        return max(8, _CELLS_PER_SCAN // max(self.width, 4))


@dataclass(frozen=True)
class Scan:
    """Some whole records. Positions are indexes into `data`."""

    data: bytes
    text: NDArray[np.uint8]
    """`data`, with quoted cells unescaped. Of no use if the width is 0."""
    cells: NDArray[np.int64]
    """Slices of `text`, by record and column."""
    records: NDArray[np.int64]
    start: int
    stop: int
    lines: int
    """The line breaks from `start` to `stop`. A record's `LINE` counts from `start` too."""

    @property
    def is_one_record_a_line(self) -> bool:
        """Whether no line was left out, and no record spans lines."""
        return self.lines == len(self.records)

    def raw(self, record: int) -> bytes:
        return self.data[self.records[record, START] : self.records[record, END]]


class Scanner:
    """Hands out the records of some bytes, a scan at a time."""

    def __init__(self, data: bytes, syntax: Syntax, *, final: bool, start: int = 0) -> None:
        """Start at `start`. Unless `final` says that the source ends here, an unended line is left."""
        self._data, self._syntax, self._final = data, syntax, final
        marks = (bytes([mark]) for mark in (syntax.quote, syntax.escape) if mark != _NONE)
        if syntax.is_usual and not any(mark in data for mark in marks):
            self._text, self._out = as_bytes(data), np.empty(0, np.uint8)  # no cell is moved
        else:  # with no width no cell is kept, and zeros cost no memory until they are written to
            self._text = self._out = as_bytes(data).copy() if syntax.width else np.zeros(len(data), np.uint8)
        self.position = start

    def next(self, before: int | None = None, most: int | None = None) -> Scan:
        """Scan the next records that start before an index. The scan is empty once there are no more."""
        stop = len(self._data) if before is None else min(before, len(self._data))
        capacity = min(most or self._syntax.records_per_scan, max(stop - self.position, 0))
        cells = np.empty((capacity, self._syntax.width), np.int64)
        records = np.empty((capacity, len(_FIELDS)), np.int64)
        start, data = self.position, as_bytes(self._data)
        scan = _scan if self._syntax.is_usual else _scan_bytewise
        count, self.position, lines = scan(
            data, self._out, start, stop, self._final, self._syntax, cells, records
        )
        return Scan(self._data, self._text, cells[:count], records[:count], start, self.position, lines)


@inline
def _peek(data: Bytes, at: int) -> int:
    return load8(data, at) if at < len(data) else LF


@inline
def _is_padding(byte: int, syntax: Syntax) -> bool:
    return byte <= SPACE and (byte == SPACE or byte == TAB) and byte != syntax.delimiter and syntax.trim != 0


@inline
def _skip_padding(data: Bytes, at: int, syntax: Syntax) -> int:
    while _is_padding(_peek(data, at), syntax):
        at += 1
    return at


@inline
def _keep(data: Bytes, text: OutBytes, end: int, start: int, stop: int) -> int:
    """Add `data[start:stop]` to a cell that ends at `end`. It moves only after an escape was dropped."""
    if end != start:
        copy(text, end, data, start, stop - start)
    return end + stop - start


@inline
def _copy_window(data: Bytes, text: OutBytes, to: int, at: int) -> None:
    if at + WINDOW <= len(data):
        copy64(text, to, data, at)
    else:
        copy(text, to, data, at, len(data) - at)


@inline
def _quoted(data: Bytes, text: OutBytes, at: int, syntax: Syntax) -> tuple[int, int, int, int]:
    """Read from after an opening quote: the end of the text, the closing quote, line breaks, quotes."""
    escape = syntax.quote if syntax.escape == _NONE else syntax.escape
    end, breaks, quotes = at, 0, 2
    while at < len(data):
        base, stops = at, matches(data, at, (syntax.quote, escape, CR))
        line_feeds = matches(data, base, (LF,))
        while stops:
            _copy_window(data, text, end, at)
            plain = base + trailing_zeros(stops) - at
            at, end = at + plain, end + plain
            byte, following = load8(data, at), _peek(data, at + 1)
            if byte == CR:
                breaks += following != LF
            elif following == syntax.quote or following == byte:
                quotes += (byte == syntax.quote) + (following == syntax.quote)
                store8(text, end, following)
                at, stops = at + 1, _without_first(stops)
            elif byte == syntax.quote:
                _copy_window(data, text, at, at)  # undo what was copied past the cell
                return end, at, breaks + count_ones(line_feeds & _below_first(stops)), quotes
            at, end, stops = at + 1, end + 1, _without_first(stops)
        _copy_window(data, text, end, at)
        plain = max(min(base + WINDOW, len(data)) - at, 0)
        at, end, breaks = at + plain, end + plain, breaks + count_ones(line_feeds)
    return end, at, breaks, quotes


@inline
def _without_first(bits: int) -> int:
    """Clear the lowest bit that is set: 0b0110 gives 0b0100."""
    return bits & np.int64(np.uint64(bits) - np.uint64(1))  # type: ignore[return-value]


@inline
def _below_first(bits: int) -> int:
    """Set the bits below the lowest one that is set: 0b0100 gives 0b0011."""
    return ~bits & np.int64(np.uint64(bits) - np.uint64(1))  # type: ignore[return-value]


@inline
def _plain_cells(
    data: Bytes, at: int, syntax: Syntax, row: OutInts, width: int
) -> tuple[int, int, int, bool]:
    """Take the cells that end before any quote, escape or padding, a window at a time.

    Returns where it stopped, the record's cells so far, how many bytes these held, and whether the line has
    ended. It stops at that end, or else at the start of the next cell.
    """
    start, first, ended = at, width, False
    while width < len(row):
        delimiters, line_ends = matches(data, at, (syntax.delimiter,)), matches(data, at, (LF, CR))
        edges = delimiters | line_ends
        padding = matches(data, at, (SPACE, TAB)) & (1 | edges << 1 | edges >> 1)
        special = (matches(data, at, (syntax.quote, syntax.escape)) | padding) & ~delimiters
        ends = edges & (_below_first(line_ends) << 1 | 1) & _below_first(special)
        if not ends or width + count_ones(ends) > len(row):
            break
        base, ended = at, ends & line_ends != 0
        while ends:
            end = base + trailing_zeros(ends)
            row[np.uint64(width)] = slice_at(at, end - at)
            at, width = end + 1, width + 1
            ends = _without_first(ends)
        if special | line_ends:
            break
    return at - ended, width, at - start - (width - first), ended


@inline
def _unquoted(data: Bytes, text: OutBytes, at: int, syntax: Syntax) -> tuple[int, int]:
    """Read a cell with no opening quote: the end of its text, and where it stops."""
    if syntax.escape == _NONE:
        at = find(data, at, (syntax.delimiter, LF, CR))
        return at, at
    end = kept = at
    while True:
        at = find(data, at, (syntax.delimiter, LF, CR, syntax.escape))
        if _peek(data, at) != syntax.escape:
            return _keep(data, text, end, kept, at), at
        following = _peek(data, at + 1)
        if following == syntax.quote or following == syntax.escape or following == syntax.delimiter:
            end = _keep(data, text, end, kept, at)
            at += 1
            kept = at
        at += 1


@inline
def _keep_record(record: tuple[int, ...], filled: int, syntax: Syntax, cells: OutInts, out: OutInts) -> bool:
    """Check a record's width and write its fields to `out`, unless it is a line that is left out."""
    width, fault = record[WIDTH], record[FAULT]
    blank = width == 1 and filled == 0 and record[QUOTES] == 0 and syntax.width != 1
    if not width or blank or (syntax.skip_empty and not filled and not fault):
        return False
    misfit = width > syntax.width or (width < syntax.width and not syntax.pad)
    if misfit and syntax.width and not fault:
        fault = TOO_MANY_CELLS if width > syntax.width else TOO_FEW_CELLS
    for absent in range(width, syntax.width):
        cells[absent] = 0
    for field, value in enumerate(record):
        out[field] = value
    out[FAULT] = fault
    return True


@kernel
def _scan(
    data: Bytes,
    text: OutBytes,
    at: int,
    stop: int,
    final: bool,
    syntax: Syntax,
    cells: OutIntGrid,
    records: OutIntGrid,
) -> tuple[int, int, int]:
    """Fill `cells` and `records`. Gives the number of records, where it stopped, and the lines read.

    Each cell is a slice of `text`, where its quotes have been undone in place: `"a""b"` becomes `a"b`.
    """
    count = lines = 0
    while at < stop and count < len(records):
        start = at
        width = breaks = quotes = fault = filled = 0
        if load8(data, at) == syntax.comment:
            at = find(data, at, (LF, CR))
        else:
            while True:
                at, width, size, ended = _plain_cells(data, at, syntax, cells[count], width)
                filled |= size
                if ended:
                    break
                at = _skip_padding(data, at, syntax)
                if _peek(data, at) == syntax.quote:
                    begin = at + 1
                    end, at, inner_breaks, inner_quotes = _quoted(data, text, begin, syntax)
                    breaks += inner_breaks
                    quotes += inner_quotes
                    if at == len(data):
                        fault = UNCLOSED_QUOTE
                    else:
                        closed = _skip_padding(data, at + 1, syntax)
                        at = _unquoted(data, text, closed, syntax)[1]
                        fault = TEXT_AFTER_QUOTE if at > closed else fault
                else:
                    begin = at
                    end, at = _unquoted(data, text, at, syntax)
                    is_moved = end < at
                    while end > begin and _is_padding(
                        load8(text, end - 1) if is_moved else load8(data, end - 1), syntax
                    ):
                        end -= 1
                if width < syntax.width:
                    cells[np.uint64(count), np.uint64(width)] = slice_at(begin, end - begin)
                width += 1
                filled |= end - begin
                if _peek(data, at) != syntax.delimiter:
                    break
                at += 1
        line_end = at
        if not final and at + (_peek(data, at) == CR) >= len(data):
            return count, start, lines
        if at < len(data):
            at += 1 + (load8(data, at) == CR and at + 1 < len(data) and load8(data, at + 1) == LF)
        record = (start, line_end, lines, breaks, width, quotes, fault)
        count += _keep_record(record, filled, syntax, cells[count], records[count])
        lines += breaks + 1
    return count, at, lines


@inline
def _delimiter_size(data: Bytes, at: int, syntax: Syntax) -> int:
    """Measure the delimiter that starts here. 0 if none does."""
    size = 0
    if not syntax.delimiter_size:
        while _peek(data, at + size) == SPACE or _peek(data, at + size) == TAB:
            size += 1
        return size
    while size < syntax.delimiter_size:
        if _peek(data, at + size) != (syntax.delimiter >> (8 * size)) & 0xFF:
            return 0
        size += 1
    return size


@inline
def _ends_line(data: Bytes, at: int, syntax: Syntax) -> bool:
    """MySQL escapes only the LF of a CRLF in a cell, so the CR before an escaped LF is text."""
    if _peek(data, at) != CR:
        return _peek(data, at) == LF
    following = _peek(data, at + 1)
    before_escaped_lf = following == syntax.escape and at + 2 < len(data) and _peek(data, at + 2) == LF
    return following == LF or (syntax.cr_ends_line != 0 and not (syntax.sequences and before_escaped_lf))


@inline
def _is_trimmed(data: Bytes, at: int, syntax: Syntax) -> bool:
    byte = _peek(data, at)
    return (byte == SPACE or byte == TAB) and syntax.trim != 0 and not _delimiter_size(data, at, syntax)


@inline
def _escaped(byte: int, in_quotes: bool, syntax: Syntax) -> int:
    """Give what the escape character and this byte stand for, or `_NONE` if they are just text."""
    if byte == syntax.quote or byte == syntax.escape:
        return byte
    if syntax.sequences and _MEANINGS[byte] != _NONE:
        return _MEANINGS[byte]  # type: ignore[no-any-return]
    starts_delimiter = byte == syntax.delimiter & 0xFF if syntax.delimiter_size else byte == SPACE
    return byte if starts_delimiter and (syntax.sequences or not in_quotes) else _NONE


@inline
def _cell_bytewise(
    data: Bytes, text: OutBytes, at: int, syntax: Syntax
) -> tuple[int, int, int, int, int, int]:
    """Read a cell: the start and end of its text, where it stops, its line breaks, its quotes, its fault."""
    while _is_trimmed(data, at, syntax):
        at += 1
    in_quotes = _peek(data, at) == syntax.quote
    at += in_quotes
    begin = end = written = at  # `end` stays behind spaces that may turn out to be padding
    breaks, quotes, fault = 0, 2 * in_quotes, 0
    while at < len(data):
        byte, following, padding = load8(data, at), _peek(data, at + 1), False
        meaning = _escaped(following, in_quotes, syntax) if byte == syntax.escape else _NONE
        if meaning != _NONE and at + 1 < len(data):
            breaks += following == LF
            quotes += in_quotes and following == syntax.quote
            byte, at = meaning, at + 1
        elif in_quotes and byte == syntax.quote:
            at += 1
            if following != syntax.quote:
                in_quotes = False
                continue
            quotes += 2
        elif in_quotes:
            breaks += byte == LF or (byte == CR and following != LF and syntax.cr_ends_line != 0)
        elif _ends_line(data, at, syntax) or _delimiter_size(data, at, syntax):
            break
        else:
            padding = _is_trimmed(data, at, syntax)
        at += 1
        if quotes and not in_quotes:
            fault = fault if padding else TEXT_AFTER_QUOTE
        else:
            store8(text, written, byte)
            written += 1
            end = end if padding else written
    return begin, end, at, breaks, quotes, UNCLOSED_QUOTE if in_quotes else fault


@on_demand
@kernel
def _scan_bytewise(
    data: Bytes,
    text: OutBytes,
    at: int,
    stop: int,
    final: bool,
    syntax: Syntax,
    cells: OutIntGrid,
    records: OutIntGrid,
) -> tuple[int, int, int]:
    """Do as `_scan` does, for any dialect."""
    count = lines = 0
    while at < stop and count < len(records):
        start = at
        width = breaks = quotes = fault = filled = 0
        is_comment = load8(data, at) == syntax.comment
        while is_comment and not _ends_line(data, at, syntax):
            at += 1
        at += 0 if syntax.delimiter_size else _delimiter_size(data, at, syntax)
        while not is_comment:
            begin, end, at, inner_breaks, inner_quotes, own_fault = _cell_bytewise(data, text, at, syntax)
            if width < syntax.width:
                cells[count, width] = slice_at(begin, end - begin)
            width, filled = width + 1, filled | (end - begin)
            breaks, quotes, fault = breaks + inner_breaks, quotes + inner_quotes, own_fault or fault
            size = _delimiter_size(data, at, syntax)
            at += size
            if not size or (not syntax.delimiter_size and _ends_line(data, at, syntax)):
                break
        line_end = at
        if not final and at + (_peek(data, at) == CR) * (1 + syntax.sequences) >= len(data):
            return count, start, lines
        if at < len(data):
            at += 1 + (load8(data, at) == CR and at + 1 < len(data) and load8(data, at + 1) == LF)
        record = (start, line_end, lines, breaks, width, quotes, fault)
        count += _keep_record(record, filled, syntax, cells[count], records[count])
        lines += breaks + 1
    return count, at, lines
