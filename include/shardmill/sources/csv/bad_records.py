"""Explains why a CSV record is malformed, and proposes the settings that mend the records around it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardmill.candidates import Candidate, Settings, propose
from shardmill.format.cuts import SourceTable
from shardmill.format.sources import Dialect
from shardmill.messages import settings
from shardmill.rows.slices import length_of
from shardmill.sources.csv.detect.syntax import mostly_well_quoted
from shardmill.sources.csv.scanner import (
    BREAKS,
    END,
    FAULT,
    LINE,
    START,
    TEXT_AFTER_QUOTE,
    TOO_FEW_CELLS,
    TOO_MANY_CELLS,
    UNCLOSED_QUOTE,
    WIDTH,
    Scan,
    Scanner,
    Syntax,
)
from shardmill.sources.encodings import advice_on_lines
from shardmill.sources.packing.streams import scanned_encoding
from shardmill.sources.records import Explanation
from shardmill.spec.spec import KiB

# Faults beyond the scanner's.
UNDECODABLE, REPEATED_HEADER, UNNAMED_VALUE = range(TOO_MANY_CELLS + 1, TOO_MANY_CELLS + 4)
_LONE_CR = re.compile(rb"\r[^\n]")
_RECORDS_BEFORE, _MOST_RECORDS, _BYTES_AFTER = 50, 500, 64 * KiB
_RECORDS_PER_OTHER_FAULT = 20
"""A setting works if it mends the record, and leaves fewer than one in so many bad for other reasons."""
_LONGEST_FOOTER = 10
_OPEN_NULL = (
    "Cloud SQL writes NULL as \"N, with a quote that is never closed. Export with IFNULL(column, '')."
)


@dataclass(frozen=True)
class CsvOrigin:
    """Where scanned records stand in their file, and what is wrong with the bad ones."""

    scan: Scan
    table: SourceTable

    @property
    def size(self) -> int:
        return self.scan.stop - self.scan.start

    @property
    def line_count(self) -> int:
        return self.scan.lines

    @property
    def multiline_count(self) -> int:
        return 0 if self.scan.is_one_record_a_line else int(np.count_nonzero(self.scan.records[:, BREAKS]))

    def offsets(self) -> NDArray[np.int64]:
        return self.scan.records[:, START] - self.scan.start

    def place(self, record: int) -> tuple[int, int]:
        start, line = self.scan.records[record, [START, LINE]].tolist()
        return start - self.scan.start, line

    def text(self, record: int) -> str:
        return shown(self.scan.raw(record), self.table)

    def explain(self, record: int, fault: int) -> Explanation:
        cause = {
            TEXT_AFTER_QUOTE: "text after a closing quote",
            UNCLOSED_QUOTE: "a quote that is never closed",
            TOO_FEW_CELLS: "too few cells",
            TOO_MANY_CELLS: "too many cells",
            UNDECODABLE: f"bytes that are not {self.table.dialect.encoding}",
            REPEATED_HEADER: "a repeat of the header",
            UNNAMED_VALUE: "a value in a column that has no name and was empty so far",
        }[fault]
        (cells, breaks), width = self.scan.records[record, [WIDTH, BREAKS]], len(self.table.names)
        detail = f" ({cells:,}, not {width:,})" if fault in (TOO_FEW_CELLS, TOO_MANY_CELLS) else ""
        return Explanation(
            cause, cause + detail + (f", in a record of {breaks + 1:,} lines" if breaks else "")
        )

    def advice(self, record: int, fault: int) -> str:
        table, scan = self.table, self.scan
        start, end = scan.records[record, [START, END]].tolist()
        if fault == UNDECODABLE:
            return advice_on_lines(scan.data[start : scan.stop])
        if fault == REPEATED_HEADER:
            return "Upload joined files one by one."
        if fault == UNNAMED_VALUE:
            names = [
                table.names[place] for place in table.blank_columns if length_of(scan.cells[record, place])
            ]
            return f"To keep it, set {settings({f'columns.{name}.type': 'string' for name in names})}."
        if re.search(_open_null(table.dialect), scan.raw(record)) and fault != TOO_FEW_CELLS:
            return _OPEN_NULL
        first = int(scan.records[max(record - _RECORDS_BEFORE, 0), START])
        near = Neighbourhood(table, scan.data, first, start, end)
        lone_cr = any(_LONE_CR.match(scan.data, at) for at in (max(start - 1, 0), end)) and b"\n" in scan.data
        cause = "A lone carriage return (CR) splits its line. " if lone_cr else ""
        if mended := near.propose(near.other_syntaxes(lone_cr=lone_cr)):
            return cause + mended
        footer = near.footer() if fault == TOO_FEW_CELLS else ""
        return cause + (f"{footer} {near.propose(near.other_rules(fault))}".strip() or _by_hand(fault))

    def warning(self) -> str:
        """Write a note if cells hold what a database writes for a tab, a line break or a backslash."""
        dialect, scan = self.table.dialect, self.scan
        is_open = self.table.may_have_sequences and not dialect.escape_sequences
        if not is_open or scan.data.find(b"\\", scan.start, scan.stop) < 0:
            return ""
        data = np.frombuffer(scan.data, np.uint8)[scan.start : scan.stop]
        following = data[np.flatnonzero(data[:-1] == ord("\\")) + 1]
        if not np.isin(following, list(b"tnr\r\n" if dialect.escape else b"tnr\\")).any():
            return ""
        candidate = Candidate("If a database escaped the text", {"csv.escape_sequences": True})
        proposed = if_no_worse(candidate, scan, dialect)
        return proposed and f"backslash sequences such as \\t, \\n or \\\\ are kept as they are. {proposed}"


def shown(raw: bytes, table: SourceTable) -> str:
    """Decode a source's bytes for a message. Any that are not text are written as `\\xNN`."""
    return raw.decode(scanned_encoding(table.dialect.encoding), "backslashreplace")


def _open_null(dialect: Dialect) -> bytes:
    delimiter = re.escape(dialect.delimiter.encode())
    return rb'(^|%s)"N(%s|[\r\n]|$)' % (delimiter, delimiter)


def _by_hand(fault: int) -> str:
    if fault == UNCLOSED_QUOTE:
        return "Check that the file is whole."
    return "Quote the cells that hold the delimiter." if fault == TOO_MANY_CELLS else "Fix it in the file."


class Neighbourhood:
    """Some records around a bad one, on which other settings can be tried."""

    def __init__(self, table: SourceTable, data: bytes, first: int, start: int, end: int) -> None:
        """The records begin at `first` in `data`, and the bad one lies between `start` and `end`."""
        self._table, self._dialect = table, table.dialect
        stop = min(end, start + _BYTES_AFTER) + _BYTES_AFTER
        self._data, self._start, self._to_the_end = data[first:stop], start - first, stop >= len(data)
        self._raw = self._data[max(self._start - 2, 0) : end - first]

    def other_syntaxes(self, *, lone_cr: bool = False) -> Iterator[Candidate]:
        """Give the ways of quoting and escaping of which the record shows a sign."""
        dialect = self._dialect
        if lone_cr:
            yield Candidate("If that is part of a cell", {"csv.cr_ends_line": False})
        if b"\\" in self._raw and not dialect.escape_sequences:
            if not dialect.escape and dialect.quote and f"\\{dialect.quote}".encode() in self._raw:
                yield Candidate("If a backslash escapes a quote", {"csv.escape": "\\"})
            else:
                yield Candidate(
                    "If a database escaped its text with backslashes", {"csv.escape_sequences": True}
                )
        if b"'" in self._raw and dialect.quote != "'":
            yield Candidate("If cells are in single quotes", {"csv.quote": "'"})
        if dialect.quote and dialect.quote.encode() in self._raw and not self._quotes_are_meant():
            yield Candidate("If quotes are plain text here", {"csv.quote": ""})

    def other_rules(self, fault: int) -> Iterator[Candidate]:
        if self._data.startswith(b"#", self._start) and not self._dialect.comment:
            yield Candidate("If lines that start with # are comments", {"csv.comment": "#"})
        elif fault == TOO_FEW_CELLS:
            yield Candidate("If its last cells are just missing", {"csv.pad_short_rows": True})

    def propose(self, candidates: Iterator[Candidate]) -> str:
        return propose(candidates, self._works)

    def footer(self) -> str:
        """Propose to skip the last lines, if the record is among them and all those are bad."""
        records = self._scan(self._dialect).records
        lines = sum(bool(line.strip()) for line in self._data[self._start :].splitlines())
        all_bad = records[records[:, START] >= self._start, FAULT].all()
        if not (self._to_the_end and all_bad and lines <= _LONGEST_FOOTER and self._start):
            return ""
        return f"If the file ends with a footer, set csv.skip_footer: {self._dialect.skip_footer + lines}."

    def _works(self, changes: Settings) -> bool:
        dialect = _changed(self._dialect, changes)
        records = self._scan(dialect).records
        bad = records[records[:, FAULT] != 0]
        if self._to_the_end and len(bad) and bad[-1, END] == len(self._data) and bad[-1, START] > self._start:
            bad = bad[:-1]  # the bytes at hand may end inside a line
        own = (bad[:, START] <= self._start) & (bad[:, END] >= self._start)
        reached = len(records) and (records[-1, END] >= self._start or dialect.comment)
        return bool(reached and not own.any() and len(bad) * _RECORDS_PER_OTHER_FAULT < len(records))

    def _quotes_are_meant(self) -> bool:
        """Tell whether the header has quotes, or most records with any are sound."""
        mostly_sound = mostly_well_quoted(self._scan(self._dialect))
        return mostly_sound or self._table.header.startswith(self._dialect.quote)

    def _scan(self, dialect: Dialect) -> Scan:
        syntax = Syntax.of(dialect, len(self._table.names))
        return Scanner(self._data, syntax, final=self._to_the_end).next(
            most=max(min(_MOST_RECORDS, syntax.records_per_scan), 2 * _RECORDS_BEFORE)
        )


def if_no_worse(candidate: Candidate, scan: Scan, dialect: Dialect) -> str:
    """Propose a candidate, unless it finds more bad records in the bytes of a scan."""

    def is_no_worse(changes: Settings) -> bool:
        syntax = Syntax.of(_changed(dialect, changes), scan.cells.shape[1])
        other = Scanner(scan.data[scan.start : scan.stop], syntax, final=True).next()
        return bool(np.count_nonzero(other.records[:, FAULT]) <= np.count_nonzero(scan.records[:, FAULT]))

    return propose([candidate], is_no_worse)


def _changed(dialect: Dialect, changes: Settings) -> Dialect:
    return dialect.but(**{key.removeprefix("csv."): value for key, value in changes.items()})
