"""Turning scanned records into typed rows, also for text that is in memory, as a server gets it."""

from codecs import BOM_UTF8
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Recipe
from shardmill.format.sources import Dialect
from shardmill.kernels import Bytes, Ints
from shardmill.rows.rows import text_at
from shardmill.rows.slices import length_of, start_of
from shardmill.sources.cell_reader import CellReader
from shardmill.sources.csv.bad_records import REPEATED_HEADER, UNDECODABLE
from shardmill.sources.csv.detect.header import unique_names
from shardmill.sources.csv.encodings import to_utf8, undecodable
from shardmill.sources.csv.origin import CsvOrigin
from shardmill.sources.csv.scanner import FAULT, WIDTH, Scan, Scanner, Syntax
from shardmill.sources.packing.streams import scanned_encoding
from shardmill.sources.records import Records
from shardmill.sources.text.cells import ALWAYS_MISSING

__all__ = ["TextReader", "first_line", "unique_names"]


class RecordReader:
    """Reads the scans of one source by one recipe."""

    def __init__(self, table: SourceTable, recipe: Recipe) -> None:
        self._table = table
        self.syntax = Syntax.of(table.dialect, len(table.names))
        self._encoding = scanned_encoding(table.dialect.encoding)
        self._headers = _header_cells(table.header.encode(self._encoding), self.syntax)
        self._cells = CellReader(table, recipe, nulls=ALWAYS_MISSING)

    def read(self, scan: Scan, start: int = 0) -> Records:
        """Read a scan that begins at the offset `start` of its source."""
        text, cells = (scan.text, scan.cells) if self._encoding == "utf-8" else to_utf8(scan, self._encoding)
        return self._cells.read(CsvOrigin(scan, self._table), start, text, cells, self._record_faults(scan))

    def _record_faults(self, scan: Scan) -> NDArray[np.int64]:
        """Add to the scanner's faults: bytes that are not text, and repeats of the header."""
        faults = scan.records[:, FAULT].copy()
        faults[list(undecodable(scan, self._encoding))] = UNDECODABLE
        lengths = length_of(scan.cells[:, 0])
        for header in self._headers:
            alike = np.flatnonzero(lengths == len(header[0]))
            for position, name in enumerate(header):
                if not len(alike):
                    break
                alike = alike[_equal(scan.text, scan.cells[alike, position], name)]
            faults[alike] = REPEATED_HEADER
        return faults


@lru_cache(maxsize=4)
def _header_cells(header: bytes, syntax: Syntax) -> frozenset[tuple[bytes, ...]]:
    """Scan a header's records as they would be among the rows: also after a byte order mark."""
    found = set[tuple[bytes, ...]]()
    for data in (header, BOM_UTF8 + header) if header and syntax.width > 1 else ():
        scan = Scanner(data, syntax._replace(pad=1), final=True).next()
        found |= {tuple(text_at(scan.text, cell) for cell in row) for row in scan.cells.tolist()}
    return frozenset(filter(any, found))


def _equal(text: Bytes, cells: Ints, name: bytes) -> NDArray[np.int64]:
    """Find the cells that hold exactly this text. The first byte rules out nearly all the others."""
    alike = np.flatnonzero(length_of(cells) == len(name))
    for at, byte in enumerate(name):
        if not len(alike):
            break
        alike = alike[text[start_of(cells[alike]) + at] == byte]
    return alike


def first_line(data: bytes, dialect: Dialect) -> tuple[list[str], int]:
    """Give the cells of the first record, and where it ends."""
    first = Scanner(data, Syntax.of(dialect, 0), final=True).next(most=1)
    width = int(first.records[0, WIDTH]) if len(first.records) else 0
    scan = Scanner(data, Syntax.of(dialect, width), final=True).next(most=1)
    cells = (text_at(scan.text, cell) for cell in scan.cells.ravel().tolist())
    return [cell.decode(scanned_encoding(dialect.encoding), "replace").strip() for cell in cells], scan.stop


class TextReader:
    """Reads any number of texts that have one table's columns."""

    def __init__(self, table: SourceTable, recipe: Recipe) -> None:
        self._reader = RecordReader(table, recipe)

    def read(self, data: bytes, start: int) -> Records:
        """Read all the records from `start` on."""
        most = data.count(b"\n") + data.count(b"\r") + 1
        return self._reader.read(Scanner(data, self._reader.syntax, final=True, start=start).next(most=most))
