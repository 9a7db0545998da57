"""Packing a shard's rows as they come, so that few of them are ever held unpacked."""

import numpy as np

from shardmill.kernels import Bytes, Ints, as_bytes
from shardmill.rows.buffer import RowBuffer
from shardmill.rows.recycler import Recycler
from shardmill.rows.rows import Rows
from shardmill.shards.packed.codec import PackedCodec

_ENOUGH_TO_MEASURE = 16 * 2**20
"""So many raw bytes, or else a full block's rows, show the average row even if a few are very long."""
_WAITING_BYTES = 2**21
_MOST_TOO_LONG, _MOST_TOO_SHORT = 2, 8
"""The factors by which a shard's blocks may miss the length that suits its average row."""


class BlockStream:
    """The blocks of one shard. All have as many rows, which the first rows decide."""

    def __init__(self, codec: PackedCodec, types: tuple[str, ...]) -> None:
        self._codec, self._types, self._step = codec, types, 0
        self._waiting, self._waiting_sizes = RowBuffer(types, _WAITING_BYTES), list[Ints]()
        self._records: list[Bytes] = []
        self.rows = self.raw_size = 0

    @property
    def is_outgrown(self) -> bool:
        """Whether its rows have become so much longer or shorter that a new shard should start."""
        step, suitable = self._step, self._suitable_step()
        return bool(step) and not step / _MOST_TOO_LONG <= suitable <= step * _MOST_TOO_SHORT

    def add(self, rows: Rows, numbers: Ints, sizes: Ints) -> None:
        """Add the rows with these numbers, which ascend. `sizes` has the raw size of each of `rows`."""
        self.rows, self.raw_size = self.rows + len(numbers), self.raw_size + int(sizes[numbers].sum())
        if not self._step and (self.rows >= self._codec.record_rows or self.raw_size >= _ENOUGH_TO_MEASURE):
            self._choose_step()
        if self._step:
            self._pack(rows, numbers, sizes)
        else:
            self._hold(rows, numbers, sizes)

    def finish(self, recycler: Recycler) -> Bytes:
        """Give the shard's bytes."""
        if not self._step:
            self._choose_step()
        self._pack_waiting()
        records, self._records = self._records, []
        return as_bytes(np.concatenate(records, out=recycler.lend(sum(map(len, records)))).data.toreadonly())

    def _suitable_step(self) -> int:
        return self._codec.rows_per_block(self.raw_size / self.rows)

    def _choose_step(self) -> None:
        """Fix the rows in a block, and pack the full blocks that have waited for that."""
        self._step = self._suitable_step()
        if len(self._waiting) >= self._step:
            held, sizes = self._waiting.rows, np.concatenate(self._waiting_sizes)
            self._waiting, self._waiting_sizes = RowBuffer(self._types, _WAITING_BYTES), []
            self._pack(held, np.arange(len(held)), sizes)

    def _pack(self, rows: Rows, numbers: Ints, sizes: Ints) -> None:
        while len(numbers):
            room = self._step - len(self._waiting)
            some, numbers = numbers[:room], numbers[room:]
            if len(some) == self._step:
                self._records.append(self._codec.record(rows, some, int(sizes[some].sum())))
                continue
            self._hold(rows, some, sizes)
            if len(some) == room:
                self._pack_waiting()

    def _hold(self, rows: Rows, numbers: Ints, sizes: Ints) -> None:
        has_gaps = numbers[-1] - numbers[0] >= len(numbers)
        self._waiting.add(rows.take(numbers if has_gaps else slice(numbers[0], numbers[-1] + 1)))
        self._waiting_sizes.append(sizes[numbers])

    def _pack_waiting(self) -> None:
        if self._waiting_sizes:
            rows, size = self._waiting.rows, int(np.concatenate(self._waiting_sizes).sum())
            self._records.append(self._codec.record(rows, np.arange(len(rows)), size))
        self._waiting.clear()
        self._waiting_sizes = []
