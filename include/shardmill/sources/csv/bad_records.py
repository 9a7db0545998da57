"""Explains why a CSV record is malformed, and proposes the settings that mend the records around it."""

import re
from collections.abc import Iterator

import numpy as np

from shardmill.candidates import Candidate, Settings, propose
from shardmill.format.cuts import SourceTable
from shardmill.format.sources import Dialect
from shardmill.sources.csv.detect.syntax import mostly_well_quoted
from shardmill.sources.csv.scanner import (
    BREAKS,
    END,
    FAULT,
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
from shardmill.sources.encoding_advice import advice_on_lines
from shardmill.sources.records import Explanation
from shardmill.spec.spec import KiB

# Faults beyond the scanner's.
UNDECODABLE, REPEATED_HEADER = TOO_MANY_CELLS + 1, TOO_MANY_CELLS + 2
_LONE_CR = re.compile(rb"\r[^\n]")
_RECORDS_BEFORE, _MOST_RECORDS, _BYTES_AFTER = 50, 500, 64 * KiB
_RECORDS_PER_OTHER_FAULT = 20
"""A setting works if it mends the record, and leaves fewer than one in so many bad for other reasons."""
_LONGEST_FOOTER = 10


def explain(table: SourceTable, scan: Scan, record: int, fault: int) -> Explanation:
    cause = {
        TEXT_AFTER_QUOTE: "text after a closing quote",
        UNCLOSED_QUOTE: "a quote that is never closed",
        TOO_FEW_CELLS: "too few cells",
        TOO_MANY_CELLS: "too many cells",
        UNDECODABLE: f"bytes that are not {table.dialect.encoding}",
        REPEATED_HEADER: "a repeat of the header",
    }[fault]
    cells, breaks = scan.records[record, [WIDTH, BREAKS]]
    detail = f" ({cells:,}, not {len(table.names):,})" if fault in (TOO_FEW_CELLS, TOO_MANY_CELLS) else ""
    return Explanation(cause, cause + detail + (f", in a record of {breaks + 1:,} lines" if breaks else ""))


def touches_lone_cr(scan: Scan, record: int) -> bool:
    """Tell whether a carriage return with no line feed starts or ends a record, among lines that have one."""
    start, end = scan.records[record, [START, END]].tolist()
    edges = (_LONE_CR.match(scan.data, at) for at in (max(start - 1, 0), end))
    return any(edges) and b"\n" in scan.data


def advice(table: SourceTable, scan: Scan, record: int, fault: int) -> str:
    """Say what to do about a record that has this fault."""
    if fault == UNDECODABLE:
        return advice_on_lines(scan.data[scan.records[record, START] : scan.stop])
    if fault == REPEATED_HEADER:
        return "Upload joined files one by one."
    first = int(scan.records[max(record - _RECORDS_BEFORE, 0), START])
    start, end = scan.records[record, [START, END]].tolist()
    near = Neighbourhood(table, scan.data, first, start, end)
    raw, lone_cr = scan.raw(record), touches_lone_cr(scan, record)
    if re.search(_open_null(table.dialect), raw) and fault != TOO_FEW_CELLS:
        return (
            "Cloud SQL writes NULL as \"N, with a quote that is never closed. Export with IFNULL(column, '')."
        )
    cause = "A lone carriage return (CR) splits its line. " if lone_cr else ""
    if mended := near.propose(near.other_syntaxes(lone_cr=lone_cr)):
        return cause + mended
    footer = near.footer() if fault == TOO_FEW_CELLS else ""
    return cause + (f"{footer} {near.propose(near.other_rules(fault))}".strip() or _by_hand(fault))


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


def kept_sequences(table: SourceTable, scan: Scan) -> str:
    """Write a note if cells hold what a database writes for a tab, a line break or a backslash."""
    if table.dialect.escape_sequences or scan.data.find(b"\\", scan.start, scan.stop) < 0:
        return ""
    data = np.frombuffer(scan.data, np.uint8)[scan.start : scan.stop]
    following = data[np.flatnonzero(data[:-1] == ord("\\")) + 1]
    if not np.isin(following, list(b"tnr\r\n" if table.dialect.escape else b"tnr\\")).any():
        return ""
    candidate = Candidate("If a database escaped the text", {"csv.escape_sequences": True})
    proposed = if_no_worse(candidate, scan, table.dialect)
    return proposed and f"backslash sequences such as \\t, \\n or \\\\ are kept as they are. {proposed}"


def if_no_worse(candidate: Candidate, scan: Scan, dialect: Dialect) -> str:
    """Propose a candidate, unless it finds more bad records in the bytes of a scan."""

    def is_no_worse(changes: Settings) -> bool:
        syntax = Syntax.of(_changed(dialect, changes), scan.cells.shape[1])
        other = Scanner(scan.data[scan.start : scan.stop], syntax, final=True).next()
        return bool(np.count_nonzero(other.records[:, FAULT]) <= np.count_nonzero(scan.records[:, FAULT]))

    return propose([candidate], is_no_worse)


def _changed(dialect: Dialect, changes: Settings) -> Dialect:
    return dialect.but(**{key.removeprefix("csv."): value for key, value in changes.items()})
