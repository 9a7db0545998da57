"""Packing a shard's rows as they come, so that only one block of them is ever held unpacked."""

import numpy as np

from shardmill.kernels import Bytes, Ints, as_bytes
from shardmill.rows.buffer import MEMORY_PER_CELL, RowBuffer
from shardmill.rows.recycler import Recycler
from shardmill.rows.rows import Rows
from shardmill.shards.packed.codec import PackedCodec


class BlockStream:
    """The blocks of one shard."""

    def __init__(self, codec: PackedCodec, types: tuple[str, ...], row_bytes: float) -> None:
        """`row_bytes` is the average raw size of the first rows, which decides how many a block has."""
        self._codec, self._step = codec, codec.rows_per_block(row_bytes)
        self._waiting = RowBuffer(types, self._step * (MEMORY_PER_CELL * len(types) + int(row_bytes)))
        self._waiting_size, self._records = 0, list[Bytes]()
        self.rows = self.raw_size = 0

    @property
    def is_outgrown(self) -> bool:
        """Whether its rows have become so much larger that its blocks should have far fewer."""
        return 2 * self._codec.rows_per_block(self.raw_size / self.rows) < self._step

    def add(self, rows: Rows, numbers: Ints, sizes: Ints) -> None:
        """Add the rows with these numbers, which ascend. `sizes` has the raw size of each of `rows`."""
        while len(numbers):
            room = self._step - len(self._waiting)
            some, numbers = numbers[:room], numbers[room:]
            size = int(sizes[some].sum())
            self.rows, self.raw_size = self.rows + len(some), self.raw_size + size
            if len(some) == self._step:
                self._records.append(self._codec.record(rows, some, size))
                continue
            has_gaps = some[-1] - some[0] >= len(some)
            self._waiting.add(rows.take(some if has_gaps else slice(some[0], some[-1] + 1)))
            self._waiting_size += size
            if len(some) == room:
                self._pack_waiting()

    def finish(self, recycler: Recycler) -> Bytes:
        """Give the shard's bytes."""
        self._pack_waiting()
        records, self._records = self._records, []
        return as_bytes(np.concatenate(records, out=recycler.lend(sum(map(len, records)))).data.toreadonly())

    def _pack_waiting(self) -> None:
        if count := len(self._waiting):
            self._records.append(self._codec.record(self._waiting.rows, np.arange(count), self._waiting_size))
        self._waiting.clear()
        self._waiting_size = 0
