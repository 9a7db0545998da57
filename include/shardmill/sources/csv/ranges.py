"""Reading one range of a table: from a guessed or proven start to the end of its last record."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from shardmill.compiled import as_bytes
from shardmill.documents.plans import Cut, Recipe, Starts
from shardmill.documents.receipts import Findings, Span
from shardmill.documents.spec import KiB
from shardmill.errors import DataError
from shardmill.sources import reading
from shardmill.sources.base import Consumer
from shardmill.sources.content import Content
from shardmill.sources.csv import feed, remedies, second_tables
from shardmill.sources.csv.detect.escapes import Backslashes
from shardmill.sources.csv.encodings import shown
from shardmill.sources.csv.kernels.scanner import (
    BREAKS,
    END,
    FAULT,
    LINE,
    START,
    TEXT_AFTER_QUOTE,
    UNCLOSED_QUOTE,
    Scan,
)
from shardmill.sources.csv.reader import RecordReader
from shardmill.sources.csv.record_starts import guess_start
from shardmill.sources.findings import FindingsCollector, watched_kinds
from shardmill.sources.packing import streams
from shardmill.sources.packing.stored import Stored
from shardmill.sources.records import Transformer, scans_at_once

_MOST_LINES_IN_A_MISQUOTED_RECORD = 10
"""A stray quote that takes in more lines than this has swallowed other records."""
# A range is fetched with a little of the next, so that its last record seldom needs a request of its own.
_RANGE_PER_LOOKAHEAD, _LEAST_LOOKAHEAD, _MOST_LOOKAHEAD = 32, 4 * KiB, 64 * KiB
_SHOWN_BYTES = 200
_NO_DATABASE = (
    "the other files have a database's escapes, but below here is a backslash that none writes. "
    "If its backslashes are text, set csv.escape: none."
)
_SECOND_TABLE = "a second table starts here. Save each as a file of its own."


@dataclass(frozen=True)
class Fetched:
    """The first bytes of a range, from `origin` on."""

    index: int
    origin: int
    data: bytes
    proven: bool


class CsvRangeReader:
    def __init__(self, cut: Cut, recipe: Recipe, transforms: Transformer) -> None:
        self._cut, self._table, self._content = cut, cut.table, Content.of(cut.table)
        self._reader = RecordReader(cut.table, recipe, transforms)
        self._transforms, self._record_limit = transforms, recipe.record_limit
        self._records_per_scan = self._reader.syntax.records_per_scan * scans_at_once(recipe)
        self._watched = watched_kinds(recipe.fields)
        self._lookahead = min(max(cut.range_size // _RANGE_PER_LOOKAHEAD, _LEAST_LOOKAHEAD), _MOST_LOOKAHEAD)

    def fetch(self, index: int, starts: Starts) -> Fetched | None:
        """Download what `read` starts from, or give None if the range is proven empty. Safe in a thread."""
        begin, end = self._cut.bounds(index)
        start = starts.get(index, begin)
        if start is None:
            return None
        proven = index == 0 or index in starts
        origin = start if proven else begin - 1
        stop = min(min(end, origin + reading.PIECE) + self._lookahead, self._table.end)
        return Fetched(index, origin, b"" if self._table.stream else self._content.read(origin, stop), proven)

    def read(self, fetched: Fetched, consume: Consumer | None = None) -> tuple[Span, Findings] | None:
        """Hand the range's records to `consume`. None if no line starts in the range."""
        table = self._table
        if table.packing and table.stream:
            stored = Stored(table.file)
            text = streams.between(
                streams.text(stored, table.packing), table.begin, table.dialect.skip_footer
            )
            span, findings = self._scan(text, table.begin, table.begin, None, consume)
            return span._replace(start=0, stop=stored.checked, crc32c=stored.crc32c), findings
        end = self._cut.bounds(fetched.index)[1]
        rest = self._content.pieces(fetched.origin + len(fetched.data), end + self._lookahead, table.end)
        if fetched.proven:
            return self._scan(chain([fetched.data], rest), fetched.origin, fetched.origin, end, consume)
        found = self._guess(fetched, rest, end)
        if found is None:
            return None
        data, origin, start = found
        return self._scan(chain([data], rest), origin, start, end, consume)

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

    def _scan(
        self, text: Iterator[bytes], origin: int, start: int, end: int | None, consume: Consumer | None
    ) -> tuple[Span, Findings]:
        collector, crc32c, limit = (
            FindingsCollector(self._transforms, start, self._watched),
            0,
            self._record_limit,
        )
        try:
            for scan in feed.scans(
                text,
                self._reader.syntax,
                limit,
                start - origin,
                None if end is None else end - origin,
                self._records_per_scan,
            ):
                if (fatal := self._fatal_record(scan)) is not None:
                    return collector.stopped(*fatal)
                if self._shows_no_database(scan):
                    return collector.stopped(_NO_DATABASE)
                records = self._reader.read(scan, collector.offset)
                if place := self._second_table(scan, records.faults):
                    return collector.stopped(_SECOND_TABLE, "", *place)
                collector.take(records, consume)
                crc32c = google_crc32c.extend(crc32c, as_bytes(scan.data)[scan.start : scan.stop])
                del scan, records  # or two long records would be in memory at once
        except feed.LongRecordError as error:
            return collector.stopped(self._too_long(error.beginning), self._shown(error.beginning))
        except DataError as error:
            return collector.stopped(str(error))
        return collector.span(crc32c), collector.findings()

    def _shows_no_database(self, scan: Scan) -> bool:
        """Tell whether a scan contradicts escapes that were taken from other files."""
        table = self._table
        assumed = table.may_have_sequences and table.dialect.escape_sequences
        return assumed and Backslashes.of(scan.data[scan.start : scan.stop], table.dialect).foreign

    def _second_table(self, scan: Scan, faults: NDArray[np.int64]) -> tuple[int, int] | None:
        table = self._table
        if not table.may_have_second_table:
            return None
        return second_tables.header_below_gap(scan, table) or second_tables.reordered_header(
            scan, table, faults
        )

    def _fatal_record(self, scan: Scan) -> tuple[str, str, int, int] | None:
        """Find a record that no budget may set aside, since it may have swallowed any number of others."""
        records, limit = scan.records, self._record_limit
        long = records[:, END] - records[:, START] > limit
        for record in np.flatnonzero(long | ((records[:, FAULT] != 0) & (records[:, BREAKS] > 0))).tolist():
            raw = scan.raw(record)
            start, line, breaks, fault = records[record, [START, LINE, BREAKS, FAULT]].tolist()
            if long[record]:
                reason = self._too_long(raw)
            elif fault == UNCLOSED_QUOTE and len(raw.strip().splitlines()) > 1:
                reason = f"a quote is never closed. {remedies.advice(self._table, scan, record, fault)}"
            elif fault == TEXT_AFTER_QUOTE and breaks >= _MOST_LINES_IN_A_MISQUOTED_RECORD:
                advice = remedies.advice(self._table, scan, record, fault)
                reason = f"a stray quote seems to have swallowed {breaks:,} lines. {advice}"
            else:
                continue
            return reason, self._shown(raw), start - scan.start, line
        return None

    def _shown(self, raw: bytes) -> str:
        return shown(raw[:_SHOWN_BYTES], self._table)

    def _too_long(self, raw: bytes) -> str:
        near = remedies.Neighbourhood(self._table, raw, 0, 0, len(raw))
        return (
            f"a record is longer than {self._record_limit:,} bytes; perhaps a quote is never closed. "
            f"If it is meant to be that long, raise limits.record_size. {near.working(near.other_syntaxes())}"
        ).strip()
