"""Exporting as CSV that people and their tools read: ISO times, `true` and `false`, and lists as JSON.

The `csv` layout is for TensorFlow, and writes those three in other ways.
"""

import codecs
import json
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kernels import as_bytes
from shardmill.read.tables import TableView
from shardmill.rows.arrow import with_null_gaps
from shardmill.rows.rows import Rows
from shardmill.rows.types import ElementType, element_of
from shardmill.shards.csv_records import count_csv_records
from shardmill.spec.columns import is_list

_TEXT = pa.large_string()
_NOT_KEPT_AS_TEXT = (
    r"^[\t\r\n']"  # an apostrophe too, so that taking one off always gives the cell back
    r"|^[\pZ\pC]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]"  # a formula, also with full-width signs
    r"|^[ .]*\d[\d .,:/%eE+\-]*$"  # a number or a date, such as 007 or 3-4
)
_NOT_KEPT_AS_NUMBER = r"^-?\d{16,}$|^-inf$"
"""A spreadsheet keeps 15 digits, and reads a minus before a word as a formula."""


class CsvFile:
    """The `ExportFile` for CSV. Text is always quoted, and a missing value is an empty cell."""

    suffix = ".csv"
    most_rows: int | None = None
    _start = b""

    def __init__(self, table: TableView, vectors: Mapping[str, Sequence[str]]) -> None:
        names = _quoted(self._guarded(pa.array(table.names, _TEXT), _NOT_KEPT_AS_TEXT))
        self._data = bytearray(self._start + ",".join(names.to_pylist()).encode() + b"\n")

    @property
    def size(self) -> int:
        return len(self._data)

    def add(self, rows: Rows) -> None:
        # With one column a missing value would be a blank line, which most readers skip.
        missing = _scalar('""' if len(rows.types) == 1 else "")
        cells = [self._cells(rows, column).fill_null(missing) for column in range(len(rows.types))]
        lines = _joined(pc.binary_join_element_wise(*cells, _scalar(",")), "\n")
        _, offsets, text = lines.buffers()
        self._data += memoryview(text)[: np.frombuffer(offsets, np.int64)[len(lines)]]

    def finish(self) -> tuple[memoryview, int]:
        data = memoryview(self._data).toreadonly()
        records, _, _ = count_csv_records(as_bytes(data), len(data))
        return data, records - 1  # the header

    def _cells(self, rows: Rows, column: int) -> pa.Array:
        array, element = with_null_gaps(rows, column), element_of(rows.types[column])
        if is_list(rows.types[column]):
            return _quoted(_as_json(array, element))
        if element.is_text:
            return _quoted(self._guarded(array, _NOT_KEPT_AS_TEXT))
        if element.is_time:
            times = np.datetime_as_string(rows.values[:, column].view("M8[us]"), timezone="UTC")
            return pa.array(times, _TEXT, mask=~rows.present[:, column])
        return self._guarded(_numbers(array, element), _NOT_KEPT_AS_NUMBER)

    def _guarded(self, cells: pa.Array, endangered: str) -> pa.Array:
        """Protect the cells that match a pattern from a spreadsheet. This form holds them as they are."""
        return cells


class SpreadsheetFile(CsvFile):
    """CSV in which a spreadsheet runs no cell as a formula, and rounds no code or id."""

    most_rows: int | None = 2**20 - 1
    """With the header, as many as a sheet of Excel or LibreOffice has."""
    _start = codecs.BOM_UTF8  # without it, Excel reads the text in the machine's own encoding

    def _guarded(self, cells: pa.Array, endangered: str) -> pa.Array:
        return pc.if_else(pc.match_substring_regex(cells, endangered), _joined("'", cells), cells)


def _numbers(array: pa.Array, element: ElementType) -> pa.Array:
    """Write numbers or bools. A whole float gets `.0`, so that readers infer one type in every file."""
    texts = array.cast(_TEXT)
    if not element.is_float:
        return texts
    return pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-")), _joined(texts, ".0"), texts)


def _as_json(lists: pa.Array, element: ElementType) -> pa.Array:
    if element.is_text:
        items = pa.array([json.dumps(text, ensure_ascii=False) for text in lists.values.to_pylist()], _TEXT)
    else:
        items = pc.replace_substring(_numbers(lists.values, element), "inf", "Infinity").fill_null("null")
    written = pa.LargeListArray.from_arrays(lists.offsets, items, mask=lists.is_null())
    return _joined("[", pc.binary_join(written, _scalar(",")), "]")


def _quoted(texts: pa.Array) -> pa.Array:
    return _joined('"', pc.replace_substring(texts, '"', '""'), '"')


def _joined(*parts: pa.Array | str) -> pa.Array:
    """Concatenate texts row by row. A row is null if any of its parts is."""
    return pc.binary_join_element_wise(*(_scalar(p) if isinstance(p, str) else p for p in parts), _scalar(""))


def _scalar(text: str) -> pa.Scalar:
    return pa.scalar(text, _TEXT)
