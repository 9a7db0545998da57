"""The codec of packed blocks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shardmill.kernels import Bytes, Ints
from shardmill.rows.rows import Rows
from shardmill.rows.types import element_of
from shardmill.shards.blocks_layout import BlockRecords, check_block_size
from shardmill.shards.packed.column import NAN_IS_MISSING, form_of
from shardmill.shards.packed.packing import packed_columns
from shardmill.shards.packed.records import blocks_in, records_in
from shardmill.shards.packed.unpacking import Unpacked, Unpacker
from shardmill.shards.tfrecord.features import Features
from shardmill.shards.tfrecord.framing import unframe
from shardmill.spec.columns import Column
from shardmill.spec.layouts import PACKED, PACKED_ROWS

_BLOCK_BYTES, _COLUMN_BYTES = 2**20, 2**10
"""The most raw bytes in a shard's average block, since a reader holds one for each lane. A wide table may
have the second for each column, or keys and footers would outweigh the values."""


class PackedCodec(BlockRecords):
    """The `Codec` of packed blocks. The columns of a vector are packed one by one, like any others."""

    def __init__(
        self, columns: Sequence[Column], vectors: Mapping[str, Sequence[str]], block_rows: int
    ) -> None:
        super().__init__(columns, block_rows)
        self._keys = [PACKED + column.name for column in columns]
        self._features = Features([PACKED_ROWS, *self._keys], ["int64", *["string"] * len(columns)])
        members = {member for members in vectors.values() for member in members}
        # Other layouts store a gap in a vector of floats as NaN, and all must read alike.
        self._forms = np.array(list(map(form_of, self._types)), np.int64)
        for place, column in enumerate(columns):
            if column.name in members and element_of(column.type).is_float:
                self._forms[place] |= NAN_IS_MISSING

    def rows_per_block(self, row_bytes: float) -> int:
        """Choose how many rows the blocks of one shard have, given their average raw size."""
        rows, most = self.record_rows, max(_BLOCK_BYTES, _COLUMN_BYTES * len(self._types))
        while rows > 1 and rows * row_bytes > most:
            rows //= 2
        return rows

    def record(self, rows: Rows, numbers: Ints, raw_size: int) -> Bytes:
        """Make one block of the rows with these numbers, whose `sizes` add up to `raw_size`."""
        check_block_size(len(numbers), raw_size)
        data, columns = packed_columns(rows, np.ascontiguousarray(numbers), self._forms, raw_size)
        values = np.concatenate([[len(numbers)], columns])[None]
        return self._records(Rows(self._features.types, values, np.ones(values.shape, np.bool_), data))

    def _pieces(self, rows: Rows, order: Ints, sizes: Ints) -> Iterator[Bytes]:
        own = sizes[order]
        step = self.rows_per_block(own.sum() / max(len(own), 1))
        for start in range(0, len(order), step):
            yield self.record(rows, order[start : start + step], int(own[start : start + step].sum()))

    def count(self, data: Bytes, bounds: Ints) -> int:
        return sum(record.rows for record in records_in(data))

    def traits(self, data: Bytes) -> dict[str, Any]:
        return {"block_rows": next(records_in(data)).rows}

    def decode(self, data: Bytes, columns: Sequence[int]) -> Iterator[Rows]:
        unframe(data)  # which checks each record
        unpacker = Unpacker([self._types[column] for column in columns], [], [], range(len(columns)))
        for block in blocks_in(data, [self._keys[column].encode() for column in columns]):
            unpacked, numbers = Unpacked(unpacker, block.rows), np.arange(block.rows)
            unpacked.add(block, numbers, numbers)
            yield unpacked.cells()
