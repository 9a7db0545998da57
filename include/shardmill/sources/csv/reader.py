"""Turns scanned records into typed rows, also for text that is in memory, as a server gets it."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Recipe
from shardmill.format.sources import Dialect
from shardmill.kernels import Bytes, IntGrid, as_bytes
from shardmill.rows.slices import length_of, slice_at, start_of
from shardmill.sources.cell_reader import CellReader
from shardmill.sources.csv.bad_records import REPEATED_HEADER, UNDECODABLE, UNNAMED_VALUE, CsvOrigin
from shardmill.sources.csv.detect.head import Head
from shardmill.sources.csv.detect.header import unique_names
from shardmill.sources.csv.later_headers import repeats_of_header
from shardmill.sources.csv.scanner import FAULT, START, WIDTH, Scan, Scanner, Syntax
from shardmill.sources.encodings import is_text
from shardmill.sources.packing.streams import scanned_encoding
from shardmill.sources.records import Records
from shardmill.sources.text.cells import ALWAYS_MISSING

__all__ = ["RecordReader", "first_line", "unique_names"]


class RecordReader:
    """Reads the scans of one source by one recipe."""

    def __init__(self, table: SourceTable, recipe: Recipe) -> None:
        self._table = table
        self.syntax = Syntax.of(table.dialect, len(table.names))
        self._encoding = scanned_encoding(table.dialect.encoding)
        self._cells = CellReader(table, recipe, nulls=ALWAYS_MISSING)

    def read(self, scan: Scan) -> Records:
        text, cells = (scan.text, scan.cells) if self._encoding == "utf-8" else _to_utf8(scan, self._encoding)
        return self._cells.read(CsvOrigin(scan, self._table), 0, text, cells, self._record_faults(scan))

    def read_text(self, data: bytes, start: int) -> Records:
        """Read all the records of a text from `start` on."""
        most = data.count(b"\n") + data.count(b"\r") + 1
        return self.read(Scanner(data, self.syntax, final=True, start=start).next(most=most))

    def _record_faults(self, scan: Scan) -> NDArray[np.int64]:
        """Add to the scanner's faults those that rest on what the cells hold."""
        faults = scan.records[:, FAULT].copy()
        for place in self._table.blank_columns:
            faults[(length_of(scan.cells[:, place]) > 0) & (faults == 0)] = UNNAMED_VALUE
        faults[_undecodable(scan, self._encoding)] = UNDECODABLE
        for repeats in repeats_of_header(scan, self._table):
            faults[repeats] = REPEATED_HEADER
        return faults


def _undecodable(scan: Scan, encoding: str) -> list[int]:
    """List the records that hold bytes which are not text in this encoding."""
    data = as_bytes(scan.data)[: scan.stop]
    if not len(scan.records) or data[scan.start :].max() < 0x80 or is_text(data[scan.start :].data, encoding):
        return []
    past_ascii = np.flatnonzero(np.maximum.reduceat(data, scan.records[:, START]) >= 0x80)
    return [record for record in past_ascii.tolist() if not is_text(scan.raw(record), encoding)]


def _to_utf8(scan: Scan, encoding: str) -> tuple[Bytes, IntGrid]:
    """Turn a scan's text and cells into UTF-8, from an encoding of one byte per character."""
    text = scan.text[scan.start : scan.stop]
    moved = np.concatenate([[0], np.cumsum(_utf8_sizes(encoding)[text])])
    starts = np.maximum(start_of(scan.cells) - scan.start, 0)
    cells = slice_at(moved[starts], moved[starts + length_of(scan.cells)] - moved[starts])
    return as_bytes(text.tobytes().decode(encoding, "replace").encode()), cells


@cache
def _utf8_sizes(encoding: str) -> NDArray[np.int64]:
    return np.array([len(character.encode()) for character in bytes(range(256)).decode(encoding, "replace")])


def first_line(data: bytes, dialect: Dialect) -> tuple[list[str], int]:
    """Give the cells of the first record, and where it ends."""
    head, encoding = Head(data, True), scanned_encoding(dialect.encoding)
    first = head.scan(dialect, most=1)
    rows = head.rows(dialect, int(first.records[:, WIDTH].sum()), most=1)
    return [cell.decode(encoding, "replace").strip() for row in rows for cell in row], first.stop
