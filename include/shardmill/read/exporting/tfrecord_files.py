"""Exporting as TFRecord: always the uncompressed `rows` layout, however the dataset is stored."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from shardmill.kernels import as_bytes
from shardmill.read.tables import TableView
from shardmill.rows.arrow import from_arrow
from shardmill.shards.layouts import ROWS_LAYOUT, codec_for
from shardmill.shards.sizes import runs
from shardmill.shards.tfrecord.framing import count_records

_ENCODED_AT_ONCE = 2**22
"""Every Example repeats the columns' names, so rows can take many times their size once encoded."""


class TfRecordFile:
    """The `ExportFile` with one `tf.train.Example` per row."""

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
