"""The export formats, and what each must be able to do. CSV has a file of its own."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.errors import UsageError
from shardmill.kernels import as_bytes
from shardmill.read.exporting.csv_files import CsvFile, SpreadsheetFile
from shardmill.read.tables import TableView
from shardmill.rows.arrow import from_arrow
from shardmill.shards.layouts import ROWS_LAYOUT, codec_for
from shardmill.shards.sizes import runs
from shardmill.shards.tfrecord.framing import count_records

_ENCODED_AT_ONCE = 2**22
"""Every Example repeats the columns' names, so rows can take many times their size once encoded."""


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


class ParquetFile:
    """The `ExportFile` for Parquet, with the types of `to_arrow`. Each run of rows becomes a row group."""

    suffix = ".parquet"
    most_rows: int | None = None

    def __init__(self, table: TableView, vectors: Mapping[str, Sequence[str]]) -> None:
        self._schema, self._sink = table.schema, pa.BufferOutputStream()
        self._writer = pq.ParquetWriter(self._sink, table.schema, write_page_checksum=True)

    @property
    def size(self) -> int:
        return int(self._sink.tell())

    def add(self, rows: pa.RecordBatch) -> None:
        self._writer.write_batch(rows)

    def finish(self) -> tuple[memoryview, int]:
        self._writer.close()
        data = self._sink.getvalue()
        return memoryview(data).cast("B").toreadonly(), pq.read_metadata(pa.BufferReader(data)).num_rows


class TfRecordFile:
    """The `ExportFile` with one `tf.train.Example` per row, uncompressed, however the dataset is stored."""

    suffix = ROWS_LAYOUT.suffix
    most_rows: int | None = None

    def __init__(self, table: TableView, vectors: Mapping[str, Sequence[str]]) -> None:
        self._codec, self._data = codec_for(ROWS_LAYOUT.name, table.columns, vectors), bytearray()
        self._types = [column.type for column in table.columns]

    @property
    def size(self) -> int:
        return len(self._data)

    def add(self, rows: pa.RecordBatch) -> None:
        stored = from_arrow(rows.columns, self._types)  # a gap in a list is still NaN beneath its null
        sizes = self._codec.sizes(stored)
        for run in runs(np.arange(len(rows)), sizes, _ENCODED_AT_ONCE):
            self._data += self._codec.encode(stored, run, sizes).data

    def finish(self) -> tuple[memoryview, int]:
        data = memoryview(self._data).toreadonly()
        return data, count_records(as_bytes(data))


_FORMATS: dict[str, type[ExportFile]] = {"parquet": ParquetFile, "tfrecord": TfRecordFile, "csv": CsvFile}


def format_named(name: str, *, spreadsheet_safe: bool) -> type[ExportFile]:
    """Look up a format. An unknown one raises a `UsageError`."""
    if name not in _FORMATS:
        raise UsageError(f"There is no export format {name!r}. The formats are {', '.join(_FORMATS)}.")
    if spreadsheet_safe and _FORMATS[name] is not CsvFile:
        raise UsageError(f"Only the format csv has a spreadsheet-safe form, and this export is {name}.")
    return SpreadsheetFile if spreadsheet_safe else _FORMATS[name]
