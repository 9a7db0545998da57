"""Finds out how a source is read and where its records lie, and takes samples of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardmill.errors import DataError
from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Field, Recipe
from shardmill.format.sources import Dialect
from shardmill.messages import quoted
from shardmill.sources import byte_ranges
from shardmill.sources.base import ProbeContext
from shardmill.sources.csv import notes
from shardmill.sources.csv.detect.escapes import Backslashes
from shardmill.sources.csv.detect.head import Head, read_head
from shardmill.sources.csv.detect.number_style import plain_numbers, sniff_numbers
from shardmill.sources.csv.detect.preamble import Preamble, second_table_error, shown_lines, stated_dialect
from shardmill.sources.csv.later_headers import check_no_total, header_below_gap
from shardmill.sources.csv.precedents import precedent_for
from shardmill.sources.csv.reader import RecordReader
from shardmill.sources.csv.record_starts import guess_start
from shardmill.sources.csv.scanner import BREAKS, FAULT, Scan, Scanner, Syntax
from shardmill.sources.opening import Content, Opened, with_header
from shardmill.sources.records import Records
from shardmill.spec.parsing import CsvSpec
from shardmill.spec.spec import KiB, Spec
from shardmill.storage import overlapped

_SAMPLES, _SAMPLE_SIZE = 24, 64 * KiB
"""Enough to meet a type that changes along a sorted file, in about as many bytes as the head has."""
_SAMPLE_BYTES_PER_COLUMN = 32
"""So that a sample of a very wide file still holds a whole record."""
_HEAD_CELLS, _SAMPLE_CELLS = 2**21, 2**16
"""A cell for each byte of a usual head and sample. A short row has all its cells, however few its bytes."""
_LEAST_RECORDS = 2
_BRIEF_CELLS, _SAMPLES_PER_BRIEF = 2**13, 6
"""A brief probe has so many cells of the head, and one in so many samples."""


Scans = tuple[Scan, ...]


@dataclass
class CsvProbe:
    table: SourceTable
    head_scans: Scans = ()
    sample_scans: Scans = ()
    """Their starts are guessed."""
    titles: tuple[str, ...] = ()
    footers: tuple[str, ...] = ()
    """The lines that are skipped. A stream's last ones are not known before it is read."""
    remarks: tuple[str, ...] = ()
    is_brief: bool = False

    def read(self, table: SourceTable, recipe: Recipe) -> tuple[list[Records], list[Records]]:
        read = RecordReader(table, recipe).read
        return list(map(read, self.head_scans)), list(map(read, self.sample_scans))

    def check(self, sampled: Sequence[Records], spec: Spec) -> None:
        if "skip_footer" not in spec.csv.model_fields_set:
            check_no_total(sampled)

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
        if table.stream and dialect.skip_footer:
            yield f"lines skipped at its end, as csv.skip_footer asks: {dialect.skip_footer:,}."


def probe(opened: Opened, context: ProbeContext) -> CsvProbe:
    """Settle a file's dialect and sample it. The caller puts the file's name before any `DataError`.

    A `brief` probe scans only its few records, if the bytes show that no others could change the dialect.
    """
    content, spec, precedent = opened.content, context.spec, precedent_for(context)
    head, footer = read_head(opened, stated_dialect(spec), spec.limits.record_size, context.before_growing)
    file, top = content.file, Preamble(head, spec, precedent)
    table = SourceTable(file=file, dialect=top.dialect, names=top.names, blank_columns=top.blank_columns)
    if not top.names:
        if content.packing and len(content.packing.members) > 1:
            raise DataError("the first of its members holds no record. Choose the others with zip_members.")
        return CsvProbe(byte_ranges.without_records(table))
    packing = with_header(content, top.size, spec.csv.skip_footer)
    table = table.but(header=top.header, packing=packing, first_line=1 + top.lines)
    table = byte_ranges.between(table, head.data[: top.size], footer)
    if len(top.names) > 1 and None in (spec.csv.skip_rows, spec.csv.header_rows):
        table = table.but(may_have_second_table=True)
    text = _Text(table, head)
    few = text.few_scans() if context.brief else None
    # Another delimiter means another program or locale, of whose numbers nothing is known.
    known = precedent.numbers
    known = known if known and known.delimiter == top.dialect.delimiter else None
    plain = few and plain_numbers(text.pieces(), spec.csv, top.dialect, known)
    first, samples = few if few and plain else text.all_scans()
    if table.may_have_second_table:
        _check_one_table(first, table)
    if scans := first + samples:
        table = table.but(
            dialect=plain or sniff_numbers(scans, spec.csv, top.dialect, known),
            multiline=any((scan.records[scan.records[:, BREAKS] > 0, FAULT] == 0).any() for scan in scans),
            may_have_sequences=_may_have_sequences(head, top.dialect, spec.csv),
        )
    footers = tuple(shown_lines(footer, spec.csv.encoding))
    return CsvProbe(
        table, *(few or (first, samples)), tuple(top.titles), footers, tuple(top.notes), bool(few)
    )


def _check_one_table(scans: Sequence[Scan], table: SourceTable) -> None:
    lines = table.first_line - 1
    for scan in scans:
        if found := header_below_gap(scan, table):
            raise second_table_error(lines + found[1])
        lines += scan.lines


def _may_have_sequences(head: Head, dialect: Dialect, spec: CsvSpec) -> bool:
    """Tell whether the spec and the head leave that open, so that only the rest of the file can show it."""
    if spec.escape_sequences is not None or spec.escape not in (None, "\\"):
        return False
    signs = Backslashes(head.data, dialect)
    return not (signs.sequences or head.final) if dialect.escape_sequences else not signs.foreign


class _Text:
    """The bytes that are sampled: a source's head, and pieces from all over the rest."""

    def __init__(self, table: SourceTable, head: Head) -> None:
        self._table, self._head, self._syntax = table, head, Syntax.of(table.dialect, len(table.names))
        self._size = max(_SAMPLE_SIZE, _SAMPLE_BYTES_PER_COLUMN * len(table.names))
        self._samples: dict[int, list[Head]] = {}

    def pieces(self) -> list[tuple[bytes, int]]:
        """Give all the bytes, in pieces that each come with the offset of their first row."""
        return [(self._head.data, self._table.begin), *((one.data, 0) for one in self._after(self._head))]

    def all_scans(self) -> tuple[Scans, Scans]:
        """Scan the head and the samples. Where the head has too many cells, samples stand in for the rest."""
        first = self._scans(self._head, self._table.begin, _HEAD_CELLS)
        is_full = sum(len(scan.records) for scan in first) == self._most_records(_HEAD_CELLS)
        return first, self._guessed(self._after(self._head.first(first[-1].stop) if is_full else self._head))

    def few_scans(self) -> tuple[Scans, Scans] | None:
        """Scan the first records, and some samples up to the last. None if that would save little."""
        head, begin = self._head, self._table.begin
        if len(head.data) < begin + 2 * self._size:
            return None
        spread = self._after(head)[::-_SAMPLES_PER_BRIEF][::-1] or [head.after(len(head.data) - self._size)]
        first = self._scans(head.first(begin + 2 * self._size), begin, _BRIEF_CELLS)
        later = self._guessed(spread)
        return (first, later) if first and later else None

    def _after(self, head: Head) -> list[Head]:
        """Read the samples that follow a head."""
        table, size, first = self._table, self._size, len(head.data)
        if head.final or table.stream:
            return []
        if first not in self._samples:
            last, content = max(table.end - size, first), Content.of(table)
            count = min(_SAMPLES, 2 + (last - first) // size)

            def sample(origin: int) -> Head:
                return Head(content.read(origin, min(origin + size, table.end)), origin + size >= table.end)

            origins = np.unique(np.linspace(first, last, count, dtype=np.int64)).tolist()
            self._samples[first] = list(overlapped(sample, origins, content.parallel_requests))
        return self._samples[first]

    def _guessed(self, samples: Sequence[Head]) -> Scans:
        """Scan samples from where their first records seem to start."""
        scans: Scans = ()
        for one in samples:
            start = guess_start(one.data, len(one.data) - 1, self._syntax, multiline=True, final=one.final)
            scans += self._scans(one, start, _SAMPLE_CELLS) if start else ()
        return scans

    def _scans(self, text: Head, start: int, cells: int) -> Scans:
        """Scan until the bytes end, or the records have this many cells."""
        scanner = Scanner(text.data, self._syntax, final=text.final, start=start)
        scans, left, most = [], self._most_records(cells), self._syntax.records_per_scan
        while left and (scan := scanner.next(most=min(left, most))).stop > scan.start:
            scans.append(scan)
            left -= len(scan.records)
        return tuple(scans)

    def _most_records(self, cells: int) -> int:
        return max(cells // self._syntax.width, _LEAST_RECORDS)
