"""The one table of export formats, and what each must be able to do."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import pyarrow as pa

from shardmill.errors import UsageError
from shardmill.read.exporting.csv_files import CsvFile, SpreadsheetFile
from shardmill.read.exporting.parquet_files import ParquetFile
from shardmill.read.exporting.tfrecord_files import TfRecordFile
from shardmill.read.tables import TableView


class ExportFile(Protocol):
    """One file of an export, while it is put together in memory."""

    suffix: str
    most_rows: int | None
    """How many rows one file may have, if its readers have a limit."""

    def __init__(self, table: TableView, vectors: Mapping[str, Sequence[str]]) -> None:
        """Start a file of the table's columns. `vectors` are those whose columns are all there."""

    @property
    def size(self) -> int:
        """The bytes so far."""

    def add(self, rows: pa.RecordBatch) -> None:
        """Append some rows."""

    def finish(self) -> tuple[memoryview, int]:
        """Give the file's bytes, and the number of rows as counted in those bytes."""


_FORMATS: dict[str, type[ExportFile]] = {"parquet": ParquetFile, "tfrecord": TfRecordFile, "csv": CsvFile}


def format_named(name: str, *, spreadsheet_safe: bool) -> type[ExportFile]:
    """Look up a format. An unknown one raises a `UsageError`."""
    if name not in _FORMATS:
        raise UsageError(f"There is no export format {name!r}. The formats are {', '.join(_FORMATS)}.")
    if spreadsheet_safe and _FORMATS[name] is not CsvFile:
        raise UsageError(f"Only the format csv has a spreadsheet-safe form, and this export is {name}.")
    return SpreadsheetFile if spreadsheet_safe else _FORMATS[name]
