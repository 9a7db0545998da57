"""Reads the ranges of a CSV file, and stops at the faults that no budget for bad rows may set aside."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from shardmill.format.cuts import Cut
from shardmill.format.recipe import Recipe
from shardmill.kernels import as_bytes
from shardmill.messages import settings
from shardmill.sources.base import FatalRecordError
from shardmill.sources.byte_ranges import ByteRangeReader, Pieces
from shardmill.sources.csv.bad_records import CsvOrigin, Neighbourhood, shown
from shardmill.sources.csv.detect.escapes import Backslashes
from shardmill.sources.csv.later_headers import header_among_rows, header_below_gap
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
from shardmill.sources.packing.streams import LongRecordError, extended
from shardmill.sources.records import Records, scans_at_once
from shardmill.spec.spec import KiB

_MOST_LINES_IN_A_MISQUOTED_RECORD = 10
"""A stray quote that takes in more lines than this has swallowed other records."""
_SHOWN_BYTES = 200
_NO_DATABASE = (
    "the other files have a database's escapes, but below here is a backslash that none writes. "
    "If its backslashes are text, set csv.escape: none."
)
_KEPT_OF_A_LONG_RECORD = 64 * KiB


class CsvRangeReader(ByteRangeReader):
    def __init__(self, cut: Cut, recipe: Recipe) -> None:
        super().__init__(cut)
        self._reader = RecordReader(cut.table, recipe)
        self._record_limit = recipe.record_limit
        self._records_per_scan = self._reader.syntax.records_per_scan * scans_at_once(recipe)

    def _first_start(self, data: bytes, size: int, *, final: bool) -> int | None:
        return guess_start(data, size, self._reader.syntax, multiline=self._table.multiline, final=final)

    def _read(self, text: Iterator[bytes], start: int, before: int | None) -> Pieces:
        syntax, limit = self._reader.syntax, self._record_limit
        try:
            for scan in _scans(text, syntax, limit, start, before, self._records_per_scan):
                self._check(scan)
                yield self._reader.read(scan), as_bytes(scan.data)[scan.start : scan.stop].data
                del scan  # or two long records would be in memory at once
        except LongRecordError as error:
            raise FatalRecordError(self._too_long(error.beginning), self._shown(error.beginning)) from None

    def check_one_table(self, records: Records) -> None:
        if self._table.may_have_second_table:
            self._refuse_table_at(
                header_among_rows(cast(CsvOrigin, records.origin).scan, self._table, records)
            )

    def _check(self, scan: Scan) -> None:
        """Raise if a scan shows that the source cannot be read as one table."""
        if fatal := self._fatal_record(scan):
            raise fatal
        if self._shows_no_database(scan):
            raise FatalRecordError(_NO_DATABASE)
        if self._table.may_have_second_table:
            self._refuse_table_at(header_below_gap(scan, self._table))

    def _refuse_table_at(self, place: tuple[int, int] | None) -> None:
        if place:
            dialect = self._table.dialect
            layout = settings({"csv.skip_rows": dialect.skip_rows, "csv.header_rows": dialect.header_rows})
            advice = f"Save each as a file of its own. If it is only a row, set {layout}."
            raise FatalRecordError(f"a second table starts here. {advice}", "", *place)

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
        near = Neighbourhood(self._table, raw, 0, 0, len(raw))
        return (
            f"a record is longer than {self._record_limit:,} bytes; perhaps a quote is never closed. "
            f"If it is meant to be that long, raise limits.record_size. {near.propose(near.other_syntaxes())}"
        ).strip()


def _scans(
    data: Iterator[bytes], syntax: Syntax, limit: int, start: int, before: int | None, most: int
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
