"""Finding out how a source is read and where its records lie, and taking samples of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import google_crc32c
import numpy as np

from shardmill.errors import DataError
from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Field, Recipe
from shardmill.format.sources import Dialect
from shardmill.messages import quoted
from shardmill.sources import pinned
from shardmill.sources.csv import notes
from shardmill.sources.csv.detect.escapes import Backslashes
from shardmill.sources.csv.detect.head import Head, read_head
from shardmill.sources.csv.detect.number_style import sniff_numbers
from shardmill.sources.csv.detect.preamble import (
    Preamble,
    Precedent,
    second_table_error,
    shown_lines,
    stated_dialect,
)
from shardmill.sources.csv.reader import RecordReader
from shardmill.sources.csv.record_starts import guess_start
from shardmill.sources.csv.scanner import BREAKS, FAULT, LINE, START, Scan, Scanner, Syntax
from shardmill.sources.csv.second_tables import header_below_gap
from shardmill.sources.opening import Content, Opened, with_header
from shardmill.sources.records import Records
from shardmill.spec.spec import CsvSpec, KiB, Spec
from shardmill.storage import overlapped

_SAMPLES, _SAMPLE_SIZE = 24, 64 * KiB
"""Enough to meet a type that changes along a sorted file, in about as many bytes as the head has."""
_SAMPLE_BYTES_PER_COLUMN = 32
"""So that a sample of a very wide file still holds a whole record."""
_HEAD_CELLS, _SAMPLE_CELLS = 2**21, 2**16
"""A cell for each byte of a usual head and sample. A short row has all its cells, however few its bytes."""
_LEAST_RECORDS = 2
_ABRIDGED_CELLS, _LEAST_ABRIDGED, _SAMPLES_PER_KEPT = 2**12, 100, 6
"""An abridged probe keeps so many cells, or at least so many records, of the head and of some samples."""


@dataclass(frozen=True)
class CsvProbe:
    table: SourceTable
    head_scans: tuple[Scan, ...] = ()
    sample_scans: tuple[Scan, ...] = ()
    """Their starts are guessed."""
    titles: tuple[str, ...] = ()
    footers: tuple[str, ...] = ()
    """The lines that are skipped. A stream's last ones are not known before it is read."""
    remarks: tuple[str, ...] = ()

    def head(self, table: SourceTable, recipe: Recipe) -> Iterator[Records]:
        return _read(self.head_scans, table, recipe)

    def samples(self, table: SourceTable, recipe: Recipe) -> Iterator[Records]:
        return _read(self.sample_scans, table, recipe)

    def abridged(self) -> "CsvProbe | None":
        """Keep the first records and a few samples, unless there are few anyway, or a record is bad."""
        scans = self.head_scans + self.sample_scans
        most = max(_ABRIDGED_CELLS // len(self.table.names), _LEAST_ABRIDGED)
        if not scans or len(scans[0].records) < 4 * most or any(one.records[:, FAULT].any() for one in scans):
            return None
        spread = self.sample_scans[::-_SAMPLES_PER_KEPT][::-1] or scans[-1:]
        later = tuple(_part(scan, max(len(scan.records) - most, 0), len(scan.records)) for scan in spread)
        return replace(self, head_scans=(_part(scans[0], 0, most),), sample_scans=later)

    def notes(self, sampled: Sequence[Records], fields: Sequence[Field], spec: Spec) -> Iterator[str]:
        table, dialect = self.table, self.table.dialect
        yield from (f"skipped the title line {quoted(line, 100)}." for line in self.titles)
        yield from (f"skipped the footer line {quoted(line, 100)}." for line in self.footers)
        yield from self.remarks
        if sampled:
            yield from notes.single_quotes(self.head_scans[:1], table, spec.csv)
            yield from notes.comment_as_header(self.head_scans[:1], table, spec.csv)
            yield from notes.ambiguous_separators(sampled[0], fields, dialect, spec.csv)
            yield from notes.lists_as_fractions(sampled[0], fields, dialect, spec.csv)
            yield from notes.unsplit_lists(sampled, fields)
            yield from notes.total_row(sampled[-1])
        if table.stream and dialect.skip_footer:
            yield f"lines skipped at its end, as csv.skip_footer asks: {dialect.skip_footer:,}."


def _part(scan: Scan, first: int, stop: int) -> Scan:
    """Give a run of a scan's records as a scan."""
    start, above = scan.records[first, [START, LINE]].tolist() if first else (scan.start, 0)
    is_last = stop == len(scan.records)
    end, lines = (scan.stop, scan.lines) if is_last else scan.records[stop, [START, LINE]].tolist()
    records = scan.records[first:stop].copy()
    records[:, LINE] -= above
    return Scan(scan.data, scan.text, scan.cells[first:stop], records, start, end, lines - above)


def _read(scans: Sequence[Scan], table: SourceTable, recipe: Recipe) -> Iterator[Records]:
    if scans:
        yield from map(RecordReader(table, recipe).read, scans)


def probe(
    opened: Opened, spec: Spec, precedent: Precedent, before_growing: Callable[[], object] | None = None
) -> CsvProbe:
    """Settle a file's dialect and sample it. The caller puts the file's name before any `DataError`."""
    head, footer = read_head(opened, stated_dialect(spec), spec.limits.record_size, before_growing)
    content = opened.content
    file, top = content.file, Preamble(head, spec, precedent)
    table = SourceTable(file=file, dialect=top.dialect, names=top.names)
    if not top.names:
        if content.packing and len(content.packing.members) > 1:
            raise DataError("the first of its members holds no record. Choose the others with zip_members.")
        return CsvProbe(table.but(begin=file.bytes, end=file.bytes, head_crc32c=pinned.checksum(file)))
    packing = with_header(content, top.size, spec.csv.skip_footer)
    table = table.but(header=top.header, packing=packing, begin=top.size, first_line=1 + top.lines)
    if not table.stream:
        above, below = google_crc32c.value(head.data[: top.size]), google_crc32c.value(footer)
        table = table.but(end=content.size - len(footer), head_crc32c=above, foot_crc32c=below)
    syntax, first = Syntax.of(top.dialect, len(top.names)), _head_scans(head, top)
    if len(top.names) > 1 and None in (spec.csv.skip_rows, spec.csv.header_rows):
        table = table.but(may_have_second_table=True)
        _check_one_table(first, table)
    samples = _samples(table, _used(head, first, syntax), syntax)
    if scans := first + samples:
        table = table.but(
            dialect=sniff_numbers(scans, spec.csv, top.dialect, precedent.numbers),
            multiline=any((scan.records[scan.records[:, BREAKS] > 0, FAULT] == 0).any() for scan in scans),
            may_have_sequences=_may_have_sequences(head, top.dialect, spec.csv),
        )
    footers = tuple(shown_lines(footer, spec.csv.encoding))
    return CsvProbe(table, first, samples, tuple(top.titles), footers, tuple(top.notes))


def _check_one_table(scans: Sequence[Scan], table: SourceTable) -> None:
    lines = table.first_line - 1
    for scan in scans:
        if found := header_below_gap(scan, table):
            raise second_table_error(lines + found[1])
        lines += scan.lines


def _head_scans(head: Head, top: Preamble) -> tuple[Scan, ...]:
    syntax = Syntax.of(top.dialect, len(top.names))
    return _scans(Scanner(head.data, syntax, final=head.final, start=top.size), syntax, _HEAD_CELLS)


def _may_have_sequences(head: Head, dialect: Dialect, spec: CsvSpec) -> bool:
    """Tell whether the spec and the head leave that open, so that only the rest of the file can show it."""
    if spec.escape_sequences is not None or spec.escape not in (None, "\\"):
        return False
    signs = Backslashes(head.data, dialect)
    return not (signs.sequences or head.final) if dialect.escape_sequences else not signs.foreign


def _most_records(syntax: Syntax, cells: int) -> int:
    return max(cells // syntax.width, _LEAST_RECORDS)


def _scans(scanner: Scanner, syntax: Syntax, cells: int) -> tuple[Scan, ...]:
    """Scan until the bytes end, or the records have this many cells."""
    scans, left = [], _most_records(syntax, cells)
    while left and (scan := scanner.next(most=min(left, syntax.records_per_scan))).stop > scan.start:
        scans.append(scan)
        left -= len(scan.records)
    return tuple(scans)


def _used(head: Head, scans: tuple[Scan, ...], syntax: Syntax) -> Head:
    """Cut the head off where its scans reached their limit. Samples stand in for the rest."""
    full = sum(len(scan.records) for scan in scans) == _most_records(syntax, _HEAD_CELLS)
    return head.first(scans[-1].stop) if full else head


def _samples(table: SourceTable, head: Head, syntax: Syntax) -> tuple[Scan, ...]:
    if head.final or table.stream:
        return ()
    size, first = max(_SAMPLE_SIZE, _SAMPLE_BYTES_PER_COLUMN * len(table.names)), len(head.data)
    last = max(table.end - size, first)
    origins = np.unique(np.linspace(first, last, min(_SAMPLES, 2 + (last - first) // size), dtype=np.int64))

    content = Content.of(table)

    def sample(origin: int) -> tuple[Scan, ...]:
        data, final = (
            content.read(origin, min(origin + size, table.end)),
            origin + size >= table.end,
        )
        start = guess_start(data, len(data) - 1, syntax, multiline=True, final=final)
        return _scans(Scanner(data, syntax, final=final, start=start), syntax, _SAMPLE_CELLS) if start else ()

    found = overlapped(sample, origins.tolist(), content.parallel_requests)
    return tuple(scan for scans in found for scan in scans)
