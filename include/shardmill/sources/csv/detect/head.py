"""Reads the start of a source's text, and scans it under any dialect."""

import codecs
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

from shardmill.errors import DataError
from shardmill.format.sources import Dialect
from shardmill.rows.rows import text_at
from shardmill.sources.csv.scanner import Scan, Scanner, Syntax
from shardmill.sources.opening import HEAD_SIZE, Content, Opened
from shardmill.sources.packing import streams

_GROWTH = 4
"""Where records are longer, the head grows by this factor, so that even 256 MB takes a few requests."""
_RECORDS_WANTED = 3
"""A header, and two rows to compare it with."""
_MOST_RECORDS, _LEAST_RECORDS = 20_000, 10
"""Of one scan: enough to show a rare kind of row, and still a few of the widest."""
_FEW_RECORDS, _BYTES_OF_A_FEW = 200, 2**16
"""A scanner copies its bytes, so a scan of few records is first tried on this many."""
_MOST_CELLS = 2**22
"""Of one scan. A short row has all its cells in memory, so neither bytes nor records bound them."""


@dataclass(frozen=True)
class Head:
    """The first bytes of a source's text, from which its dialect is worked out."""

    data: bytes
    final: bool
    """Whether it is all of the text."""

    def scan(self, dialect: Dialect, width: int = 0, most: int = _MOST_RECORDS) -> Scan:
        most = min(most, max(_MOST_CELLS // width, _LEAST_RECORDS)) if width else most
        syntax = Syntax.of(dialect, width)
        if most <= _FEW_RECORDS and len(self.data) > _BYTES_OF_A_FEW:
            scan = Scanner(self.data[:_BYTES_OF_A_FEW], syntax, final=False).next(most=most)
            if len(scan.records) == most:
                return scan
        return Scanner(self.data, syntax, final=self.final).next(most=most)

    def rows(self, dialect: Dialect, width: int, most: int = _MOST_RECORDS) -> list[list[bytes]]:
        """Give the cells of the first records. Short ones are padded."""
        scan = self.scan(dialect.but(pad_short_rows=True), width, most)
        return [cells_of(scan, record) for record in range(len(scan.records))]

    def first(self, size: int) -> "Head":
        return Head(self.data[:size], self.final and size >= len(self.data))

    def after(self, size: int) -> "Head":
        return Head(self.data[size:], self.final)


def cells_of(scan: Scan, record: int) -> list[bytes]:
    return [text_at(scan.text, cell) for cell in scan.cells[record].tolist()]


def read_head(
    opened: Opened, dialect: Dialect, record_limit: int, before_growing: Callable[[], object] | None = None
) -> tuple[Head, bytes]:
    """Read a source's head and its footer. A stream's footer is left out as it is read, and not known here.

    The head holds a few records, or more than the longest that is allowed. `before_growing` is called
    whenever that makes it larger than usual.
    """
    content, footer = opened.content, b""
    if content.stream:
        head = Head(b"", False)
        rest = streams.between(chain([opened.start], opened.rest), 0, dialect.skip_footer)
    else:
        footer = _footer(content, dialect.skip_footer)
        end = content.size - len(footer)
        head = Head(opened.start[:end], end <= len(opened.start))
        rest = content.pieces(len(opened.start), 0, end)
    most = record_limit + HEAD_SIZE
    while (
        not head.final and (size := len(head.data)) < most and (size < HEAD_SIZE or _too_few(head, dialect))
    ):
        if size >= HEAD_SIZE and before_growing:
            before_growing()
        head = Head(*streams.extended(head.data, rest, min(max(HEAD_SIZE, _GROWTH * size), most) - size))
    if head.data.startswith(codecs.BOM_UTF8) and streams.scanned_encoding(dialect.encoding) != "utf-8":
        raise DataError(f"it starts with UTF-8's byte order mark, but csv.encoding is {dialect.encoding}.")
    return head, footer


def _footer(content: Content, lines: int) -> bytes:
    tail = content.read(max(content.size - streams.FOOTER_ROOM, 0), content.size) if lines else b""
    return tail[streams.footer_start(tail, lines) :]


def _too_few(head: Head, dialect: Dialect) -> bool:
    by_line, lines = dialect.but(delimiter="\0", quote="", comment=""), dialect.skip_rows + _RECORDS_WANTED
    return len(head.scan(by_line, most=lines).records) < lines or not len(head.scan(dialect, most=1).records)
