"""Works out a source's delimiter and quoting from samples.

Candidates are tried with the scanner that will convert the file, and compared with one another. A
library's sniffer gives one answer and cannot say that a second is just as plausible.
"""

import re

import numpy as np

from shardmill.candidates import AmbiguityError, Candidate
from shardmill.format.sources import Dialect
from shardmill.messages import quoted
from shardmill.sources.csv.detect.escapes import Backslashes
from shardmill.sources.csv.detect.head import Head, cells_of
from shardmill.sources.csv.detect.rare_delimiters import certain_delimiter
from shardmill.sources.csv.scanner import BREAKS, FAULT, QUOTES, WIDTH, Scan
from shardmill.spec.parsing import CsvSpec
from shardmill.spec.spec import KiB

DELIMITERS = ",;\t|"
_SHORT_HEAD, _ENOUGH_RECORDS = 128 * KiB, 20
"""Each delimiter takes several scans, so they read only this much, if that holds enough records."""
_NEARLY_AS_GOOD = 0.8
"""A delimiter that splits this share of the records that the best one does is still a candidate."""
_PAST_TITLES = 50
"""A record of the usual width is among so many."""
_MOST_MISQUOTED = 0.25
"""Quotes are taken for quoting while fewer than this share of the records that have any are bad."""


def usual_width(scan: Scan) -> tuple[int, int]:
    """Find the commonest number of cells above one, and how many sound records have it."""
    counts = np.bincount(scan.records[scan.records[:, FAULT] == 0, WIDTH], minlength=2)
    counts[1] = 0
    width = len(counts) - 1 - int(np.argmax(counts[::-1]))
    return width, int(counts[width])


def sniff_syntax(head: Head, spec: CsvSpec, dialect: Dialect, known: Dialect | None) -> tuple[Dialect, str]:
    """Settle a dialect's delimiter and quoting. `known`, that of other files, only breaks a tie.

    Also gives a note if that decided what the backslashes mean.
    """
    if spec.delimiter is None:
        dialect = _delimiter(head, spec, dialect, known)
    known = known if known and known.delimiter == dialect.delimiter else None
    own = _sequences(head, spec, _quoting(head, spec, dialect))
    dialect, note = _with_known_escapes(head, spec, own, known) if known else (own, "")
    if spec.quote is None and known and not known.quote and _may_have_no_quoting(head, dialect):
        return dialect.but(quote=""), note
    decodes = own.escape_sequences or bool(note and dialect.escape_sequences)
    if spec.quote is None and not decodes and _quotes_join_rows(head, dialect):
        raise AmbiguityError(
            "some of its quotes open on one line and close on another. They could be",
            Candidate("plain text, so that each line is a row", {"csv.quote": ""}),
            Candidate("around cells that span lines", {"csv.quote": dialect.quote}),
        )
    return dialect, note


def _delimiter(head: Head, spec: CsvSpec, dialect: Dialect, known: Dialect | None) -> Dialect:
    short = head.first(_SHORT_HEAD)
    head = short if len(short.scan(dialect, most=_ENOUGH_RECORDS).records) == _ENOUGH_RECORDS else head
    present = [d for d in DELIMITERS if d.encode() in head.data and d not in (spec.quote, spec.comment)]
    present += [known.delimiter] if known and known.delimiter not in tuple(DELIMITERS) else []
    candidates = [_quoting(head, spec, dialect.but(delimiter=delimiter)) for delimiter in present]
    scans = [head.scan(candidate) for candidate in candidates]
    most = max((usual_width(scan)[1] for scan in scans), default=0)
    best = [candidate for candidate, scan in zip(candidates, scans, strict=True) if _contends(scan, most)]
    if len(best) > 1:
        best = [candidate for candidate in best if _leaves_clean_cells(head, candidate)] or best
        best = [candidate for candidate in best if known and candidate.delimiter == known.delimiter] or best
    usual = dialect.but(delimiter=best[0].delimiter) if best else dialect
    if rare := certain_delimiter(head, best[0] if best else dialect):
        return dialect.but(delimiter=rare)
    if len(best) > 1:
        delimiters = (Candidate(quoted(one.delimiter), {"csv.delimiter": one.delimiter}) for one in best)
        raise AmbiguityError("its delimiter could be", *delimiters)
    return usual


def _contends(scan: Scan, most: int) -> bool:
    """Tell whether a delimiter splits about as many records alike as the best one does.

    A few bad rows must not decide between two delimiters that both split the first record.
    """
    width, count = usual_width(scan)
    return count > 0 and (
        count == most or (count >= _NEARLY_AS_GOOD * most and scan.records[0, WIDTH] == width)
    )


def _leaves_clean_cells(head: Head, dialect: Dialect) -> bool:
    """Tell whether the first full record has no other delimiter, except in numbers."""
    scan = head.scan(dialect, usual_width(head.scan(dialect))[0], most=_PAST_TITLES)
    sound = np.flatnonzero(scan.records[:, FAULT] == 0)
    other = re.compile(rb"[;\t|]|(?<!\d),(?! )|,(?![\d ])")
    return not (len(sound) and any(map(other.search, cells_of(scan, sound[0]))))


def _quoting(head: Head, spec: CsvSpec, dialect: Dialect) -> Dialect:
    """Take the standard quoting, unless another makes fewer bad records."""
    if not dialect.quote:
        return dialect
    candidates = [dialect]
    # A search for one byte is twenty times as fast as one for two.
    if spec.escape is None and b"\\" in head.data and f"\\{dialect.quote}".encode() in head.data:
        candidates.append(dialect.but(escape="\\"))
    plain, has_quotes = dialect.but(quote=""), dialect.quote.encode() in head.data
    if spec.quote is None and dialect.delimiter == "\t" and has_quotes:  # noqa: SIM102
        # Only tab-separated files are commonly written with no quoting at all.
        if not _bad_records(head, plain) and not mostly_well_quoted(head.scan(dialect)):
            candidates.append(plain)
    return min(candidates, key=lambda candidate: _bad_records(head, candidate)) if candidates[1:] else dialect


def _sequences(head: Head, spec: CsvSpec, dialect: Dialect) -> Dialect:
    """Decode a database's escapes where the backslashes show one, or where that mends records."""
    if not spec.escape_sequences and not (_may_decode(spec) and b"\\" in head.data):
        return dialect
    escaped, tabs = dialect.but(escape="\\", escape_sequences=True), dialect.delimiter == "\t"
    signs, encloses = Backslashes(head.data, dialect), tabs and _quotes_most_records(head, escaped)
    if spec.quote is None and tabs and not (encloses or (signs.quotes and dialect.escape)):
        escaped = escaped.but(quote="")  # Postgres and MySQL write quotes as plain text
    if spec.escape_sequences:
        return escaped
    if signs.show_a_database(dialect, encloses=encloses):
        return escaped if _bad_records(head, escaped) <= _bad_records(head, dialect) else dialect
    mends = signs.sequences and not signs.foreign and _uneven(head, escaped) < _uneven(head, dialect)
    return escaped if mends and not _bad_records(head, escaped) else dialect


def _may_decode(spec: CsvSpec) -> bool:
    return spec.escape_sequences is not False and spec.escape in (None, "\\")


def _with_known_escapes(head: Head, spec: CsvSpec, own: Dialect, known: Dialect) -> tuple[Dialect, str]:
    """Take the escapes of other files, if their writer could have written every backslash and quote here."""
    if own.escape_sequences or known.escape != "\\" or spec.escape not in (None, "\\"):
        return own, ""
    signs, alike = Backslashes(head.data, own), own.but(escape="\\")
    if signs.foreign or signs.has_doubled_quotes() or (signs.controls and not known.escape_sequences):
        return own, ""
    alike = alike.but(escape_sequences=known.escape_sequences and _may_decode(spec))
    if not signs.sequences or alike == own:
        return alike, ""
    if _bad_records(head, alike) > _bad_records(head, own):
        return own, ""
    off = "csv.escape_sequences: false" if own.escape else "csv.escape: none"
    return alike, f"its backslashes are read as escapes, as in the other files. To keep them, set {off}."


def _may_have_no_quoting(head: Head, dialect: Dialect) -> bool:
    """Tell whether the lines are whole rows with quotes as text, and no quote is plainly around a cell."""
    records = head.scan(dialect).records
    enclosing = np.count_nonzero(
        (records[:, QUOTES] > 0) & (records[:, FAULT] == 0) & (records[:, BREAKS] == 0)
    )
    if 2 * enclosing >= len(records) or Backslashes(head.data, dialect).has_doubled_quotes():
        return False
    return (head.final or bool(records[:, QUOTES].any())) and not _bad_records(head, dialect.but(quote=""))


def _uneven(head: Head, dialect: Dialect) -> int:
    """Count the records that are bad or have an unusual width, titles included."""
    scan = head.scan(dialect, most=len(head.data))
    return int(
        np.count_nonzero((scan.records[:, FAULT] != 0) | (scan.records[:, WIDTH] != usual_width(scan)[0]))
    )


def _quotes_most_records(head: Head, dialect: Dialect) -> bool:
    records = head.scan(dialect).records
    return bool(2 * np.count_nonzero((records[:, QUOTES] > 0) & (records[:, FAULT] == 0)) > len(records))


def _quotes_join_rows(head: Head, dialect: Dialect) -> bool:
    """Tell whether quotes join lines of a tab-separated file that are whole rows without them."""
    if dialect.delimiter != "\t" or not dialect.quote or dialect.quote.encode() not in head.data:
        return False
    return bool(head.scan(dialect).records[:, BREAKS].any()) and not _bad_records(head, dialect.but(quote=""))


def _bad_records(head: Head, dialect: Dialect) -> int:
    """Count the bad records from the first one of the usual width on, so that titles do not count."""
    scan = head.scan(dialect, most=len(head.data))
    usual = scan.records[:, WIDTH] == usual_width(scan)[0]
    past_titles = np.logical_or.accumulate(usual)
    return int(np.count_nonzero((scan.records[:, FAULT] != 0) | (past_titles & ~usual)))


def mostly_well_quoted(scan: Scan) -> bool:
    """Tell whether most of the records that have quotes are sound."""
    faults = scan.records[scan.records[:, QUOTES] > 0, FAULT]
    return bool(np.count_nonzero(faults) < _MOST_MISQUOTED * len(faults))
