"""Finds rows that are no data: repeats of the header, the header of a second table, and a total."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.candidates import AmbiguityError, Candidate
from shardmill.format.cuts import SourceTable
from shardmill.format.sources import Dialect
from shardmill.kernels import Bytes, Ints
from shardmill.messages import quoted
from shardmill.rows.rows import text_at
from shardmill.rows.slices import length_of, start_of
from shardmill.sources import kinds
from shardmill.sources.csv.bad_records import REPEATED_HEADER
from shardmill.sources.csv.detect.head import Head, cells_of
from shardmill.sources.csv.detect.header import FirstRecords
from shardmill.sources.csv.detect.number_style import cell_kinds
from shardmill.sources.csv.scanner import BREAKS, END, FAULT, LINE, START, Scan
from shardmill.sources.packing.streams import scanned_encoding
from shardmill.sources.records import Records
from shardmill.sources.text.numbers import LOWER_CASE
from shardmill.spec.spec import KiB

_MOST_GAPS, _BYTES_BELOW = 4, 64 * KiB
"""A gap is weighed in Python, so only so many of one scan are, each with this much of what follows."""
_MOST_SUSPECTS = 20
"""So many rows of one scan are compared with the header in Python."""
_WORDS_IN_A_HEADER = 3
"""A row with fewer words in place of values is likelier to be a bad row than names."""
_TOTAL = re.compile(rb"(grand\s+)?(totals?|sum):?", re.IGNORECASE)


class _Header(NamedTuple):
    """A file's own header, in the forms in which rows are compared with it."""

    rows: list[list[bytes]]
    """The cells of its records as they would be among the rows: also after a byte order mark."""
    names: list[bytes]
    signs: NDArray[np.int64]
    """Each name's length and first byte in lower case, as one number."""
    size: int


def _header_of(table: SourceTable) -> _Header:
    return _scanned_header(table.header, table.dialect, len(table.names))


@lru_cache(maxsize=8)  # every scan asks
def _scanned_header(header: str, dialect: Dialect, width: int) -> _Header:
    data = header.encode(scanned_encoding(dialect.encoding))
    texts = (data, BOM_UTF8 + data) if header and width > 1 else ()
    rows = [row for text in texts for row in Head(text, True).rows(dialect, width) if any(row)]
    names = [cell.strip() for row in rows[:1] for cell in row]
    signs = np.array([len(name) << 8 | name[0] | LOWER_CASE for name in names if name], np.int64)
    return _Header(rows, names, signs, len(data))


def repeats_of_header(scan: Scan, table: SourceTable) -> Iterator[NDArray[np.intp]]:
    """For each record of the header, find the rows that are the same."""
    lengths = length_of(scan.cells[:, 0])
    for header in _header_of(table).rows:
        alike = np.flatnonzero(lengths == len(header[0]))
        for position, name in enumerate(header):
            if not len(alike):
                break
            alike = alike[_equal(scan.text, scan.cells[alike, position], name)]
        yield alike


def _equal(text: Bytes, cells: Ints, name: bytes) -> NDArray[np.int64]:
    """Find the cells that hold exactly this text. The first byte rules out nearly all the others."""
    alike = np.flatnonzero(length_of(cells) == len(name))
    for at, byte in enumerate(name):
        if not len(alike):
            break
        alike = alike[text[start_of(cells[alike]) + at] == byte]
    return alike


def check_no_total(sampled: Sequence[Records]) -> None:
    """Raise if the last row would be kept, has a number, and alone starts with a word such as Total."""
    last = sampled[-1]
    if not len(last.faults) or last.faults[-1] or not (last.kinds[-1] & kinds.NUMBER).any():
        return
    place = int(np.argmax(length_of(last.cells[-1]) > 0))
    label = text_at(last.rows.text, int(last.cells[-1, place]), KiB)
    alike = (len(_equal(some.rows.text, some.cells[:, place], label)) for some in sampled)
    if _TOTAL.fullmatch(label) and sum(alike) == 1 < sum(len(some.faults) for some in sampled):
        raise AmbiguityError(
            f"its last row starts with {quoted(label.decode())}. Delete that row, unless it is",
            Candidate("a footer that every file has", {"csv.skip_footer": 1}),
            Candidate("data", {"csv.skip_footer": 0}),
            topic="its last row",
        )


def header_below_gap(scan: Scan, table: SourceTable) -> tuple[int, int] | None:
    """Find another header below blank lines of this scan. Gives the scan's bytes and lines before it."""
    for start, line in _below_gaps(scan, table)[:_MOST_GAPS]:
        data = scan.data[start : start + _BYTES_BELOW]
        below = FirstRecords(Head(data, len(data) < _BYTES_BELOW), table.dialect, len(table.names))
        if found := below.other_header(_header_of(table).names):
            return start - scan.start + found[0], line + found[1]
    return None


def header_among_rows(scan: Scan, table: SourceTable, records: Records) -> tuple[int, int] | None:
    """Find another header with no gap above it, as where files were joined.

    Its cells all differ. They are the file's own names, or most of them above or below values. Other words
    are one only if several interrupt columns of values.
    """
    names, found, rejected = _header_of(table).names, records.kinds, records.rejected
    if not names or not len(found):
        return None
    suspects = np.flatnonzero(rejected | _may_be_names(scan, table, records))
    suspects = suspects[(scan.records[suspects, FAULT] == 0) & (records.faults[suspects] != REPEATED_HEADER)]
    if not len(suspects):
        return None
    from_cells = [field for field, position in enumerate(records.positions) if 0 <= position < len(names)]
    only_words = suspects[~(found[np.ix_(suspects, from_cells)] & kinds.TYPED).any(axis=1)]
    as_long = suspects[length_of(scan.cells[suspects]).sum(axis=1) == sum(map(len, names))]
    only_word = np.count_nonzero(found & kinds.TEXT, axis=0) == 1
    own = {name.lower() for name in names if name}
    for record in (*as_long[:_MOST_SUSPECTS].tolist(), *only_words[:_MOST_SUSPECTS].tolist()):
        row = cells_of(scan, record)
        cells = [cell.strip().lower() for cell in row if cell]
        if len(set(cells)) < len(cells) or 2 * len(cells) <= len(own):
            continue
        shared, near = len(own.intersection(cells)), found[max(record - 1, 0) : record + 2]
        among_values = (near & kinds.TYPED).any(axis=0) & (found[record] & kinds.TEXT != 0)
        is_header = len(own) > 1 and (shared == len(own) or (2 * shared > len(own) and among_values.any()))
        # The file's first row may be units, and its last one a footer.
        is_inner = (record or records.start > table.begin) and scan.records[record, END] + 2 < len(scan.data)
        if not is_header and is_inner and record in only_words:
            interrupts = np.count_nonzero(among_values & (only_word | rejected[record])) >= _WORDS_IN_A_HEADER
            recurs = record and any(cell and cell in row for cell in cells_of(scan, record - 1))
            is_header = bool(interrupts and not recurs)
        if is_header:
            return int(scan.records[record, START]) - scan.start, int(scan.records[record, LINE])
    return None


def _may_be_names(scan: Scan, table: SourceTable, records: Records) -> NDArray[np.bool_]:
    """Pick the rows that have a word in the first column of values.

    In a table of text, pick those that are as long as the header and start as one of its names does.
    """
    typed = np.flatnonzero((records.kinds[0] | records.kinds[-1]) & kinds.TYPED)
    if len(typed) and 0 <= records.positions[typed[0]] < len(table.names):
        return np.asarray(records.kinds[:, typed[0]] & kinds.TEXT != 0)
    header = _header_of(table)
    alike = np.asarray(scan.records[:, END] - scan.records[:, START] == header.size)
    first = scan.cells[alike, 0]
    initials = scan.text.take(start_of(first), mode="clip") | LOWER_CASE
    alike[alike] = np.isin(length_of(first) << 8 | initials, header.signs)
    return alike


def _below_gaps(scan: Scan, table: SourceTable) -> list[tuple[int, int]]:
    """Give the start and line of what follows each gap, if that could be words above a row with numbers."""
    records = scan.records
    empty = records[:, END] - records[:, START] == len(table.names) - 1
    if scan.is_one_record_a_line and not empty.any():
        return []
    # The scan's end stands for the record that follows it.
    starts, lines = np.append(records[:, START], scan.stop), np.append(records[:, LINE], scan.lines)
    blank_above = lines > np.append(0, records[:, LINE] + records[:, BREAKS] + 1)
    empty &= records[:, FAULT] == 0
    empty[empty] = ~length_of(scan.cells[empty]).any(axis=1)  # a padded row can be as short
    places = np.flatnonzero((blank_above | np.append(False, empty)) & ~np.append(empty, False))

    def has_values(some: NDArray[np.intp], past_the_end: bool) -> NDArray[np.bool_]:
        found, inside = np.full(len(some), past_the_end), some < len(records)
        seen = cell_kinds(replace(scan, cells=scan.cells[some[inside]]), table.dialect)
        found[inside] = (seen & kinds.TYPED).any(axis=1)
        return found

    places = places[~has_values(places, past_the_end=False)]
    places = places[has_values(places + 1, past_the_end=True) | has_values(places + 2, past_the_end=True)]
    return list(zip(starts[places].tolist(), lines[places].tolist(), strict=True))
