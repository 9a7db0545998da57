"""Exporting as Parquet, with the types of `Dataset.to_arrow`."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.read.tables import TableView


class ParquetFile:
    """The `ExportFile` for Parquet. Each run of rows becomes a row group."""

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
