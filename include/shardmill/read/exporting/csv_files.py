"""Exporting as CSV that people and their tools read: ISO times, `true` and `false`, and lists as JSON.

The `csv` layout is for TensorFlow, and writes those three in other ways.
"""

import codecs
import json
from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kernels import as_bytes
from shardmill.read.tables import TableView
from shardmill.rows.texts import (
    end_to_end,
    joined,
    json_arrays,
    json_strings,
    number_texts,
    text_array,
    time_texts,
)
from shardmill.shards.csv_records import count_csv_records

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
        names = _quoted(self._guarded(text_array(table.names), _NOT_KEPT_AS_TEXT))
        self._data = bytearray(self._start + ",".join(names.to_pylist()).encode() + b"\n")

    @property
    def size(self) -> int:
        return len(self._data)

    def add(self, rows: pa.RecordBatch) -> None:
        # With one column a missing value would be a blank line, which most readers skip.
        missing = '""' if rows.num_columns == 1 else ""
        lines = joined(*map(self._cells, rows.columns), separator=",", missing=missing)
        self._data += end_to_end(joined(lines, "\n"))

    def finish(self) -> tuple[memoryview, int]:
        data = memoryview(self._data).toreadonly()
        records, _, _ = count_csv_records(as_bytes(data), len(data))
        return data, records - 1  # the header

    def _cells(self, values: pa.Array) -> pa.Array:
        if pa.types.is_large_list(values.type):
            return _quoted(json_arrays(values, _json_elements, ","))
        if pa.types.is_large_string(values.type):
            return _quoted(self._guarded(values, _NOT_KEPT_AS_TEXT))
        if pa.types.is_timestamp(values.type):
            return joined(time_texts(values), "Z")
        return self._guarded(number_texts(values), _NOT_KEPT_AS_NUMBER)

    def _guarded(self, cells: pa.Array, endangered: str) -> pa.Array:
        """Protect the cells that match a pattern from a spreadsheet. This form holds them as they are."""
        return cells


class SpreadsheetFile(CsvFile):
    """CSV in which a spreadsheet runs no cell as a formula, and rounds no code or id."""

    most_rows: int | None = 2**20 - 1
    """With the header, as many as a sheet of Excel or LibreOffice has."""
    _start = codecs.BOM_UTF8  # without it, Excel reads the text in the machine's own encoding

    def _guarded(self, cells: pa.Array, endangered: str) -> pa.Array:
        return pc.if_else(pc.match_substring_regex(cells, endangered), joined("'", cells), cells)


def _json_elements(elements: pa.Array) -> pa.Array:
    if pa.types.is_large_string(elements.type):
        return json_strings(elements, partial(json.dumps, ensure_ascii=False))
    return pc.replace_substring(number_texts(elements), "inf", "Infinity")


def _quoted(texts: pa.Array) -> pa.Array:
    return joined('"', pc.replace_substring(texts, '"', '""'), '"')
