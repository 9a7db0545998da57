"""Finding another table's header among the rows, wherever in the file it is."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from shardmill.format.cuts import SourceTable
from shardmill.format.sources import Dialect
from shardmill.rows.rows import text_at
from shardmill.rows.slices import length_of
from shardmill.sources import kinds
from shardmill.sources.csv.detect.head import Head
from shardmill.sources.csv.detect.header import FirstRecords
from shardmill.sources.csv.detect.number_style import cell_kinds
from shardmill.sources.csv.scanner import BREAKS, END, FAULT, LINE, START, Scan
from shardmill.sources.packing.streams import scanned_encoding
from shardmill.spec.spec import KiB

_MOST_GAPS, _BYTES_BELOW = 4, 64 * KiB
"""A gap is weighed in Python, so only so many of one scan are, each with this much of what follows."""


def header_below_gap(scan: Scan, table: SourceTable) -> tuple[int, int] | None:
    """Find another header below blank lines of this scan. Gives the scan's bytes and lines before it."""
    for start, line in _below_gaps(scan, table)[:_MOST_GAPS]:
        data = scan.data[start : start + _BYTES_BELOW]
        below = FirstRecords(Head(data, len(data) < _BYTES_BELOW), table.dialect, len(table.names))
        if found := below.other_header(_header_cells(table)):
            return start - scan.start + found[0], line + found[1]
    return None


def reordered_header(scan: Scan, table: SourceTable, faults: NDArray[np.int64]) -> tuple[int, int] | None:
    """Find a bad row that has the header's names in another order, as where files were joined."""
    bad = np.flatnonzero(faults)
    if not len(bad) or not (names := _header_cells(table)):
        return None
    as_long = length_of(scan.cells[bad]).sum(axis=1) == sum(map(len, names))
    for record in bad[as_long & (scan.records[bad, FAULT] == 0)].tolist():
        cells = [text_at(scan.text, cell) for cell in scan.cells[record].tolist()]
        if cells != names and sorted(cells) == sorted(names):
            return int(scan.records[record, START]) - scan.start, int(scan.records[record, LINE])
    return None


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
    places = np.flatnonzero((blank_above | np.append(False, empty)) & ~np.append(empty, False))

    def has_values(some: NDArray[np.intp], past_the_end: bool) -> NDArray[np.bool_]:
        found, inside = np.full(len(some), past_the_end), some < len(records)
        seen = cell_kinds(replace(scan, cells=scan.cells[some[inside]]), table.dialect)
        found[inside] = (seen & kinds.TYPED).any(axis=1)
        return found

    places = places[~has_values(places, past_the_end=False)]
    places = places[has_values(places + 1, past_the_end=True) | has_values(places + 2, past_the_end=True)]
    return list(zip(starts[places].tolist(), lines[places].tolist(), strict=True))


def _header_cells(table: SourceTable) -> list[bytes]:
    return list(_cells_of(table.header, table.dialect, len(table.names)))


@lru_cache(maxsize=8)  # every scan that has a bad or dropped row asks
def _cells_of(header: str, dialect: Dialect, width: int) -> tuple[bytes, ...]:
    head = Head(header.encode(scanned_encoding(dialect.encoding)), True)
    scan = head.scan(dialect.but(pad_short_rows=True), width, most=1)
    return tuple(text_at(scan.text, cell).strip() for cell in scan.cells.ravel().tolist())
