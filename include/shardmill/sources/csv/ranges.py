"""Reads one range of a CSV file: from a guessed or proven start to the end of its last record."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import cast

import numpy as np

from shardmill.format.cuts import Cut, SourceTable, Starts
from shardmill.format.recipe import Recipe
from shardmill.kernels import as_bytes
from shardmill.messages import settings
from shardmill.sources import pinned
from shardmill.sources.base import FatalRecordError, OpenSpan
from shardmill.sources.csv import bad_records, later_headers
from shardmill.sources.csv.bad_records import CsvOrigin, shown
from shardmill.sources.csv.detect.escapes import Backslashes
from shardmill.sources.csv.reader import RecordReader
from shardmill.sources.csv.record_starts import guess_start
from shardmill.sources.csv.scanner import (
    BREAKS,
    END,
    FAULT,
    LINE,
    START,
    TEXT_AFTER_QUOTE,
    UNCLOSED_QUOTE,
    Scan,
    Scanner,
    Syntax,
)
from shardmill.sources.opening import Content
from shardmill.sources.packing.streams import LongRecordError, extended
from shardmill.sources.records import Records, scans_at_once
from shardmill.spec.spec import KiB

_MOST_LINES_IN_A_MISQUOTED_RECORD = 10
"""A stray quote that takes in more lines than this has swallowed other records."""
# A range is fetched with a little of the next, so that its last record seldom needs a request of its own.
_RANGE_PER_LOOKAHEAD, _LEAST_LOOKAHEAD, _MOST_LOOKAHEAD = 32, 4 * KiB, 64 * KiB
_SHOWN_BYTES = 200
_NO_DATABASE = (
    "the other files have a database's escapes, but below here is a backslash that none writes. "
    "If its backslashes are text, set csv.escape: none."
)
_KEPT_OF_A_LONG_RECORD = 64 * KiB


@dataclass(frozen=True)
class Fetched:
    """The first bytes of a range, from `origin` on."""

    index: int
    origin: int
    data: bytes
    proven: bool


class _CsvSpan(OpenSpan):
    def check_bad_rows(self, records: Records) -> None:
        origin = cast(CsvOrigin, records.origin)
        if origin.table.may_have_second_table and (
            place := later_headers.header_among_rows(origin.scan, origin.table, records)
        ):
            raise _second_table(origin.table, place)


def _second_table(table: SourceTable, place: tuple[int, int]) -> FatalRecordError:
    layout = settings(
        {"csv.skip_rows": table.dialect.skip_rows, "csv.header_rows": table.dialect.header_rows}
    )
    reason = f"a second table starts here. Save each as a file of its own. If it is only a row, set {layout}."
    return FatalRecordError(reason, "", *place)


class CsvRangeReader:
    def __init__(self, cut: Cut, recipe: Recipe) -> None:
        self._cut, self._table, self._content = cut, cut.table, Content.of(cut.table)
        self._reader = RecordReader(cut.table, recipe)
        self._record_limit = recipe.record_limit
        self._records_per_scan = self._reader.syntax.records_per_scan * scans_at_once(recipe)
        self._lookahead = min(max(cut.range_size // _RANGE_PER_LOOKAHEAD, _LEAST_LOOKAHEAD), _MOST_LOOKAHEAD)

    def fetch(self, index: int, starts: Starts) -> Fetched | None:
        """Download what `open` starts from, or give None if the range is proven empty. Safe in a thread."""
        begin, end = self._cut.bounds(index)
        start = starts.get(index, begin)
        if start is None:
            return None
        proven = index == 0 or index in starts
        origin = start if proven else begin - 1
        stop = min(min(end, origin + pinned.PIECE) + self._lookahead, self._table.end)
        return Fetched(index, origin, b"" if self._table.stream else self._content.read(origin, stop), proven)

    def open(self, fetched: Fetched) -> OpenSpan | None:
        """Find or guess the range's first line. None if no line starts in the range."""
        table = self._table
        if table.packing and table.stream:
            return self._open(*_CsvSpan.of_stream(table, table.packing), table.begin, None)
        end = self._cut.bounds(fetched.index)[1]
        rest = self._content.pieces(fetched.origin + len(fetched.data), end + self._lookahead, table.end)
        if fetched.proven:
            span = _CsvSpan(fetched.origin, table.other_checksum)
            return self._open(span, chain([fetched.data], rest), fetched.origin, end)
        found = self._guess(fetched, rest, end)
        if found is None:
            return None
        data, origin, start = found
        return self._open(_CsvSpan(start, table.other_checksum), chain([data], rest), origin, end)

    def _guess(self, fetched: Fetched, rest: Iterator[bytes], end: int) -> tuple[bytes, int, int] | None:
        """Guess where the first line starts. Gives some bytes, their offset, and that line's offset."""
        origin, data = fetched.origin, fetched.data
        while True:
            final = origin + len(data) == self._table.end
            size = min(end - origin - 1, len(data) - 1)
            at = guess_start(data, size, self._reader.syntax, multiline=self._table.multiline, final=final)
            if at is not None:
                return data, origin, origin + at
            if origin + size + 1 == end:
                return None
            origin, data = origin + size, data[size:] + next(rest)

    def _open(self, span: OpenSpan, text: Iterator[bytes], origin: int, end: int | None) -> OpenSpan:
        """Start scanning a text whose first byte is at `origin`, for the lines that start before `end`."""
        syntax, before = self._reader.syntax, None if end is None else end - origin
        scans = _scans(text, syntax, self._record_limit, span.start - origin, before, self._records_per_scan)
        span.records = self._records(scans, span)
        return span

    def _records(self, scans: Iterator[Scan], span: OpenSpan) -> Iterator[Records]:
        offset = span.start
        try:
            for scan in scans:
                self._check(scan)
                yield self._reader.read(scan, offset)
                offset += scan.stop - scan.start
                span.tally.add(as_bytes(scan.data)[scan.start : scan.stop].data)
                del scan  # or two long records would be in memory at once
        except LongRecordError as error:
            raise FatalRecordError(self._too_long(error.beginning), self._shown(error.beginning)) from None

    def _check(self, scan: Scan) -> None:
        """Raise if a scan shows that the source cannot be read as one table."""
        if fatal := self._fatal_record(scan):
            raise fatal
        if self._shows_no_database(scan):
            raise FatalRecordError(_NO_DATABASE)
        if self._table.may_have_second_table and (place := later_headers.header_below_gap(scan, self._table)):
            raise _second_table(self._table, place)

    def _shows_no_database(self, scan: Scan) -> bool:
        """Tell whether a scan contradicts escapes that were taken from other files."""
        table = self._table
        assumed = table.may_have_sequences and table.dialect.escape_sequences
        return assumed and Backslashes(scan.data[scan.start : scan.stop], table.dialect).foreign

    def _fatal_record(self, scan: Scan) -> FatalRecordError | None:
        """Find a record that no budget may set aside, since it may have swallowed any number of others."""
        records, limit = scan.records, self._record_limit
        if scan.stop - scan.start <= limit and scan.is_one_record_a_line:
            return None
        long = records[:, END] - records[:, START] > limit
        for record in np.flatnonzero(long | ((records[:, FAULT] != 0) & (records[:, BREAKS] > 0))).tolist():
            raw = scan.raw(record)
            start, line, breaks, fault = records[record, [START, LINE, BREAKS, FAULT]].tolist()
            if long[record]:
                reason = self._too_long(raw)
            elif fault == UNCLOSED_QUOTE and len(raw.strip().splitlines()) > 1:
                reason = f"a quote is never closed. {CsvOrigin(scan, self._table).advice(record, fault)}"
            elif fault == TEXT_AFTER_QUOTE and breaks >= _MOST_LINES_IN_A_MISQUOTED_RECORD:
                advice = CsvOrigin(scan, self._table).advice(record, fault)
                reason = f"a stray quote seems to have swallowed {breaks:,} lines. {advice}"
            else:
                continue
            return FatalRecordError(reason, self._shown(raw), start - scan.start, line)
        return None

    def _shown(self, raw: bytes) -> str:
        return shown(raw[:_SHOWN_BYTES], self._table)

    def _too_long(self, raw: bytes) -> str:
        near = bad_records.Neighbourhood(self._table, raw, 0, 0, len(raw))
        return (
            f"a record is longer than {self._record_limit:,} bytes; perhaps a quote is never closed. "
            f"If it is meant to be that long, raise limits.record_size. {near.propose(near.other_syntaxes())}"
        ).strip()


def _scans(
    data: Iterator[bytes], syntax: Syntax, limit: int, start: int, before: int | None, most: int | None = None
) -> Iterator[Scan]:
    """Scan the lines that start from `start`, in the first piece, up to `before`, `most` at a time."""
    window, final = b"", False
    while not final:
        # A record that does not fit is scanned again, so what is held must double to keep that linear.
        window, final = extended(window, data, min(len(window), limit + 2 - len(window)))
        scanner = Scanner(window, syntax, final=final, start=start)
        while (scan := scanner.next(before, most)).stop > scan.start:
            yield scan
        if before is not None and (before := before - scanner.position) <= 0:
            return
        window, start = window[scanner.position :], 0
        del scanner, scan  # they hold two copies of a window, which can be as long as a record
        if len(window) > limit + 1:
            raise LongRecordError(window[:_KEPT_OF_A_LONG_RECORD])
